"""Removes the skull, with deepbet."""

from __future__ import annotations

import functools
import threading
import warnings
from typing import Any

import numpy as np
from monai.transforms import Transform
from numpy.typing import NDArray
from scipy import ndimage

from brainbundles.core.errors import BundleError
from brainbundles.core.imports import require
from brainbundles.exams.case import ExamCase
from brainbundles.exams.grid import Grid, bounding_box
from brainbundles.exams.resampling import coarsened
from brainbundles.exams.transforms.survey import MAX_BRAIN_ML, surveys

# deepbet learnt on plain T1.
PREFERENCE = ("t1", "t1c", "flair", "t2")
MIN_BRAIN_ML, MIN_WIDTH_MM, MAX_LENGTH_MM = 600, 115, 230
# The correlation of detail between neighbouring 2 mm blocks. Noise gives none, and real heads over 0.5.
MIN_FOLDS = 0.2
_ONE_AT_A_TIME = threading.Lock()


@functools.cache
def _extractor() -> Any:
    import deepbet

    with warnings.catch_warnings(action="ignore"):  # its weights are TorchScript, which PyTorch has deprecated
        return deepbet.BrainExtraction(no_gpu=True)


def find_brain(scan: NDArray[Any]) -> NDArray[np.bool_]:
    """Return the brain in a head that is in standard axes, or an empty mask if there is none."""
    with _ONE_AT_A_TIME:  # it keeps its box between the two calls
        try:
            chances = _extractor().run_model(np.array(scan.T, np.float32, order="C"))
            return _extractor().postprocess(chances > 0.5).T
        except (AssertionError, ValueError):
            return np.zeros(scan.shape, bool)


def _doubt(head: NDArray[Any], brain: NDArray[np.bool_], grid: Grid) -> str | None:
    """deepbet outlines something in nearly any image, so its size, shape and texture have to be checked."""
    if not MIN_BRAIN_ML <= (ml := np.count_nonzero(brain) * grid.voxel_ml) <= MAX_BRAIN_ML:
        return f"measures {ml:.0f} ml"
    box = bounding_box(brain)
    _, width, length = sides = np.sort(np.multiply(brain[box].shape, grid.spacing))
    if width < MIN_WIDTH_MM or length > MAX_LENGTH_MM:
        return f"measures {'x'.join(f'{side:.0f}' for side in sides)} mm"
    (blocks, coarse), (inside, _) = (coarsened(array[box], grid, 2.0) for array in (head, brain))
    detail = (blocks - ndimage.uniform_filter(blocks, 5)) * ndimage.binary_erosion(inside > 0.99, iterations=4)
    neighbours = (detail * np.roll(detail, 1, int(np.argmin(coarse.spacing)))).sum()
    return "has no folds" if neighbours <= MIN_FOLDS * np.square(detail).sum() else None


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
        brain = find_brain(head := data["scans"][heads[0]])
        if doubt := _doubt(head, brain, data["grid"].standard):
            raise BundleError(
                f"{exam.path(heads[0])}: not a scan of a whole brain, since what looks most like one {doubt}. "
                "Give a brain MRI, and check the header's spacing."
            )
        scans = {name: np.where(brain, scan, found[name].background) for name, scan in data["scans"].items()}
        del data["surveys"]
        return data | {"scans": scans, "head": head, "brain": brain}
