"""Temperature scaling (Guo et al. 2017) with an offset for each type of tumour, for labels that may be partial."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import optimize

TEMPERATURES = np.exp(np.linspace(-2, 2, 161))
# The spread of a prior on the logarithm. Without it, a few slices that are all right would drive the temperature to 0.
PRIOR = 0.3
OFFSET_PRIOR = 1.0


def probabilities(logits: NDArray[np.floating], temperature: float = 1.0) -> NDArray[np.float64]:
    scaled = np.exp((logits - logits.max(-1, keepdims=True)).astype(np.float64) / temperature)
    return scaled / scaled.sum(-1, keepdims=True)


def log_likelihoods(
    logits: NDArray[np.floating], fitting: NDArray[np.bool_], temperature: float = 1.0
) -> NDArray[np.float64]:
    """Return the log of the probability that each row gives to its `fitting` classes together."""
    return np.log((probabilities(logits, temperature) * fitting).sum(-1).clip(1e-12))


def fit_temperature(logits: NDArray[np.floating], fitting: NDArray[np.bool_]) -> float:
    likelihoods = np.array([log_likelihoods(logits, fitting, temperature).sum() for temperature in TEMPERATURES])
    return float(TEMPERATURES[np.argmax(likelihoods - 0.5 * (np.log(TEMPERATURES) / PRIOR) ** 2)])


def shared_out(logits: NDArray[np.floating], columns: list[int], shares: NDArray[np.floating]) -> NDArray[np.float64]:
    """Divide the probability that `columns` have together anew, by the logits `shares`."""
    result = logits.astype(np.float64)
    result[:, columns] = shares + (np.logaddexp.reduce(result[:, columns], 1) - np.logaddexp.reduce(shares, 1))[:, None]
    return result


@dataclass(frozen=True)
class Calibration:
    """The `offsets` only move probability between the classes in `types`, so that of any tumour stays as it was."""

    temperature: float
    types: list[int]
    offsets: list[float]

    @classmethod
    def fit(
        cls, logits: NDArray[np.floating], fitting: NDArray[np.bool_], types: list[int], weights: NDArray[np.float64]
    ) -> Calibration:
        """`weights` keep a patient with many slices from deciding the offsets."""
        temperature = fit_temperature(logits, fitting)

        def cost(offsets: NDArray[np.float64]) -> float:
            likelihoods = log_likelihoods(cls(temperature, types, offsets.tolist())(logits), fitting)
            return float(np.square(offsets / OFFSET_PRIOR).sum() / 2 - weights @ likelihoods)

        return cls(temperature, types, optimize.minimize(cost, np.zeros(len(types))).x.tolist())

    def __call__(self, logits: NDArray[np.floating]) -> NDArray[np.float64]:
        scaled = logits.astype(np.float64) / self.temperature
        return shared_out(scaled, self.types, scaled[:, self.types] + self.offsets) if self.types else scaled


NONE = Calibration(1.0, [], [])
