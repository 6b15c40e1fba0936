"""What a mask shows in its exam, as the rows of `predictions.csv` and `lesions.csv`."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from nibabel.affines import apply_affine
from numpy.typing import NDArray
from scipy import special

from brainbundles.core.types import Row
from brainbundles.exams.anatomy.brain import Brain, brain_of
from brainbundles.exams.anatomy.location import locate
from brainbundles.exams.case import ExamCase
from brainbundles.exams.metrics.lesion_sizes import WHOLE, Lesion, find_lesions, region_volumes
from brainbundles.exams.task import Task

_CENTRE = ("x_mm", "y_mm", "z_mm")


class Findings(NamedTuple):
    """`lesion_rows` holds a row for each of `lesions`, whose voxels are counted within the case's `box`."""

    brain: Brain
    lesions: list[Lesion]
    row: Row
    lesion_rows: list[Row]


def _diameter_columns(region: str) -> tuple[str, str]:
    prefix = "" if region == WHOLE else f"{region}_"
    return f"{prefix}long_mm", f"{prefix}short_mm"


def volume_columns(*tasks: Task) -> tuple[str, ...]:
    return tuple(dict.fromkeys(f"{name}_ml" for task in tasks for name in task.region_names))


def exam_columns(*tasks: Task) -> tuple[str, ...]:
    first, files = ("case", "source", "status", "message", "mask"), ("preview", "lesions", "report", "dicom_seg")
    sequences = (name for task in tasks for name in task.sequences)
    last = "expected_dice", "patient", "visit", "day", "brain_ml"
    return tuple(dict.fromkeys((*first, *volume_columns(*tasks), *files, *sequences, *last)))


def lesion_columns(*tasks: Task) -> tuple[str, ...]:
    parts = dict.fromkeys([WHOLE, *(each.name for task in tasks for each in task.regions if each != task.whole)])
    diameters = (column for name in parts for column in _diameter_columns(name))
    return "case", "lesion", *volume_columns(*tasks), *diameters, *_CENTRE, "confidence", "side", "lobe"


def _confidence(case: ExamCase, voxels: NDArray[np.intp]) -> float | None:
    """The mean probability that the network gives these voxels of lying in any region."""
    if "logits" not in case:
        return None
    outermost = [logits for logits, parent in zip(case["logits"], case["task"].parents, strict=False) if parent is None]
    return round(float(special.expit(np.max([each[*voxels.T] for each in outermost], axis=0)).mean()), 3)


def _lesion_row(case: ExamCase, lesion: Lesion, brain: Brain) -> Row:
    voxels, affine = lesion.part.voxels, case["grid"].standard.affine
    on_grid = voxels + [side.start for side in case["box"]]
    row: Row = {**lesion.volumes, "confidence": _confidence(case, voxels)}
    for name, each in lesion.diameters.items():
        row |= zip(_diameter_columns(name), (round(each.long, 1), round(each.short, 1)), strict=True)
    row |= zip(_CENTRE, (apply_affine(affine, on_grid.mean(0)).round(1) + 0.0).tolist(), strict=True)
    return row if brain.fit is None else row | locate(on_grid, brain.fit @ affine)._asdict()


def examine(case: ExamCase) -> Findings:
    exam, mask, brain = case["exam"], case["mask"], brain_of(case)
    lesions, blank = find_lesions(case["labels"], mask), dict.fromkeys(lesion_columns(mask.task))
    rows: list[Row] = [
        {**blank, "case": exam.case, "lesion": number, **_lesion_row(case, lesion, brain)}
        for number, lesion in enumerate(lesions, start=1)
    ]
    chosen = {sequence: sources[0].title for sequence, sources in exam.images.items()}
    row: Row = {"brain_ml": brain.ml, "lesions": len(lesions), "expected_dice": case.get("expected_dice")}
    return Findings(brain, lesions, {**row, **region_volumes(case["labels"], mask), **chosen}, rows)
