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
    "constant": -0.6,
    "own_dice": 0.7,
    "size": 0.3,
    "empty": 0.0,
    "inner": 0.3,
    "hollow": -0.5,
    "lacking": -0.3,
    "t1_alone": -0.3,
}
PRIOR_SPREAD = 0.5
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
        own_dice = min((shared + SMOOTHING_ML) / (total + SMOOTHING_ML), 0.995)
        inner = task.parents[index] is not None
        row = {
            "constant": 1,
            "own_dice": special.logit(own_dice),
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

    def errors(weights: NDArray[np.float64]) -> NDArray[np.float64]:
        # Dice misses its expectation by about 0.1.
        misses = (special.expit(rows @ weights) - dices) / 0.1
        return np.concatenate([misses, (weights - start) / PRIOR_SPREAD])

    fitted = optimize.least_squares(errors, start, loss="soft_l1").x
    return dict(zip(PRIOR, fitted.round(4).tolist(), strict=True))


def expected_dices(rows: NDArray[np.float64], weights: dict[str, float]) -> NDArray[np.float64]:
    return special.expit(rows @ [weights[name] for name in PRIOR])


def weakest(dices: NDArray[np.float64]) -> float:
    """What a mask is judged by: its mean, or its first region if that is lower, since empty parts are easily right."""
    return float(min(dices.mean(), dices[0]))
