"""Small pictures of slices, for pages."""

from __future__ import annotations

from typing import Any

from numpy.typing import NDArray
from PIL import Image

from brainbundles.core.outputs.pages import data_url
from brainbundles.slices.reading.framing import eight_bit

THUMBNAIL = 224


def grey_picture(pixels: NDArray[Any]) -> Image.Image:

    return Image.fromarray(eight_bit(pixels))


def inline(picture: Image.Image) -> str:
    """Return a thumbnail as a data URL."""
    small = picture.copy()
    small.thumbnail((THUMBNAIL, THUMBNAIL))
    return data_url(small)
