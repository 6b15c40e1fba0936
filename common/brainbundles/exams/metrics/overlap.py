"""Scores that count voxels."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from brainbundles.core.overlap import dice


def confusion_matrix(predicted: NDArray[np.uint8], truth: NDArray[np.uint8], classes: int) -> NDArray[np.int64]:
    """Count voxels by true class (rows) and predicted class (columns)."""
    pairs = (truth * np.min_scalar_type(classes**2).type(classes) + predicted).ravel(order="K")
    counts = np.bincount(pairs[pairs != 0], minlength=classes**2)
    counts[0] = pairs.size - counts.sum()
    return counts.reshape(classes, classes)


def region_dice(matrix: NDArray[np.int64], labels: Sequence[int]) -> float:
    return dice(int(matrix[np.ix_(labels, labels)].sum()), int((matrix + matrix.T)[list(labels)].sum()))


def class_scores(matrix: NDArray[np.int64], label: int) -> dict[str, float]:
    """The paper's equations 29 to 31 and Table 3, for one class against the rest.

    An undefined ratio is 1 where the masks agree on the class, and else 0.
    """
    tp = int(matrix[label, label])
    fp, fn = int(matrix[:, label].sum()) - tp, int(matrix[label].sum()) - tp
    tn = int(matrix.sum()) - tp - fp - fn

    def ratio(top: float, bottom: float) -> float:
        return top / bottom if bottom else float(fp + fn == 0)

    return {
        "dice": dice(tp, 2 * tp + fp + fn),
        "iou": ratio(tp, tp + fp + fn),
        "precision": ratio(tp, tp + fp),
        "recall": ratio(tp, tp + fn),
        "specificity": ratio(tn, tn + fp),
        "mcc": ratio(tp * tn - fp * fn, math.sqrt((tp + fp) * (tp + fn) * (tn + fp) * (tn + fn))),
    }
