"""How well predicted volumes agree with true ones over a cohort."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

import numpy as np

from brainbundles.core.intervals import Estimate, estimate_all
from brainbundles.core.types import Floats, Row

MIN_CASES = 3


def agreement(true: Floats, predicted: Floats, weights: Floats) -> dict[str, float]:
    """Return the intraclass correlation for absolute agreement, ICC(A,1), and Bland and Altman's 95% limits."""
    count, errors, sums = weights.sum(), predicted - true, predicted + true
    bias = weights @ errors / count
    within, between = (weights @ (each - weights @ each / count) ** 2 / (count - 1) / 2 for each in (errors, sums))
    spread, total = 1.96 * math.sqrt(2 * within), between + within + bias**2 - 2 * within / count
    return {
        "volume_icc": float((between - within) / total) if total > 1e-12 else math.nan,
        "lower_limit_ml": float(bias - spread),
        "upper_limit_ml": float(bias + spread),
    }


def volume_agreement(rows: Sequence[Row], regions: Sequence[str]) -> dict[str, Estimate]:
    estimates: dict[str, Estimate] = {}
    for region in regions:
        if len(scored := [row for row in rows if f"true_ml_{region}" in row]) >= MIN_CASES:
            true, predicted = (
                np.array([row[f"{side}_ml_{region}"] for row in scored]) for side in ("true", "predicted")
            )
            found = estimate_all(functools.partial(agreement, true, predicted), [str(row["patient"]) for row in scored])
            estimates |= {f"{name}_{region}": each for name, each in found.items()}
    return estimates
