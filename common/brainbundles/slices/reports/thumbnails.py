"""Small pictures of slices, for pages."""

from __future__ import annotations

from PIL import Image

from brainbundles.core.outputs.pages import data_url
from brainbundles.slices.reading.framing import eight_bit
from brainbundles.slices.reading.pictures import Pixels

THUMBNAIL = 224


def grey_picture(pixels: Pixels) -> Image.Image:

    return Image.fromarray(eight_bit(pixels))


def inline(picture: Image.Image) -> str:
    """Return a thumbnail as a data URL."""
    small = picture.copy()
    small.thumbnail((THUMBNAIL, THUMBNAIL))
    return data_url(small)
