"""Means over cases, with bootstrap intervals over patients."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

RESAMPLES = 2000


class Estimate(NamedTuple):
    """A mean and its 95% interval. One patient gives no interval."""

    mean: float
    low: float | None
    high: float | None
    cases: int
    patients: int

    def __format__(self, spec: str) -> str:
        return f"{self.mean:{spec}}" + (f" ({self.low:{spec}}-{self.high:{spec}})" if self.patients > 1 else "")


def estimate(values: Sequence[float], patients: Sequence[str]) -> Estimate:
    """Resample whole patients, since one patient's exams are not independent."""
    _, owners = np.unique(patients, return_inverse=True)
    totals, counts = np.bincount(owners, values), np.bincount(owners)
    low = high = None
    if len(counts) > 1:
        draws = np.random.default_rng(0).integers(len(counts), size=(RESAMPLES, len(counts)))
        low, high = np.quantile(totals[draws].sum(1) / counts[draws].sum(1), [0.025, 0.975]).tolist()
    return Estimate(float(np.mean(values)), low, high, len(values), len(counts))


def summarise(rows: Sequence[Mapping[str, Any]]) -> dict[str, Estimate]:
    """Estimate every numeric column from the rows that have it. Each row names its `patient`."""
    columns = dict.fromkeys(name for row in rows for name, value in row.items() if isinstance(value, int | float))
    return {
        name: estimate([row[name] for row in rows if name in row], [row["patient"] for row in rows if name in row])
        for name in columns
    }
