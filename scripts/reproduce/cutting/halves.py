"""Makes tumour-free slices from Figshare's, which all have a tumour, by mirroring the head's other half.

Without them a network can tell a tumour by the scanner. The tumour's half is mirrored too, so that symmetry tells
nothing.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import product
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from brainbundles.slices.classes import HEALTHY
from brainbundles.slices.reading.framing import Frame, eight_bit
from brainbundles.slices.reading.pictures import Picture

SIDE, SURVEY = 320, 64
# How well the two halves' patterns must agree. Those of a sagittal slice do not.
MIN_SYMMETRY = 0.5
# How far the tumour must lie from the midline, as a share of the picture's side.
MARGIN = 0.05


def _posed(plane: NDArray[np.float32], degrees: float, shift: float) -> NDArray[np.float32]:
    side = len(plane)
    matrix = cv2.getRotationMatrix2D(((side - 1) / 2,) * 2, degrees, 1)
    matrix[0, 2] += shift * side
    return np.asarray(cv2.warpAffine(plane, matrix, (side, side)), np.float32)


def _midline(plane: NDArray[np.float32]) -> tuple[float, float, float]:
    """Return the best agreement of the halves, and the turn and the shift that give it."""
    small = cv2.resize(plane, (SURVEY, SURVEY), interpolation=cv2.INTER_AREA)
    pattern = np.asarray(cv2.GaussianBlur(small, (0, 0), 0.7) - cv2.GaussianBlur(small, (0, 0), 3), np.float32)

    def agreement(degrees: float, shift: float) -> tuple[float, float, float]:
        posed = _posed(pattern, degrees, shift)
        return float((posed * posed[:, ::-1]).sum() / (posed * posed).sum()), degrees, shift

    return max(agreement(*pose) for pose in product(range(-12, 13, 2), np.arange(-3, 4) / (2 * SURVEY)))


def mirror_halves(picture: Picture, stem: Path) -> Iterator[dict[str, str]]:
    """Write both mirrored halves as PNG, and yield their rows, if the tumour lies to one side of a midline."""
    assert picture.mask is not None
    head = Frame.around_head(picture.pixels)
    wider = Frame(
        head.left - head.width / 10, head.top - head.height / 10, 1.2 * head.width, 1.2 * head.height, 0, head.white
    )
    plane, mask = wider.view(picture.pixels, SIDE), wider.cut(picture.mask.astype(np.float32), SIDE)
    symmetry, *pose = _midline(plane)
    plane, marked = _posed(plane, *pose), _posed(mask, *pose) > 0.5
    if marked[:, SIDE // 2 :].any():
        plane, marked = plane[:, ::-1], marked[:, ::-1]
    if symmetry < MIN_SYMMETRY or not marked.any() or marked[:, round((0.5 - MARGIN) * SIDE) :].any():
        return
    stem.parent.mkdir(parents=True, exist_ok=True)
    left, mask_file = np.arange(SIDE) < SIDE // 2, f"{stem}_mask.png"
    Image.fromarray(marked | marked[:, ::-1]).save(mask_file)
    for kept, row in ((left, {"label": str(picture.label), "mask": mask_file}), (~left, {"label": HEALTHY})):
        row["file"] = f"{stem}_{row['label']}.png"
        Image.fromarray(eight_bit(np.where(kept, plane, plane[:, ::-1]))).save(row["file"], compress_level=1)
        yield row
