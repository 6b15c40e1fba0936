"""Finds the brain in skull-stripped scans."""

from __future__ import annotations

import functools
import math
from typing import Any, NamedTuple

import numpy as np
import torch
from monai.transforms import Transform
from numpy.typing import NDArray

from brainbundles.data.grid import Grid, bounding_box
from brainbundles.errors import BundleError

# Skull-stripped BraTS brains measure 1.1 to 1.9 litres. A head measures 3 or more.
MAX_BRAIN_ML = 2500
MIN_BRAIN_ML = 500
MAX_EXTENT_MM = 320
# Shares of the typical signal. Resampling leaves ripples around the brain, which mostly stay below the first.
TISSUE_LEVEL, NOISE_LEVEL = 0.05, 0.001
# A brain fills at most two thirds of its image. Unmasked air, with its noise, fills nearly all.
MAX_FILL = 0.85


class _Survey(NamedTuple):
    background: Any
    tissue: NDArray[np.bool_]
    fill: float


def _survey(scan: NDArray[Any]) -> _Survey:
    background = np.sort(scan[np.ix_(*[[0, -1]] * 3)], axis=None)[3]
    signal = np.abs(scan[::3, ::3, ::3].astype(float) - float(background))
    typical = np.average(signal, weights=signal) if signal.any() else 0.0
    low, high = float(background) + np.array([-1, 1]) * TISSUE_LEVEL * typical
    # Bounds in the scan's own kind of number, so that NumPy does not widen every voxel to compare it.
    low, high = (float(low), float(high)) if scan.dtype.kind == "f" else (math.ceil(low), math.floor(high))
    return _Survey(background, (scan < low) | (scan > high), float(np.mean(signal > NOISE_LEVEL * typical)))


class CropBraind(Transform):
    """Crop `scans` to the brain, and mark each one's `tissue`. Refuse empty images and those with a skull.

    The background is the value in the image's corners, so that any intensity scale and offset works.
    """

    def __call__(self, data: dict[str, Any]) -> dict[str, Any]:
        grid: Grid = data["grid"]
        surveys = {sequence: _survey(scan) for sequence, scan in data["scans"].items()}
        brain = functools.reduce(np.logical_or, (survey.tissue for survey in surveys.values()))
        box = bounding_box(brain)
        # Taking each scan out frees its uncropped voxels before the next is copied.
        scans = {sequence: data["scans"].pop(sequence)[box].copy(order="C") for sequence in surveys}
        tissue = {sequence: brain[box] & (scans[sequence] != survey.background) for sequence, survey in surveys.items()}
        problems = [
            f"{data['exam'].path(sequence)}: {problem}"
            for sequence, survey in surveys.items()
            if (problem := self._problem(scans[sequence][tissue[sequence]], survey, grid))
        ]
        if problems:
            raise BundleError(*dict.fromkeys(problems))
        source = data["exam"].source
        extent = max(np.multiply(brain[box].shape, grid.standard.spacing))
        if extent > MAX_EXTENT_MM:
            raise BundleError(
                f"{source}: spans {extent:.0f} mm, past the limit of {MAX_EXTENT_MM}. Check the header's spacing."
            )
        data = data | {"scans": scans, "tissue": tissue, "box": box}
        if (brain_ml := np.count_nonzero(brain) * grid.voxel_ml) < MIN_BRAIN_ML:
            data["unfamiliar"] = (
                f"{source}: the brain measures only {brain_ml:.0f} ml. "
                "Check that the scan covers it and that the header's spacing is right."
            )
        if data["truth"] is not None:
            data["label"] = torch.from_numpy(grid.to_standard(data["truth"])[box].copy())[None]
        return data

    @staticmethod
    def _problem(values: NDArray[Any], survey: _Survey, grid: Grid) -> str | None:
        if values.size == 0 or values.min() == values.max():
            return "the image is empty, or holds a single value. Export it again."
        litres = np.count_nonzero(survey.tissue) * grid.voxel_ml / 1000
        if litres > MAX_BRAIN_ML / 1000 or survey.fill > MAX_FILL:
            sign = "the air is not blank" if survey.fill > MAX_FILL else f"it holds {litres:.1f} litres of tissue"
            return f"seems to include the skull, since {sign}. Strip it first, for example with HD-BET or SynthStrip."
        return None
