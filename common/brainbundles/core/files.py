"""Files that appear whole or not at all."""

from __future__ import annotations

import contextlib
import errno
import itertools
import json
import os
import secrets
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO  # noqa: TID251

from brainbundles.core.errors import BundleError
from brainbundles.core.outputs import ledger


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    """Report a failure to write `path` in one line."""
    try:
        yield
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT)
        remedy = "Free some space" if full else "Check the folder and its permissions"
        raise BundleError(
            f"{path}: cannot be written ({error.strerror}). {remedy}, or choose another --output_dir."
        ) from error


@contextlib.contextmanager
def replacing(path: Path, *, sync: bool = False) -> Iterator[BinaryIO]:
    """Open a file that replaces `path` once it is whole, and where the `ledger` allows it.

    With `sync`, the content also survives a power cut.
    """
    partial = path.with_name(f".{secrets.token_hex(4)}.part")
    try:
        with writing(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            with partial.open("wb") as file:
                yield file
                if sync:
                    file.flush()
                    os.fsync(file.fileno())
            ledger.put(partial, path, sync=sync)
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()


def write_bytes(path: Path, content: bytes, *, sync: bool = False) -> None:
    with replacing(path, sync=sync) as file:
        file.write(content)


def new_folder(parent: Path, prefix: str = "") -> Path:
    """Return an unused path in `parent`, named after the time."""
    name = time.strftime(f"{prefix}%Y%m%d-%H%M%S")
    folders = (parent / (f"{name}-{count}" if count > 1 else name) for count in itertools.count(1))
    return next(folder for folder in folders if not folder.exists()).absolute()


def write_json(path: Path, content: object) -> None:
    write_bytes(path, (json.dumps(content, indent=4, default=os.fspath) + "\n").encode())


def read_json(path: Path) -> Any:  # noqa: ANN401  # as `json.loads`
    try:
        return json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise BundleError(f"{path}: cannot be read as JSON ({error}). Restore or correct the file.") from error
