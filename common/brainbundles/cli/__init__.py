"""The `brainbundles` command. PyTorch is imported only once a command needs it, so that help comes at once."""

import gc
import sys

from brainbundles.cli.arguments import read_call
from brainbundles.cli.commands import COMMANDS
from brainbundles.cli.usage import Usage, main_parser
from brainbundles.core.errors import BundleError, unknown
from brainbundles.engines import host


def run(words: list[str]) -> None:
    name, *rest = words or ["--help"]
    if name in ("-h", "--help", "--version"):
        main_parser(COMMANDS).parse_args([name])  # it prints, and exits
    if name not in COMMANDS:
        raise unknown("command", name, COMMANDS)
    positional, keywords = read_call(Usage(name, COMMANDS[name]), rest)
    COMMANDS[name](*positional, **keywords)


def main() -> None:
    # Importing PyTorch and MONAI makes many lasting objects, and searching them for garbage only slows the start.
    gc.set_threshold(1_000_000)
    host.claim()
    try:
        run(sys.argv[1:])
    except BundleError as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit(130)
    finally:
        if "triton" not in sys.modules:  # it would report its frozen objects as leaks
            gc.freeze()
