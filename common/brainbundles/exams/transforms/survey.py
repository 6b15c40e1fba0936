"""A first look at each scan: its background, its tissue, and whether it has a skull."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from brainbundles.core.types import Voxels
from brainbundles.exams.case import ExamCase
from brainbundles.exams.grid import Box, Grid, forwards
from brainbundles.exams.transforms.checks.scalp import bone_share

# Skull-stripped BraTS brains measure 1.1 to 1.9 litres. A head measures more, unless it is small or cut off.
MAX_BRAIN_ML, MIN_HEAD_ML = 2500, 1750
# In the training sets, heads under 3 litres all reach 1.0, and stripped brains at most 0.7.
MIN_BONE_SHARE = 0.85
# Shares of the typical signal. Resampling leaves ripples around the brain, which mostly stay below the first.
TISSUE_LEVEL, NOISE_LEVEL = 0.05, 0.001
# A brain fills at most two thirds of its image. Unmasked air, with its noise, fills nearly all.
MAX_FILL = 0.85
# The checks look at one voxel in about this distance.
SAMPLE_MM = 3


class Survey(NamedTuple):
    """`skull` names the sign of one, if there is any."""

    background: float
    tissue: NDArray[np.bool_]
    skull: str | None


def every(spacing: Sequence[float], mm: float) -> Box:
    """Return the slices that take a voxel about every `mm` millimetres."""
    return tuple(slice(None, None, max(round(mm / side), 1)) for side in spacing)


def enclosed(mask: NDArray[np.bool_], axes: Sequence[int] = (0, 1, 2)) -> NDArray[np.bool_]:
    """Return the voxels that have some of `mask` on both sides along each of `axes`."""
    solid = np.ones_like(mask)
    for axis in axes:
        solid &= np.maximum.accumulate(mask, axis) & np.flip(np.maximum.accumulate(np.flip(mask, axis), axis), axis)
    return solid


def survey(scan: Voxels, grid: Grid) -> Survey:
    """The background is the value in the image's corners, so that any intensity scale and offset works."""
    background = np.sort(scan[np.ix_(*[[0, -1]] * 3)], axis=None)[3]
    signal = np.abs(scan[::3, ::3, ::3].astype(float) - float(background))
    typical = np.average(signal, weights=signal) if signal.any() else 0.0
    low, high = float(background) + np.array([-1, 1]) * TISSUE_LEVEL * typical
    # Bounds in the scan's own kind of number, so that NumPy does not widen every voxel to compare it.
    low, high = (float(low), float(high)) if scan.dtype.kind == "f" else (math.ceil(low), math.floor(high))
    stored = scan[flips := forwards(scan)]
    tissue = stored < low
    tissue |= stored > high
    tissue = tissue[flips]
    if np.mean(signal > NOISE_LEVEL * typical) > MAX_FILL:
        return Survey(background, tissue, "the air is not blank")
    ml = np.count_nonzero(tissue) * grid.voxel_ml
    if ml > MAX_BRAIN_ML:
        return Survey(background, tissue, f"it holds {ml / 1000:.1f} litres of tissue")
    if ml > MIN_HEAD_ML and bone_share(scan, float(background), tissue, grid.spacing) > MIN_BONE_SHARE:
        return Survey(background, tissue, "it shows bone under a scalp")
    return Survey(background, tissue, None)


def surveys(data: ExamCase) -> dict[str, Survey]:
    """Return the survey of each of `scans`, which `data` keeps until a step that changes them takes it out."""
    if "surveys" not in data:
        grids = data.get("grids", {})
        data["surveys"] = {name: survey(scan, grids.get(name, data["grid"])) for name, scan in data["scans"].items()}
    return data["surveys"]
