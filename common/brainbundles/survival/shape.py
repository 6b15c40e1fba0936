"""The size, shape and parts of a tumour."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from brainbundles.exams.grid import Grid, bounding_box
from brainbundles.exams.task import GLIOMA

# Smaller parts are mostly a rater's or a model's specks.
MIN_PART_ML = 0.05
FEATURES = tuple(
    f"{region}_{name}" for region in GLIOMA.region_names for name in ("ml", "sphericity", "elongation", "parts")
)


def _region_features(mask: NDArray[np.bool_], grid: Grid) -> tuple[float, ...]:
    if not mask.any():
        return 0.0, 0.0, 1.0, 0.0
    volume = mask.sum() * grid.voxel_ml * 1000
    faces = [np.count_nonzero(np.diff(np.pad(mask, 1), axis=axis)) for axis in range(3)]
    # Averaged over its directions, a smooth surface has two thirds of the area of its voxels' faces.
    area = 2 / 3 * np.sum(np.divide(faces, grid.spacing)) * grid.voxel_ml * 1000
    own_extent = np.diag(np.square(grid.spacing)) / 12
    variances = np.linalg.eigvalsh(np.cov((np.argwhere(mask) * grid.spacing).T, bias=True) + own_extent)
    sizes = np.bincount(ndimage.label(mask, np.ones((3, 3, 3)))[0].ravel())[1:] * grid.voxel_ml
    sphericity = (36 * np.pi * volume**2) ** (1 / 3) / area
    return volume / 1000, sphericity, (variances[-1] / variances[0]) ** 0.5, int(np.sum(sizes >= MIN_PART_ML))


def shape_features(labels: NDArray[np.uint8], grid: Grid) -> dict[str, float]:
    """Return `FEATURES`. Elongation is the longest principal axis over the shortest."""
    labels = labels[bounding_box(labels)]
    values = [value for region in GLIOMA.regions for value in _region_features(np.isin(labels, region.labels), grid)]
    return dict(zip(FEATURES, map(float, values), strict=True))
