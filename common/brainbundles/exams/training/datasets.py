"""Gathers labelled exams from one folder, from several, or from a table of paths."""

from __future__ import annotations

import logging
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from brainbundles.core.errors import BundleError, first_few
from brainbundles.core.inputs.cells import UNKNOWN
from brainbundles.core.inputs.tree import existing, volume_stem
from brainbundles.core.splits import (
    PATIENT_COLUMN,
    SPLIT_COLUMN,
    SPLIT_LIKE,
    Assignment,
    declared_split,
    split_named,
    with_one_spelling,
)
from brainbundles.core.tables import read_table
from brainbundles.exams.reading.declaration import sequence_name
from brainbundles.exams.reading.exam import Exam, Source
from brainbundles.exams.reading.layouts import find_exams
from brainbundles.exams.reading.masks import MaskFile
from brainbundles.exams.reading.schemes import named_scheme
from brainbundles.exams.task import SEQUENCES

logger = logging.getLogger(__name__)

Datasets = str | Path | Sequence[str | Path]
_TUMOUR_FREE = re.compile(r"no[-_ ]?tumou?rs?|tumou?r[-_ ]?free|healthy", re.IGNORECASE)
_COLUMNS = ("case", "patient", "split", "exam", "mask", "label_scheme")
_OTHER_NAMES = {
    "patient": PATIENT_COLUMN,
    "split": (*SPLIT_COLUMN, "set"),
    "mask": ("label", "seg", "segmentation", "maskpath", "maskfile", "labelpath", "segpath"),
    "label_scheme": ("labelscheme",),
}
NO_MASK = "none"


def _paths(datasets: Datasets) -> list[Path]:
    return list(dict.fromkeys(map(existing, [datasets] if isinstance(datasets, str | Path) else datasets)))


def common_root(datasets: Datasets) -> Path:
    """Return the one dataset, or the folder that holds them all."""
    return Path(os.path.commonpath(_paths(datasets)))


def _listed(row: Mapping[str, str], table: Path, label_scheme: str | None, sequences: Sequence[str]) -> Exam:
    def located(cell: str) -> Path:
        return Path(os.path.abspath(table.parent / Path(cell.replace("\\", "/")).expanduser()))

    scheme = row.get("label_scheme") or label_scheme
    scans = {key: cell for key, cell in row.items() if key not in _COLUMNS and volume_stem(Path(cell))}
    for key, cell in row.items():
        if sequence_name(key) in (*SEQUENCES, *sequences) and key not in scans and cell.lower() not in UNKNOWN:
            raise BundleError(f"its {key} {cell!r} is not a volume's file. Give the whole name, or leave it empty")
    if row.get("exam"):
        exam, *others = find_exams(located(row["exam"]), scheme, sequences)
        if others:
            raise BundleError(f"{row['exam']} holds {len(others) + 1} exams. Give each a row")
    elif scans:
        exam = Exam("", located(next(iter(scans.values()))))
    else:
        raise BundleError("names no scan. Give an exam's folder, or a file under each sequence's name")
    exam.images |= {sequence_name(key): [Source(located(cell))] for key, cell in scans.items()}
    if row.get("mask"):
        exam.tumour_free, exam.mask_problems = row["mask"].lower() == NO_MASK, []
        exam.masks = [] if exam.tumour_free else [MaskFile(located(row["mask"]), named_scheme(scheme))]
    if row.get("split") and not split_named(row["split"]):
        raise BundleError(f"the split {row['split']!r} is not train, val or test. Correct it")
    patient, split = row.get("patient") or exam.patient, split_named(row.get("split", ""))
    return replace(exam, case=row["case"], patient=patient, split=split, partial=True)


def _from_table(table: Path, label_scheme: str | None, sequences: Sequence[str]) -> list[Exam]:
    exams: dict[str, Exam] = {}
    problems = []
    for line, row in with_one_spelling(read_table(table, ("case",), _OTHER_NAMES, {"split": SPLIT_LIKE})).items():
        try:
            if not row["case"] or row["case"] in exams:
                raise BundleError("its case is unnamed, or is listed twice. Give each a name of its own")
            exams[row["case"]] = _listed(row, table, label_scheme, sequences)
        except BundleError as error:
            problems.append(f"{table}, row {line}: {str(error).rstrip('.')}.")
    if problems or not exams:
        raise BundleError(*first_few(problems) or [f"{table}: lists no exams. Add a row for each."])
    return list(exams.values())


def _from_folder(folder: Path, label_scheme: str | None, sequences: Sequence[str]) -> list[Exam]:
    """Leave out the folders in which no exam has a mask, such as a challenge's validation set."""
    exams = find_exams(folder, label_scheme, sequences)
    above = [folder.parent.name] if split_named(folder.name) else []
    for exam in exams:
        exam.tumour_free = any(map(_TUMOUR_FREE.fullmatch, [*above, folder.name, *exam.case.split("/")[:-1]]))
    labelled = {exam.source.parent for exam in exams if exam.labelled}
    kept = [exam for exam in exams if exam.source.parent in labelled or exam.problems or not exam.images]
    if not kept:
        raise BundleError(
            f"{folder}: none of its {len(exams)} exams has a mask. "
            "Add masks with 'seg' in their names, or name the folder 'notumour' if they have no tumour."
        )
    if len(kept) < len(exams):
        logger.info("Left out %d exams in folders that have no masks.", len(exams) - len(kept))
    return kept


def labelled_exams(datasets: Datasets, label_scheme: str | None, sequences: Sequence[str] = ()) -> dict[str, Exam]:
    """Return the exams by case. Among several datasets, cases are named by their path below the `common_root`."""
    paths, root, found = _paths(datasets), common_root(datasets), {}
    for path in paths:
        is_table = path.is_file() and path.suffix.lower() in (".csv", ".tsv", ".txt")
        exams = (_from_table if is_table else _from_folder)(path, label_scheme, sequences)
        present = {sequence for exam in exams for sequence in exam.images}
        for exam in exams:
            if len(paths) > 1:
                below = path.relative_to(root).parts
                exam.case = "/".join(below if exam.source == path else [*below, exam.case])
                exam.partial |= exam.images.keys() == present
            found[exam.case] = exam
    return found


def visits(exams: Mapping[str, Exam]) -> dict[str, str]:
    """Return the patient of each exam for which DICOM tags or a table give one."""
    return {case: exam.patient for case, exam in exams.items() if exam.patient}


def given_split(
    exams: Mapping[str, Exam], split_file: str | Path | None, *, keep_absent: bool = False
) -> dict[str, Assignment]:
    """Return what the split file, or else the exams' table and folders, say of each."""
    rows = declared_split(list(exams), split_file, visits(exams), keep_absent=keep_absent)
    if split_file:
        return rows
    return {case: row._replace(split=exams[case].split or row.split) for case, row in rows.items()}
