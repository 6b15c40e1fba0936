"""Tells a mask's specks from its lesions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage, special

from brainbundles.exams.grid import bounding_box
from brainbundles.exams.metrics.lesion_sizes import connected_parts
from brainbundles.exams.task import BACKGROUND, Task

NEIGHBOURS = np.ones((3, 3, 3))
# A removed part may be a real lesion if it is large, if it is sizeable and likely, or if it has this much core.
LARGE_ML, SIZEABLE_ML, LIKELY, INNER_ML = 5.0, 0.5, 0.8, 0.1
# Most further lesions with a lower mean probability are false, or are only a part of the true one.
SURE = 0.9
# An inner region's spot outside the mask counts from this size, a ball of under 5 mm.
STRAY_ML = 0.05


class Cleaned(NamedTuple):
    """`dropped` marks the removed parts that may be real lesions. With `unsure`, all was removed
    for want of confidence. `faint_ml` is the volume of the further lesions that stay, though they are not sure."""

    labels: NDArray[np.uint8]
    dropped: NDArray[np.bool_]
    unsure: bool
    faint_ml: float


class _Components(NamedTuple):
    """`numbers` gives the component of each of a region's voxels. The rest have a value for each component."""

    numbers: NDArray[np.int32]
    sizes: NDArray[np.intp]
    confidence: NDArray[np.floating]

    @classmethod
    def of(cls, inside: NDArray[np.bool_], logits: NDArray[np.float32]) -> _Components:
        numbers = ndimage.label(inside, NEIGHBOURS)[0][inside] - 1
        sizes = np.bincount(numbers)
        return cls(numbers, sizes, np.bincount(numbers, special.expit(logits[inside])) / sizes)

    def may_be_real(self, inner: NDArray[np.bool_], voxel_ml: float) -> NDArray[np.bool_]:
        """`inner` marks those of the voxels that lie in an inner region too."""
        large_enough = self.sizes * voxel_ml >= np.where(self.confidence >= LIKELY, SIZEABLE_ML, LARGE_ML)
        return large_enough | (np.bincount(self.numbers, inner) * voxel_ml >= INNER_ML)


class SpeckFilter(NamedTuple):
    """Removes the components of each region that are mostly false alarms.

    Attributes:
        min_ml: for each region, the volume below which a component is removed. The last holds for any further ones.
        min_confidence: so is one with a lower mean probability, unless it is the region's largest.
    """

    min_ml: Sequence[float] = (0.1, 0.05, 0.05)
    min_confidence: float = 0.9

    def __call__(
        self, labels: NDArray[np.uint8], logits: NDArray[np.float32], task: Task, voxel_ml: float, floor: float = 0.0
    ) -> Cleaned:
        """What is removed from a region gets the label around it. Even the largest component needs the `floor`."""
        result, dropped, unsure, faint_ml = labels.copy(), np.zeros(labels.shape, bool), False, 0.0
        part = result[box := bounding_box(labels)]
        for index, region_logits in enumerate(logits):
            inside, parent = np.isin(part, task.regions[index].labels, kind="sort"), task.parents[index]
            if not inside.any():
                continue
            numbers, sizes, confidence = found = _Components.of(inside, region_logits[box])
            largest = (sizes == sizes.max()) & (confidence >= (floor if parent is None else 0))
            large = sizes * voxel_ml >= self.min_ml[min(index, len(self.min_ml) - 1)]
            kept = ((confidence >= self.min_confidence) | largest) & large
            unsure |= not (largest.any() or kept.any())
            if parent is None:
                real = found.may_be_real(part[inside] != task.own_labels[index], voxel_ml)
                faint_ml += float(sizes[real & kept & ~largest & (confidence < SURE)].sum()) * voxel_ml
                dropped[box][inside] |= (real & ~kept)[numbers]
            outside = BACKGROUND if parent is None else task.own_labels[parent]
            part[inside] = np.where(kept[numbers], part[inside], outside)
        return Cleaned(result, dropped, unsure, faint_ml)


def with_strays(
    cleaned: Cleaned, labels: NDArray[np.uint8], logits: NDArray[np.float32], task: Task, voxel_ml: float
) -> NDArray[np.bool_]:
    """Return what was dropped from `labels`, and the innermost region's sizeable spots that lie apart from the mask.

    A small enhancing lesion has no oedema, so the network may see its enhancement and yet no tumour around it.
    """
    doubtful = cleaned.dropped.copy()
    if task.parents[len(logits) - 1] is not None:
        judged = (labels > 0) & (cleaned.labels == 0)
        for spot in connected_parts((logits[-1] > 0) & ~judged):
            if np.count_nonzero(spot.inside) * voxel_ml >= STRAY_ML and not cleaned.labels[spot.box][spot.inside].any():
                doubtful[spot.box] |= spot.inside
    return doubtful
