"""Fits the average brain to a patient's, and names the side and the lobe of a lesion."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from nibabel.affines import apply_affine, from_matvec
from numpy.typing import NDArray
from scipy.spatial.transform import Rotation

from brainbundles.core.types import Floats
from brainbundles.exams.anatomy.model import BRAIN_ML, LOBES, depth_at, lobes_at
from brainbundles.exams.grid import Box, Grid

RAY_MM, LESION_POINTS = 8, 4000
STEPS, SETTLED_MM, OUTLIER_MM = 40, 0.05, 3.0
# How firmly the fit holds to the header's axes and to the average brain's proportions, for each point.
TURN_COST, STRETCH_COST = 0.3, 3.0
# A lesion with more than this share in each hemisphere is on both sides.
OTHER_SIDE = 0.1


class Location(NamedTuple):
    side: str
    lobe: str


def _surface(brain: NDArray[np.bool_], grid: Grid, box: Box) -> NDArray[np.float64]:
    """Return where rays along each axis enter and leave the brain, but not where the image cuts it off."""
    steps, corner, found = np.rint(RAY_MM / np.array(grid.spacing)).clip(1).astype(int), [s.start for s in box], []
    for axis in range(3):
        others = np.delete(steps, axis)
        rays = np.moveaxis(brain, axis, -1)[:: others[0], :: others[1]]
        hit = rays.any(-1)
        for ends in (rays[hit].argmax(1) - 0.5, rays.shape[-1] - 0.5 - rays[hit][:, ::-1].argmax(1)):
            points = np.insert(np.argwhere(hit) * others.astype(float), axis, ends, axis=1) + corner
            found.append(points[(points[:, axis] > 0) & (points[:, axis] < grid.shape[axis] - 1)])
    return apply_affine(grid.affine, np.concatenate(found))


def fit_brain(brain: NDArray[np.bool_], grid: Grid, box: Box) -> NDArray[np.float64]:
    """Return the affine from the scanner's millimetres to the average brain's. `brain` fills `box` of `grid`.

    It shifts, turns and stretches the brain until its surface lies on the other, by Gauss-Newton steps. Only the
    outline counts, so that neither the sequence nor a tumour's signal can mislead it.
    """
    inside = np.argwhere(brain[::2, ::2, ::2]) * 2 + [side.start for side in box]
    centre = apply_affine(grid.affine, inside.mean(0))
    points = _surface(brain, grid, box) - centre
    size = np.log(BRAIN_ML / (np.count_nonzero(brain) * grid.voxel_ml)) / 3
    turn, stretch, shift = Rotation.identity(), np.full(3, size), np.zeros(3)
    costs = np.repeat([TURN_COST, STRETCH_COST, 1e-6], 3) * max(len(points), 1)
    for step in range(STEPS):
        turned, scale = turn.apply(points), np.exp(stretch)
        depth, slope = depth_at(turned * scale + shift)
        change = np.hstack([np.cross(turned, slope * scale), slope * turned * scale, slope])
        weighted = change.T / (1 + (depth / max(OUTLIER_MM, 12 - 2 * step)) ** 2)
        offsets = np.concatenate([turn.as_rotvec(), stretch - size, shift])
        move = -np.linalg.solve(weighted @ change + np.diag(costs), weighted @ depth + costs * offsets)
        turn, stretch, shift = Rotation.from_rotvec(move[:3]) * turn, stretch + move[3:6], shift + move[6:]
        if np.abs(change @ move).max(initial=0) < SETTLED_MM:
            break
    matrix = np.exp(stretch)[:, None] * turn.as_matrix()
    return from_matvec(matrix, shift - matrix @ centre)


def locate(points: Floats, fit: NDArray[np.float64]) -> Location:
    """Name the side of a lesion's `points`, which `fit` takes to the average brain, and the lobe with most of them."""
    chosen = np.random.default_rng(0).choice(len(points), min(len(points), LESION_POINTS), replace=False)
    placed = apply_affine(fit, points[chosen])
    right = np.mean(placed[:, 0] > 0)
    side = "left" if right <= OTHER_SIDE else "right" if right >= 1 - OTHER_SIDE else "both"
    return Location(side, LOBES[np.bincount(lobes_at(placed)).argmax()])
