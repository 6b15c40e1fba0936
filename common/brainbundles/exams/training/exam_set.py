"""Checks, prepares and splits a whole dataset before the first training step."""

from __future__ import annotations

import logging
import os
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from monai.transforms import Transform

from brainbundles.core.catalog import FINGERPRINTS
from brainbundles.core.errors import BundleError
from brainbundles.core.progress import progress_bar
from brainbundles.core.splits import SPLITS, Assignment, complete_split, declared_split, write_split
from brainbundles.core.threads import ahead
from brainbundles.engines import processes
from brainbundles.engines.loading import Item
from brainbundles.engines.training.run_folder import RunFolder
from brainbundles.exams.patients import SeenPatients, group_patients
from brainbundles.exams.phantoms import write_phantoms
from brainbundles.exams.training.cache import ExamCache
from brainbundles.exams.training.patches import RandPatchd
from brainbundles.exams.training.unseen import labelled_exams, visits

logger = logging.getLogger(__name__)
PHANTOMS = 10
READERS = 4
# Each takes two of the 256 open files that macOS allows.
OPEN_EXAMS = 64


class ExamSet:
    """The exams of a run, by split. Prepared voxels wait on disk, so that memory does not limit their number.

    Args:
        run: the run's folder.
        dataset_dir: the exams, or None for phantoms.
        preprocessing: the bundle's preprocessing.
        parent: the bundle being fine-tuned, whose patients are not unseen either.
        use_folders: whether folders named train, val and test decide the split.
    """

    def __init__(
        self,
        run: RunFolder,
        dataset_dir: str | Path | None,
        preprocessing: Callable[[Item], Item],
        parent: Path | None = None,
        label_scheme: str | None = None,
        split_file: str | Path | None = None,
        use_folders: bool = True,
        val_fraction: float = 0.1,
        test_fraction: float = 0.1,
        fold: int | None = None,
        folds: int = 5,
        seed: int = 0,
    ) -> None:
        self.dataset_dir = Path(dataset_dir) if dataset_dir else run.scratch / "phantoms"
        with processes.first_then_rest():
            if dataset_dir is None and not processes.rank():
                logger.warning("No dataset_dir given: this is a short training on phantoms, of no use for real scans.")
                write_phantoms(self.dataset_dir, PHANTOMS)
            exams = {exam.case: exam for exam in labelled_exams(self.dataset_dir, label_scheme)}
            declared = declared_split(list(exams), run.split_file if run.resumed else split_file, visits(exams))
            if len(declared) < len(exams):
                logger.info("Left out %d exams that the split file does not list.", len(exams) - len(declared))
            cache, readers = ExamCache(run, preprocessing, "preprocessing"), min(torch.get_num_threads(), READERS)
            prepared = ahead(cache.prepared, ({"exam": exams[case], "with_truth": True} for case in declared), readers)
            items = dict(zip(declared, progress_bar("Checking", len(declared), prepared), strict=True))
        if not (use_folders or split_file or run.resumed):
            declared = {case: row._replace(split=None) for case, row in declared.items()}
        problems = [line for item in items.values() if "error" in item for line in item["error"].args]
        names = [row.patient for row in declared.values()]
        patients = group_patients(names, [item.get("fingerprint") for item in items.values()])
        split = {
            case: Assignment(patient, declared[case].split) for case, patient in zip(declared, patients, strict=True)
        }
        try:
            if not run.resumed:
                split = complete_split(
                    split, val_fraction=val_fraction, test_fraction=test_fraction, seed=seed, fold=fold, folds=folds
                )
        except BundleError as error:
            problems += error.args
        if problems:
            raise BundleError(*dict.fromkeys(problems))

        inherited = SeenPatients.read(parent / FINGERPRINTS) if parent else SeenPatients()
        split = _seen_to_train(split, items, inherited)
        self.train, self.val, self.test = (
            [items[case] for case in split if split[case].split == side] for side in SPLITS
        )
        if not self.train:
            raise BundleError(f"{split_file or dataset_dir}: no case is in the train split. Put some there.")
        self.seen = inherited.including(*([item["fingerprint"] for item in side] for side in (self.train, self.val)))
        if not processes.rank():
            write_split(run.split_file, split)
            run.save_config()
        counts = Counter(side for _, side in set(split.values()))
        logger.info("Patients: %s.", ", ".join(f"{counts[side]} {side}" for side in SPLITS))


def _seen_to_train(split: dict[str, Assignment], items: dict[str, Item], seen: SeenPatients) -> dict[str, Assignment]:
    """Move to the train split each held-out patient whom the starting weights already know."""
    known = {
        patient
        for case, (patient, side) in split.items()
        if side != "train" and seen.role(items[case]["fingerprint"]) not in (None, side)
    }
    if known:
        logger.info("Moved %d patients to the train split, since the starting weights have seen them.", len(known))
    return {case: row._replace(split="train") if row.patient in known else row for case, row in split.items()}


class LoadPreparedd(Transform):
    """Open the `image` and `label` that a `ExamSet` stored, without reading them yet.

    Opening costs more than cutting a slice, so the first exams stay open if `next_step` is known to leave them as they
    are. On Windows they do not, since an open file could not be deleted when the run ends.
    """

    def __init__(self, next_step: object = None) -> None:
        self.room = OPEN_EXAMS if type(next_step) is RandPatchd and os.name == "posix" else 0
        self.open: dict[Path, Item] = {}

    def __call__(self, data: Item) -> Item:
        if (arrays := self.open.get(data["image"])) is None:
            arrays = {key: np.asarray(np.load(data[key], mmap_mode="c")) for key in ("image", "label")}
            if len(self.open) < self.room:
                self.open[data["image"]] = arrays
        return data | arrays
