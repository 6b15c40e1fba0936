"""Temperature scaling (Guo et al. 2017), for labels that may be partial."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

TEMPERATURES = np.exp(np.linspace(-2, 2, 161))
# The spread of a prior on the logarithm. Without it, a few slices that are all right would drive the temperature to 0.
PRIOR = 0.3


def probabilities(logits: NDArray[Any], temperature: float = 1.0) -> NDArray[np.float64]:
    scaled = np.exp((logits - logits.max(-1, keepdims=True)).astype(np.float64) / temperature)
    return scaled / scaled.sum(-1, keepdims=True)


def log_likelihoods(logits: NDArray[Any], fitting: NDArray[np.bool_], temperature: float = 1.0) -> NDArray[np.float64]:
    """Return the log of the probability that each row gives to its `fitting` classes together."""
    return np.log((probabilities(logits, temperature) * fitting).sum(-1).clip(1e-12))


def fit_temperature(logits: NDArray[Any], fitting: NDArray[np.bool_]) -> float:
    likelihoods = np.array([log_likelihoods(logits, fitting, temperature).sum() for temperature in TEMPERATURES])
    return float(TEMPERATURES[np.argmax(likelihoods - 0.5 * (np.log(TEMPERATURES) / PRIOR) ** 2)])
