"""Scores, with bootstrap intervals over patients."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from brainbundles.core.types import Row, number

RESAMPLES = 2000
LEVELS = (0.025, 0.975)


class Estimate(NamedTuple):
    """A mean, or another score in its place, and its 95% interval. One patient gives no interval."""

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


@functools.lru_cache(maxsize=2)
def _times_drawn(patients: int) -> NDArray[np.int64]:
    """How often each resample holds each patient."""
    random = np.random.default_rng(0)
    return np.array(
        [np.bincount(random.integers(patients, size=patients), minlength=patients) for _ in range(RESAMPLES)]
    )


def estimate_all(
    scores: Callable[[NDArray[np.float64]], dict[str, float]], patients: Sequence[str]
) -> dict[str, Estimate]:
    """Estimate scores that are no means over cases. `scores` takes a weight for each case, and may return NaN."""
    names, owners = np.unique(patients, return_inverse=True)
    defined = {name: value for name, value in scores(np.ones(len(owners))).items() if not np.isnan(value)}
    weights = (times[owners].astype(np.float64) for times in _times_drawn(len(names)))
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
        times = _times_drawn(len(counts))
        low, high = np.quantile(times @ totals / (times @ counts), LEVELS).tolist()
    return Estimate(float(np.mean(values)), low, high, len(values), len(counts))


def estimate_median(values: Sequence[float], patients: Sequence[str]) -> Estimate:
    """`estimate` for the median."""
    order = np.argsort(values)
    ranked, owners = np.array(values)[order], np.unique(patients, return_inverse=True)[1][order]
    count, low, high = int(owners.max()) + 1, None, None
    if count > 1:
        below = _times_drawn(count)[:, owners].cumsum(1)
        half = below[:, -1:] / 2
        medians = (ranked[(below >= half).argmax(1)] + ranked[(below > half).argmax(1)]) / 2
        low, high = np.quantile(medians, LEVELS).tolist()
    return Estimate(float(np.median(ranked)), low, high, len(ranked), count)


def summarise(
    rows: Sequence[Row], estimator: Callable[[Sequence[float], Sequence[str]], Estimate] = estimate
) -> dict[str, Estimate]:
    """Estimate every numeric column from the rows that have a number in it. Each row names its `patient`."""
    columns: dict[str, list[Row]] = {}
    for row in rows:
        for name in (name for name, value in row.items() if isinstance(value, int | float)):
            columns.setdefault(name, []).append(row)
    return {
        name: estimator([number(row[name]) for row in own], [str(row["patient"]) for row in own])
        for name, own in columns.items()
    }
