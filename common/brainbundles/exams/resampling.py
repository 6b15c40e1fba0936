"""Moves voxels from one grid to another, through SimpleITK and OpenCV."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import DTypeLike, NDArray

from brainbundles.core.types import Voxels
from brainbundles.exams.grid import Grid

if TYPE_CHECKING:
    import SimpleITK


def _geometry(grid: Grid) -> tuple[list[float], list[float], list[float]]:
    """Return ITK's origin, spacing and direction. Its axes run in the opposite order, and its world stays RAS."""
    spacing = np.array(grid.spacing)[::-1]
    return grid.affine[:3, 3].tolist(), spacing.tolist(), (grid.affine[:3, 2::-1] / spacing).ravel().tolist()


def to_itk(array: Voxels, grid: Grid, dtype: DTypeLike = np.float32) -> SimpleITK.Image:
    import SimpleITK

    image = SimpleITK.GetImageFromArray(np.ascontiguousarray(array, dtype))
    for setter, value in zip((image.SetOrigin, image.SetSpacing, image.SetDirection), _geometry(grid), strict=True):
        setter(value)
    return image


def resample(array: Voxels, grid: Grid, target: Grid, mode: str = "Linear", fill: float = 0.0) -> NDArray[np.float32]:
    """Return `array` on `target`, with `fill` where it does not reach. `mode` names one of ITK's interpolators."""
    import SimpleITK

    size, interpolator = [int(side) for side in target.shape[::-1]], getattr(SimpleITK, f"sitk{mode}")
    image = SimpleITK.Resample(to_itk(array, grid), size, SimpleITK.Transform(), interpolator, *_geometry(target), fill)
    return SimpleITK.GetArrayFromImage(image)


def _warped(planes: NDArray[np.float32], mapping: NDArray[np.float64], shape: Sequence[int]) -> NDArray[np.float32]:
    """Warp each plane to `shape`. `mapping` takes a new voxel's (plane, row, column, 1) to its old row and column."""
    import cv2

    result, flags = np.empty((len(planes), *shape), np.float32), cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP
    for index, plane in enumerate(planes):
        matrix = np.column_stack([mapping[::-1, 2:0:-1], mapping[::-1, 3] + index * mapping[::-1, 0]])
        result[index] = cv2.warpAffine(plane, matrix, shape[::-1], flags=flags, borderMode=cv2.BORDER_REPLICATE)
    return result


def resample_cubic(array: Voxels, grid: Grid, target: Grid, fill: float = 0.0) -> NDArray[np.float32]:
    """`resample` for scans. One cubic warp within the slices and one across them take a tenth of a spline's time."""
    array, grid, wanted = grid.to_standard(array), grid.standard, target.standard
    old = np.linalg.inv(grid.affine) @ wanted.affine
    between = np.vstack([old[0], np.eye(4)[1:]])  # the old slices, with the new rows and columns
    slices = _warped(np.asarray(array, np.float32), (old @ np.linalg.inv(between))[1:3], wanted.shape[1:])
    moved = _warped(slices.swapaxes(0, 1), between[[0, 2]][:, [1, 0, 2, 3]], wanted.shape[::2]).swapaxes(0, 1)
    moved, indices = np.ascontiguousarray(moved), np.ix_(*(np.arange(n, dtype=np.float32) for n in wanted.shape))
    for (*steps, start), length in zip(old[:3].tolist(), grid.shape, strict=True):
        from_middle = sum((step * index for step, index in zip(steps, indices, strict=True)), start - (length - 1) / 2)
        moved[np.abs(from_middle) > length / 2] = fill
    return target.from_standard(moved)


def coarsened(array: Voxels, grid: Grid, spacing: float | Sequence[float]) -> tuple[NDArray[np.float32], Grid]:
    """Average whole blocks of voxels, so that each side comes as near to `spacing` as it can."""
    factors = np.clip(np.rint(np.divide(spacing, grid.spacing)), 1, grid.shape).astype(int)
    blocks = array
    for axis, factor in enumerate(factors.tolist()):
        planes = np.moveaxis(blocks, axis, 0)[: blocks.shape[axis] // factor * factor]
        total = planes[::factor].astype(np.float32)
        for start in range(1, factor):
            total += planes[start::factor]
        blocks = np.moveaxis(total, 0, axis)
    means = np.ascontiguousarray(blocks / np.float32(factors.prod()), np.float32)
    step = np.diag([*factors, 1.0])
    step[:3, 3] = (factors - 1) / 2
    return means, Grid(means.shape, grid.affine @ step)
