"""Synthetic slices of the four classes, for the tests and for a first training."""

from __future__ import annotations

from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy import ndimage

from brainbundles.core.files import replacing
from brainbundles.slices.classes import HEALTHY, TUMOURS


def make_slice(label: str, seed: int, size: int = 128) -> tuple[NDArray[np.uint8], NDArray[np.bool_]]:
    """Return a head and its tumour's mask: a ring in the brain, a mass under the skull, or a nodule in the middle."""
    random = np.random.default_rng(seed)
    y, x = np.mgrid[-1 : 1 : size * 1j, -1 : 1 : size * 1j]
    radii = random.uniform(0.66, 0.74), random.uniform(0.82, 0.9)
    depth = np.hypot(x / radii[0], y / radii[1])
    folds = ndimage.zoom(random.standard_normal((28, 28)), size / 28)
    brain = 0.42 + 0.07 * np.tanh(2 * folds) - 0.25 * (np.hypot((np.abs(x) - 0.09) / 0.05, (y + 0.25) / 0.2) < 1)
    pixels = np.select([depth < 0.86, depth < 0.93, depth < 1], [brain, 0.1, 0.85])
    angle = random.uniform(0, 2 * np.pi)
    reach, radius = {"glioma": (0.45, 0.22), "meningioma": (0.64, 0.2), "pituitary": (0.03, 0.11)}.get(label, (0, 0))
    distance = np.hypot(x - reach * radii[0] * np.cos(angle), y - reach * radii[1] * np.sin(angle))
    mask = (distance < radius * random.uniform(0.85, 1.15)) & (depth < 0.86)
    pixels[mask] = np.where((label == "glioma") & (distance[mask] < 0.6 * radius), 0.15, 0.85)
    pixels = ndimage.gaussian_filter(pixels, size / 200) + random.normal(0, 0.004, pixels.shape)
    return (pixels.clip(0, 1) * 255).astype(np.uint8), mask


def write_slice_phantoms(folder: Path, count: int, *, size: int = 128, seed: int = 0) -> None:
    """Write `count` slices of each class into class folders, each tumour with a mask beside it."""
    for kind, label in enumerate((*TUMOURS, HEALTHY)):
        for number in range(seed, seed + count):
            pixels, mask = make_slice(label, 4 * number + kind, size)
            for ending, array in [("", pixels), *([("_mask", mask)] if mask.any() else [])]:
                with replacing(folder / label / f"phantom_{number:03d}{ending}.png") as file:
                    Image.fromarray(array).save(file, "PNG")
