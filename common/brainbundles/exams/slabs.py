"""Splits thick slices into thin ones without blurring them a second time.

A slice is the mean of a slab of tissue. Linear interpolation blurs those means again, and a network marks more tumour
on a blurred scan. The smooth curve whose mean over each slab is that slice's value adds no such blur.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from brainbundles.exams.tensors import along_axis, like, plain, resize

# Slices that are thinner than this many new ones lose little to linear interpolation.
THICK = 1.5


def splitting(old: int, new: int) -> Tensor:
    """Return the (new, old) matrix that takes the means of `old` slabs to those of `new` ones over the same length."""
    from scipy.interpolate import CubicSpline

    running_sums = CubicSpline(np.linspace(0, 1, old + 1), np.tri(old + 1, old, -1) / old, bc_type="natural")
    matrix = np.diff(running_sums(np.linspace(0, 1, new + 1)), axis=0) * new
    return torch.tensor(np.where(np.abs(matrix) > 1e-9, matrix, 0), dtype=torch.float32)  # denormals are slow


def sharply_resized(image: Tensor, shape: Sequence[int]) -> Tensor:
    """`resize` for scans, whose background is zero and stays so."""
    thick = [new >= THICK * old for old, new in zip(image.shape[1:], shape, strict=True)]
    if not any(thick):
        return resize(image, shape)
    slabs = resize(plain(image), np.where(thick, image.shape[1:], shape).tolist())
    split = slabs
    for axis in np.flatnonzero(thick).tolist():
        split = along_axis(splitting(slabs.shape[axis + 1], shape[axis]), split, axis + 1)
    return like((resize(slabs, shape, "nearest-exact") != 0) * split, image)
