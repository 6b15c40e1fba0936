"""What maintainers run, from the root of a clone: `python -m scripts.FOLDER.NAME`."""
