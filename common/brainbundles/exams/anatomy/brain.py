"""The part of an exam that is brain, which is all that a picture may show."""

from __future__ import annotations

import contextlib
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from brainbundles.core.errors import BundleError
from brainbundles.core.imports import require
from brainbundles.exams.anatomy.location import fit_brain
from brainbundles.exams.case import ExamCase
from brainbundles.exams.grid import Grid, bounding_box
from brainbundles.exams.transforms.skull import find_brain
from brainbundles.exams.transforms.survey import MAX_BRAIN_ML

MIN_ML = 400
# A brain tapers at each end. A slab of a head does not, and nor does a neck. These are shares of the largest slice.
BLUNT_END, NECK = 0.3, 0.05
# Of tissue that may be a head, only an ellipsoid of this share of its width is shown.
MIDDLE, MIN_RADIUS_MM = 0.7, 40


class Brain(NamedTuple):
    """`inside` fills the case's `box`. Where no whole brain is known, it is just the middle, without `ml` or `fit`."""

    inside: NDArray[np.bool_]
    ml: float | None = None
    fit: NDArray[np.float64] | None = None


def _is_whole(inside: NDArray[np.bool_], grid: Grid, blunt: float) -> bool:
    if not MIN_ML <= np.count_nonzero(inside) * grid.voxel_ml <= MAX_BRAIN_ML:
        return False
    sides = (np.moveaxis(inside[bounding_box(inside)], axis, 0) for axis in range(3))
    return all(max(side[0].sum(), side[-1].sum()) <= blunt * side[len(side) // 2].sum() for side in sides)


def _middle(tissue: NDArray[np.bool_], grid: Grid) -> NDArray[np.bool_]:
    distances = [
        (np.arange(length) - (side.start + side.stop - 1) / 2)
        / max(MIDDLE * (side.stop - side.start) / 2, MIN_RADIUS_MM / mm)
        for length, side, mm in zip(tissue.shape, bounding_box(tissue), grid.spacing, strict=True)
    ]
    return tissue & (sum(np.square(each, dtype=np.float32) for each in np.ix_(*distances)) < 1)


def _within_skull(case: ExamCase, tissue: NDArray[np.bool_]) -> NDArray[np.bool_] | None:
    sequences, given = case["task"].sequences, case["exam"].images
    scan = case["normalized"][sequences.index("t1" if "t1" in given else case["exam"].reference)]
    with contextlib.suppress(BundleError):
        require("clinical", "finding the brain")
        box = bounding_box(tissue)
        brain = np.zeros_like(tissue)
        brain[box] = find_brain(np.where(tissue[box], scan[box] - scan.min(), 0))
        return brain if _is_whole(brain, case["grid"].standard, BLUNT_END) else None
    return None


def brain_of(case: ExamCase) -> Brain:
    """Take the tissue for the brain if it was stripped or has that shape, and look inside a kept skull."""
    grid, keep_skull = case["grid"].standard, case["task"].keep_skull
    inside = tissue = np.asarray(case["normalized"].any(axis=0))
    if "brain" not in case and not _is_whole(tissue, grid, NECK if keep_skull else BLUNT_END):
        if not keep_skull or (found := _within_skull(case, tissue)) is None:
            return Brain(_middle(tissue, grid))
        inside = found
    part = bounding_box(inside)
    box = tuple(slice(a.start + b.start, a.start + b.stop) for a, b in zip(case["box"], part, strict=True))
    ml = round(int(np.count_nonzero(inside)) * grid.voxel_ml, 1)
    return Brain(inside, ml, fit_brain(inside[part], grid, box))
