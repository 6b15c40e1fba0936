"""Made-up pictures that are no scans, with the statistics of photographs, drawings and noise."""

from __future__ import annotations

import cv2
import numpy as np
from numpy.typing import NDArray

SIDE = 192


def _clouds(random: np.random.Generator, cells: int) -> NDArray[np.float32]:
    """Smooth noise of about unit variance, perhaps drawn out into streaks."""
    shape = cells, max(round(cells * random.choice([1, 1, 0.2])), 2)
    noise = random.standard_normal(shape[:: random.choice([1, -1])], dtype=np.float32)
    return np.asarray(cv2.resize(noise, (SIDE, SIDE), interpolation=cv2.INTER_CUBIC))


def make_decoy(seed: int) -> NDArray[np.float32]:
    """Return shaded, textured shapes that hide each other: the "dead leaves" model of natural images."""
    random = np.random.default_rng(seed)
    roughness = random.uniform(0.3, 1.5)
    textures = [
        sum(_clouds(random, 3 * 2**octave) * 2 ** (-roughness * octave) for octave in range(7)) for _ in range(2)
    ]
    picture = np.asarray(random.choice([0.0, random.random()]) + random.uniform(0, 0.2) * textures[0], np.float32)
    for _ in range(int(random.choice([0, 3, 8, 20, 60]))):
        leaf = np.zeros((SIDE, SIDE), np.uint8)
        centre, size = random.normal(SIDE / 2, SIDE / 4, 2), SIDE * 0.45 * random.random() ** 2 + 3
        if random.random() < 0.5:
            axes = (2 * size * random.uniform(0.3, 1, 2)).tolist()
            cv2.ellipse(leaf, (centre.tolist(), axes, random.uniform(0, 180)), 1, int(random.choice([-1, -1, -1, 2])))
        else:
            cv2.fillPoly(leaf, [(centre + random.normal(0, size, (random.integers(3, 6), 2))).astype(np.int32)], 1)
        texture = np.roll(textures[1], random.integers(SIDE, size=2), (0, 1))
        picture = np.where(leaf, np.float32(random.random()) + np.float32(random.uniform(0, 0.2)) * texture, picture)
    picture = np.asarray(cv2.GaussianBlur(picture, (0, 0), random.uniform(0.3, 1.5)))
    grain = random.choice([0, 0, 0.02, random.random()]) * _clouds(random, int(random.choice([48, SIDE])))
    return (picture + grain).clip(0, 1).astype(np.float32)
