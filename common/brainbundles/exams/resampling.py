"""Moves voxels from one grid to another, through SimpleITK."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from brainbundles.exams.grid import Grid


def _geometry(grid: Grid) -> tuple[list[float], list[float], list[float]]:
    """Return ITK's origin, spacing and direction. Its axes run in the opposite order, and its world stays RAS."""
    spacing = np.array(grid.spacing)[::-1]
    return grid.affine[:3, 3].tolist(), spacing.tolist(), (grid.affine[:3, 2::-1] / spacing).ravel().tolist()


def to_itk(array: NDArray[Any], grid: Grid, dtype: Any = np.float32) -> Any:
    import SimpleITK

    image = SimpleITK.GetImageFromArray(np.ascontiguousarray(array, dtype))
    for setter, value in zip((image.SetOrigin, image.SetSpacing, image.SetDirection), _geometry(grid), strict=True):
        setter(value)
    return image


def resample(
    array: NDArray[Any], grid: Grid, target: Grid, mode: str = "Linear", fill: float = 0.0
) -> NDArray[np.float32]:
    """Return `array` on `target`, with `fill` where it does not reach. `mode` names one of ITK's interpolators."""
    import SimpleITK

    size, interpolator = [int(side) for side in target.shape[::-1]], getattr(SimpleITK, f"sitk{mode}")
    image = SimpleITK.Resample(to_itk(array, grid), size, SimpleITK.Transform(), interpolator, *_geometry(target), fill)
    return SimpleITK.GetArrayFromImage(image)


def coarsened(array: NDArray[Any], grid: Grid, spacing: float | Sequence[float]) -> tuple[NDArray[np.float32], Grid]:
    """Average whole blocks of voxels, so that each side comes as near to `spacing` as it can."""
    import SimpleITK

    factors = np.clip(np.rint(np.divide(spacing, grid.spacing)), 1, grid.shape).astype(int)
    blocks = SimpleITK.GetArrayFromImage(SimpleITK.BinShrink(to_itk(array, grid), factors[::-1].tolist()))
    step = np.diag([*factors, 1.0])
    step[:3, 3] = (factors - 1) / 2
    return blocks, Grid(blocks.shape, grid.affine @ step)
