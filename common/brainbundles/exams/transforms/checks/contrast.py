"""Whether a T1c shows any contrast agent that its T1 does not."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

# Of 145 training and validation exams, one is this alike with so little to the bright side.
ALIKE, MIN_BRIGHTER = 0.85, 1.25
TAIL = 0.003


def is_unenhanced(t1: NDArray[np.float32], t1c: NDArray[np.float32]) -> bool:
    """Vessels enhance even where no tumour does, so a T1c departs from its T1 to the bright side. Noise has no side."""
    inner = ndimage.minimum_filter((t1 != 0) & (t1c != 0), 3, mode="constant")
    if np.count_nonzero(inner) < 1000:
        return False
    (before, shared), (_, after) = np.cov(t1[inner], t1c[inner])
    if shared <= ALIKE * np.sqrt(before * after):
        return False
    low, middle, high = np.quantile(t1c[inner] - shared / before * t1[inner], [TAIL, 0.5, 1 - TAIL])
    return bool(high - middle < MIN_BRIGHTER * (middle - low))
