"""Finds the slices in a file, a tree of folders or a table, with what their paths and rows say about them."""

from __future__ import annotations

import contextlib
import logging
import os
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

from brainbundles.core.errors import BundleError, first_few
from brainbundles.core.inputs.cells import UNKNOWN, plain_path
from brainbundles.core.inputs.dicom_files import find_dicom
from brainbundles.core.inputs.subjects import patient_name
from brainbundles.core.inputs.tree import existing, is_picture, volume_stem, walk
from brainbundles.core.splits import (
    FILE_COLUMN,
    GROUP_COLUMN,
    PATIENT_COLUMN,
    SPLIT_COLUMN,
    SPLIT_LIKE,
    folder_split,
    read_split,
    split_named,
    with_one_spelling,
)
from brainbundles.core.tables import Lookalike, read_table
from brainbundles.slices.classes import class_name, known_class
from brainbundles.slices.reading.dicom import single_images
from brainbundles.slices.reading.pictures import Picture, read_picture

logger = logging.getLogger(__name__)
TABLE_SUFFIXES = (".csv", ".tsv", ".txt")
_COLUMNS = {
    "file": (*FILE_COLUMN, "case"),
    "label": ("class", "diagnosis", "classname", "labelname", "category", "tumortype", "tumourtype"),
    "patient": PATIENT_COLUMN,
    "group": GROUP_COLUMN,
    "split": SPLIT_COLUMN,
    "mask": ("maskpath", "maskfile", "maskfilename", "segmentation"),
}
_NEEDED = {name: _COLUMNS[name] for name in ("file", "label")}
_LOOKALIKES = {
    "label": Lookalike(r"label|class|diagnos|categor|target"),
    "split": SPLIT_LIKE,
    "mask": Lookalike(r"mask|\bseg"),
}
_NO_LABEL = set(UNKNOWN) - {"none"}  # which may be the name of the healthy class
# Br35H comes with the first two.
_UNLABELLED = ("pred", "br35h-mask-rcnn", "unlabelled", "unlabeled")
_PATIENT_FOLDER = re.compile(r"(patient|pat|p|subject|subj|case)[-_ ]?\d+", re.IGNORECASE)


@dataclass(frozen=True)
class Slice:
    """One file. `file` is its path below the input, and `case` the same without the suffix, unless two would clash."""

    file: str
    source: Path
    case: str = ""
    label: str | None = None
    patient: str = ""
    group: str = ""
    split: str | None = None
    mask: Path | None = None

    @property
    def files(self) -> list[Path]:
        return [self.source, *filter(None, [self.mask])]

    def read(self, *, with_mask: bool = False) -> Picture:
        """Return the picture, with the label and the patient that the file, or else its row or folder, gives."""
        picture = read_picture(self.source)
        mask = picture.mask
        if with_mask and self.mask:
            levels = read_picture(self.mask).pixels
            mask = levels > levels.max() / 8  # above a JPEG's ripples
            if mask.shape != picture.pixels.shape:
                raise BundleError(f"{self.mask}: not the size of {self.source.name}. Correct or remove the mask.")
        return Picture(picture.pixels, picture.label or self.label, picture.patient or self.patient or None, mask)


def find_slices(path: str | Path, *, labelled: bool = False) -> list[Slice]:
    """Return the slices without reading them. With `labelled`, a folder without classes may hold a table of them."""
    root = existing(path)
    if root.is_file() and root.suffix.lower() in TABLE_SUFFIXES:
        return _named(_from_table(root, labelled))
    if root.is_file() and not volume_stem(root) and root.suffix.lower() != ".zip":
        return _named([Slice(root.name, root, label=known_class(root.parent.name))])
    files = [file for _, files in walk(root, is_picture, own_outputs=False) for file in files]
    try:
        files += _dicom_images(root, path)
    except BundleError as error:
        if not files:
            raise
        logger.warning("Passed over the DICOM files. %s", error)
    if not files and any(volumes for _, volumes in walk(root, volume_stem)):
        raise _holds_volumes(path)
    if not files:
        raise BundleError(f"{path}: no slices found. Give JPEG, PNG, TIFF, DICOM or Figshare files; unpack archives.")
    slices = _from_folders(root, files)
    if labelled and not any(known_class(each.label or "") for each in slices):
        tables = [table for table in sorted(root.glob("[!.]*.csv")) if _lists_labels(table)]
        if len(tables) > 1:
            raise BundleError(f"{path}: both {tables[0].name} and {tables[1].name} list labels. Give one of them.")
        slices = _from_table(tables[0], labelled) if tables else slices
    return _named(slices)


def _holds_volumes(path: str | Path) -> BundleError:
    return BundleError(f"{path}: holds MRI volumes, and this reads 2D slices. For exams, use the bundle sasnet.")


def _dicom_images(root: Path, path: str | Path) -> list[Path]:
    if (images := single_images(find_dicom(root)[0])) is None:
        raise _holds_volumes(path)
    return images


def with_split_file(slices: Sequence[Slice], split_file: str | Path, root: str | Path) -> list[Slice]:
    """Return the slices that a split file lists, with its splits, patients and groups."""
    names = {name: each.file for each in slices for name in (each.case, each.file)}
    folder = existing(root) if Path(root).is_dir() else existing(root).parent
    rows = read_split(Path(split_file), names, folder=folder)
    return [
        replace(each, split=row.split, patient=row.patient or each.patient, group=row.group or each.group)
        for each in slices
        if (row := rows.get(each.file))
    ]


def _from_folders(root: Path, files: Sequence[Path]) -> list[Slice]:
    stems = {file.with_suffix(""): file for file in files}
    masks = {file: stems.get(file.with_name(f"{file.stem}_mask")) for file in files}
    folders = {file.parent for file in files}
    # A class of the user's own stands where the known ones do, or in a split's folder, or where the tree first forks.
    tree = {each for folder in folders for each in (folder, *folder.parents) if each == root or root in each.parents}
    shelves = {each.parent for each in tree if known_class(each.name)}
    shelves = shelves or {Path(os.path.commonpath(list(folders))), *(each for each in tree if split_named(each.name))}
    labels = {
        folder: _label([each for each in (folder, *folder.parents) if each in tree], shelves) for folder in folders
    }
    slices = []
    for file in sorted(set(files) - set(masks.values())):
        name = file.relative_to(root).as_posix()
        patient = next(filter(_PATIENT_FOLDER.fullmatch, reversed(name.split("/")[:-1])), "")
        patient = patient or (patient_name(name) if patient_name(name) != name else "")
        slices.append(Slice(name, file, "", labels[file.parent], patient, "", folder_split(name), masks[file]))
    return slices


def _label(folders: Sequence[Path], shelves: set[Path]) -> str | None:
    """Return the class that a file's folders, nearest first, give it."""
    for folder in folders:
        if folder.name.lower() in _UNLABELLED:
            return None
        own = folder.parent in shelves and not split_named(folder.name) and folder.name.lower() != "images"
        if own or known_class(folder.name):
            return class_name(folder.name)
    return None


def _lists_labels(table: Path) -> bool:
    with contextlib.suppress(BundleError):
        return bool(read_table(table, ("file", "label"), _NEEDED)) and table.name != "predictions.csv"
    return False


def _from_table(table: Path, labelled: bool) -> list[Slice]:
    """Prediction needs only the files, so no other column can be in its way."""

    def located(cell: str) -> Path:
        return table.parent / Path(cell.replace("\\", "/")).expanduser()

    slices: dict[str, Slice] = {}
    problems = []
    lookalikes = _LOOKALIKES if labelled else {"patient": Lookalike("$^")}
    for line, row in with_one_spelling(read_table(table, ("file",), _COLUMNS, lookalikes)).items():
        source, split = Path(os.path.abspath(located(row["file"]))), row.get("split", "")
        below = source.relative_to(table.parent if table.parent in source.parents else source.anchor)
        entry = Slice(
            plain_path(below.as_posix()),
            source,
            label=None if row.get("label", "").lower() in _NO_LABEL else class_name(row["label"]),
            patient=row.get("patient", ""),
            group=row.get("group", ""),
            split=split_named(split) if "split" in row else folder_split(below.as_posix()),
            mask=None if row.get("mask", "").lower() in UNKNOWN else located(row["mask"]),
        )
        if not row["file"]:
            problems.append(f"{table}, row {line}: names no file. Add one, or remove the row.")
        elif split and not entry.split:
            problems.append(f"{table}, row {line}: the split {split!r} is not train, val or test. Correct it.")
        elif slices.setdefault(entry.file, entry) != entry:
            problems.append(f"{table}, row {line}: {row['file']!r} is listed twice, differently. Keep one row.")
    if problems or not slices:
        raise BundleError(*first_few(problems) or [f"{table}: lists no files. Add a row for each."])
    return sorted(slices.values(), key=lambda each: each.file)


def _named(slices: Sequence[Slice]) -> list[Slice]:
    """Name the cases, and spell each class in one way, whatever the letter case."""
    # A DICOM file's name often ends in a number after a dot, which is no suffix.
    paths = [PurePosixPath(each.file) for each in slices]
    stems = [str(path if path.suffix[1:].isdigit() else path.with_suffix("")) for path in paths]
    taken = Counter(name.lower() for each, stem in zip(slices, stems, strict=True) for name in {stem, each.file})
    spelling: dict[str, str] = {}
    return [
        replace(
            each,
            case=stem if taken[stem.lower()] == 1 else each.file,
            label=each.label and spelling.setdefault(each.label.casefold(), each.label),
        )
        for each, stem in zip(slices, stems, strict=True)
    ]
