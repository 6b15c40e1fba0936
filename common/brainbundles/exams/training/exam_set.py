"""Checks, prepares and splits a whole dataset before the first training step."""

from __future__ import annotations

import logging
import os
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch
from monai.transforms import Transform
from numpy.typing import NDArray

from brainbundles.core.catalog import FINGERPRINTS
from brainbundles.core.errors import BundleError
from brainbundles.core.progress import progress_bar
from brainbundles.core.splits import SPLITS, Assignment, complete_split, write_split
from brainbundles.core.threads import ahead
from brainbundles.core.types import Voxels
from brainbundles.engines.training.case_set import CaseSet, already_seen
from brainbundles.exams.case import ExamCase
from brainbundles.exams.patients import SeenPatients, group_patients
from brainbundles.exams.phantoms import write_phantoms
from brainbundles.exams.task import GLIOMA, Task
from brainbundles.exams.training.cache import ExamCache
from brainbundles.exams.training.case import OpenExam, StoredExam
from brainbundles.exams.training.datasets import given_split, labelled_exams
from brainbundles.exams.training.patches import RandPatchd

logger = logging.getLogger(__name__)
PHANTOMS = 10
READERS = 4
# Each takes two of the 256 open files that macOS allows.
OPEN_EXAMS = 64
# The enhancing share of a core below which the tumour is most likely of low grade.
FAINT_SHARE = 0.1


def _kind(exam: StoredExam) -> str:
    if not any(exam["voxels"]):
        return "tumour_free"
    if not exam["known"].all():
        return "partial"
    voxels = dict(zip(exam["task"].region_names, exam["voxels"], strict=True))
    return "faint" if "et" in voxels and voxels["et"] < FAINT_SHARE * voxels.get("tc", 0) else "complete"


@dataclass(kw_only=True)
class ExamSet(CaseSet):
    """The exams of a run, by split. Prepared voxels wait on disk, so that memory does not limit their number.

    Args:
        preprocessing: the bundle's preprocessing.
        repeats: how many times an exam of each kind is among the `draws`, if not once. Its label is "complete",
            "partial", "tumour_free", or "faint" if it is complete and its core hardly enhances.
    """

    preprocessing: Callable[[ExamCase], ExamCase]
    label_scheme: str | None = None
    task: Task = GLIOMA
    repeats: Mapping[str, int] = field(default_factory=dict)

    def __post_init__(self) -> None:
        declared, prepared = self._prepared()
        exams = {case: each for case, each in prepared.items() if not isinstance(each, BundleError)}
        problems = [line for each in prepared.values() if isinstance(each, BundleError) for line in each.args]
        prints = [exams[case]["fingerprint"] if case in exams else None for case in declared]
        patients = group_patients([row.patient for row in declared.values()], prints)
        split = {
            case: Assignment(patient, row.split if self.keeps_given_split else None)
            for (case, row), patient in zip(declared.items(), patients, strict=True)
        }
        try:
            split = split if self.run.resumed else complete_split(split, **self.draw)
        except BundleError as error:
            problems += error.args
        if problems:
            raise BundleError(*dict.fromkeys(problems))

        inherited = SeenPatients.read(self.parent / FINGERPRINTS) if self.parent else SeenPatients()
        roles = ((*row, inherited.role(exams[case]["fingerprint"])) for case, row in split.items())
        known = already_seen(roles, "patients")
        split = {case: row._replace(split="train") if row.patient in known else row for case, row in split.items()}
        self.train, self.val, self.test = ([exams[case] for case in split if split[case].split == s] for s in SPLITS)
        self._check_training()
        self.draws = [exam for exam in self.train for _ in range(self.repeats.get(_kind(exam), 1))]
        self.seen = inherited.including(*([exam["fingerprint"] for exam in side] for side in (self.train, self.val)))
        self.record(lambda path: write_split(path, split))
        counts = Counter(side for _, side in set(split.values()))
        logger.info("Patients: %s.", ", ".join(f"{counts[side]} {side}" for side in SPLITS))

    def _prepared(self) -> tuple[dict[str, Assignment], dict[str, StoredExam | BundleError]]:
        with self.reading(lambda folder: write_phantoms(folder, PHANTOMS)) as datasets:
            exams = labelled_exams(datasets, self.label_scheme, self.task.sequences)
            declared = given_split(exams, self.listing)
            if len(declared) < len(exams):
                logger.info("Left out %d exams that the split file does not list.", len(exams) - len(declared))
            cache = ExamCache(self.run, self.preprocessing, "preprocessing")
            readers = min(torch.get_num_threads(), READERS)
            prepared = ahead(lambda case: cache.prepared(exams[case], self.task), declared, readers)
            return declared, dict(zip(declared, progress_bar("Checking", len(declared), prepared), strict=True))

    def _check_training(self) -> None:
        source = self.split_file or self.dataset_dir
        if not self.train:
            raise BundleError(f"{source}: no case is in the train split. Put some there.")
        taught = np.any([exam["known"] for exam in self.train], axis=0)
        if not self.parent and not taught.all():
            names = ", ".join(each.title for each, found in zip(self.task.regions, taught, strict=True) if not found)
            raise BundleError(f"{source}: no training exam can teach {names}. Add some, or choose another task.")


class LoadPreparedd(Transform):
    """Open the `image` and `label` that an `ExamSet` stored, without reading them yet.

    Opening costs more than cutting a slice, so the first exams stay open if `next_step` is known to leave them as they
    are. On Windows they do not, since an open file could not be deleted when the run ends.
    """

    def __init__(self, next_step: object = None) -> None:
        self.room = OPEN_EXAMS if type(next_step) is RandPatchd and os.name == "posix" else 0
        self.open: dict[Path, tuple[Voxels, NDArray[np.uint8]]] = {}

    def __call__(self, data: StoredExam) -> OpenExam:
        if (arrays := self.open.get(data["image"])) is None:
            image, label = (np.asarray(np.load(path, mmap_mode="c")) for path in (data["image"], data["label"]))
            arrays = image, label
            if len(self.open) < self.room:
                self.open[data["image"]] = arrays
        return {**data, "image": arrays[0], "label": arrays[1]}
