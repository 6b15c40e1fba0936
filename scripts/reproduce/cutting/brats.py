"""Cuts labelled slices out of exams, to show a slice classifier other sequences, planes and scanners."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy import ndimage

from brainbundles.exams.reading.exam import Exam
from brainbundles.exams.task import GLIOMA

SLICES = {"glioma": 32, "notumor": 32}
SEQUENCE_SHARES = {"flair": 0.4, "t1c": 0.3, "t2": 0.2, "t1": 0.1}
AXIS_SHARES = (0.6, 0.2, 0.2)
# In pixels of 1 mm. Oedema hardly shows on T1 and T1c, so there the core has to be in the slice.
MIN_TUMOUR, MIN_BRAIN, CLEARANCE = 200, 4000, 3


def with_scalp(scan: NDArray[np.float32], random: np.random.Generator) -> NDArray[np.float32]:
    """Draw a skull and a scalp around a stripped brain, since most slices in use have them."""

    def field(sigma: float) -> NDArray[np.float64]:
        noise = ndimage.gaussian_filter(random.normal(size=scan.shape), sigma)
        return noise / noise.std()

    outline = ndimage.binary_fill_holes(ndimage.gaussian_filter((scan > 0).astype(np.float32), 4) > 0.35)
    depth = ndimage.distance_transform_edt(~outline) * (1 + 0.12 * field(15))
    marrow, scalp = random.uniform(2, 5), random.uniform(7, 12)
    layers = random.uniform(0, 0.7) * np.exp(-(((depth - marrow) / 1.5) ** 2)) * (1 + 0.5 * field(3))
    layers += random.uniform(0.3, 1.6) * np.exp(-(((depth - scalp) / random.uniform(1.5, 3.5)) ** 2))
    layers = (layers + 0.1 * (depth < scalp)) * (1 + 0.15 * field(1.5) + 0.15 * field(20))
    tissue = np.where(scan > 0, scan, layers.clip(0) * np.median(scan[scan > 0]) * 1.3)
    return ndimage.gaussian_filter(tissue, 0.4).astype(np.float32)


def cut_slices(exam: Exam, folder: Path, seed: int) -> Iterator[dict[str, str]]:
    """Write an exam's slices and their masks as PNG, and yield a row of a slice table for each."""
    random = np.random.default_rng(seed)
    images, grid, truth = exam.read(with_truth=True)[:3]
    assert truth is not None
    labels = grid.to_standard(truth)
    whole, core = (np.isin(labels, region.labels) for region in GLIOMA.regions[:2])
    others = [tuple({0, 1, 2} - {axis}) for axis in range(3)]
    areas = [[region.sum(axes) for region in (whole, core, images["t1"] > 0)] for axes in others]
    folder.mkdir(parents=True, exist_ok=True)
    for label, count in SLICES.items():
        drawn = set()
        for _ in range(count):
            sequence = list(SEQUENCE_SHARES)[random.choice(len(SEQUENCE_SHARES), p=list(SEQUENCE_SHARES.values()))]
            axis = int(random.choice(3, p=AXIS_SHARES))
            whole_area, core_area, brain_area = areas[axis]
            if label == "notumor":
                fits = ~ndimage.binary_dilation(whole_area > 0, iterations=CLEARANCE)
            else:
                fits = (core_area if sequence.startswith("t1") else whole_area) >= MIN_TUMOUR
            if (weights := fits * (brain_area >= MIN_BRAIN) * brain_area).any():
                drawn.add((sequence, axis, int(random.choice(len(fits), p=weights / weights.sum()))))
        for sequence, axis, index in sorted(drawn):
            region = core if sequence.startswith("t1") else whole
            scan, mask = (np.pad(np.take(volume, index, axis)[::-1, ::-1], 16) for volume in (images[sequence], region))
            scan = scan.astype(np.float32).clip(0)
            scan = with_scalp(scan, random) if random.random() < 0.6 else scan
            files = {
                kind: folder / f"{sequence}_{axis}_{index}{end}.png" for kind, end in (("file", ""), ("mask", "_mask"))
            }
            Image.fromarray((scan / scan.max() * 255).astype(np.uint8)).save(files["file"])
            Image.fromarray(mask).save(files["mask"])
            yield {"label": label} | {kind: str(path) for kind, path in files.items()}
