"""Volumes as MONAI's `MetaTensor`s, whose affines say where they lie whatever transforms have done to them."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch
from monai.data import MetaTensor
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from brainbundles.exams.case import ExamCase, box_grid
from brainbundles.exams.grid import Grid
from brainbundles.exams.resampling import resample


def located(volume: Tensor, grid: Grid, case: str) -> MetaTensor:
    """Wrap a channel-first volume on `grid`. MONAI's `SaveImaged` names its file after `case`."""
    affine = torch.from_numpy(grid.affine.copy())
    original = {"original_affine": affine, "spatial_shape": np.array(grid.shape), "original_channel_dim": 0}
    return MetaTensor(volume, meta={"filename_or_obj": f"{case.replace('/', '_')}.nii", "affine": affine, **original})


def plain(volume: Tensor) -> Tensor:
    return volume.as_tensor() if isinstance(volume, MetaTensor) else volume


def grid_of(volume: Tensor, otherwise: Grid) -> Grid:
    """Return where a volume lies. One that has lost its affine is taken to cover the same space as `otherwise`."""
    if isinstance(volume, MetaTensor):
        return Grid(tuple(volume.shape[1:]), np.asarray(volume.affine, np.float64))
    return otherwise.resized(volume.shape[1:])


def like(volume: Tensor, source: Tensor) -> Tensor:
    """Give `volume`, which covers the same space as `source`, its affine and its history of transforms."""
    if not isinstance(source, MetaTensor):
        return volume
    grid = Grid(tuple(source.shape[1:]), np.asarray(source.affine, np.float64)).resized(volume.shape[1:])
    meta = source.meta | {"affine": torch.from_numpy(grid.affine)}
    return MetaTensor(plain(volume), meta=meta, applied_operations=list(source.applied_operations))


def along_axis(matrix: Tensor, volume: Tensor, axis: int) -> Tensor:
    """Apply a (new length, old length) matrix along one axis."""
    return (volume.movedim(axis, -1) @ matrix.T.to(volume.device)).movedim(-1, axis)


def resize(volume: Tensor, shape: Sequence[int], mode: str = "trilinear") -> Tensor:
    """Resample (channels, *spatial) to `shape` over the same field of view."""
    if tuple(volume.shape[1:]) == tuple(shape):
        return volume
    return like(functional.interpolate(plain(volume)[None], tuple(shape), mode=mode)[0], volume)


def placed(volume: Tensor, target: Grid, *, labels: bool = False, fill: float = 0.0) -> Tensor:
    """Return `volume` on `target` as a plain tensor on the CPU, with `fill` where it does not reach."""
    grid, volume = grid_of(volume, target), plain(volume)
    if np.allclose(grid.resized(target.shape).affine, target.affine, atol=1e-3):
        return resize(volume, target.shape, "nearest-exact" if labels else "trilinear").cpu()
    turned = np.array([target.from_standard(grid.to_standard(channel)) for channel in volume.cpu().numpy()])
    if grid.standard.resized(target.standard.shape).matches(target):
        return resize(torch.from_numpy(turned), target.shape, "nearest-exact" if labels else "trilinear")
    mode = "NearestNeighbor" if labels else "Linear"
    return torch.from_numpy(np.array([resample(each, grid, target, mode, fill) for each in volume.cpu().numpy()]))


def predicted_labels(case: ExamCase) -> NDArray[np.uint8]:
    """Return the labels in `pred` within `box`, wherever a transform has put them."""
    return np.asarray(placed(case["pred"], box_grid(case), labels=True)[0], np.uint8)
