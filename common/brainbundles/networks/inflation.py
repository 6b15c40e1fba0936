"""Starts a 3D SAS-Net from a trained 2D one, which learns several times faster."""

from __future__ import annotations

from collections.abc import Mapping

import torch
from torch import Tensor


def inflate(weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Return the weights with each 2D kernel made 3D. All other tensors stay as they are."""
    return {name: _kernel(name, tensor) if tensor.ndim == 4 else tensor for name, tensor in weights.items()}


def _kernel(name: str, kernel: Tensor) -> Tensor:
    side = kernel.shape[-1]
    if side % 2 == 0:  # strided: the stem averages a cell's slices, and a transposed convolution fills each of them
        return torch.stack([kernel / side if name.startswith("stem.") else kernel] * side, dim=2)
    planes = [torch.zeros(*kernel.shape, side) for _ in range(3)]
    for axis, plane in enumerate(planes, start=2):
        plane.select(axis, side // 2).copy_(kernel)
    return torch.stack(planes).mean(0)
