"""deepbet's two steps (Fisch et al. 2024): one network finds the brain's box, and another outlines the brain in it."""

from __future__ import annotations

import functools
import threading
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import ndimage

from brainbundles.core.types import Voxels
from brainbundles.engines.hardware import cpu_precision
from brainbundles.engines.runtimes.library import compile_model
from brainbundles.exams.grid import Box
from brainbundles.exams.tensors import resize
from brainbundles.exams.transforms.stripping.archive import read_weights
from brainbundles.exams.transforms.stripping.linknet import linknet

if TYPE_CHECKING:
    from openvino import InferRequest

# Each network's file, and the side of the cube that it sees.
FINDER, OUTLINER = ("bbox_model.pt", 128), ("model.pt", 256)
# What the networks learnt on: the mean and deviation of their input, and the margin around the brain.
MEAN, DEVIATION, MARGIN = 0.449, 0.226, 0.1
# A slice with less brain than this share lies outside the box.
MIN_SHARE = 0.02
# Chosen on raw training and validation exams: the log odds at the outline, how far it may grow, and into what share
# of the brain's median signal.
MIN_ODDS, GROWTH_MM, BRIGHT = -2.0, 3.0, 0.8
_ONE_AT_A_TIME = threading.Lock()


def weights_file(name: str) -> Path:
    return Path(str(metadata.distribution("deepbet").locate_file(f"data/models/{name}")))


@functools.cache
def _network(name: str, side: int) -> InferRequest:
    weights = read_weights(weights_file(name))
    # They learnt on axes in the opposite order. Turning the kernels is quicker than turning each scan.
    turned = {key: each.swapaxes(2, 4).copy() if each.ndim == 5 else each for key, each in weights.items()}
    model = linknet(turned, (side,) * 3)
    return compile_model(model, cpu_precision("auto")).create_infer_request()


def _cube(scan: Voxels, side: int) -> Voxels:
    for axis in (2, 1, 0):
        scan = scan.take(((np.arange(side) + 0.5) * scan.shape[axis] / side).astype(int), axis)
    return scan


def _odds(network: tuple[str, int], scan: Voxels, low: float, high: float) -> NDArray[np.float32]:
    values = np.clip(scan, low, high, dtype=np.float32, order="C")
    values = (values - values.mean()) * (DEVIATION / max(values.std(), 1e-12)) + MEAN
    with _ONE_AT_A_TIME:
        return _network(*network).infer(_cube(values, network[1])[None, None], share_inputs=True)[0][0, 0]


def _largest_part(mask: NDArray[np.bool_]) -> NDArray[np.bool_]:
    parts, count = ndimage.label(mask)
    return parts == np.bincount(parts[mask]).argmax() if count > 1 else mask


def _box(rough: NDArray[np.bool_], shape: Sequence[int]) -> Box | None:
    box = []
    for axis, length in enumerate(shape):
        if not (found := np.flatnonzero(np.moveaxis(rough, axis, 0).mean((1, 2)) > MIN_SHARE)).size:
            return None
        start, stop = np.array([found[0], found[-1] + 1]) * length / rough.shape[axis]
        margin = MARGIN * (stop - start)
        box.append(slice(max(round(start - margin), 0), min(round(stop + margin), length)))
    return tuple(box)


def _grown(brain: NDArray[np.bool_], flair: Voxels, spacing: Sequence[float]) -> NDArray[np.bool_]:
    """Follow bright tissue outwards. Fluid and bone are dark, so that is mostly a tumour which reaches the surface."""
    if not (fine := [axis for axis, side in enumerate(spacing) if side <= GROWTH_MM / 1.5]):
        return brain
    bright = flair > BRIGHT * np.median(flair[::2, ::2, ::2][brain[::2, ::2, ::2]])
    reached = brain & bright
    for _ in range(round(GROWTH_MM / max(spacing[axis] for axis in fine))):
        before = reached.copy()
        for axis in fine:
            new, old = np.moveaxis(reached, axis, 0), np.moveaxis(before, axis, 0)
            new[1:] |= old[:-1]
            new[:-1] |= old[1:]
        reached &= bright
    return brain | reached


def find_brain(scan: Voxels, flair: Voxels | None = None, spacing: Sequence[float] = (1, 1, 1)) -> NDArray[np.bool_]:
    """Return the brain in a head that is in standard axes, or an empty mask if there is none.

    The networks know only healthy brains. A `flair` on the same grid, with its air at 0, keeps a tumour inside.
    """
    whole = np.zeros(scan.shape, bool)
    low, high = np.quantile(_cube(scan, 64), [0.005, 0.995]).tolist()
    if low == high or not (box := _box(_largest_part(_odds(FINDER, scan, low, high) > 0), scan.shape)):
        return whole
    odds = torch.from_numpy(_odds(OUTLINER, scan[box], low, high))
    brain = _largest_part(resize(odds[None], scan[box].shape)[0].numpy() > MIN_ODDS)
    if flair is not None and brain[::2, ::2, ::2].any():
        brain = _grown(brain, flair[box], spacing)
    whole[box] = ~_largest_part(np.pad(~brain, 1, constant_values=True))[1:-1, 1:-1, 1:-1]  # without holes
    return whole
