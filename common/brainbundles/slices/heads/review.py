"""Chooses how sure an answer must be to be `ok`."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from brainbundles.core.types import Floats

# Of the validation slices: how many of the `ok` answers should be right, and how many may be flagged to get there.
RIGHT, MAX_FLAGGED = 0.985, 0.1
# Below this, the best class is likelier wrong than right.
LOWEST = 0.5


def fit_review_limit(chances: Floats, fitting: NDArray[np.bool_]) -> float:
    """Return the lowest probability of the best class that leaves the answers at or above it right often enough."""
    order = np.argsort(chances.max(1), kind="stable")
    confidence, right = chances.max(1)[order], fitting[order, chances.argmax(1)[order]]
    enough = right[::-1].cumsum()[::-1] >= RIGHT * np.arange(len(right), 0, -1)
    flagged = min([*np.flatnonzero(enough), int(MAX_FLAGGED * len(right))])
    return max(float(confidence[flagged - 1 : flagged + 1].mean()), LOWEST) if flagged else LOWEST
