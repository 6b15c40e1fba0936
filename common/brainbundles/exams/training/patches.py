"""Cuts training patches from prepared exams."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch
from monai.transforms import Randomizable, Transform
from numpy.typing import NDArray
from scipy.spatial.transform import Rotation
from torch import Tensor
from torch.nn import functional

from brainbundles.core.errors import BundleError
from brainbundles.core.types import Voxels
from brainbundles.exams.task import BACKGROUND
from brainbundles.exams.training.case import OpenExam, Patch

CENTRES_PER_CLASS = 2000


def patch_centres(image: Voxels, label: NDArray[np.uint8]) -> dict[int, NDArray[np.int16]]:
    """Return evenly spread voxel positions, shaped (n, 3), for each class present. Background means healthy brain."""
    centres = {}
    for value in range(int(label.max()) + 1):
        inside = label[0] == value
        voxels = np.flatnonzero(inside & image.any(axis=0) if value == BACKGROUND else inside)
        if voxels.size:
            chosen = voxels[:: -(-voxels.size // CENTRES_PER_CLASS)]
            centres[value] = np.column_stack(np.unravel_index(chosen, inside.shape)).astype(np.int16)
    return centres


def _cut(volume: Voxels, start: NDArray[np.int64], size: NDArray[np.int64], dtype: torch.dtype, device: str) -> Tensor:
    """Copy a box out of a channel-first volume, with zeros where it overhangs."""
    low, high = np.maximum(start, 0), np.minimum(start + size, volume.shape[1:])
    box = torch.zeros(len(volume), *size.tolist(), dtype=dtype, device=device)
    source, target = ((slice(None), *map(slice, low - origin, high - origin)) for origin in (0, start))
    box[target] = torch.from_numpy(volume[source]).to(device)
    return box


class RandPatchd(Randomizable, Transform):
    """Cut one mirrored, rotated and zoomed patch of `image` and `label`, reading only the voxels that it needs.

    Args:
        size: three sides for a block, or two for a slice.
        axes: for a slice, the axes that it may lie across (0 axial, 1 coronal, 2 sagittal).
        tumour_prob: the share of patches placed on a tumour compartment. The rest lie anywhere in the brain.
        flip_prob: the chance of mirroring each axis.
        warp_prob: the chance of rotating by up to `degrees` about each axis and zooming by up to `zoom` either way.
        device: where the patch goes as soon as it is cut, so that warping and all later steps run there.
    """

    def __init__(
        self,
        size: Sequence[int],
        axes: Sequence[int] = (),
        tumour_prob: float = 0.6,
        flip_prob: float = 0.5,
        warp_prob: float = 0.4,
        degrees: float = 25.0,
        zoom: float = 1.35,
        device: str | torch.device = "cpu",
    ) -> None:
        if len(size) != (2 if axes else 3):
            raise BundleError(f"patch_size {size} needs two sides where slice_axes is set, and else three.")
        self.size, self.axes, self.tumour_prob, self.device = list(size), list(axes), tumour_prob, str(device)
        self.flip_prob, self.warp_prob, self.degrees, self.zoom = flip_prob, warp_prob, degrees, zoom

    def __call__(self, data: OpenExam) -> Patch:
        size = np.array(self.size if len(self.size) == 3 else np.insert(self.size, self.R.choice(self.axes), 1))
        start = self._start(data["centres"], size, np.array(data["image"].shape[1:]))
        if self.R.random() < self.warp_prob:
            image, label = self._warped(data, start, size)
        else:
            image, label = (
                _cut(data["image"], start, size, torch.float32, self.device),
                _cut(data["label"], start, size, torch.uint8, self.device),
            )
        flips = [axis + 1 for axis in range(len(self.size)) if self.R.random() < self.flip_prob]
        image, label = (patch.reshape(-1, *self.size).flip(flips) for patch in (image, label))
        return {
            "case": data["case"],
            "image": image,
            "label": label,
            "task": data["task"],
            "known": data["known"].copy(),
        }

    def _start(
        self, centres: dict[int, NDArray[np.int16]], size: NDArray[np.int64], shape: NDArray[np.int64]
    ) -> NDArray[np.int64]:
        compartments = [value for value in centres if value != BACKGROUND]
        on_tumour = compartments and (self.R.random() < self.tumour_prob or BACKGROUND not in centres)
        voxels = centres[self.R.choice(compartments) if on_tumour else BACKGROUND]
        start = voxels[self.R.randint(len(voxels))] - (size * self.R.uniform(0.2, 0.8, 3)).astype(int)
        overhang = size // 8
        limits = np.sort([-overhang, shape - size + overhang], axis=0)
        return np.clip(start, *limits)

    def _warped(self, data: OpenExam, start: NDArray[np.int64], size: NDArray[np.int64]) -> tuple[Tensor, Tensor]:
        angles = self.R.uniform(-self.degrees, self.degrees, 3)
        if len(self.size) == 2:  # a slice turns within its plane, so that it needs no other slice
            angles *= size == 1
        matrix = Rotation.from_euler("xyz", angles, degrees=True).as_matrix() * self.zoom ** self.R.uniform(-1, 1)
        margin = np.ceil((np.abs(matrix) @ (size - 1) - (size - 1)) / 2 - 1e-6).astype(int)
        source = size + 2 * margin
        axes = np.flatnonzero(source > 1)  # a slice is sampled in two dimensions, which is faster
        columns = torch.tensor((2 * matrix / source[:, None])[np.ix_(axes[::-1], axes)].T, dtype=torch.float32)
        grid = torch.zeros(len(axes), device=self.device)
        for length, column in zip(size[axes].tolist(), columns, strict=True):
            steps = torch.outer(torch.arange(length) - (length - 1) / 2, column).to(self.device)
            grid = grid[..., None, :] + steps

        def sample(volume: Voxels, mode: str) -> Tensor:
            box = _cut(volume, start - margin, source, torch.float32, self.device)
            return functional.grid_sample(box.view(1, -1, *source[axes]), grid[None], mode, align_corners=False)[0]

        return sample(data["image"], "bilinear"), sample(data["label"], "nearest").to(torch.uint8)
