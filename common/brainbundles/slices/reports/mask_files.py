"""Slices' masks as PNG files."""

from __future__ import annotations

import io
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy import ndimage

from brainbundles.core.errors import BundleError
from brainbundles.core.files import write_bytes
from brainbundles.core.outputs import ledger

BOX = 3


def mask_picture(mask: NDArray[np.bool_]) -> Image.Image:
    return Image.fromarray(mask * np.uint8(255))


def write_png(path: Path, picture: Image.Image) -> None:
    picture.save(content := io.BytesIO(), "PNG", compress_level=1)
    write_bytes(path, content.getvalue())


def smooth_stacks(masks: Sequence[Path]) -> None:
    """Pass a 3D box filter over each folder's masks, as the CNN-CRF paper does. A corrected one stays as it is."""
    stacks = defaultdict(list)
    for path in sorted(masks, key=lambda path: re.sub(r"\d+", lambda number: number[0].zfill(20), path.name)):
        stacks[path.parent].append(path)
    for folder, paths in stacks.items():
        planes = [np.asarray(Image.open(path).convert("L")) for path in paths]
        if len({plane.shape for plane in planes}) > 1:
            raise BundleError(f"{folder}: its slices differ in size, so they are no stack. Leave out --stacks.")
        for path, plane in zip(paths, ndimage.uniform_filter(np.array(planes), BOX, mode="nearest"), strict=True):
            if not (ledger.was_written(path) and ledger.is_theirs(path)):
                write_png(path, mask_picture(plane > 127))
