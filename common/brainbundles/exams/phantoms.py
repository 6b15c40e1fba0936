"""Synthetic exams with tumours, for the demo and the tests."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from brainbundles.exams.grid import Grid
from brainbundles.exams.reading.masks import Mask, write_mask
from brainbundles.exams.reading.schemes import SCHEMES
from brainbundles.exams.reading.volumes import write_volume
from brainbundles.exams.task import ENHANCING, NECROSIS, OEDEMA, SEQUENCES

FIELD_MM = (160, 192, 152)
BRAIN_RADII_MM = (66, 82, 62)
WHITE, GREY, FLUID = 4, 5, 6
# Signal in T1, T1c, T2 and FLAIR.
SIGNAL = {
    NECROSIS: (330, 350, 1000, 640),
    OEDEMA: (500, 500, 850, 850),
    ENHANCING: (480, 1150, 720, 760),
    WHITE: (680, 660, 400, 430),
    GREY: (540, 560, 540, 520),
    FLUID: (220, 240, 1150, 170),
}
FILE_ENDINGS = dict(zip(SEQUENCES, ("t1n", "t1c", "t2w", "t2f"), strict=True))


def make_phantom(seed: int, spacing: float = 1.0) -> tuple[NDArray[np.int16], NDArray[np.uint8], Grid]:
    """Return a life-size, skull-stripped brain with a ring-enhancing tumour: images (4, i, j, k), labels and grid."""
    random = np.random.default_rng(seed)
    shape = tuple(round(side / spacing) for side in FIELD_MM)
    affine = np.diag([spacing, spacing, spacing, 1.0])
    affine[:3, 3] = -spacing * (np.array(shape) - 1) / 2
    axes = np.ix_(*(np.arange(n, dtype=np.float32) * spacing + np.float32(affine[i, 3]) for i, n in enumerate(shape)))

    def radius(centre: Iterable[float], radii: Iterable[float]) -> NDArray[np.float32]:
        return np.sqrt(sum(((axis - float(c)) / float(r)) ** 2 for axis, c, r in zip(axes, centre, radii, strict=True)))

    def texture(scale_mm: float) -> NDArray[np.float32]:
        field = random.standard_normal([round(side / scale_mm) for side in FIELD_MM], dtype=np.float32)
        for length in shape:
            field = np.moveaxis(field, 0, -1) @ ndimage.zoom(
                np.eye(len(field), dtype=np.float32), (1, length / len(field))
            )
        return field

    depth = radius((0, 0, 0), BRAIN_RADII_MM * random.uniform(0.95, 1.05, 3)) + 0.01 * texture(20)
    folds = np.abs(texture(9))
    tissue = np.full(shape, WHITE, np.uint8)
    tissue[(folds < 2.2 * (depth - 0.5)) | (depth > 0.94)] = GREY
    tissue[folds < 0.5 * (depth - 0.62)] = FLUID
    for side in (-1, 1):
        tissue[radius((9 * side, 0, 6), (6, 26, 9)) < 1] = FLUID
    centre = random.choice([-1, 1]) * random.uniform(26, 32), random.uniform(-28, 28), random.uniform(-10, 16)
    tumour = radius(centre, random.uniform(20, 28, 3))
    tissue[tumour + 0.09 * texture(12) < 1] = OEDEMA
    core = tumour + 0.04 * texture(9)
    tissue[core < 0.64] = ENHANCING
    tissue[core + 0.03 * texture(6) < 0.42] = NECROSIS
    tissue[depth > 1] = 0

    images = np.zeros((len(SEQUENCES), *shape), np.int16)
    for channel, image in enumerate(images):
        signal = np.array([SIGNAL.get(value, SIGNAL[FLUID])[channel] for value in range(FLUID + 1)], np.float32)
        clean = ndimage.gaussian_filter(signal[tissue], 0.8 / spacing) * (1 + 0.02 * texture(50) + 0.025 * texture(5))
        image[:] = (clean + 14 * random.standard_normal(shape, dtype=np.float32)).clip(1) * (tissue > 0)
    return images, np.where(tissue < WHITE, tissue, 0).astype(np.uint8), Grid(shape, affine)


def write_phantoms(folder: Path, count: int, *, spacing: float = 1.0, seed: int = 0) -> list[Path]:
    """Write `count` labelled exams in the layout of BraTS 2023, and return their folders."""
    exams = [folder / f"phantom_{number:03d}" for number in range(seed, seed + count)]
    for number, exam in enumerate(exams, start=seed):
        images, labels, grid = make_phantom(number, spacing)
        write_mask(exam / f"{exam.name}-seg.nii.gz", Mask(labels, grid, SCHEMES["brats2023"]))
        for ending, array in zip(FILE_ENDINGS.values(), images, strict=True):
            write_volume(exam / f"{exam.name}-{ending}.nii.gz", array, grid)
    return exams
