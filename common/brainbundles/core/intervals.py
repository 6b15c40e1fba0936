"""Scores, with bootstrap intervals over patients."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

RESAMPLES = 2000
LEVELS = (0.025, 0.975)


class Estimate(NamedTuple):
    """A mean and its 95% interval. One patient gives no interval."""

    mean: float
    low: float | None
    high: float | None
    cases: int
    patients: int

    def __format__(self, spec: str) -> str:
        return f"{self.mean:{spec}}" + (f" ({self.low:{spec}}-{self.high:{spec}})" if self.patients > 1 else "")

    def signed(self) -> str:
        """Write a difference."""
        return f"{self.mean:+.3f}" + (f" ({self.low:+.3f} to {self.high:+.3f})" if self.patients > 1 else "")


def _draws(patients: int) -> Iterator[NDArray[np.int64]]:
    random = np.random.default_rng(0)
    return (random.integers(patients, size=patients) for _ in range(RESAMPLES))


def estimate_all(
    scores: Callable[[NDArray[np.float64]], dict[str, float]], patients: Sequence[str]
) -> dict[str, Estimate]:
    """Estimate scores that are no means over cases. `scores` takes a weight for each case, and may return NaN."""
    names, owners = np.unique(patients, return_inverse=True)
    defined = {name: value for name, value in scores(np.ones(len(owners))).items() if not np.isnan(value)}
    weights = (np.bincount(draw, minlength=len(names))[owners].astype(np.float64) for draw in _draws(len(names)))
    samples = list(map(scores, weights)) if len(names) > 1 else []
    estimates = {}
    for name, value in defined.items():
        low, high = np.nanquantile([each[name] for each in samples], LEVELS).tolist() if samples else (None, None)
        estimates[name] = Estimate(value, low, high, len(owners), len(names))
    return estimates


def estimate(values: Sequence[float], patients: Sequence[str]) -> Estimate:
    """Resample whole patients, since one patient's exams are not independent."""
    _, owners = np.unique(patients, return_inverse=True)
    totals, counts = np.bincount(owners, values), np.bincount(owners)
    low = high = None
    if len(counts) > 1:
        draws = np.array(list(_draws(len(counts))))
        low, high = np.quantile(totals[draws].sum(1) / counts[draws].sum(1), LEVELS).tolist()
    return Estimate(float(np.mean(values)), low, high, len(values), len(counts))


def summarise(rows: Sequence[Mapping[str, Any]]) -> dict[str, Estimate]:
    """Estimate every numeric column from the rows that have it. Each row names its `patient`."""
    columns = dict.fromkeys(name for row in rows for name, value in row.items() if isinstance(value, int | float))
    return {
        name: estimate([row[name] for row in rows if name in row], [row["patient"] for row in rows if name in row])
        for name in columns
    }
