"""The rule for every output: we delete or overwrite only what we wrote, and only while that is unchanged.

A command `guard`s the names that it writes in its output folder. From then on, each file that is written at or below
such a name has its hash noted in the folder's `PRIVATE` part, and `core.files.replacing` overwrites no other content.
"""

from __future__ import annotations

import hashlib
import os
import shutil
from collections.abc import Iterable
from pathlib import Path

from brainbundles.core.errors import BundleError

# Holds the hashes, locks and scratch files. Nothing in it is the user's.
PRIVATE = ".brainbundles"
# Takes the outputs that are no longer current, but might still be wanted.
EARLIER = "earlier"


def _notes(folder: Path, name: str) -> Path:
    return folder / PRIVATE / f"{name}.written"


def _note(path: Path) -> Path | None:
    """Return where a guarded file's hashes are kept. Each file has its own note, so that processes need no lock."""
    path = Path(os.path.abspath(path))
    for top in (path, *path.parents):
        if os.path.isdir(notes := _notes(top.parent, top.name)):
            return notes / hashlib.sha256(os.fsencode(path.relative_to(top).as_posix())).hexdigest()[:32]
    return None


def _hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _add(note: Path, content: str, sync: bool = False) -> None:
    with note.open("a") as file:
        file.write(f"\n{content}")
        if sync:
            file.flush()
            os.fsync(file.fileno())


def guard(folder: Path, names: Iterable[str]) -> None:
    for name in names:
        _notes(folder, name).mkdir(parents=True, exist_ok=True)


def is_guarded(folder: Path, name: str) -> bool:
    return os.path.isdir(_notes(folder, name))


def files_at(path: Path) -> list[Path]:
    """Return the file `path`, or the files below it but for hidden ones."""
    if not path.is_dir():
        return [path] if os.path.lexists(path) else []
    shown = (each for each in path.rglob("*") if not any(part[0] == "." for part in each.relative_to(path).parts))
    return sorted(each for each in shown if not each.is_dir())


def was_written(path: Path) -> bool:
    """Whether we wrote this file, which may have been changed since."""
    note = _note(path)
    return note is not None and note.exists()


def is_ours(path: Path) -> bool:
    """Whether this file is still as we wrote it."""
    note = _note(path)
    if note is None or path.is_symlink() or not path.is_file():
        return False
    return note.exists() and _hash(path) in note.read_text().split()


def is_theirs(path: Path) -> bool:
    """Whether something lies at `path` that we did not write, or that has been changed."""
    return os.path.lexists(path) and not is_ours(path)


def in_the_way(path: Path) -> BundleError:
    cause = "changed since brainbundles wrote it" if was_written(path) else "already there, and not from brainbundles"
    return BundleError(f"{path}: {cause}, so it is kept. Move it away, or choose a new --output_dir.")


def check_free(paths: Iterable[Path]) -> None:
    """Refuse before any work is done, if a file at or below one of `paths` could not be overwritten."""
    for path in paths:
        for file in filter(is_theirs, files_at(path)):
            raise in_the_way(file)


def put(new: Path, path: Path, *, sync: bool = False) -> None:
    """Move the file `new` to `path`. It is noted first, so that a killed run leaves no file that it would not know."""
    if note := _note(path):
        content = _hash(new)
        if is_theirs(path) and (path.is_symlink() or not path.is_file() or _hash(path) != content):
            raise in_the_way(path)
        _add(note, content, sync)
    new.replace(path)


def adopt(path: Path) -> None:
    """Count a guarded file as ours, on other evidence than a note."""
    if note := _note(path):
        _add(note, _hash(path))


def remove(path: Path) -> None:
    """Delete a file if it is ours, and else leave it."""
    if (note := _note(path)) and is_ours(path):
        path.unlink(missing_ok=True)
        note.unlink(missing_ok=True)


def copy_to_earlier(folder: Path, path: Path) -> None:
    """Copy a file of `folder` to the same place below `EARLIER`, or with a number if that is taken."""
    guard(folder, [EARLIER])
    copy, number = folder / EARLIER / path.relative_to(folder), 1
    while os.path.lexists(copy):
        number += 1
        copy = folder / EARLIER / str(number) / path.relative_to(folder)
    copy.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy2(path, copy)
    adopt(copy)


def take_over(folder: Path, names: Iterable[str]) -> None:
    """Guard outputs that were written without notes, as by version 0.1. They may have been edited, so copies stay."""
    for name in names:
        if not is_guarded(folder, name):
            files = files_at(folder / name)
            for path in files:
                copy_to_earlier(folder, path)
            guard(folder, [name])
            for path in files:
                adopt(path)


def scratch(folder: Path, name: str) -> Path:
    return folder / PRIVATE / name


def clear_scratch(folder: Path, name: str) -> None:
    shutil.rmtree(scratch(folder, name), ignore_errors=True)
