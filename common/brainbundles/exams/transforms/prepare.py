"""Turns an exam's files into the network's input.

The steps share these keys: `exam` and `with_truth` come in; `grid` is the reference image's, and `box` the brain's
place on it in standard axes; `truth` lies on `grid`, and `label` beside `image`.
"""

from __future__ import annotations

import logging
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from monai.transforms import Transform
from monai.utils import ensure_tuple_rep
from numpy.typing import NDArray
from scipy import ndimage
from torch import Tensor
from torch.nn import functional

from brainbundles.core.errors import unknown
from brainbundles.exams.reading.exam import TITLES
from brainbundles.exams.task import SEQUENCES

logger = logging.getLogger(__name__)
MODES = ("robust", "minmax")
DEVIATIONS_PER_UNIT = 1.5  # gives a brain about unit variance


def resize(volume: Tensor, shape: Sequence[int], mode: str = "trilinear") -> Tensor:
    """Resample (channels, *spatial) to `shape` over the same field of view."""
    if tuple(volume.shape[1:]) == tuple(shape):
        return volume
    return functional.interpolate(volume[None], tuple(shape), mode=mode)[0]


class LoadExamd(Transform):
    """Read `exam` into `scans`, a dictionary of its sequences in standard axes.

    Args:
        allow_missing: whether some sequences are enough.
        any_grid: whether they may lie on other `grids` than the reference's, for `AlignExamd` to register.
        choices: for any sequence, the user's words for the scan to take.
    """

    def __init__(
        self, allow_missing: bool = False, any_grid: bool = False, choices: Mapping[str, object] | None = None
    ) -> None:
        self.allow_missing, self.any_grid, self.choices = allow_missing, any_grid, choices or {}

    def __call__(self, data: dict[str, Any]) -> dict[str, Any]:
        exam, with_truth = data["exam"].choose(self.choices), data.get("with_truth", False)
        scans = exam.read(allow_missing=self.allow_missing, with_truth=with_truth, any_grid=self.any_grid)
        if any(source.series for source in exam.sources):
            taken = (f"{TITLES[name]} is {exam.images[name][0].title}" for name in SEQUENCES if name in exam.images)
            logger.info("%s: %s.", exam.case, ", ".join(taken))
        return data | {
            "exam": exam,
            "scans": scans.images,
            "grid": scans.grid,
            "grids": scans.grids,
            "truth": scans.truth,
            "doubts": list(exam.doubts),
        }


def _robust(scan: NDArray[Any], tissue: NDArray[np.bool_], interior: NDArray[Any]) -> tuple[float, float]:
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

    def __call__(self, data: dict[str, Any]) -> dict[str, Any]:
        data = dict(data)
        scans, tissues = data.pop("scans"), data.pop("tissue")
        image = np.zeros((len(SEQUENCES), *next(iter(scans.values())).shape), np.float32)
        every_2mm = tuple(slice(None, None, max(round(2.001 / side), 1)) for side in data["grid"].standard.spacing)
        brain = np.any([tissue[every_2mm] for tissue in tissues.values()], axis=0)
        interior = ndimage.binary_erosion(brain, iterations=2)
        for sequence, scan in scans.items():
            channel, tissue = image[SEQUENCES.index(sequence)], tissues[sequence]
            channel[:] = scan
            if self.mode == "robust":
                centre, scale = _robust(channel, tissue, channel[every_2mm][interior & tissue[every_2mm]])
            else:
                centre, scale = channel[tissue].min(), np.ptp(channel[tissue])
            channel -= np.float32(centre)
            channel *= np.float32(1 / scale)
            channel *= tissue
        return data | {"image": torch.from_numpy(image)}


class ResampleExamd(Transform):
    """Resample `image` and `label` to `spacing`, in millimetres along the standard axes."""

    def __init__(self, spacing: float | Sequence[float] = 1.0) -> None:
        self.spacing = ensure_tuple_rep(spacing, 3)

    def __call__(self, data: dict[str, Any]) -> dict[str, Any]:
        sides = zip(data["image"].shape[1:], data["grid"].standard.spacing, self.spacing, strict=True)
        # The small term keeps a header's rounding error from deciding a tie.
        shape = [max(math.floor(n * old / new + 0.501), 1) for n, old, new in sides]
        data = data | {"image": resize(data["image"], shape)}
        if "label" in data:
            data["label"] = resize(data["label"], shape, "nearest-exact")
        return data
