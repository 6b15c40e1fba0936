"""Fit the regression that tells a T1c from a T1 before any registration, and say how it does on held-out patients.

    python -m scripts.reproduce.fit_enhancement DATA

It learns from the train and val folders of DATA/brats, DATA/raw and DATA/notumour, and from phantoms. Each scan is also
seen in thick slices of each plane and in coarse voxels, under a coil's uneven gain.
"""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from pathlib import Path

import fire
import numpy as np
from sklearn.linear_model import Ridge
from sklearn.model_selection import GroupKFold, cross_val_predict

from brainbundles.core.files import write_json
from brainbundles.exams.choosing.enhancement import MODEL, SHELLS, look
from brainbundles.exams.grid import Grid
from brainbundles.exams.phantoms import write_phantoms
from brainbundles.exams.reading.layouts import find_exams
from brainbundles.exams.reading.volumes import Volume, read_volume

# Millimetres along superior, anterior and right, and whether the voxels are averaged or just picked.
VERSIONS = dict.fromkeys([(1, 1, 1), (5, 1, 1), (1, 5, 1), (1, 1, 5), (2, 2, 2), (3, 3, 3)], True) | {(4, 4, 4): False}


def coarser(volume: Volume, spacing: tuple[float, ...], average: bool = True) -> Volume:
    grid, array = volume.grid.standard, volume.grid.to_standard(volume.array).astype(np.float32)
    steps = np.maximum(np.round(np.divide(spacing, grid.spacing)), 1).astype(int)
    affine = grid.affine @ np.diag([*steps, 1])
    for axis, step in enumerate(steps):
        planes = np.moveaxis(array, axis, 0)[: array.shape[axis] // step * step]
        offsets = range(step if average else 1)
        array = np.moveaxis(np.mean([planes[offset::step] for offset in offsets], axis=0), 0, axis)
        affine[:3, 3] += grid.affine[:3, axis] * np.mean(offsets)
    return Volume(volume.path, array, Grid(array.shape, affine))


def versions(volume: Volume, random: np.random.Generator) -> Iterator[Volume]:
    for spacing, average in VERSIONS.items():
        version = coarser(volume, spacing, average)
        axes = np.ix_(*(np.linspace(-1, 1, length, dtype=np.float32) for length in version.array.shape))
        gain = 1 + sum(axis * float(random.normal(0, 0.04)) + axis**2 * float(random.normal(0, 0.04)) for axis in axes)
        yield Volume(volume.path, version.array * gain, version.grid)


def main(data: str) -> None:
    random, rows = np.random.default_rng(0), []
    with tempfile.TemporaryDirectory() as scratch:
        write_phantoms(Path(scratch), 6, spacing=2, seed=100)
        folders = [Path(data, name, split) for name in ("brats", "raw", "notumour") for split in ("train", "val")]
        for folder in (*folders, Path(scratch)):
            for exam in find_exams(folder):
                for sequence, label in {"t1": -1, "t1c": 1}.items() if {"t1", "t1c"} <= exam.images.keys() else ():
                    seen = enumerate(map(look, versions(read_volume(exam.path(sequence)), random)))
                    rows += [(exam.case, version, label, *each) for version, each in seen if each]
    model = {}
    for kind in SHELLS:
        cases, _, labels, _, features = map(np.array, zip(*(row for row in rows if row[3] == kind), strict=True))
        patients = [case.split("/")[0] for case in cases]
        mean, spread, ridge = features.mean(0), features.std(0), Ridge(alpha=0.05 * len(features))
        scores = cross_val_predict(ridge, (features - mean) / spread, labels, groups=patients, cv=GroupKFold(6))
        scale = 1 / np.mean(scores * labels)
        errors = scores * scale - labels
        offsets = np.array([errors[cases == case].mean() for case in cases])
        pairs = [
            np.subtract.outer(*(scores[(cases == case) & (labels == label)] for label in (1, -1)))
            for case in set(cases)
        ]
        print(
            f"{kind}: {len(set(cases))} exams; right alone {np.mean(scores * labels > 0):.1%}, "
            f"in a pair {np.mean(np.concatenate(pairs, axis=None) > 0):.1%}; "
            f"error {offsets.std():.2f} between exams and {(errors - offsets).std():.2f} within one"
        )
        weights = ridge.fit((features - mean) / spread, labels).coef_ / spread
        bias = (ridge.intercept_ - weights @ mean) * scale
        model[kind] = {"weights": (weights * scale).round(5).tolist(), "bias": round(float(bias), 5)}
    write_json(MODEL, model)


if __name__ == "__main__":
    fire.Fire(main)
