"""Turns an exam's files into the network's input.

The steps share these keys: `exam` and `with_truth` come in; `grid` is the reference image's, and `box` the brain's
place on it in standard axes; `truth` lies on `grid`, and `label` beside `image`.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from monai.transforms import Transform
from monai.utils import ensure_tuple_rep
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from brainbundles.data.grid import Grid, bounding_box
from brainbundles.data.labels import SEQUENCES
from brainbundles.errors import BundleError, unknown

# Skull-stripped BraTS brains measure 1.1 to 1.9 litres. A head measures 3 or more.
MAX_BRAIN_ML = 2500
MIN_BRAIN_ML = 500
MAX_EXTENT_MM = 320
# A brain fills about half of its box. Unmasked air, with its noise, fills nearly all.
MAX_FILL = 0.9


def resize(volume: Tensor, shape: Sequence[int], mode: str = "trilinear") -> Tensor:
    """Resample (channels, *spatial) to `shape` over the same field of view."""
    if tuple(volume.shape[1:]) == tuple(shape):
        return volume
    return functional.interpolate(volume[None], tuple(shape), mode=mode)[0]


class LoadExamd(Transform):
    """Read `exam` into `scans`, a dictionary of its sequences in standard axes."""

    def __init__(self, allow_missing: bool = False) -> None:
        self.allow_missing = allow_missing

    def __call__(self, data: dict[str, Any]) -> dict[str, Any]:
        scans = data["exam"].read(allow_missing=self.allow_missing, with_truth=data.get("with_truth", False))
        return data | {"scans": scans.images, "grid": scans.grid, "truth": scans.truth}


class CropBraind(Transform):
    """Crop `scans` to the brain, and mark each one's `tissue`. Refuse empty images and those with a skull.

    The background is the value in the image's corners, so that any intensity scale and offset works.
    """

    def __call__(self, data: dict[str, Any]) -> dict[str, Any]:
        grid: Grid = data["grid"]
        tissue = {sequence: self._tissue(scan) for sequence, scan in data["scans"].items()}
        box = bounding_box(functools.reduce(np.logical_or, tissue.values()))
        tissue = {sequence: mask[box].copy(order="C") for sequence, mask in tissue.items()}
        # Taking each scan out frees its uncropped voxels before the next is copied.
        scans = {sequence: data["scans"].pop(sequence)[box].copy(order="C") for sequence in tissue}
        counts = {sequence: int(np.count_nonzero(mask)) for sequence, mask in tissue.items()}
        problems = [
            f"{data['exam'].path(sequence)}: {problem}"
            for sequence in scans
            if (problem := self._problem(scans[sequence], tissue[sequence], counts[sequence], grid))
        ]
        if problems:
            raise BundleError(*dict.fromkeys(problems))
        data = data | {"scans": scans, "tissue": tissue, "box": box}
        if (brain_ml := max(counts.values()) * grid.voxel_ml) < MIN_BRAIN_ML:
            data["unfamiliar"] = (
                f"{data['exam'].source}: the brain measures only {brain_ml:.0f} ml. "
                "Check that the scan covers it and that the header's spacing is right."
            )
        if data["truth"] is not None:
            data["label"] = torch.from_numpy(grid.to_standard(data["truth"])[box].copy())[None]
        return data

    @staticmethod
    def _tissue(scan: NDArray[Any]) -> NDArray[np.bool_]:
        background = np.sort(scan[np.ix_(*[[0, -1]] * 3)], axis=None)[3]
        if scan.dtype.kind != "f":
            return scan != background
        # Interpolation leaves specks of rounding error in the background.
        tolerance = 1e-5 * np.abs(scan[::4, ::4, ::4] - background).max()
        return (scan > background + tolerance) | (scan < background - tolerance)

    @staticmethod
    def _problem(scan: NDArray[Any], tissue: NDArray[np.bool_], count: int, grid: Grid) -> str | None:
        values = scan[tissue]
        if count == 0 or values.min() == values.max():
            return "the image is empty, or holds a single value. Export it again."
        if count * grid.voxel_ml > MAX_BRAIN_ML or count > MAX_FILL * tissue.size:
            return (
                f"{count * grid.voxel_ml / 1000:.1f} litres of it are not background, so it seems to include the "
                "skull. Strip the skull first, for example with HD-BET or SynthStrip."
            )
        extent = max(n * side for n, side in zip(tissue.shape, grid.standard.spacing, strict=True))
        if extent > MAX_EXTENT_MM:
            return f"the exam spans {extent:.0f} mm, past the limit of {MAX_EXTENT_MM}. Check the header's spacing."
        return None


class NormalizeExamd(Transform):
    """Stack `scans` into `image`, each scaled over its own tissue. Background and missing sequences are zero.

    Args:
        mode: "zscore", or "minmax" for the paper's range of 0 to 1.
    """

    def __init__(self, mode: str = "zscore") -> None:
        if mode not in ("zscore", "minmax"):
            raise unknown("normalisation", mode, ("zscore", "minmax"))
        self.mode = mode

    def __call__(self, data: dict[str, Any]) -> dict[str, Any]:
        data = dict(data)
        scans, tissues = data.pop("scans"), data.pop("tissue")
        image = np.zeros((len(SEQUENCES), *next(iter(scans.values())).shape), np.float32)
        for sequence, scan in scans.items():
            channel, tissue = image[SEQUENCES.index(sequence)], tissues[sequence]
            channel[:] = scan
            values = channel[tissue].astype(np.float64)
            centre, scale = (values.mean(), values.std()) if self.mode == "zscore" else (values.min(), np.ptp(values))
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
