"""Lists the slices of each source that the shipped weights learn from, or are scored on."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from brainbundles.core.progress import progress_bar
from brainbundles.core.splits import declared_split
from brainbundles.core.tables import read_table, write_table
from brainbundles.exams.reading.layouts import find_exams
from brainbundles.slices.classes import ANY_TUMOUR
from brainbundles.slices.reading.layouts import Slice, find_slices, with_split_file
from scripts.configs.write import BUNDLES
from scripts.reproduce.cutting.brats import cut_slices
from scripts.reproduce.cutting.halves import mirror_halves
from scripts.reproduce.cutting.heads import SPACINGS, cut_head

SPLIT, BRATS_SPLIT, EXAM_SPLIT = (
    BUNDLES.parent / "docs" / f"{name}-split.csv" for name in ("slices", "brats", "exams")
)
SETS = {"Kaggle": "kaggle", "Figshare": "figshare", "SARTAJ": "sartaj", "Br35H": "br35h"}
COLUMNS = ("file", "label", "patient", "group", "split", "mask")
Rows = Iterator[dict[str, str]]
# Takes the folder of the data, the splits, and a folder for any slices that it makes.
Source = Callable[[Path, Sequence[str], Path], Rows]


def _listed(folder: Path, splits: Sequence[str]) -> list[Slice]:
    return [each for each in with_split_file(find_slices(folder), SPLIT, folder) if each.split in splits]


def public_rows(data: Path, splits: Sequence[str], folder: Path) -> Rows:
    for name in SETS.values():
        yield from (vars(each) | {"file": str(each.source)} for each in _listed(data / name, splits))


def halves_rows(data: Path, splits: Sequence[str], folder: Path) -> Rows:
    """They are made up, so they only train."""
    for each in _listed(data / "figshare", [split for split in splits if split == "train"]):
        rows = mirror_halves(each.read(), folder / "halves" / each.case)
        yield from (row | {"group": each.group, "split": "train"} for row in rows)


def _untyped(row: dict[str, str]) -> dict[str, str]:
    """Every cut tumour is a glioma. In validation, that would pull the types' calibration towards glioma."""
    return row | {"label": ANY_TUMOUR} if (row["split"], row["label"]) == ("val", "glioma") else row


def brats_rows(data: Path, splits: Sequence[str], folder: Path) -> Rows:
    exams = {exam.case: exam for exam in find_exams(data / "brats")}
    rows = sorted(declared_split(list(exams), BRATS_SPLIT).items())
    for seed, (case, row) in enumerate(progress_bar("Cutting", len(rows), rows)):
        if row.split in splits:
            cuts = cut_slices(exams[case], folder / "brats" / row.patient, seed)
            yield from (_untyped(cut | row._asdict()) for cut in cuts)


def head_rows(data: Path, splits: Sequence[str], folder: Path, sets: Sequence[str] = ("raw", "notumour")) -> Rows:
    """Held-out heads give their axial slices alone, and those of the test split only their T1c's."""
    for row in read_table(EXAM_SPLIT, ["case", "split"]).values():
        (name, _, patient, *_), split = row["case"].split("/"), row["split"]
        for sequence in ["t1c"] if split == "test" else SPACINGS:
            if name in sets and split in splits and (data / row["case"] / f"{sequence}.nii.gz").exists():
                cuts = cut_head(
                    data / row["case"], folder / row["case"], sequence=sequence, only_axial=split != "train"
                )
                yield from (_untyped(cut | {"patient": patient, "split": split}) for cut in cuts)


def unmasked_head_rows(data: Path, splits: Sequence[str], folder: Path) -> Rows:
    return (row | {"mask": ""} for row in head_rows(data, splits, folder))


def table(data: Path, path: Path, splits: Sequence[str], sources: Iterable[Source]) -> Path:
    """Write the table `path`, unless it is there, with the slices that it needs in the folder `cut` beside it."""
    if not path.exists():
        write_table(path, COLUMNS, [row for rows in sources for row in rows(data, splits, path.with_name("cut"))])
    return path
