"""Fit the logistic regression that tells the four sequences apart, and say how it does on held-out patients.

    python -m scripts.reproduce.fit_sequence_check DATA

It learns from the train and val folders of brats, flair, raw and notumour, as they are and in 6 mm slices, and from
phantoms.
"""

from __future__ import annotations

import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path

import fire
import numpy as np
from monai.transforms import Compose
from numpy.typing import NDArray
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GroupKFold, cross_val_predict

from brainbundles.core.files import write_json
from brainbundles.exams.phantoms import write_phantoms
from brainbundles.exams.reading.exam import Exam
from brainbundles.exams.reading.layouts import find_exams
from brainbundles.exams.task import SEQUENCES
from brainbundles.exams.transforms.align import AlignExamd
from brainbundles.exams.transforms.crop import CropBraind
from brainbundles.exams.transforms.load import LoadExamd
from brainbundles.exams.transforms.prepare import NormalizeExamd
from brainbundles.exams.transforms.sequence_check import MODEL, describe, mix_up, sampled
from brainbundles.exams.transforms.skull import StripSkulld

SWAPS = {
    "unswapped": {},
    "T1 and T1c swapped": {"t1": "t1c", "t1c": "t1"},
    "T2 and FLAIR swapped": {"t2": "flair", "flair": "t2"},
}
FOLDERS = [f"{name}/{split}" for name in ("brats", "raw", "notumour") for split in ("train", "val")] + ["flair/train"]
THICKNESS_MM = 6

Described = dict[str, NDArray[np.float64]]


def described(exam: Exam) -> list[Described]:
    """Return each scan's features as it is, and for thin slices in thick ones too."""
    steps = [LoadExamd(allow_missing=True, any_grid=True), AlignExamd(), StripSkulld(), CropBraind(), NormalizeExamd()]
    item = Compose(steps)({"exam": exam})
    image, (side, *within) = item["normalized"], item["grid"].standard.spacing
    versions = [sampled(image, (side, *within))]
    if (count := round(THICKNESS_MM / side)) > 1:
        slabs = image[:, : image.shape[1] // count * count].reshape(len(image), -1, count, *image.shape[2:])
        versions.append(sampled(slabs.mean(2), (side * count, *within)))
    return [{name: found for name in each if (found := describe(each[name])) is not None} for each in versions]


def flagged(looks: Mapping[str, Mapping[str, float]], swap: Mapping[str, str]) -> bool:
    return bool(mix_up({name: looks[swap.get(name, name)] for name in looks}))


def fit(patients: Iterable[tuple[str, Described]]) -> None:
    names, exams = zip(*patients, strict=True)
    features = np.array([row for exam in exams for row in exam.values()])
    labels = [SEQUENCES.index(name) for exam in exams for name in exam]
    groups = [name for name, exam in zip(names, exams, strict=True) for _ in exam]
    mean, spread = features.mean(0), features.std(0)
    scaled, model = (features - mean) / spread, LogisticRegression(alpha=2, max_iter=1000, class_weight="balanced")
    logs = iter(cross_val_predict(model, scaled, labels, groups=groups, cv=GroupKFold(6), method="predict_log_proba"))
    looks = [{name: dict(zip(SEQUENCES, next(logs), strict=True)) for name in exam} for exam in exams]
    for title, swap in SWAPS.items():
        flags = [flagged(exam, swap) for exam in looks if swap.keys() <= exam.keys()]
        print(f"{title}: {sum(flags)} of {len(flags)} flagged")
    weights = model.fit(scaled, labels).coef_ / spread
    write_json(
        MODEL, {"weights": weights.round(5).tolist(), "bias": (model.intercept_ - weights @ mean).round(5).tolist()}
    )


def main(data: str) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        write_phantoms(Path(scratch), 3, seed=100)
        exams = [
            exam for folder in (*(Path(data, each) for each in FOLDERS), Path(scratch)) for exam in find_exams(folder)
        ]
        fit((exam.case.split("/")[0], version) for exam in exams for version in described(exam))


if __name__ == "__main__":
    fire.Fire(main)
