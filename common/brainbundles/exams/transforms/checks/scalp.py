"""Tells a small head from a large brain, by the dark bone under its scalp."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from brainbundles.core.types import Voxels

# Bone lies within this depth, and has at most this share of the signal on both its sides.
DEPTH_MM, DARK = 24, 0.5
RAYS = np.linspace(0.35, 0.65, 7)


def _crosses_bone(signal: NDArray[np.float32], tissue: NDArray[np.bool_], steps: int) -> NDArray[np.bool_]:
    """Follow each row from its first tissue inwards."""
    places = np.minimum(tissue.argmax(1)[:, None] + np.arange(steps), signal.shape[1] - 1)
    rays = np.take_along_axis(signal, places, 1)
    outer, inner = np.maximum.accumulate(rays, 1), np.maximum.accumulate(rays[:, ::-1], 1)[:, ::-1]
    return (rays < DARK * np.minimum(outer, inner)).any(1)


def bone_share(scan: Voxels, background: float, tissue: NDArray[np.bool_], spacing: Sequence[float]) -> float:
    """Return the share of rays that cross bone on their way in, from the second best of the six sides.

    A slab cuts off two sides, and the face and the neck hide the bone on two more.
    """
    coarse = tissue[::3, ::3, ::3]
    spans = [3 * np.flatnonzero(coarse.any(others)) for others in ((1, 2), (0, 2), (0, 1))]
    shares = []
    for axis, side in enumerate(spacing):
        lines = np.ix_(*(np.quantile(span, RAYS).astype(int) for other, span in enumerate(spans) if other != axis))
        inside = np.moveaxis(tissue, axis, -1)[lines].reshape(len(RAYS) ** 2, -1)
        signal = np.abs(np.moveaxis(scan, axis, -1)[lines].reshape(inside.shape).astype(np.float32) - background)
        shares += [_crosses_bone(signal[:, ::way], inside[:, ::way], round(DEPTH_MM / side)).mean() for way in (1, -1)]
    return float(sorted(shares)[-2])
