"""Paints what training sets lack into a patch: small tumours, and bright lesions that are no tumour."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from brainbundles.exams.grid import Box
from brainbundles.exams.task import ENHANCING, GLIOMA
from brainbundles.exams.training.augment import PatchAugmentation
from brainbundles.exams.training.case import Patch

# What a lesion of the white matter adds to each normalised sequence, at least and at most.
PLAQUE = {"flair": (1.5, 4.0), "t2": (1.0, 2.5), "t1": (-1.6, -0.3), "t1c": (-1.6, -0.3)}
TRIES = 8


class _Painter(PatchAugmentation):
    def free_box(self, sides: list[int], brain: Tensor, label: Tensor) -> Box | None:
        """Return a box of healthy brain, if a few tries find one."""
        if any(side >= length for side, length in zip(sides, label.shape, strict=True)):
            return None
        for _ in range(TRIES):
            starts = self.R.randint(np.subtract(label.shape, sides)).tolist()
            box = tuple(slice(start, start + side) for start, side in zip(starts, sides, strict=True))
            if brain[box].all() and not label[box].any():
                return box
        return None


class RandPlaquesd(_Painter):
    """Scatter up to `most` oval lesions of the white matter, as age and multiple sclerosis leave. They are no tumour.

    It suits gliomas alone: in another task, such a lesion may be just what is to be marked.
    """

    def __init__(self, prob: float = 0.15, most: int = 12, radius: float = 6.0) -> None:
        super().__init__(prob)
        self.most, self.radius = most, radius

    def apply(self, image: Tensor, label: Tensor, patch: Patch) -> None:
        if patch["task"].name != GLIOMA.name:
            return
        tissue, brain = image != 0, image.any(0)
        contrast = image.new_tensor([self.R.uniform(*PLAQUE.get(name, (0, 0))) for name in patch["task"].sequences])
        for _ in range(self.R.randint(2, self.most + 1)):
            radii = 1.5 + (self.radius - 1.5) * self.R.random() ** 2 * self.R.uniform(0.5, 1.2, label.ndim)
            if box := self.free_box((2 * np.ceil(radii) + 3).astype(int).tolist(), brain, label):
                axes = np.meshgrid(*(np.arange(n) - (n - 1) / 2 for n in label[box].shape), indexing="ij")
                distance = np.sqrt(sum((axis / radius) ** 2 for axis, radius in zip(axes, radii, strict=True)))
                edge = (1 - distance + self.R.normal(0, 0.08, distance.shape)) * radii.min() / 1.5
                weight = image.new_tensor((edge + 0.5).clip(0, 1))
                level = (contrast * self.R.uniform(0.7, 1.1)).view(-1, *[1] * label.ndim)
                image[:, *box] += weight * level * tissue[:, *box]


class RandSatellited(_Painter):
    """Copy the patch's enhancing tumour into its healthy brain, shrunk to a side of `sides` voxels."""

    def __init__(self, prob: float = 0.15, sides: tuple[int, int] = (8, 20)) -> None:
        super().__init__(prob)
        self.sides = sides

    def apply(self, image: Tensor, label: Tensor, patch: Patch) -> None:
        task = patch["task"]
        if task.regions != GLIOMA.regions or not patch["known"].all() or (label == ENHANCING).sum() < 50:
            return
        places = label.nonzero()
        source = tuple(map(slice, places.amin(0).tolist(), (places.amax(0) + 1).tolist()))
        shape = np.array(label[source].shape)
        sides = (shape * min(self.R.uniform(*self.sides) / shape.max(), 1)).round().clip(4).astype(int).tolist()
        if (box := self.free_box(sides, image.any(0), label)) is None:
            return
        inside = (label[source] > 0).float()
        layers = functional.interpolate(
            torch.cat([image[:, *source] * inside, inside[None]])[None], sides, mode="area"
        )[0]
        small = functional.interpolate(label[source][None, None], sides, mode="nearest-exact")[0, 0]
        if (small == ENHANCING).any():
            image[:, *box] = image[:, *box] * (1 - layers[-1]) + layers[:-1]
            label[box] = small * (layers[-1] > 0.4)
