"""Calibrates a bundle on held-out exams: chooses its speck filter, and fits its expected Dice."""

from __future__ import annotations

import itertools
import logging
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from monai.inferers import Inferer
from monai.utils import ensure_tuple_rep
from numpy.typing import NDArray
from scipy import ndimage
from torch import Tensor, nn

from brainbundles.core.overlap import mask_dice
from brainbundles.core.progress import progress_bar
from brainbundles.core.types import Floats
from brainbundles.engines import processes
from brainbundles.engines.weights import load_weights
from brainbundles.exams.grid import bounding_box
from brainbundles.exams.quality.calibration import Calibration
from brainbundles.exams.quality.cores import usual_least_core, with_least_core
from brainbundles.exams.quality.expectation import FAINTEST_LOGIT, expected_dices, fit_weights, signs, weakest
from brainbundles.exams.quality.specks import NEIGHBOURS, SpeckFilter
from brainbundles.exams.task import Task
from brainbundles.exams.training.case import StoredExam
from brainbundles.exams.transforms.postprocess import regions_to_labels

logger = logging.getLogger(__name__)

MIN_EXAMS, MAX_EXAMS = 3, 30
# Each exam is also predicted from up to this many subsets of its sequences, which give the poorer masks.
SUBSETS = 4
FILTERS = [
    SpeckFilter((ml, min(ml, 0.05)), confidence) for ml in (0.1, 0.02, 0.3) for confidence in (0.9, 0.8, 0.7, 0.0)
]
# In units of Dice: the worth of finding just the right lesions, and the cost of asking for a review.
LESIONS_WORTH, REVIEW_COST = 0.1, 0.03
# Hardly any mask under the first should be `ok`, and most over the second should.
POOR, GOOD = 0.65, 0.85
MAX_POOR_OK, MIN_GOOD_OK, MIN_EACH = 0.1, 0.8, 10


class Trial(NamedTuple):
    """One prediction and its truth, cut to the box in which either has anything."""

    logits: NDArray[np.float32]
    truth: NDArray[np.uint8]
    known: NDArray[np.bool_]
    sequences: tuple[str, ...]


class Outcome(NamedTuple):
    """The signs of each reported region, and its true Dice, or NaN where the truth does not mark it."""

    signs: NDArray[np.float64]
    dices: NDArray[np.float64]


def trials(
    image: Floats,
    label: NDArray[np.uint8],
    known: NDArray[np.bool_],
    task: Task,
    predict: Callable[[Tensor], Tensor],
    seed: int,
) -> Iterator[Trial]:
    """Predict a prepared exam whole, and then from subsets of its sequences, among which small ones are favoured."""
    present = tuple(name for name, channel in zip(task.sequences, image, strict=True) if channel.any())
    subsets = [each for size in range(1, len(present)) for each in itertools.combinations(present, size)]
    order = np.random.default_rng(seed).random(len(subsets)) * [min(len(each), 3) for each in subsets]
    for sequences in (present, *(subsets[index] for index in np.argsort(order)[:SUBSETS])):
        inputs = np.where(np.isin(task.sequences, sequences)[:, None, None, None], image, 0).astype(np.float32)
        logits = predict(torch.from_numpy(inputs)[None])[0, : len(task.reportable(sequences))].cpu().numpy()
        box = bounding_box((logits > FAINTEST_LOGIT).any(0) | (label[0] > 0))
        yield Trial(logits[:, *box].copy(), np.array(label[0][box]), known[: len(logits)], sequences)


def _dices(labels: NDArray[np.uint8], trial: Trial, task: Task) -> NDArray[np.float64]:
    regions = zip(task.regions, trial.known, strict=False)
    return np.array(
        [
            mask_dice(*(np.isin(each, region.labels, kind="sort") for each in (labels, trial.truth)))
            if known
            else np.nan
            for region, known in regions
        ]
    )


def _lesion_f1(predicted: NDArray[np.bool_], truth: NDArray[np.bool_]) -> float:
    """The share of both masks' components that touch the other mask."""
    touching = total = 0
    for ours, theirs in ((predicted, truth), (truth, predicted)):
        numbers, count = ndimage.label(ours, NEIGHBOURS)
        touching, total = touching + len(np.unique(numbers[ours & theirs])), total + count
    return touching / total if total else 1.0


def choose_filter(whole: Sequence[Trial], task: Task, voxel_ml: float) -> SpeckFilter:
    """Return the first of `FILTERS`, unless another is better by more than its standard error."""
    worth = np.zeros((len(FILTERS), len(whole)))
    for column, trial in enumerate(whole):
        labels = regions_to_labels(trial.logits, task)
        box = bounding_box(labels | trial.truth, margin=1)
        labels, trial = labels[box], trial._replace(logits=trial.logits[:, *box], truth=trial.truth[box])
        for row, candidate in enumerate(FILTERS if labels.size else []):
            cleaned = candidate(labels, trial.logits, task, voxel_ml)
            lesions = LESIONS_WORTH * _lesion_f1(cleaned.labels > 0, trial.truth > 0)
            review = REVIEW_COST if cleaned.dropped.any() or cleaned.faint_ml else 0
            worth[row, column] = np.nanmean(_dices(cleaned.labels, trial, task)) + lesions - review
    gains = worth - worth[0]
    return FILTERS[int(np.argmax(gains.mean(1) - gains.std(1) / math.sqrt(len(whole))))]


def outcome(trial: Trial, specks: SpeckFilter, task: Task, voxel_ml: float) -> Outcome:
    labels = specks(regions_to_labels(trial.logits, task), trial.logits, task, voxel_ml).labels
    return Outcome(signs(labels, trial.logits, task, trial.sequences, voxel_ml), _dices(labels, trial, task))


def fit_expectation(outcomes: Sequence[Outcome], calibration: Calibration) -> Calibration:
    """Add the weights, and if there are enough poor and good masks, the limit that parts them with most to spare."""
    rows, dices = np.vstack([each.signs for each in outcomes]), np.concatenate([each.dices for each in outcomes])
    weights = fit_weights(rows[~np.isnan(dices)], dices[~np.isnan(dices)])
    judged = np.array([weakest(expected_dices(each.signs, weights)) for each in outcomes])
    true = np.array([np.nanmean(each.dices) for each in outcomes])
    poor, good, limit = judged[true < POOR], judged[true > GOOD], calibration.limit
    if min(len(poor), len(good)) >= MIN_EACH:
        limits = np.arange(0.70, GOOD, 0.01).round(2)
        spare = [min(1 - np.mean(poor >= x) / MAX_POOR_OK, 1 - np.mean(good < x) / (1 - MIN_GOOD_OK)) for x in limits]
        limit = float(np.median(limits[np.equal(spare, max(spare))]).round(3))
    return replace(calibration, weights=weights, limit=limit)


def fit_calibration(
    exams: Sequence[Sequence[Trial]], task: Task, voxel_ml: float, least_core: float = 0.0
) -> Calibration:
    """Take the `trials` of each held-out exam."""
    exams = [[trial._replace(logits=with_least_core(trial.logits, least_core)[0]) for trial in each] for each in exams]
    specks = choose_filter([whole for whole, *_ in exams], task, voxel_ml)
    outcomes = [outcome(trial, specks, task, voxel_ml) for each in exams for trial in each if trial.known.any()]
    chosen = Calibration(tuple(specks.min_ml), specks.min_confidence, exams=len(exams), least_core=least_core)
    return fit_expectation(outcomes, chosen)


def calibrate(
    bundle: Path,
    exams: Sequence[StoredExam],
    network: nn.Module,
    inferer: Inferer,
    task: Task,
    spacing: float | Sequence[float],
    wanted: bool = True,
    training: Sequence[StoredExam] = (),
) -> Calibration | None:
    """Calibrate the weights in `bundle` on prepared validation `exams`, and store the result beside them.

    The labels of the `training` exams give the least core.
    """
    exams = [exam for exam in exams if exam["known"].any()]
    if not wanted or processes.rank():
        return None
    if len(exams) < MIN_EXAMS:
        logger.info("With fewer than %d validation exams, the new bundle gives no expected Dice.", MIN_EXAMS)
        return None
    exams = exams[:: math.ceil(len(exams) / MAX_EXAMS)]
    device = next(load_weights(network, bundle).eval().parameters()).device
    voxel_ml = math.prod(ensure_tuple_rep(spacing, 3)) / 1000

    def predict(inputs: Tensor) -> Tensor:
        with torch.no_grad():
            return inferer(inputs.to(device), network)

    stored = progress_bar("Calibrating", len(exams), exams)
    prepared = ((np.load(exam["image"]), np.load(exam["label"]), exam["known"]) for exam in stored)
    found = [list(trials(*exam, task, predict, seed)) for seed, exam in enumerate(prepared)]
    least_core = usual_least_core((exam["voxels"] for exam in training if exam["known"].all()), task)
    calibration = fit_calibration(found, task, voxel_ml, least_core)
    calibration.write(bundle)
    return calibration
