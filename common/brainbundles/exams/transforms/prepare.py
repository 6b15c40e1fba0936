"""Turns an exam's cropped scans into the network's input."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
import torch
from monai.transforms import Transform
from monai.utils import ensure_tuple_rep
from numpy.typing import NDArray
from scipy import ndimage

from brainbundles.core.errors import unknown
from brainbundles.core.types import Voxels
from brainbundles.exams.case import ExamCase, box_grid
from brainbundles.exams.slabs import sharply_resized
from brainbundles.exams.tensors import grid_of, located, resize

MODES = ("robust", "minmax")
DEVIATIONS_PER_UNIT = 1.5  # gives a brain about unit variance


def _robust(scan: Voxels, tissue: NDArray[np.bool_], interior: Voxels) -> tuple[float, float]:
    values = np.sort(interior if interior.size and np.ptp(interior) else scan[tissue]).astype(float)
    quarter = len(values) // 4
    centre = values[quarter : len(values) - quarter].mean()
    return centre, DEVIATIONS_PER_UNIT * np.abs(values - centre).mean()


class NormalizeExamd(Transform):
    """Stack `scans` into `image`, each scaled over its own tissue. Background and missing sequences are zero.

    Args:
        mode: "minmax" is the paper's range of 0 to 1. "robust" is like a z-score, but from the interquartile mean
            and the mean absolute deviation, which a large tumour moves less. It leaves out the brain's outer 4 mm,
            which depend on how it was stripped and resampled.
    """

    def __init__(self, mode: str = "robust") -> None:
        if mode not in MODES:
            raise unknown("normalisation", mode, MODES)
        self.mode = mode

    def __call__(self, data: ExamCase) -> ExamCase:
        data = data.copy()
        scans, tissues = data.pop("scans"), data.pop("tissue")
        sequences = data["task"].sequences
        image = np.zeros((len(sequences), *next(iter(scans.values())).shape), np.float32)
        every_2mm = tuple(slice(None, None, max(round(2.001 / side), 1)) for side in data["grid"].standard.spacing)
        brain = np.any([tissue[every_2mm] for tissue in tissues.values()], axis=0)
        interior = ndimage.binary_erosion(brain, iterations=2)
        for sequence, scan in scans.items():
            channel, tissue = image[sequences.index(sequence)], tissues[sequence]
            channel[:] = scan
            if self.mode == "robust":
                centre, scale = _robust(channel, tissue, channel[every_2mm][interior & tissue[every_2mm]])
            else:
                centre, scale = channel[tissue].min(), np.ptp(channel[tissue])
            channel -= np.float32(centre)
            channel *= np.float32(1 / scale)
            channel *= tissue
        grid, case = box_grid(data), data["exam"].case
        if "label" in data:
            data["label"] = located(data["label"], grid, case)
        return data | {"image": located(torch.from_numpy(image), grid, case), "normalized": image}


class ResampleExamd(Transform):
    """Resample `image` and `label` to `spacing`, in millimetres along the standard axes.

    With `sharp`, thick slices are split by `sharply_resized`. Otherwise the interpolation is linear.
    """

    def __init__(self, spacing: float | Sequence[float] = 1.0, sharp: bool = False) -> None:
        self.spacing, self.resize = ensure_tuple_rep(spacing, 3), sharply_resized if sharp else resize

    def __call__(self, data: ExamCase) -> ExamCase:
        grid = grid_of(data["image"], box_grid(data))
        sides = zip(grid.shape, grid.spacing, self.spacing, strict=True)
        # The small term keeps a header's rounding error from deciding a tie.
        shape = [max(math.floor(n * old / new + 0.501), 1) for n, old, new in sides]
        data = data | {"image": self.resize(data["image"], shape)}
        if "label" in data:
            data["label"] = resize(data["label"], shape, "nearest-exact")
        return data
