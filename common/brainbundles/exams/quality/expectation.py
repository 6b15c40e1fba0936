"""The Dice that a mask can be expected to have, from the network's own probabilities.

A region's probabilities predict a Dice, which ranks masks well but is far too high. A logistic regression on that and
a few other signs brings it to the scale of held-out exams.
"""

from __future__ import annotations

from collections.abc import Collection

import numpy as np
from numpy.typing import NDArray
from scipy import optimize, special

from brainbundles.exams.task import Task

# Stored calibrations depend on all that `signs` does. Changing it means a new format, beside this one.
# Each sign has the weight that a fit starts from, and is held near.
PRIOR = {
    "constant": -1.4,
    "own_dice": 0.25,
    "confidence": 0.75,
    "size": 0.3,
    "empty": 3.5,
    "inner": -0.5,
    "hollow": -0.75,
    "lacking": -0.5,
    "t1_alone": 0.0,
}
# How far a weight may be from that, and a Dice from its expectation.
PRIOR_SPREAD, DICE_SPREAD = 0.5, 0.1
SUREST = 0.995
# Lower logits are background that the network is sure of, and there is so much of it that it would swamp the sums.
FAINTEST_LOGIT = -3.0
# Added to both sides of the Dice, so that an empty region has one too.
SMOOTHING_ML = 0.05


def t1_alone(task: Task, sequences: Collection[str]) -> bool:
    """Whether an exam lacks the sequences on which its task's tumours stand out."""
    return bool({"t2", "flair"} & set(task.sequences)) and set(sequences) <= {"t1", "t1c"}


def signs(
    labels: NDArray[np.uint8], logits: NDArray[np.float32], task: Task, sequences: Collection[str], voxel_ml: float
) -> NDArray[np.float64]:
    """Return a row of `PRIOR`'s signs for each region that has logits."""
    voxels, rows = np.flatnonzero((logits > FAINTEST_LOGIT).any(0)), []
    found = labels.ravel()[voxels]
    for index, (region, region_logits) in enumerate(zip(task.regions, logits, strict=False)):
        values = region_logits.ravel()[voxels]
        chances, inside = special.expit(values) * (values > FAINTEST_LOGIT), np.isin(found, region.labels)
        ml, own_ml = inside.sum() * voxel_ml, np.count_nonzero(found == task.own_labels[index]) * voxel_ml
        shared, total = 2 * chances[inside].sum() * voxel_ml, chances.sum() * voxel_ml + ml
        own_dice = min((shared + SMOOTHING_ML) / (total + SMOOTHING_ML), SUREST)
        inner = task.parents[index] is not None
        row = {
            "constant": 1,
            "own_dice": special.logit(own_dice),
            "confidence": special.logit(np.clip(chances[inside].mean(), 0.5, SUREST)) if ml else 0,
            "size": np.log10(ml + SMOOTHING_ML) if ml else 0,
            "empty": not ml,
            "inner": inner,
            # A core that does not enhance has no sharp edge.
            "hollow": own_ml / ml if ml and inner and len(region.labels) > 1 else 0,
            "lacking": 1 - len(sequences) / len(task.sequences),
            "t1_alone": t1_alone(task, sequences) and not inner,
        }
        rows.append([row[name] for name in PRIOR])
    return np.array(rows, np.float64)


def fit_weights(rows: NDArray[np.float64], dices: NDArray[np.float64]) -> dict[str, float]:
    """Fit the weights of the signs to the true Dice of each row's region."""
    start = np.array(list(PRIOR.values()))

    def cost(weights: NDArray[np.float64]) -> float:
        misses = (special.expit(rows @ weights) - dices) / DICE_SPREAD  # large ones count by their size, not its square
        return float(2 * np.hypot(1, misses).sum() + np.square((weights - start) / PRIOR_SPREAD).sum())

    fitted = optimize.minimize(cost, start).x
    return dict(zip(PRIOR, fitted.round(4).tolist(), strict=True))


def expected_dices(rows: NDArray[np.float64], weights: dict[str, float]) -> NDArray[np.float64]:
    """Held-out exams hardly ever show a tumour that is missed whole, so an empty mask never beats its own Dice."""
    dices, column = special.expit(rows @ [weights[name] for name in PRIOR]), dict(zip(PRIOR, rows.T, strict=True))
    no_tumour = (column["empty"] == 1) & (column["inner"] == 0)
    return np.where(no_tumour, np.minimum(dices, special.expit(column["own_dice"])), dices)


def weakest(dices: NDArray[np.float64]) -> float:
    """What a mask is judged by: its mean, or its first region if that is lower, since empty parts are easily right."""
    return float(min(dices.mean(), dices[0]))
