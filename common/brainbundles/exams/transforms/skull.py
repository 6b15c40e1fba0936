"""Removes the skull, with deepbet."""

from __future__ import annotations

import numpy as np
from monai.transforms import Transform
from numpy.typing import NDArray

from brainbundles.core.errors import BundleError
from brainbundles.core.imports import require
from brainbundles.core.types import Voxels
from brainbundles.exams.case import ExamCase
from brainbundles.exams.grid import Grid, bounding_box
from brainbundles.exams.transforms.checks.shape import is_featureless
from brainbundles.exams.transforms.stripping.extraction import find_brain
from brainbundles.exams.transforms.survey import MAX_BRAIN_ML, surveys

# deepbet learnt on plain T1.
PREFERENCE = ("t1", "t1c", "flair", "t2")
MIN_BRAIN_ML, MIN_WIDTH_MM, MAX_LENGTH_MM = 600, 115, 230


def _doubt(head: Voxels, brain: NDArray[np.bool_], grid: Grid) -> str | None:
    """deepbet outlines something in nearly any image, so its size, shape and texture have to be checked."""
    if not MIN_BRAIN_ML <= (ml := np.count_nonzero(brain) * grid.voxel_ml) <= MAX_BRAIN_ML:
        return f"measures {ml:.0f} ml"
    box = bounding_box(brain)
    _, width, length = sides = np.sort(np.multiply(brain[box].shape, grid.spacing))
    if width < MIN_WIDTH_MM or length > MAX_LENGTH_MM:
        return f"measures {'x'.join(f'{side:.0f}' for side in sides)} mm"
    return "has no folds" if is_featureless(head[box] * brain[box], grid) else None


class StripSkulld(Transform):
    """If any of `scans` has a skull, blank all outside the `brain`, and keep the `head` that it was found in.

    A task may keep the skull.
    """

    def __call__(self, data: ExamCase) -> ExamCase:
        data = data.copy()
        found, exam = surveys(data), data["exam"]
        heads = [name for name in (*PREFERENCE, *found) if name in found and found[name].skull]
        if not heads or data["task"].keep_skull:
            return data
        require("clinical", f"{exam.path(heads[0])}: removing its skull")
        head, grid = data["scans"][heads[0]], data["grid"].standard
        flair = data["scans"]["flair"] - np.float32(found["flair"].background) if "flair" in found else None
        brain = find_brain(head, flair, grid.spacing)
        if doubt := _doubt(head, brain, grid):
            raise BundleError(
                f"{exam.path(heads[0])}: not a scan of a whole brain, since what looks most like one {doubt}. "
                "Give a brain MRI, and check the header's spacing."
            )
        scans = {name: np.where(brain, scan, found[name].background) for name, scan in data["scans"].items()}
        del data["surveys"]
        return data | {"scans": scans, "head": head, "brain": brain}
