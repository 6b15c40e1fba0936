"""Fit the classifier that tells a small enhancing nodule from a vessel, and say how it does on held-out patients.

    python -m scripts.reproduce.fit_nodules DATA

It learns from the train folders of DATA/brats, DATA/raw and DATA/notumour. The positives are ovals that are painted
into them. The negatives are their own bright spots, and painted tubes, since few real vessels are as thick.
"""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import fire
import numpy as np
import torch
from numpy.typing import NDArray
from scipy import ndimage, special
from sklearn.model_selection import GroupKFold, cross_val_predict
from sklearn.neural_network import MLPClassifier

from brainbundles.core.files import write_json
from brainbundles.core.types import Floats
from brainbundles.engines.pipeline import Pipeline
from brainbundles.exams.grid import Grid
from brainbundles.exams.task import SEQUENCES
from brainbundles.exams.tensors import placed, plain
from brainbundles.exams.training.datasets import labelled_exams
from brainbundles.exams.transforms.checks.nodules import MODEL, NEEDED, VOXEL_MM, candidates, coarse

# The share of exams without a nodule that may be flagged.
FALSE_ALARMS = 0.02
# The least, likeliest and highest level of enhancing tumour in the normalised T1c and T1.
LEVELS = (1.0, 1.9, 7.0), (-1.8, -0.3, 0.8)
# What is painted into each copy of an exam, and the range of its radius in millimetres.
COPIES, RADII = ("nodule", "nodule", "nodule", "tube"), {"nodule": (2.8, 6.0), "tube": (2.0, 4.0)}
PER_COPY, HALF_BOX, APART_MM = 12, 10, 21


class Spots(NamedTuple):
    """Candidates of one patient. By `kind`, they are all that an "exam" has, or lie amid a "nodule" or a "tube"."""

    patient: str
    kind: str
    features: Floats


def paint(scans: Floats, kind: str, centre: NDArray[np.intp], random: np.random.Generator) -> None:
    """Paint a shape with a rough edge and some texture into a T1c and a T1 at 1 mm. Some do not show on the T1."""
    radii = random.uniform(*RADII[kind]) * random.uniform(0.8, 1.2, 3)
    offsets, direction = np.indices([2 * HALF_BOX + 1] * 3, float).T - HALF_BOX, random.normal(size=3)
    if kind == "tube":
        offsets = np.cross(offsets, direction / np.linalg.norm(direction))
    distance = np.linalg.norm(offsets / radii, axis=-1)
    rough, texture = ndimage.gaussian_filter(random.normal(0, 10, (2, *distance.shape)), (0, 1.3, 1.3, 1.3))
    weight = ((1 - distance + 0.08 * rough) * radii.min() / random.uniform(0.5, 2) + 0.5).clip(0, 1)
    box = tuple(slice(x - HALF_BOX, x + HALF_BOX + 1) for x in centre)
    for scan, levels in list(zip(scans, LEVELS, strict=True))[: 1 if random.random() < 0.3 else 2]:
        level = random.triangular(*levels) * (1 + random.uniform(0, 0.2) * texture)
        scan[box] += weight * (level - scan[box]) * (scan[box] != 0)


def spots(patient: str, scans: Floats, tumour: NDArray[np.bool_], random: np.random.Generator) -> Iterator[Spots]:
    small = coarse(Grid(tumour.shape, np.eye(4)))
    scale = np.divide(tumour.shape, small.shape)
    tumour = placed(torch.from_numpy(tumour)[None].byte(), small, labels=True)[0].numpy() > 0
    t1c, t1 = placed(torch.from_numpy(scans), small).numpy()
    yield Spots(patient, "exam", candidates(t1c, t1, tumour).features)
    healthy = ndimage.minimum_filter(t1c != 0, 7) & ~ndimage.maximum_filter(tumour, 11)
    room = (np.argwhere(healthy[6:-6, 6:-6, 6:-6]) + 6) * scale
    for kind in COPIES:
        painted, free, centres = scans.copy(), room, list[NDArray[np.intp]]()
        while len(free) and len(centres) < PER_COPY:
            centres.append((random.choice(free) + random.uniform(0, VOXEL_MM, 3)).astype(int))
            free = free[np.abs(free - centres[-1]).max(1) > APART_MM]
            paint(painted, kind, centres[-1], random)
        t1c, t1 = placed(torch.from_numpy(painted), small).numpy()
        found = candidates(t1c, t1, tumour)
        for centre in centres:
            near = np.linalg.norm((found.places + 0.5) * scale - 0.5 - centre, axis=1) < 2.2
            yield Spots(patient, kind, found.features[near])


def training_spots(data: str) -> Iterator[Spots]:
    prepare, random = Pipeline("sasnet", allow_missing=True).preprocessing, np.random.default_rng(0)
    for name, exam in labelled_exams(
        [Path(data, each, "train") for each in ("brats", "raw", "notumour")], None
    ).items():
        if set(NEEDED) <= exam.images.keys():
            case = prepare({"exam": exam, "with_truth": True})
            scans = plain(case["image"]).numpy()[list(map(SEQUENCES.index, NEEDED))]
            yield from spots(name.split("/ses-")[0], scans, plain(case["label"])[0].numpy() > 0, random)


def fit(found: list[Spots]) -> None:
    sizes, kinds = [len(each.features) for each in found], np.array([each.kind for each in found])
    features, labels = np.vstack([each.features for each in found]), np.repeat(kinds == "nodule", sizes)
    patients = np.repeat([each.patient for each in found], sizes)
    network = MLPClassifier(32, alpha=0.003, batch_size=1000, learning_rate_init=0.005, tol=2e-4, random_state=0)
    held_out = cross_val_predict(network, features, labels, groups=patients, cv=GroupKFold(4), method="predict_proba")
    best = np.array([part.max(initial=0) for part in np.split(held_out[:, 1], np.cumsum(sizes)[:-1])])
    limit = np.quantile(best[kinds == "exam"], 1 - FALSE_ALARMS)
    for kind in np.unique(kinds):
        print(f"{kind.title()}s flagged: {np.count_nonzero(best[kinds == kind] > limit)} of {np.sum(kinds == kind)}")
    network.fit(features, labels)
    (hidden, output), (bias, offset) = network.coefs_, network.intercepts_
    model = {"hidden": hidden, "bias": bias, "output": output[:, 0], "limit": special.logit(limit) - offset[0]}
    write_json(MODEL, {name: np.round(values.astype(float), 4).tolist() for name, values in model.items()})


def main(data: str) -> None:
    fit(list(training_spots(data)))


if __name__ == "__main__":
    fire.Fire(main)
