"""Whether tissue has a brain's size, shape and texture."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from brainbundles.core.types import Voxels
from brainbundles.exams.grid import Grid
from brainbundles.exams.resampling import coarsened

# Height, length and width, and the longest of them, since a head may be tilted. Of 286 training and validation
# brains, one lies outside.
MIN_MM, MAX_MM = np.array([90, 115, 105]), np.array([180, 215, 175])
MIN_LONGEST_MM = 136
# A child's brain is this much smaller at most, from its first year on.
CHILD = 0.85
# A slice with less tissue than this share of the largest holds only specks.
MIN_SLICE = 0.02
MIDDLE_MM, BLOCK_MM = 80, 2.0
# The share of the detail that neighbouring blocks have in common, and its strength beside all variation in the scan.
MIN_FOLDS, MIN_RELIEF = 0.1, 0.08


def odd_size(tissue: NDArray[np.bool_], spacing: Sequence[float], *, child: bool = False) -> str | None:
    """Return the sides of `tissue`, which is in standard axes, if no brain has them."""
    areas = (tissue.sum(others) for others in ((1, 2), (0, 2), (0, 1)))
    sides = np.multiply([np.count_nonzero(area > MIN_SLICE * area.max()) for area in areas], spacing)
    scale = CHILD if child else 1
    if (sides >= scale * MIN_MM).all() and (sides <= MAX_MM).all() and sides.max() >= scale * MIN_LONGEST_MM:
        return None
    return "{:.0f} mm high, {:.0f} mm long and {:.0f} mm wide".format(*sides)


def texture(scan: Voxels, grid: Grid) -> tuple[float, float] | None:
    """Return the folds and the relief in the middle of a cropped scan with a blank background, if it has enough."""
    halves = np.ceil(MIDDLE_MM / 2 / np.array(grid.spacing)).astype(int)
    middle = scan[
        tuple(slice(max(n // 2 - half, 0), n // 2 + half) for n, half in zip(scan.shape, halves, strict=True))
    ]
    (blocks, coarse), (filled, _) = (coarsened(array, grid, BLOCK_MM) for array in (middle, middle != 0))
    inner = ndimage.minimum_filter(filled > 0.6, 7, mode="constant")
    if np.count_nonzero(inner) < 1000:
        return None
    detail = blocks - ndimage.uniform_filter(blocks, 5)
    detail -= detail[inner].mean()
    shared = max(float((detail * np.roll(detail, 1, int(np.argmin(coarse.spacing))))[inner].mean()), 0)
    return shared / max(float(detail[inner].var()), 1e-12), (shared / max(float(blocks[inner].var()), 1e-12)) ** 0.5


def is_featureless(scan: Voxels, grid: Grid) -> bool:
    """Whether a scan shows only noise and smooth shading, as a bottle of water does."""
    found = texture(scan, grid)
    return found is not None and (found[0] < MIN_FOLDS or found[1] < MIN_RELIEF)
