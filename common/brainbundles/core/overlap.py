"""Dice, for masks of any shape."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray


def dice(overlap: float, total: float) -> float:
    """Dice from the shared size and the two masks' summed size. Two empty masks agree perfectly."""
    return 2 * overlap / total if total else 1.0


def mask_dice(first: NDArray[np.bool_], second: NDArray[np.bool_]) -> float:
    return dice(int(np.count_nonzero(first & second)), int(np.count_nonzero(first) + np.count_nonzero(second)))
