"""Prepared exams on disk."""

from __future__ import annotations

import logging
from pathlib import Path

import numpy as np

from brainbundles.core.digests import stamps
from brainbundles.core.errors import BundleError
from brainbundles.core.files import read_json, write_json
from brainbundles.engines.case import verdict
from brainbundles.engines.loading import CaseDataset
from brainbundles.engines.training.cache import Cache, save_array
from brainbundles.exams.case import ExamCase
from brainbundles.exams.patients import Fingerprint
from brainbundles.exams.reading.exam import Exam
from brainbundles.exams.task import Task
from brainbundles.exams.tensors import plain
from brainbundles.exams.training.case import StoredExam
from brainbundles.exams.training.patches import patch_centres

logger = logging.getLogger(__name__)

FILES = IMAGE, LABEL, CENTRES, NOTES = "image.npy", "label.npy", "centres.npy", "exam.json"


def known_regions(case: ExamCase) -> list[bool]:
    """Return for each region whether the truth marks it and the exam's sequences can show it."""
    shown = case["task"].reportable(case["exam"].images)
    return [name in case["marked"] and name in shown for name in case["task"].region_names]


def _store(entry: Path, case: ExamCase) -> None:
    task, exam, image, label = case["task"], case["exam"], plain(case["image"]), plain(case["label"]).numpy()
    save_array(entry / IMAGE, image.half().numpy())
    save_array(entry / LABEL, label)
    centres = [np.insert(voxels, 0, value, axis=1) for value, voxels in patch_centres(image.numpy(), label).items()]
    save_array(entry / CENTRES, np.concatenate(centres))
    counts = np.bincount(label[label > 0], minlength=len(task.labels) + 1)
    notes = {
        "fingerprint": Fingerprint.of(image.numpy(), exam.case, task.sequences).row(),
        "known": known_regions(case),
        "voxels": [int(counts[list(region.labels)].sum()) for region in task.regions],
        "warning": verdict(case["doubts"])["message"],
    }
    write_json(entry / NOTES, notes)


class ExamCache(Cache[ExamCase]):
    code = ("exams",)

    def prepared(self, exam: Exam, task: Task) -> StoredExam | BundleError:
        roles = {name: [(each.title, each.channel) for each in sources] for name, sources in exam.images.items()}
        schemes = [mask.scheme and (mask.scheme.values, mask.scheme.task) for mask in exam.masks]
        flags = exam.problems, exam.partial, exam.tumour_free
        entry = self.entry(exam.case, exam.source, roles, schemes, flags, stamps(exam.files))
        if not all((entry / name).exists() for name in FILES):
            if "error" in (case := CaseDataset[ExamCase]([{"exam": exam, "with_truth": True}], self.step)[0]):
                return case["error"]
            _store(entry, case)
        notes, rows = read_json(entry / NOTES), np.load(entry / CENTRES)
        if notes["warning"]:
            logger.warning("%s", notes["warning"])
        return {
            "exam": exam,
            "case": exam.case,
            "task": task,
            "image": entry / IMAGE,
            "label": entry / LABEL,
            "known": np.array(notes["known"]),
            "voxels": notes["voxels"],
            "centres": {value: rows[rows[:, 0] == value, 1:] for value in np.unique(rows[:, 0]).tolist()},
            "fingerprint": Fingerprint.from_row(notes["fingerprint"]),
        }
