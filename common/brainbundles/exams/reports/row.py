"""An exam's result as a row of `predictions.csv`, apart from the files that it is written to."""

from __future__ import annotations

from brainbundles.exams.case import ExamCase
from brainbundles.exams.metrics.lesion_sizes import region_volumes
from brainbundles.exams.task import Task


def exam_columns(task: Task) -> tuple[str, ...]:
    volumes = (f"{name}_ml" for name in task.region_names)
    files = "preview", "lesions", "report", "dicom_seg"
    return "case", "source", "status", "message", "mask", *volumes, *files, *task.sequences, "expected_dice"


def exam_row(case: ExamCase, lesions: int) -> dict[str, str | float | None]:
    chosen = {sequence: sources[0].title for sequence, sources in case["exam"].images.items()}
    volumes = region_volumes(case["mask"].labels, case["mask"])
    return {**volumes, **chosen, "lesions": lesions, "expected_dice": case.get("expected_dice")}
