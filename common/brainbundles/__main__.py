from brainbundles.cli import main

main()
