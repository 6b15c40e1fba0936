"""An average brain, held by a small network that takes a point and gives its depth and its lobe.

Points are in millimetres to the right, front and top of that brain's centre. It is symmetric, so the network sees only
the distance from the midline. `scripts/reproduce/fit_lobes.py` teaches it from the SRI24 atlas.
"""

from __future__ import annotations

import functools
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from brainbundles.core.files import read_json
from brainbundles.core.types import Floats

WEIGHTS = Path(__file__).with_name("model.json")
LOBES = ("frontal", "parietal", "temporal", "occipital", "insula", "deep", "cerebellum", "brainstem")
BRAIN_ML = 1450
# The units of the network's inputs, and of its first output.
POINT_MM, DEPTH_MM = 30.0, 10.0


@functools.cache
def _layers() -> list[tuple[NDArray[np.float32], NDArray[np.float32]]]:
    layers = read_json(WEIGHTS)["layers"]
    return [(np.array(weight, np.float32), np.array(bias, np.float32)) for weight, bias in layers]


def network_input(points: Floats) -> NDArray[np.float32]:
    return (np.column_stack([np.abs(points[:, 0]), points[:, 1:]]) / POINT_MM).astype(np.float32)


def _activations(points: Floats) -> list[NDArray[np.float32]]:
    values = [network_input(points)]
    for weight, bias in _layers()[:-1]:
        values.append(np.tanh(values[-1] @ weight + bias))
    return values[1:]


def lobes_at(points: Floats) -> NDArray[np.intp]:
    """Return the index in `LOBES` for each of `points`, shaped (n, 3). One outside the brain gets the nearest."""
    weight, bias = _layers()[-1]
    return (_activations(points)[-1] @ weight + bias)[:, 1:].argmax(1)


def depth_at(points: Floats) -> tuple[Floats, Floats]:
    """Return each point's distance below the brain's surface in millimetres, and the gradient of that."""
    *hidden, (weight, bias) = _layers()
    values = _activations(points)
    slope = weight[:, 0]
    for (inner, _), value in zip(hidden[::-1], values[::-1], strict=True):
        slope = (slope * (1 - value**2)) @ inner.T
    slope[:, 0] *= np.sign(points[:, 0])
    return (values[-1] @ weight[:, 0] + bias[0]) * DEPTH_MM, slope * (DEPTH_MM / POINT_MM)
