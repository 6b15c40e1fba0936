"""How well two scans on one grid show the same anatomy in the same place, whatever their contrast."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from brainbundles.core.types import Voxels

RIM_MM, SHIFT_MM = 8, 8


class Edges:
    """The gradients of a coarse scan, at up to `points` places `within` a mask. Any two outlines agree, so its rim is
    left out."""

    def __init__(self, scan: Voxels, within: NDArray[np.bool_], spacing: Sequence[float], points: int) -> None:
        self.spacing = np.array(spacing, np.float32)
        self.steps = np.array([scan.shape[1] * scan.shape[2], scan.shape[2], 1])
        window = 2 * np.ceil(RIM_MM / self.spacing).astype(int) + 1
        places = np.flatnonzero(ndimage.minimum_filter(within, window, mode="constant"))
        self.places = places[np.linspace(0, len(places) - 1, min(points, len(places))).astype(int)]
        self.gradients = self._gradients(scan, 0)
        self.lengths = np.linalg.norm(self.gradients, axis=0)

    def _gradients(self, scan: Voxels, shift: int) -> NDArray[np.float32]:
        after, before = (scan.take(self.places + shift + side * self.steps[:, None], mode="clip") for side in (1, -1))
        return (after - before) / self.spacing[:, None]

    def _parallel(self, other: Voxels, shift: int = 0) -> float:
        theirs = self._gradients(other, shift)
        lengths = self.lengths * np.linalg.norm(theirs, axis=0) + 1e-9
        return float((np.square((self.gradients * theirs).sum(0)) / lengths).sum() / max(lengths.sum(), 1e-9))

    def agreement(self, other: Voxels) -> float:
        """How parallel the two scans' edges are: 1 for all, 0 for no more than after a shift."""
        shifts = np.ceil(SHIFT_MM / self.spacing).astype(int) * self.steps
        chance = float(np.mean([self._parallel(other, shift) for shift in shifts]))
        return (self._parallel(other) - chance) / max(1 - chance, 1e-6)
