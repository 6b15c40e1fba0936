"""Scores of a classifier, under any weighting of its cases, so that groups can be resampled."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from brainbundles.slices.classes import HEALTHY

Weights = NDArray[np.float64]
BINS = 10


class Ranking:
    """The ROC curve of `scores` for telling the `positive` cases from the rest."""

    def __init__(self, scores: NDArray[np.floating], positive: NDArray[np.bool_], cases: NDArray[np.intp]) -> None:
        levels, ranks = np.unique(-scores, return_inverse=True)
        self.cells, self.size, self.cases = 2 * ranks + positive, 2 * len(levels), cases

    def _counts(self, weights: Weights) -> NDArray[np.floating]:
        return np.bincount(self.cells, weights[self.cases], self.size).reshape(-1, 2).T

    def area(self, weights: Weights) -> float:
        negatives, positives = self._counts(weights)
        return _ratio(negatives @ (positives.cumsum() - positives / 2), negatives.sum() * positives.sum())

    def curve(self, weights: Weights) -> Weights:
        """Return the false and the true positive rates, shaped (2, points)."""
        totals = np.pad(self._counts(weights).cumsum(1), ((0, 0), (1, 0)))
        return totals / totals[:, -1:]


def _ratio(top: float | NDArray[np.floating], bottom: float | NDArray[np.floating]) -> float:
    return float(top / bottom) if bottom else np.nan


def _mean(values: Sequence[float]) -> float:
    defined = [value for value in values if not np.isnan(value)]
    return _ratio(sum(defined), len(defined))


class Classification:
    """Predictions beside their labels.

    Args:
        classes: the names of the columns below.
        probabilities: shaped (cases, classes).
        fitting: the right answers, shaped the same. A case with several counts only where the class does not matter.
        statuses: each case's: "ok", "review" or "unfamiliar".
    """

    def __init__(
        self, classes: Sequence[str], probabilities: Weights, fitting: NDArray[np.bool_], statuses: Sequence[str]
    ) -> None:
        self.classes, self.probabilities, self.fitting = classes, probabilities, fitting
        self.flagged, self.unfamiliar = np.array(statuses) != "ok", np.array(statuses) == "unfamiliar"
        self.predicted, self.truth = probabilities.argmax(1), fitting.argmax(1)
        self.right = fitting[np.arange(len(fitting)), self.predicted]
        self.exact = np.flatnonzero(fitting.sum(1) == 1)
        self.confidence = probabilities.max(1)
        present = np.unique(self.truth[self.exact]).tolist()
        self.duels = [self.ranking(a, [a, b]) for a, b in itertools.permutations(present, 2)]
        self.pooled = Ranking(
            probabilities[self.exact].ravel(), fitting[self.exact].ravel(), self.exact.repeat(len(classes))
        )

    def ranking(self, positive: int, among: Sequence[int]) -> Ranking:
        cases = self.exact[np.isin(self.truth[self.exact], among)]
        return Ranking(self.probabilities[cases, positive], self.truth[cases] == positive, cases)

    def confusion(self, weights: Weights) -> Weights:
        """Count by true class (rows) and predicted class (columns)."""
        side = len(self.classes)
        cells = (self.truth * side + self.predicted)[self.exact]
        return np.bincount(cells, weights[self.exact], side**2).reshape(side, side).astype(np.float64)

    def reliability(self, weights: Weights) -> Weights:
        """Return the count, summed confidence and summed right answers of each bin of confidence, shaped (3, bins)."""
        bins = np.minimum(self.confidence[self.exact] * BINS, BINS - 1).astype(int)
        columns = (1, self.confidence[self.exact], self.right[self.exact])
        return np.array([np.bincount(bins, weights[self.exact] * column, BINS) for column in columns], np.float64)

    def scores(self, weights: Weights) -> dict[str, float]:
        """Return every score, with NaN for one that these cases leave undefined."""
        matrix, (_, confidence, right) = self.confusion(weights), self.reliability(weights)
        hits, true, called, total = matrix.diagonal(), matrix.sum(1), matrix.sum(0), matrix.sum()
        # A class that is present but never predicted has precision 0, so that it lowers the mean.
        ratios = {"precision": (hits, called), "recall": (hits, true), "f1": (2 * hits, true + called)}
        by_class = {
            name: np.where(true > 0, top / np.maximum(bottom, 1e-12), np.nan) for name, (top, bottom) in ratios.items()
        }
        index = np.arange(len(self.classes))
        scatter = true @ (index - _ratio(true @ index, total)) ** 2 if total else 0
        return {
            "accuracy": _ratio(weights @ self.right, weights.sum()),
            **{f"{name}_macro": _mean(values.tolist()) for name, values in by_class.items()},
            **{f"{name}_micro": _ratio(hits.sum(), total) for name in by_class},
            "auc_ovo": _mean([duel.area(weights) for duel in self.duels]),
            "auc_micro": self.pooled.area(weights),
            "r2": 1 - _ratio((matrix * np.subtract.outer(index, index) ** 2).sum(), scatter),
            "calibration_error": _ratio(np.abs(confidence - right).sum(), total),
            "unfamiliar": _ratio(weights @ self.unfamiliar, weights.sum()),
            "flagged": _ratio(weights @ self.flagged, weights.sum()),
            "accuracy_when_ok": _ratio(weights @ (self.right & ~self.flagged), weights @ ~self.flagged),
            **self._screening(weights),
            **{
                f"{name}[{label}]": float(values[column])
                for column, label in enumerate(self.classes)
                for name, values in by_class.items()
            },
        }

    def _screening(self, weights: Weights) -> dict[str, float]:
        """The mistakes between tumour and none that come with no warning."""
        if HEALTHY not in self.classes:
            return {}
        column = self.classes.index(HEALTHY)
        healthy, cleared, unflagged = self.fitting[:, column], self.predicted == column, weights * ~self.flagged
        return {
            "tumours_cleared": _ratio(unflagged @ (~healthy & cleared), weights @ ~healthy),
            "tumours_unfamiliar": _ratio(weights @ (~healthy & self.unfamiliar), weights @ ~healthy),
            "tumours_flagged": _ratio(weights @ (~healthy & self.flagged), weights @ ~healthy),
            "healthy_called_tumour": _ratio(unflagged @ (healthy & ~cleared), weights @ healthy),
        }
