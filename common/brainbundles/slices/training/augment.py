"""Makes a training slice look as it would from another scanner, sequence or website.

Sources differ in framing, contrast, sharpness and noise, and a network would learn those in the place of the tumour.
"""

from __future__ import annotations

import cv2
import numpy as np
from monai.transforms import RandomizableTransform, Transform
from numpy.typing import NDArray

from brainbundles.slices.case import SliceCase
from brainbundles.slices.reading.pictures import Pixels
from brainbundles.slices.transforms.prepare import BRIGHTEST

Plane = NDArray[np.float32]


class TrainingSliced(Transform):
    """Copy what a training step needs out of a `SliceSet`'s picture."""

    def __call__(self, data: SliceCase) -> SliceCase:
        image, mask = data["image"].astype(np.float32), data["mask"].astype(np.float32)
        return SliceCase(image=image, mask=mask, label=data["label"], has_mask=data["has_mask"], case=data["case"])


class RandPosed(RandomizableTransform):
    """Mirror, stretch, zoom and shift `image` and `mask`, and turn them by up to `degrees`, or rarely by any angle."""

    def __init__(self, prob: float = 1.0, degrees: float = 20, zoom: tuple[float, float] = (0.86, 1.35)) -> None:
        super().__init__(prob)
        self.degrees, self.zoom = degrees, zoom

    def __call__(self, data: SliceCase) -> SliceCase:
        if self.R.random() >= self.prob:
            return data
        size = data["image"].shape[-1]
        angle = np.radians(self.R.uniform(-1, 1) * (180 if self.R.random() < 0.05 else self.degrees))
        turn = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
        stretch = np.exp(self.R.uniform(-0.05, 0.05) * np.array([2, -2])) * [self.R.choice([-1, 1]), 1]
        linear = turn * stretch * np.exp(self.R.uniform(*np.log(self.zoom)))
        centre = np.full(2, (size - 1) / 2)
        matrix = np.column_stack([linear, centre - linear @ centre + self.R.uniform(-0.06, 0.06, 2) * size])
        image = cv2.warpAffine(data["image"][0], matrix, (size, size), flags=cv2.INTER_CUBIC).clip(0)
        mask = cv2.warpAffine(data["mask"][0], matrix, (size, size)) if data["mask"].any() else data["mask"][0]
        return data | {"image": np.asarray(image[None], np.float32), "mask": np.asarray(mask[None], np.float32)}


class RandSlicePatchd(RandomizableTransform):
    """Cut a square of `size` out of `image` and `mask`. With probability `prob`, its centre lies in the tumour."""

    def __init__(self, size: int = 32, prob: float = 0.5) -> None:
        super().__init__(prob)
        self.size = size

    def __call__(self, data: SliceCase) -> SliceCase:
        image, mask = np.asarray(data["image"]), np.asarray(data["mask"])
        tumour = np.argwhere(mask[0] > 0.5)
        on_tumour = len(tumour) and self.R.random() < self.prob
        centre = tumour[self.R.randint(len(tumour))] if on_tumour else self.R.randint(mask.shape[1:])
        top, left = np.clip(centre - self.size // 2, 0, np.subtract(mask.shape[1:], self.size).clip(0))
        box = np.s_[:, top : top + self.size, left : left + self.size]
        return data | {"image": image[box], "mask": mask[box]}


class SliceAugmentation(RandomizableTransform):
    """Base class: replaces `image` by what `apply` makes of it, with probability `prob`."""

    def __init__(self, prob: float = 0.5) -> None:
        super().__init__(prob)

    def __call__(self, data: SliceCase) -> SliceCase:
        if self.R.random() >= self.prob:
            return data
        return data | {"image": self.apply(data["image"][0]).clip(0, BRIGHTEST).astype(np.float32)[None]}

    def apply(self, image: Plane) -> Pixels:
        raise NotImplementedError


class RandWindowd(SliceAugmentation):
    """Choose another gamma, gain and black level, and sometimes burn out the brightest tissue."""

    def apply(self, image: Plane) -> Pixels:
        gamma, gain = np.exp(self.R.uniform([-0.4, -0.2], [0.4, 0.2])).tolist()
        black = self.R.uniform(-0.03, 0.1) * (self.R.random() < 0.5)
        white = self.R.uniform(0.65, 1.0) if self.R.random() < 0.25 else BRIGHTEST
        return ((image**gamma).clip(None, white) / min(white, 1) - black) * gain


class RandShadingd(SliceAugmentation):
    """Shade the slice smoothly, as a coil does."""

    def apply(self, image: Plane) -> Pixels:
        field = np.exp(self.R.normal(0, 0.15, (3, 3))).astype(np.float32)
        return image * cv2.resize(field, image.shape[::-1], interpolation=cv2.INTER_CUBIC)


class RandSharpnessd(SliceAugmentation):
    """Blur or sharpen."""

    def apply(self, image: Plane) -> Pixels:
        blurred = cv2.GaussianBlur(image, (0, 0), self.R.uniform(0.4, 1.1))
        return blurred if self.R.random() < 0.55 else image + self.R.uniform(0.3, 1.5) * (image - blurred)


class RandGraind(SliceAugmentation):
    """Add noise of up to `level`."""

    def __init__(self, prob: float = 0.3, level: float = 0.04) -> None:
        super().__init__(prob)
        self.level = level

    def apply(self, image: Plane) -> Pixels:
        noise = np.random.default_rng(self.R.randint(2**31)).standard_normal(image.shape, np.float32)
        return np.abs(image + self.R.uniform(0, self.level) * noise)
