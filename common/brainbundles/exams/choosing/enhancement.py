"""Tells from a T1-weighted scan's own voxels whether contrast was given. It may have a skull, in any plane."""

from __future__ import annotations

import functools
import itertools
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from brainbundles.core.files import read_json
from brainbundles.core.types import Document, Floats, Integers
from brainbundles.exams.reading.volumes import Volume

# Written by scripts/reproduce/fit_enhancement.py.
MODEL = Path(__file__).with_name("enhancement.json")
SAMPLE_MM, DEPTH_MM = 2, 4
# Shells below the surface, in millimetres. Under a scalp, the meninges and sinuses lie in the second.
SHELLS = {"brain": (0, 6, 14, 26, np.inf), "head": (0, 10, 22, 36, np.inf)}
QUANTILES = (0.1, 0.5, 0.9, 0.98, 0.997)
MIN_SAMPLES = 300


class Look(NamedTuple):
    """`features` of a skull-stripped "brain" or a whole "head"."""

    kind: str
    features: NDArray[np.float64]


def _every(spacing: Floats, mm: float) -> Integers:
    return np.maximum(np.round(mm / spacing + 0.01), 1).astype(int)


def _depth(tissue: NDArray[np.bool_], spacing: Floats) -> Floats:
    """Return each voxel's distance from the air, through bone and sinuses too."""
    steps = _every(spacing, DEPTH_MM)
    coarse = tissue[:: steps[0], :: steps[1], :: steps[2]]
    solid = np.ones_like(coarse)
    for axis in (1, 2):
        solid &= np.maximum.accumulate(coarse, axis) & np.flip(np.maximum.accumulate(np.flip(coarse, axis), axis), axis)
    depth = ndimage.distance_transform_edt(np.pad(solid, ((0, 0), (1, 1), (1, 1))), spacing * steps)[:, 1:-1, 1:-1]
    return depth[np.ix_(*(np.arange(length) // step for length, step in zip(tissue.shape, steps, strict=True)))]


def look(volume: Volume) -> Look | None:
    """Return the tails of the values and of the fine detail at each depth, where vessels show. None if too small."""
    spacing = np.array(volume.grid.standard.spacing)
    steps = _every(spacing, SAMPLE_MM)
    scan = volume.grid.to_standard(volume.array)[:: steps[0], :: steps[1], :: steps[2]].astype(np.float32)
    scan -= np.quantile(scan, 0.02)
    if scan.ndim > 3 or not (positive := scan[scan > 0]).size:
        return None
    spacing, typical = spacing * steps, np.average(positive, weights=positive)
    depth = _depth(scan > 0.2 * typical, spacing)
    # Stripping leaves a blank outside, and no dark ring of bone inside.
    rim = scan[(depth > 4) & (depth <= 16)]
    ml = np.count_nonzero(depth) * spacing.prod() / 1000
    stripped = rim.size and ml < 2300 and np.mean(scan <= 0.001 * typical) > 0.15 and np.mean(rim < 0.3 * typical) < 0.1
    edges = SHELLS[kind := "brain" if stripped else "head"]
    shells = [(depth > near) & (depth <= far) & (scan > 0) for near, far in itertools.pairwise(edges)]
    if min(map(np.count_nonzero, shells)) < MIN_SAMPLES:
        return None
    level = np.median(scan[shells[-1]])
    detail = scan - ndimage.uniform_filter(scan, np.where(spacing < 2 * spacing.min(), 3, 1))
    grain = max(np.abs(detail[shells[-1]]).mean(), 1e-3 * level)
    features = []
    for shell in shells:
        low, high = np.quantile(detail[shell], [[0.003, 0.02], [0.997, 0.98]]) / grain
        features += [np.log(np.quantile(scan[shell], QUANTILES) / level + 0.05), np.arcsinh(high), np.arcsinh(-low)]
    return Look(kind, np.concatenate(features))


@functools.cache
def _model() -> Document:
    return read_json(MODEL)


def enhancement(volume: Volume) -> float | None:
    """Return about -1 for a plain T1, and about 1 for one with contrast."""
    if (seen := look(volume)) is None:
        return None
    model = _model()[seen.kind]
    return float(np.clip(seen.features @ model["weights"] + model["bias"], -2, 2))
