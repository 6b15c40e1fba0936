"""The lesion-wise scores of the BraTS 2023 glioma challenge."""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from brainbundles.core.overlap import dice
from brainbundles.exams.metrics.surface import MISSED_MM, surface_scores

DILATIONS = 3
IGNORED_MM3 = 50
_NEIGHBOURS_18, _NEIGHBOURS_26 = (ndimage.generate_binary_structure(3, rank) for rank in (2, 3))


def lesion_scores(
    predicted: NDArray[np.bool_], truth: NDArray[np.bool_], spacing: tuple[float, ...]
) -> dict[str, float]:
    """Score each true lesion against the components that touch it, and count every other component as a miss."""
    blobs, _ = ndimage.label(ndimage.binary_dilation(truth, _NEIGHBOURS_18, iterations=DILATIONS), _NEIGHBOURS_26)
    components, count = ndimage.label(predicted, _NEIGHBOURS_26)
    matched = np.zeros(count + 1, bool)
    dices, distances, found = [], [], 0
    for number, box in enumerate(ndimage.find_objects(blobs), start=1):
        blob = blobs[box] == number
        touching = np.zeros(count + 1, bool)
        touching[components[box][blob]] = True
        touching[0] = False
        matched |= touching
        if np.count_nonzero(truth[box] & blob) * math.prod(spacing) > IGNORED_MM3:
            lesion, match = truth & (blobs == number), touching[components]
            dices.append(dice(*(int(np.count_nonzero(part)) for part in (lesion & match, [lesion, match]))))
            distances.append(surface_scores(match, lesion, spacing).hd95)
            found += bool(touching.any())
    false = count - int(matched.sum())
    scored = len(dices) + false
    return {
        "lesion_dice": float(sum(dices) / scored) if scored else 1.0,
        "lesion_hd95": (sum(distances) + false * MISSED_MM) / scored if scored else 0.0,
        "lesions_found": found,
        "lesions_missed": len(dices) - found,
        "lesions_false": false,
    }
