"""Looks for small enhancing nodules that the mask lacks.

Such a lesion often has no oedema, and the network then does not see it at all. A tiny classifier tells it from a
vessel: it is solid, and nothing as bright leads out of it.
"""

from __future__ import annotations

import functools
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from monai.transforms import Transform
from numpy.typing import NDArray

from brainbundles.core.files import read_json
from brainbundles.core.types import Floats
from brainbundles.engines.case import Doubt
from brainbundles.exams.case import ExamCase, box_grid, doubted
from brainbundles.exams.grid import Grid
from brainbundles.exams.task import GLIOMA
from brainbundles.exams.tensors import located, placed, predicted_labels
from brainbundles.exams.transforms.prepare import DEVIATIONS_PER_UNIT

# Written by scripts/reproduce/fit_nodules.py.
MODEL = Path(__file__).with_name("nodules.json")
NEEDED = ("t1c", "t1")
VOXEL_MM, REACH = 2, 4
_STEPS = np.indices([2 * REACH + 1] * 3).reshape(3, -1).T - REACH
_MM = VOXEL_MM * np.linalg.norm(_STEPS, axis=1)
CENTRE, BALL, SHELL = _STEPS[_MM <= 2], _STEPS[_MM <= 7], _STEPS[(_MM > 7) & (_MM <= 8.6)]
# The places among the sorted values of the centre's 7 voxels and the shell's 162 that the classifier sees.
CENTRE_RANKS, SHELL_RANKS = [0, 3, -1], [15, 81, -20, -5, -1]
# A candidate's centre is at least this bright and this enhanced, in deviations of the brain.
MIN_BRIGHT, MIN_ENHANCED = 0.6, 0.5
MAX_OUTSIDE = 0.15


class Candidates(NamedTuple):
    """Bright `places` in a brain, the `features` of each, and the `enhancement` of every voxel."""

    places: NDArray[np.intp]
    features: Floats
    enhancement: Floats


def coarse(grid: Grid) -> Grid:
    return grid.resized([max(round(n * side / VOXEL_MM), 1) for n, side in zip(grid.shape, grid.spacing, strict=True)])


def _around[T: np.generic](volume: NDArray[T], places: NDArray[np.intp], steps: NDArray[np.intp]) -> NDArray[T]:
    strides = np.cumprod([1, *volume.shape[:0:-1]])[::-1]
    return volume.ravel()[(places @ strides)[:, None] + steps @ strides]


def _standardised(scan: Floats, brain: NDArray[np.bool_]) -> Floats:
    values = scan[brain][::7]
    middle = np.median(values)
    return (scan - middle) * brain / max(DEVIATIONS_PER_UNIT * np.abs(values - middle).mean(), 1e-6)


def candidates(t1c: Floats, t1: Floats, tumour: NDArray[np.bool_]) -> Candidates:
    """Take volumes on a `coarse` grid, with zeros outside the brain. A spot that is near the `tumour` is left out."""
    brain = (t1c != 0) & (t1 != 0)
    if brain.any():
        t1c, t1 = _standardised(t1c, brain), _standardised(t1, brain)
    enhancement, inner = t1c - t1, (slice(REACH, -REACH),) * 3
    places = np.argwhere(((t1c > MIN_BRIGHT) & (enhancement > MIN_ENHANCED) & brain & ~tumour)[inner]) + REACH
    places = places[_around(t1c, places, CENTRE).min(1) > MIN_BRIGHT]
    outside = 1 - _around(brain, places, SHELL).mean(1)
    free = (outside <= MAX_OUTSIDE) & ~_around(tumour, places, SHELL).any(1)
    levels = [
        np.sort(_around(volume, places[free], steps))[:, ranks]
        for volume in (t1c, enhancement)
        for steps, ranks in ((CENTRE, CENTRE_RANKS), (SHELL, SHELL_RANKS))
    ]
    return Candidates(places[free], np.column_stack([np.arcsinh(np.hstack(levels)), outside[free] * 10]), enhancement)


@functools.cache
def _model() -> dict[str, Floats]:
    return {name: np.array(values) for name, values in read_json(MODEL).items()}


def nodules(t1c: Floats, t1: Floats, tumour: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Outline each nodule where its enhancement is halfway between its centre's and its surroundings'."""
    (places, features, enhancement), model = candidates(t1c, t1, tumour), _model()
    scores = (features @ model["hidden"] + model["bias"]).clip(0) @ model["output"]
    found, places = np.zeros_like(tumour), places[scores > model["limit"]]
    levels = (_around(enhancement, places, CENTRE).mean(1) + np.median(_around(enhancement, places, SHELL), 1)) / 2
    for place, level in zip(places, levels, strict=True):
        ball = tuple((place + BALL).T)
        found[ball] |= enhancement[ball] > level
    return found


class CheckNodulesd(Transform):
    """Add the nodules apart from a glioma's mask to `dropped`, and make the case `review`. It needs a T1c and a T1."""

    def __call__(self, data: ExamCase) -> ExamCase:
        task, exam, grid = data["task"], data["exam"], box_grid(data)
        if task.name != GLIOMA.name or task.keep_skull or not all(name in exam.images for name in NEEDED):
            return data
        small, known = coarse(grid), predicted_labels(data) | data.get("dropped", False)
        channels = map(task.sequences.index, NEEDED)
        t1c, t1 = (placed(data["image"][index : index + 1], small)[0].numpy() for index in channels)
        tumour = placed(located(torch.from_numpy(known)[None], grid, exam.case), small, labels=True)[0].numpy() > 0
        if not (found := nodules(t1c, t1, tumour)).any():
            return data
        outlines = placed(located(torch.from_numpy(found)[None].float(), small, exam.case), grid)[0].numpy() > 0.4
        doubt = "a small enhancing spot outside the mask may be a lesion. Look at it in the report."
        dropped = outlines | data.get("dropped", False)
        return doubted(data | {"dropped": dropped}, Doubt("review", f"{exam.source}: {doubt}"))
