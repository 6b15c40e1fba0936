"""Hashes that tell whether a stored result still holds."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterable
from pathlib import Path

PACKAGE = Path(__file__).resolve().parents[1]


def digest(*values: object) -> str:
    return hashlib.sha256(json.dumps(values, default=str).encode()).hexdigest()[:32]


def stamps(files: Iterable[Path]) -> list[list[str | int]]:
    """Return each file's name, size and time of change, or its name alone if it is missing."""

    def stamp(path: Path) -> list[str | int]:
        try:
            found = path.stat()
        except OSError:
            return [path.name]
        return [path.name, found.st_size, found.st_mtime_ns]

    return list(map(stamp, files))


def code_digest(*parts: str) -> str:
    """Hash the source of these parts of the package, or of all of it."""
    for part in parts:
        if not (PACKAGE / part).is_dir():
            raise FileNotFoundError(f"{part} is no part of the package")
    files = sorted(file for part in parts or [""] for file in (PACKAGE / part).rglob("*.py"))
    return hashlib.sha256(b"".join(map(Path.read_bytes, files))).hexdigest()
