"""Scores that measure the distance between surfaces, weighted by area as the BraTS scorer does."""

from __future__ import annotations

import functools
import itertools
from typing import NamedTuple

import numpy as np
from monai.metrics.utils import get_code_to_measure_table
from numpy.typing import NDArray
from scipy.spatial import KDTree

from brainbundles.exams.grid import bounding_box

MISSED_MM = 374.0
BOUNDARY_TOLERANCE_MM = 2.0


class SurfaceScores(NamedTuple):
    hd95: float
    boundary_f1: float


@functools.lru_cache(maxsize=16)
def _areas(spacing: tuple[float, ...]) -> NDArray[np.float64]:
    """The marching-cubes surface area for each of the 256 ways to fill a 2x2x2 cell."""
    return np.asarray(get_code_to_measure_table(spacing)[0], dtype=np.float64)


def _surface(mask: NDArray[np.bool_], spacing: tuple[float, ...]) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Return the position and area of each surface element."""
    box = bounding_box(mask)
    padded = np.pad(mask[box], 1).view(np.uint8)
    codes = np.zeros([n - 1 for n in padded.shape], np.uint8)
    for corner in itertools.product((slice(None, -1), slice(1, None)), repeat=3):
        codes = codes * np.uint8(2) + padded[corner]
    border = (codes != 0) & (codes != 255)
    return (np.argwhere(border) + [side.start for side in box]) * spacing, _areas(spacing)[codes[border]]


def surface_scores(predicted: NDArray[np.bool_], truth: NDArray[np.bool_], spacing: tuple[float, ...]) -> SurfaceScores:
    """Return the 95% Hausdorff distance in mm, and the F1 of the surfaces within the boundary tolerance."""
    if not (predicted.any() and truth.any()):
        return SurfaceScores(MISSED_MM, 0.0) if predicted.any() or truth.any() else SurfaceScores(0.0, 1.0)
    surfaces = [_surface(mask, spacing) for mask in (predicted, truth)]
    percentiles, shares = [], []
    for (points, areas), (others, _) in zip(surfaces, surfaces[::-1], strict=True):
        distances = KDTree(others, balanced_tree=False).query(points)[0]
        percentiles.append(float(np.quantile(distances, 0.95, weights=areas, method="inverted_cdf")))
        shares.append(float(np.average(distances <= BOUNDARY_TOLERANCE_MM + 1e-4, weights=areas)))
    return SurfaceScores(max(percentiles), 2 * shares[0] * shares[1] / sum(shares) if any(shares) else 0.0)
