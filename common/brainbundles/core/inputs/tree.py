"""Lists the files below a path."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from pathlib import Path

from brainbundles.core.errors import BundleError
from brainbundles.core.outputs import ledger
from brainbundles.core.outputs.results_folder import RECORD, read_record

ITK_READERS = {".nrrd": "NrrdImageIO", ".nhdr": "NrrdImageIO", ".mha": "MetaImageIO", ".mhd": "MetaImageIO"}
SUFFIXES = (".nii.gz", ".nii", *ITK_READERS, ".hdr")
# Headers whose voxels lie in a second file.
DETACHED_SUFFIXES = (".nhdr", ".mhd", ".hdr")

PICTURE_SUFFIXES = (".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".tif", ".tiff", ".gif", ".webp", ".mat")
FOLD_FILE = "cvind.mat"
# Version 0.1 kept no ledger, and wrote its pictures and volumes to these.
_UNNOTED_OUTPUTS = ("masks", "previews", "probabilities", "dicom", "gradcam")


def is_picture(path: Path) -> bool:
    return path.suffix.lower() in PICTURE_SUFFIXES and path.name.lower() != FOLD_FILE


def existing(path: str | Path) -> Path:
    root = Path(os.path.abspath(Path(path).expanduser()))
    if not root.exists():
        raise BundleError(f"{path}: no such file or folder. Check the path.")
    return root


def _outputs_in(folder: Path, names: list[str], named: bool) -> set[str]:
    """Return the `names` in a folder at which a search passes over our own files."""
    if ledger.PRIVATE not in names and RECORD not in names:
        return set()
    record = read_record(folder)
    if named and (record is None or record.get("input") != str(folder.resolve())):
        return {ledger.EARLIER} & set(names) if ledger.is_guarded(folder, ledger.EARLIER) else set()
    if record and not ledger.is_guarded(folder, RECORD):
        return set(_UNNOTED_OUTPUTS) & set(names)
    return {name for name in names if ledger.is_guarded(folder, name)}


def walk(
    root: Path, wanted: Callable[[Path], object], *, own_outputs: bool = True
) -> Iterator[tuple[Path, list[Path]]]:
    """Yield each folder with its `wanted` files, following links and passing over hidden files and our own outputs.

    Where `root` is an output folder, the user has named it, so its current outputs count. They do not without
    `own_outputs`, or where it is that run's input too.
    """
    outputs: set[Path] = set()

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
        ours = _outputs_in(folder, folders + names, named=own_outputs and folder == root)
        outputs |= {folder / name for name in ours}
        unnoted = {name for name in ours if not ledger.is_guarded(folder, name)}
        folders[:] = sorted(name for name in folders if name[0] != "." and name not in {"__MACOSX", *unnoted})
        files = [folder / name for name in sorted(names) if not name.startswith(".") and wanted(folder / name)]
        if ours or not outputs.isdisjoint((folder, *folder.parents)):
            files = [file for file in files if not ledger.was_written(file)]
        yield folder, files


def volume_stem(path: Path) -> str | None:
    """Return a volume's file name without its suffix, or None for any other file."""
    suffix = next((suffix for suffix in SUFFIXES if path.name.lower().endswith(suffix)), None)
    return path.name[: -len(suffix)] if suffix else None
