"""Pictures of a mask over its scan."""

from __future__ import annotations

import io
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from brainbundles.core.progress import NOTICE
from brainbundles.exams.reading.masks import Mask
from brainbundles.exams.task import MAX_LABELS

# From Okabe and Ito's palette, which colour-blind readers can tell apart.
_PALETTE = ((86, 180, 233), (0, 158, 115), (230, 159, 0), (204, 121, 167), (240, 228, 66), (0, 114, 178), (213, 94, 0))
COLOURS = {label: _PALETTE[(label - 1) % len(_PALETTE)] for label in range(1, MAX_LABELS + 1)}
OPACITY = 0.45
PANEL, BAND = 288, 26
# What lies at the left and right edge of an axial, a coronal and a sagittal picture.
SIDES = ("RL", "RL", "AP")


def legend(mask: Mask) -> dict[int, str]:
    """Return the title of each label that the mask may hold."""
    task = mask.task
    if mask.scheme.whole_tumour_only:
        return {task.label_of(task.regions[0].name): task.regions[0].title}
    return {number: label.title for number, label in enumerate(task.labels, start=1)}


def grey_levels(scan: NDArray[Any]) -> NDArray[np.uint8]:
    brain = scan != 0
    low, high = np.percentile(scan[brain], [0.5, 99.8]) if brain.any() else (0, 1)
    return (((scan - low) / max(high - low, 1e-6)).clip(0, 1) * brain * 255).astype(np.uint8)


def upright(plane: NDArray[np.uint8], size: tuple[int, int]) -> Image.Image:
    """Draw one slice, whose axes are in standard order, the way radiologists view it."""
    return Image.fromarray(plane[::-1, ::-1]).resize(size, Image.Resampling.BILINEAR)


def planes(
    scan: NDArray[Any], labels: NDArray[Any], spacing: Sequence[float], point: Sequence[int], side: int
) -> list[tuple[NDArray[Any], NDArray[Any], tuple[int, int]]]:
    """Cut the three planes through `point` of `labels`, with their sizes. `scan` covers the same space, at any size."""
    extent, views = np.multiply(labels.shape, spacing), []
    for axis, index in enumerate(point):
        scan_index = int((index + 0.5) * scan.shape[axis] / labels.shape[axis])
        height, width = (np.delete(extent, axis) * side / extent.max()).astype(int).clip(1).tolist()
        views.append((np.moveaxis(scan, axis, 0)[scan_index], np.moveaxis(labels, axis, 0)[index], (width, height)))
    return views


def overlay(scan: NDArray[Any], labels: NDArray[np.uint8], size: tuple[int, int]) -> Image.Image:
    picture = upright(grey_levels(scan), size).convert("RGB")
    tint = Image.fromarray(labels[::-1, ::-1]).resize(size, Image.Resampling.NEAREST)
    opacity = tint.point(lambda label: round(255 * OPACITY) if label else 0)
    tint.putpalette([level for label in range(MAX_LABELS + 1) for level in COLOURS.get(label, (0, 0, 0))])
    picture.paste(tint.convert("RGB"), mask=opacity)
    return picture


def preview(
    scan: NDArray[Any], labels: NDArray[np.uint8], spacing: tuple[float, ...], title: str, legend: Mapping[int, str]
) -> bytes:
    """Return a PNG of the three planes with the most tumour."""
    page = Image.new("RGB", (3 * PANEL, PANEL + 2 * BAND))
    draw, font = ImageDraw.Draw(page), ImageFont.load_default(13)
    voxels = np.unravel_index(np.flatnonzero(labels != 0), labels.shape)
    point = [
        int(np.bincount(each).argmax()) if each.size else n // 2 for each, n in zip(voxels, labels.shape, strict=True)
    ]
    for axis, (sides, view) in enumerate(zip(SIDES, planes(scan, labels, spacing, point, PANEL - 28), strict=True)):
        picture, (width, height) = overlay(*view), view[2]
        page.paste(picture, (axis * PANEL + (PANEL - width) // 2, BAND + (PANEL - height) // 2))
        for letter, offset in zip(sides, (-width // 2 - 8, width // 2 + 8), strict=True):
            draw.text(((axis + 0.5) * PANEL + offset, BAND + PANEL / 2), letter, "silver", font, "mm")
    draw.text((8, BAND / 2), title, "white", font, "lm")
    left, middle = 8.0, PANEL + 1.5 * BAND
    for label, name in legend.items():
        draw.rectangle((left, middle - 5, left + 10, middle + 5), COLOURS[label])
        draw.text((left + 16, middle), name, "white", font, "lm")
        left += draw.textlength(name, font) + 32
    draw.text((3 * PANEL - 8, BAND + PANEL - 4), NOTICE, "silver", font, "rm")
    content = io.BytesIO()
    page.save(content, "PNG", compress_level=1)
    return content.getvalue()
