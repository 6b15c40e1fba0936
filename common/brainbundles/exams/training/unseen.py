"""Chooses the exams that a bundle may fairly be scored on."""

from __future__ import annotations

import logging
from collections.abc import Mapping
from pathlib import Path

from monai.transforms import Transform

from brainbundles.core.catalog import FINGERPRINTS
from brainbundles.core.errors import BundleError
from brainbundles.core.splits import chosen_split, declared_split, excluded_roles
from brainbundles.engines.loading import Item
from brainbundles.exams.patients import Fingerprint, SeenPatients
from brainbundles.exams.reading.exam import Exam
from brainbundles.exams.reading.layouts import find_exams

logger = logging.getLogger(__name__)


def labelled_exams(dataset_dir: str | Path, label_scheme: str | None) -> list[Exam]:
    """Find exams, leaving out folders in which none has a mask, such as a challenge's validation set."""
    exams = find_exams(dataset_dir, label_scheme)
    labelled = {exam.source.parent for exam in exams if exam.labelled}
    kept = [exam for exam in exams if exam.source.parent in labelled or exam.problems or not exam.images]
    if not kept:
        raise BundleError(
            f"{dataset_dir}: none of its {len(exams)} exams has a mask. Add masks with 'seg' in their names."
        )
    if len(kept) < len(exams):
        logger.info("Left out %d exams in folders that have no masks.", len(exams) - len(kept))
    return kept


def visits(exams: Mapping[str, Exam]) -> dict[str, str]:
    """Return the patient of each exam that DICOM tags link to another."""
    return {case: exam.patient for case, exam in exams.items() if exam.patient}


def list_labelled(
    dataset_dir: str | Path | None, split_file: str | Path | None, split: str | None, label_scheme: str | None
) -> list[Item]:
    """Return the data list for evaluation."""
    if dataset_dir is None:
        raise BundleError("no exams given. Pass --dataset_dir with a folder of exams that have masks.")
    exams = {exam.case: exam for exam in labelled_exams(dataset_dir, label_scheme)}
    split, declared = (
        chosen_split(split, split_file),
        declared_split(list(exams), split_file, visits(exams), keep_absent=True),
    )
    for case in declared.keys() - exams.keys():
        problem = f"{split_file}: {dataset_dir} has no case {case!r}. Correct the name, or remove the row."
        exams[case] = Exam(case, Path(dataset_dir), problems=[problem])
    divided = any(row.split for row in declared.values())
    trained = {row.patient for row in declared.values() if row.split == "train"} if split_file else set()
    items = [
        {"exam": exams[case], "with_truth": True, "patient": row.patient}
        | ({"left_out": "train"} if row.patient in trained else {})
        for case, row in declared.items()
        if split in (None, row.split) or not divided
    ]
    if not items:
        raise BundleError(
            f"{split_file or dataset_dir}: no case is in the {split} split. Check --split and --split_file."
        )
    return items


class MarkSeend(Transform):
    """Fingerprint a prepared exam, and mark it `left_out` if the bundle has seen its patient."""

    def __init__(self, bundle: str | Path, split: str | None = None) -> None:
        self.seen = SeenPatients.read(Path(bundle) / FINGERPRINTS)
        self.excluded = excluded_roles(split)

    def __call__(self, data: Item) -> Item:
        fingerprint = Fingerprint.of(data["image"].numpy(), data["exam"].case)
        role = self.seen.role(fingerprint)
        return data | {"fingerprint": fingerprint} | ({"left_out": role} if role in self.excluded else {})
