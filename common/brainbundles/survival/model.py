"""A log-normal model of survival time, in which a censored patient counts as having lived at least so long."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from itertools import compress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy import optimize, special

from brainbundles.core.errors import BundleError
from brainbundles.core.files import read_json, write_json
from brainbundles.core.types import Row, number

FORMAT = 1
# The spread of the prior on each weight, in log days for one standard deviation. Age is known to matter. The
# tumour's features are many and weak, and with a wide prior they would fit the noise of a few hundred patients.
AGE_PRIOR, TUMOUR_PRIOR = 1.0, 0.1


def _inputs(rows: Sequence[Row], features: Sequence[str]) -> NDArray[np.float64]:
    """Volumes, counts and ratios are skewed, so all but age enter by their logarithm."""
    values = np.array([[row[name] for name in features] for row in rows], np.float64)
    return np.where(np.array(features) == "age", values, np.log1p(values))


@dataclass(frozen=True)
class SurvivalModel:
    """The median of log days is `bias` plus the weighted features."""

    features: list[str]
    weights: list[float]
    bias: float

    @classmethod
    def fit(cls, rows: Sequence[Row], features: Sequence[str]) -> SurvivalModel:
        """Each row has the `features`, `days` and `died`."""
        inputs, logs = _inputs(rows, features), np.log([number(row["days"]) for row in rows])
        died, mean, spread = np.array([row["died"] for row in rows]), inputs.mean(0), inputs.std(0) + 1e-6
        priors = np.where(np.array(features) == "age", AGE_PRIOR, TUMOUR_PRIOR)

        def cost(numbers: NDArray[np.float64]) -> float:
            bias, log_scale, weights = numbers[0], numbers[1], numbers[2:]
            z = (logs - bias - (inputs - mean) / spread @ weights) / np.exp(log_scale)
            likelihood = np.where(died, -(z**2) / 2 - log_scale, special.log_ndtr(-z)).sum()
            return float(np.square(weights / priors).sum() / 2 - likelihood)

        bounds = [(None, None), (-3, 3), *[(None, None)] * len(features)]
        best = optimize.minimize(cost, np.r_[logs.mean(), np.zeros(1 + len(features))], bounds=bounds).x
        weights = best[2:] / spread
        return cls(list(features), weights.tolist(), float(best[0] - weights @ mean))

    def days(self, rows: Sequence[Row]) -> NDArray[np.float64]:
        return np.exp(self.bias + _inputs(rows, self.features) @ self.weights)

    def write(self, path: Path) -> None:
        write_json(path, {"format": FORMAT, "kind": "survival", **asdict(self)})

    @classmethod
    def read(cls, path: Path) -> SurvivalModel:
        stored = read_json(path)
        if not isinstance(stored, dict) or (stored.get("kind"), stored.get("format")) != ("survival", FORMAT):
            raise BundleError(f"{path}: not a survival model of this release. Give the model.json that survival wrote.")
        return cls(stored["features"], stored["weights"], stored["bias"])


def cross_validated_days(rows: Sequence[Row], features: Sequence[str], folds: int, seed: int) -> NDArray[np.float64]:
    """Predict each patient by a model of the other folds."""
    parts, days = np.random.default_rng(seed).permutation(len(rows)) % folds, np.empty(len(rows))
    for part in np.unique(parts):
        model = SurvivalModel.fit(list(compress(rows, parts != part)), features)
        days[parts == part] = model.days(list(compress(rows, parts == part)))
    return days
