"""Tells whether a picture's features are like those of the training data."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

# The share of validation pictures that stays familiar.
KEPT = 0.99
# Added to each variance, in units of the training data's.
SCAN_RIDGE, DECOY_RIDGE = 0.01, 0.1


@dataclass(frozen=True)
class Familiarity:
    """Two Gaussians, one of training slices and one of decoys, and how far a picture may lean towards the second.

    Distance from the first alone lets smooth photographs through, since they excite few features.
    """

    means: NDArray[np.float32]
    whiteners: NDArray[np.float32]
    limit: float = 0.0

    @classmethod
    def fit(
        cls,
        scans: NDArray[np.floating],
        decoys: NDArray[np.floating],
        held_out: NDArray[np.floating],
        kept: float = KEPT,
    ) -> Familiarity:
        """Fit the Gaussians to `scans` and `decoys`, and a limit that keeps the share `kept` of `held_out` familiar.

        Each has a row per picture.
        """
        spread = scans.std(0, dtype=np.float64) + 1e-3
        whiteners = []
        for features, ridge in ((scans, SCAN_RIDGE), (decoys, DECOY_RIDGE)):
            variances, axes = np.linalg.eigh(np.cov(features / spread, rowvar=False, bias=True))
            # Fewer pictures than features leave most directions unmeasured.
            shrunk = variances + max(ridge, (len(spread) / len(features)) ** 2 / 10)
            whiteners.append(axes / np.sqrt(shrunk) / spread[:, None])
        unlimited = cls(np.array([scans.mean(0), decoys.mean(0)], np.float32), np.array(whiteners, np.float32))
        middle, high = np.quantile(unlimited.oddness(held_out), [0.5, kept])
        # A quantile of few pictures falls short of the true one.
        margin = (high - middle) * 2 / len(held_out) ** 0.5 + 1 / len(held_out)
        return cls(unlimited.means, unlimited.whiteners, float(high + margin))

    def oddness(self, features: NDArray[np.floating]) -> NDArray[np.float32]:
        """Return each row's Mahalanobis distance from the scans less that from the decoys, per root feature."""
        whitened = (features.astype(np.float32) - self.means[:, None]) @ self.whiteners
        from_scans, from_decoys = np.sqrt(np.square(whitened).mean(2))
        return from_scans - from_decoys
