"""Reads an exam's files."""

from __future__ import annotations

import logging
from collections.abc import Mapping

from monai.transforms import Transform

from brainbundles.core.errors import first_few
from brainbundles.exams.case import ExamCase
from brainbundles.exams.reading.source import Shelf
from brainbundles.exams.task import GLIOMA, Task, sequence_title

logger = logging.getLogger(__name__)


class LoadExamd(Transform):
    """Read `exam` into `scans`, a dictionary of its sequences in standard axes.

    Args:
        allow_missing: whether some sequences are enough.
        any_grid: whether they may lie on other `grids` than the reference's, for `AlignExamd` to register.
        choices: for any sequence, the user's words for the scan to take.
        task: the sequences to read, and the labels that a true mask is read as.
    """

    def __init__(
        self,
        allow_missing: bool = False,
        any_grid: bool = False,
        choices: Mapping[str, object] | None = None,
        task: Task = GLIOMA,
    ) -> None:
        self.allow_missing, self.any_grid, self.choices = allow_missing, any_grid, choices or {}
        self.task = task

    def __call__(self, data: ExamCase) -> ExamCase:
        exam, shelf = data["exam"].choose(self.choices), Shelf()
        exam.settle(shelf)
        exam, with_truth = exam.for_task(self.task), data.get("with_truth", False)
        scans = exam.read(allow_missing=self.allow_missing, with_truth=with_truth, any_grid=self.any_grid, shelf=shelf)
        if exam.spare or any(source.series for source in exam.sources):
            names = (name for name in self.task.sequences if name in exam.images)
            taken = ", ".join(f"{sequence_title(name)} is {exam.images[name][0].title}" for name in names)
            passed = ", ".join(first_few([source.title_and_reason for source in exam.spare], 20))
            logger.info("%s: %s.%s", exam.case, taken, passed and f" Passed over: {passed.rstrip('.')}.")
        return data | {
            "exam": exam,
            "task": self.task,
            "scans": scans.images,
            "grid": scans.grid,
            "grids": scans.grids,
            "truth": scans.truth,
            "marked": scans.marked,
            "doubts": list(exam.doubts),
        }
