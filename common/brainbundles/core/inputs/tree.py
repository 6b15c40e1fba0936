"""Lists the files below a path."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from pathlib import Path

from brainbundles.core.errors import BundleError

ITK_READERS = {".nrrd": "NrrdImageIO", ".mha": "MetaImageIO"}
SUFFIXES = (".nii.gz", ".nii", *ITK_READERS)

PICTURE_SUFFIXES = (".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".tif", ".tiff", ".gif", ".webp", ".mat")
FOLD_FILE = "cvind.mat"


def is_picture(path: Path) -> bool:
    return path.suffix.lower() in PICTURE_SUFFIXES and path.name.lower() != FOLD_FILE


def existing(path: str | Path) -> Path:
    root = Path(os.path.abspath(Path(path).expanduser()))
    if not root.exists():
        raise BundleError(f"{path}: no such file or folder. Check the path.")
    return root


def walk(root: Path, wanted: Callable[[Path], object]) -> Iterator[tuple[Path, list[Path]]]:
    """Yield each folder with its `wanted` files, following links and passing over hidden files."""

    def refuse(error: OSError) -> None:
        if Path(error.filename).name != "lost+found":
            raise BundleError(f"{error.filename}: cannot be listed ({error.strerror}). Check its permissions.")

    if root.is_file():
        yield root.parent, [root] if wanted(root) else []
        return
    for top, folders, names in os.walk(root, onerror=refuse, followlinks=True):
        folder = Path(top)
        if folder.is_symlink() and folder != root and folder.resolve() in map(Path.resolve, folder.parents):
            folders.clear()  # a link back up the tree
            continue
        folders[:] = sorted(name for name in folders if not name.startswith(".") and name != "__MACOSX")
        files = [folder / name for name in sorted(names) if not name.startswith(".")]
        yield folder, [file for file in files if wanted(file)]


def volume_stem(path: Path) -> str | None:
    """Return a volume's file name without its suffix, or None for any other file."""
    suffix = next((suffix for suffix in SUFFIXES if path.name.lower().endswith(suffix)), None)
    return path.name[: -len(suffix)] if suffix else None
