"""Fit the logistic regression that tells the four sequences apart, and say how it does on held-out patients.

    python scripts/fit_sequence_check.py BRATS

It learns from the train and val patients of docs/brats-split.csv, as they are and in 5 mm slices, and from phantoms.
"""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import fire
import numpy as np
from monai.transforms import Compose
from numpy.typing import NDArray
from reproduce_exams import exams_in
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GroupKFold, cross_val_predict

from brainbundles.core.files import write_json
from brainbundles.exams.phantoms import write_phantoms
from brainbundles.exams.reading.exam import Exam
from brainbundles.exams.reading.layouts import find_exams
from brainbundles.exams.task import SEQUENCES
from brainbundles.exams.transforms.crop import CropBraind
from brainbundles.exams.transforms.load import LoadExamd
from brainbundles.exams.transforms.prepare import NormalizeExamd
from brainbundles.exams.transforms.sequence_check import MODEL, describe, mix_up, sampled

SWAPS = {"unswapped": (0, 1, 2, 3), "T1 and T1c swapped": (1, 0, 2, 3), "T2 and FLAIR swapped": (0, 1, 3, 2)}
THICKNESS = 5


def described(exam: Exam) -> Iterator[list[Any]]:
    item = Compose([LoadExamd(), CropBraind(), NormalizeExamd()])({"exam": exam})
    image = item["image"].numpy()
    slabs = image[:, : image.shape[1] // THICKNESS * THICKNESS].reshape(len(image), -1, THICKNESS, *image.shape[2:])
    for version, spacing in ((image, (1, 1, 1)), (slabs.mean(2), (THICKNESS, 1, 1))):
        yield [describe(sample) for sample in sampled(version, spacing).values()]


def flagged(logs: NDArray[np.float64], order: tuple[int, ...]) -> bool:
    return bool(mix_up({a: dict(zip(SEQUENCES, logs[b], strict=True)) for a, b in zip(SEQUENCES, order, strict=True)}))


def main(brats: str) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        write_phantoms(Path(scratch), 3, seed=100)
        exams = [*exams_in(brats, "train", "val"), *find_exams(scratch)]
        features = np.array([row for exam in exams for version in described(exam) for row in version])
    labels, patients = np.arange(len(features)) % len(SEQUENCES), np.arange(len(features)) // (2 * len(SEQUENCES))
    mean, spread, model = features.mean(0), features.std(0), LogisticRegression(C=0.5, max_iter=1000)
    scaled = (features - mean) / spread
    logs = cross_val_predict(model, scaled, labels, groups=patients, cv=GroupKFold(6), method="predict_log_proba")
    for title, order in SWAPS.items():
        flags = [flagged(exam, order) for exam in logs.reshape(-1, len(SEQUENCES), len(SEQUENCES))]
        print(f"{title}: {sum(flags)} of {len(flags)} flagged")
    weights = model.fit(scaled, labels).coef_ / spread
    write_json(
        MODEL, {"weights": weights.round(5).tolist(), "bias": (model.intercept_ - weights @ mean).round(5).tolist()}
    )


if __name__ == "__main__":
    fire.Fire(main)
