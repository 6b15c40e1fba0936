"""The BraTS challenge's survival scores, and the concordance, which counts censored patients too."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray
from scipy.stats import rankdata

from brainbundles.core.types import Floats, Integers

CLASSES = ("short", "mid", "long")
# 10 and 15 months.
SHORT_DAYS, LONG_DAYS = 300, 450


def survival_class(days: float | Floats) -> Integers:
    return np.greater_equal(days, SHORT_DAYS).astype(int) + np.greater(days, LONG_DAYS)


class SurvivalScores:
    """A censored patient counts for accuracy only if already a long survivor, and for the errors in days never."""

    def __init__(self, predicted: Floats, days: Floats, died: NDArray[np.bool_]) -> None:
        self.predicted, self.days, self.died = predicted, days, died
        self.classed, self.right = died | (days > LONG_DAYS), survival_class(predicted) == survival_class(days)
        self.ordered = died[:, None] & ((days[:, None] < days) | ((days[:, None] == days) & ~died))
        self.agreeing = self.ordered * (np.sign(predicted - predicted[:, None]) + 1) / 2

    def __call__(self, weights: NDArray[np.float64]) -> dict[str, float]:
        """Return the scores with each patient counted `weights` times."""
        deaths = np.repeat(np.arange(len(weights)), (weights * self.died).astype(int))
        predicted, days = self.predicted[deaths], self.days[deaths]
        with np.errstate(invalid="ignore", divide="ignore"):
            spread = len(set(predicted)) > 1 and len(set(days)) > 1
            return {
                "accuracy": weights @ (self.classed & self.right) / (weights @ self.classed),
                "concordance": weights @ self.agreeing @ weights / (weights @ self.ordered @ weights),
                "spearman": np.corrcoef(rankdata(predicted), rankdata(days))[0, 1] if spread else np.nan,
                "median_error_days": np.median(np.abs(predicted - days)) if len(days) else np.nan,
                "mean_squared_error": np.square(predicted - days).sum() / np.float64(len(days)),
            }
