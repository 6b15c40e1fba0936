"""Whether a glioma's mask is a shell around tissue that it leaves out."""

from __future__ import annotations

import numpy as np
from monai.transforms import Transform
from numpy.typing import NDArray

from brainbundles.engines.case import Doubt
from brainbundles.exams.case import ExamCase, box_grid, doubted
from brainbundles.exams.grid import bounding_box
from brainbundles.exams.task import GLIOMA
from brainbundles.exams.tensors import predicted_labels

# None of the 202 training masks from BraTS surrounds this share of its own volume.
MAX_SHARE, MIN_ML = 0.06, 1.0


def holes(mask: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Return the voxels that `mask` surrounds in a slice across any axis."""
    import cv2

    padded, found = np.pad(mask.astype(np.uint8), 1), np.zeros_like(mask)
    for axis in range(3):
        slices = np.moveaxis(padded, axis, 0).copy()
        cv2.floodFill(slices.reshape(-1, slices.shape[2]), None, (0, 0), (1,))  # stacked, their margins are all one
        found |= np.moveaxis(slices, 0, axis)[1:-1, 1:-1, 1:-1] == 0
    return found


class CheckHolesd(Transform):
    """Make the case `review` if the labels in `pred` are such a shell. The network can be sure of that mistake."""

    def __call__(self, data: ExamCase) -> ExamCase:
        if data["task"].name != GLIOMA.name:
            return data
        grid = box_grid(data)
        labels = predicted_labels(data)
        mask = labels[bounding_box(labels)] > 0
        ml, own_ml = (np.count_nonzero(each) * grid.voxel_ml for each in (holes(mask), mask))
        if ml < max(MIN_ML, MAX_SHARE * own_ml):
            return data
        doubt = f"the mask surrounds {ml:.0f} ml that it leaves out. Check whether that is tumour too."
        return doubted(data, Doubt("review", f"{data['exam'].source}: {doubt}"))
