"""Every score for one predicted mask."""

from __future__ import annotations

import math
from collections.abc import Sequence
from statistics import fmean

import numpy as np
from numpy.typing import NDArray

from brainbundles.core.types import Row, number
from brainbundles.exams.grid import bounding_box
from brainbundles.exams.metrics.lesions import DILATIONS, lesion_scores
from brainbundles.exams.metrics.overlap import class_scores, confusion_matrix, region_dice
from brainbundles.exams.metrics.surface import surface_scores
from brainbundles.exams.task import BACKGROUND, GLIOMA, Task

_EMPTY = {(True, True): None, (False, True): "predicted", (True, False): "truth", (False, False): "both"}


def score_case(
    predicted: NDArray[np.uint8],
    truth: NDArray[np.uint8],
    spacing: tuple[float, ...],
    task: Task = GLIOMA,
    regions: Sequence[str] | None = None,
) -> Row:
    """Return the scores by column name. `empty_<region>` names the masks that lack the region, if any do.

    Given just some of the task's `regions`, it scores neither their mean nor the labels.
    """
    matrix = confusion_matrix(predicted, truth, len(task.labels) + 1)
    box = bounding_box(predicted | truth, margin=DILATIONS)
    if predicted[box].size:
        predicted, truth = np.ascontiguousarray(predicted[box]), np.ascontiguousarray(truth[box])
    regions = task.region_names if regions is None else regions
    scores: Row = {}
    for region in regions:
        members = task.regions[task.region_names.index(region)].labels
        ours, theirs = (np.isin(labels, members, kind="sort") for labels in (predicted, truth))
        ours_ml, true_ml = (int(np.count_nonzero(each)) * math.prod(spacing) / 1000 for each in (ours, theirs))
        row: Row = {
            "dice": region_dice(matrix, members),
            "hd95": surface_scores(ours, theirs, spacing).hd95,
            **lesion_scores(ours, theirs, spacing),
            "true_ml": true_ml,
            "predicted_ml": ours_ml,
            "error_ml": ours_ml - true_ml,
            "absolute_error_ml": abs(ours_ml - true_ml),
            "empty": _EMPTY[bool(ours.any()), bool(theirs.any())],
        }
        scores |= {f"{name}_{region}": value for name, value in row.items()}
    if len(regions) < len(task.regions):
        return scores
    means: Row = {
        f"{name}_mean": fmean(number(scores[f"{name}_{region}"]) for region in regions)
        for name in ("dice", "lesion_dice")
    }
    scores = means | scores | {"pixel_accuracy": float(matrix.trace() / matrix.sum())}
    for label, name in enumerate(["background", *(each.name for each in task.labels)]):
        # A label may share its name with its region, whose Dice then stands.
        scores |= {
            f"{key}_{name}": scores.get(f"{key}_{name}", value) for key, value in class_scores(matrix, label).items()
        }
        if label != BACKGROUND:
            scores[f"boundary_f1_{name}"] = surface_scores(predicted == label, truth == label, spacing).boundary_f1
    return scores
