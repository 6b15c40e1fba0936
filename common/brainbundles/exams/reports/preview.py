"""A mask over its scan, as one small picture."""

from __future__ import annotations

import io
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from brainbundles.core.progress import NOTICE
from brainbundles.core.types import Voxels
from brainbundles.exams.reports.pictures import COLOURS, Colour, Picture, grey_levels, window
from brainbundles.exams.task import MAX_LABELS

OPACITY = 0.45
WIDTH, BAND, MARGIN = 864, 26, 14


def overlay(scan: Voxels, labels: NDArray[np.uint8], size: tuple[int, int]) -> Image.Image:
    """Tint one slice, whose axes are in standard order, by its labels."""
    grey = grey_levels(scan, scan != 0, window(scan, scan != 0))
    picture = Image.fromarray(grey[::-1, ::-1]).resize(size, Image.Resampling.BILINEAR).convert("RGB")
    tint = Image.fromarray(labels[::-1, ::-1]).resize(size, Image.Resampling.NEAREST)
    opacity = tint.point(lambda label: round(255 * OPACITY) if label else 0)
    tint.putpalette([level for label in range(MAX_LABELS + 1) for level in COLOURS.get(label, (0, 0, 0))])
    picture.paste(tint.convert("RGB"), mask=opacity)
    return picture


def preview(pictures: Sequence[Picture], title: str, legend: Mapping[str, Colour]) -> bytes:
    """Return a PNG of the pictures side by side."""
    panel = WIDTH // len(pictures)
    scale = (panel - 2 * MARGIN) / max(max(picture.size) for picture in pictures)
    page = Image.new("RGB", (WIDTH, panel + 2 * BAND))
    draw, font = ImageDraw.Draw(page), ImageFont.load_default(13)
    for number, picture in enumerate(pictures):
        width, height = (max(round(side * scale), 1) for side in picture.size)
        left, top = number * panel + (panel - width) // 2, BAND + (panel - MARGIN - height) // 2
        page.paste(Image.fromarray(picture.pixels).resize((width, height), Image.Resampling.BILINEAR), (left, top))
        for outline in picture.outlines:
            for loop in outline.loops:
                draw.line((np.vstack([loop, loop[:1]]) * scale + (left, top)).ravel().tolist(), outline.colour, 2)
        caption = f"{picture.sides[0]}     {picture.caption}     {picture.sides[1]}"
        draw.text(((number + 0.5) * panel, BAND + panel - 8), caption, "silver", font, "mm")
    draw.text((8, BAND / 2), title, "white", font, "lm")
    start, middle = 8.0, panel + 1.5 * BAND
    for name, colour in legend.items():
        draw.rectangle((start, middle - 5, start + 10, middle + 5), colour)
        draw.text((start + 16, middle), name, "white", font, "lm")
        start += draw.textlength(name, font) + 32
    draw.text((WIDTH - 8, middle), NOTICE, "silver", font, "rm")
    page.save(content := io.BytesIO(), "PNG", compress_level=1)
    return content.getvalue()
