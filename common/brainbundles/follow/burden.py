"""The diameters that RANO multiplies. They may cross necrosis, but no cavity, cyst or other tissue."""

from __future__ import annotations

from collections.abc import Sequence

import cv2
import numpy as np
from numpy.typing import NDArray

from brainbundles.exams.metrics.lesion_sizes import Diameters, Part, cross

ANGLES, SAMPLE_MM = 36, 0.5


def _stay_inside(diameters: Diameters, solid: NDArray[np.bool_], spacing: Sequence[float]) -> bool:
    near = cv2.dilate(np.pad(solid, 2).view(np.uint8), np.ones((3, 3)))  # a line may graze the voxels' corners
    ends = diameters.ends
    points = np.concatenate([np.linspace(start, end, 200) for start, end in zip(ends[::2], ends[1::2], strict=True)])
    rows, columns = (np.rint(each).astype(int) + 2 for each in (points.real / spacing[0], points.imag / spacing[1]))
    return bool(near[rows.clip(0, len(near) - 1), columns.clip(0, near.shape[1] - 1)].all())


def _longest_run(solid: NDArray[np.bool_], spacing: Sequence[float], angle: float) -> float:
    side = int(np.hypot(*np.multiply(solid.shape, spacing)) / SAMPLE_MM) + 6
    turn = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    matrix = turn * SAMPLE_MM / np.array(spacing)[::-1, None]
    shift = (np.array(solid.shape[::-1]) - 1) / 2 - matrix @ [side / 2, side / 2]
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    turned = cv2.warpAffine(solid * np.uint8(255), np.column_stack([matrix, shift]), (side, side), flags=flags) > 127
    edges = np.flatnonzero(np.diff(turned.ravel()))
    return float((edges[1::2] - edges[::2]).max(initial=0)) * SAMPLE_MM


def _turning(solid: NDArray[np.bool_], spacing: Sequence[float]) -> Diameters:
    """Try each direction for the longest unbroken line, and take the longest across it."""
    runs = [_longest_run(solid, spacing, step * np.pi / ANGLES) for step in range(ANGLES)]
    best = int(np.argmax(runs))
    return Diameters(runs[best], runs[best - ANGLES // 2])


def _solid(plane: NDArray[np.bool_], crossable: NDArray[np.bool_]) -> NDArray[np.bool_]:
    hull = np.zeros(plane.shape, np.uint8)
    cv2.fillConvexPoly(hull, cv2.convexHull(np.argwhere(plane)[:, ::-1].astype(np.int32)), (1,))
    return plane | (crossable & (hull > 0))


def target_diameters(part: Part, crossable: NDArray[np.bool_], spacing: Sequence[float]) -> Diameters:
    """Return the pair with the largest product in any axial slice. `crossable` fills the part's box."""
    outer = [(cross(plane, spacing[1:]), index) for index, plane in enumerate(part.inside)]
    best = Diameters(0, 0)
    for found, index in sorted(outer, key=lambda each: -each[0].product):
        if found.product <= best.product:
            break
        solid = _solid(part.inside[index], crossable[index])
        found = found if _stay_inside(found, solid, spacing[1:]) else _turning(solid, spacing[1:])
        best = max(best, found, key=lambda each: each.product)
    return Diameters(best.long, best.short)
