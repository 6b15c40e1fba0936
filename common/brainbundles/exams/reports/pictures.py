"""Slices of an exam with outlines, as radiologists view them. They show the brain and the lesions, never a face."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from brainbundles.core.outputs.pages import data_url
from brainbundles.core.types import Floats, Voxels
from brainbundles.exams.case import ExamCase
from brainbundles.exams.reading.masks import Mask
from brainbundles.exams.task import MAX_LABELS, Region, sequence_title

Colour = tuple[int, int, int]
# From Okabe and Ito's palette, which colour-blind readers can tell apart.
_PALETTE = ((86, 180, 233), (0, 158, 115), (230, 159, 0), (204, 121, 167), (240, 228, 66), (0, 114, 178), (213, 94, 0))
COLOURS = {label: _PALETTE[(label - 1) % len(_PALETTE)] for label in range(1, MAX_LABELS + 1)}
PLANES = ("Axial", "Coronal", "Sagittal")
# What lies at the left and right edge of each of those.
SIDES = ("RL", "RL", "AP")
_FINER = 3  # outlines are traced on a finer grid, so that they run along the voxels' edges and not their centres


class Outline(NamedTuple):
    """Closed lines, each shaped (points, 2)."""

    loops: list[Floats]
    colour: Colour
    dashed: bool = False

    @property
    def path(self) -> str:
        return "".join(f"M{' '.join(map(str, loop.round(1).ravel().tolist()))}Z" for loop in self.loops)


@dataclass
class Picture:
    """Upright `pixels`, which measure `size`. Every place is in mm from the top left."""

    pixels: NDArray[np.uint8]
    size: tuple[float, float]
    axis: int
    caption: str = ""
    outlines: list[Outline] = field(default_factory=list)
    lines: list[tuple[float, float, float, float]] = field(default_factory=list)
    texts: list[tuple[float, float, str]] = field(default_factory=list)

    @property
    def url(self) -> str:
        return data_url(Image.fromarray(self.pixels), quality=92)

    @property
    def sides(self) -> str:
        return SIDES[self.axis]

    def place(self, point: complex) -> tuple[float, float]:
        """Take a point that is given as the ends of `Diameters` are."""
        (width, height), (rows, columns) = self.size, self.pixels.shape
        return round(width * (1 - 0.5 / columns) - point.imag, 1), round(height * (1 - 0.5 / rows) - point.real, 1)

    def outline(self, inside: NDArray[np.bool_], colour: Colour, *, dashed: bool = False) -> None:
        import cv2

        if inside.any():
            fine = cv2.resize(inside[::-1, ::-1] * np.uint8(255), None, fx=_FINER, fy=_FINER) > 110
            loops = cv2.findContours(fine.view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)[0]
            scale = np.divide(self.size, fine.shape[::-1])
            simple = [(cv2.approxPolyDP(loop, 0.8, closed=True)[:, 0] + 0.5) * scale for loop in loops]
            self.outlines.append(Outline(simple, colour, dashed))

    def measure(self, ends: Sequence[complex]) -> None:
        self.lines += [(*self.place(start), *self.place(end)) for start, end in zip(ends[::2], ends[1::2], strict=True)]

    def name(self, inside: NDArray[np.bool_], corner: Sequence[int], text: str) -> None:
        """Write above a shape that begins at `corner` of the slice."""
        rows, columns = np.nonzero(inside)
        if rows.size:
            down, across = np.divide(self.size[::-1], self.pixels.shape)
            x, y = self.place((corner[0] + rows.max()) * down + 1j * (corner[1] + columns.mean()) * across)
            self.texts.append((x, max(y - 3, 8), text))


class View(NamedTuple):
    """A sequence, and the regions that are judged on it."""

    sequence: str
    regions: tuple[Region, ...]


def marked_regions(mask: Mask) -> tuple[Region, ...]:
    return tuple(region for region in mask.task.regions if region.name in mask.scheme.regions)


def region_colours(mask: Mask) -> dict[Region, Colour]:
    return {region: COLOURS[mask.task.label_of(region.name)] for region in marked_regions(mask)}


def views_of(case: ExamCase) -> list[View]:
    """A whole tumour takes in the oedema, so it is judged on the FLAIR or else the T2. The rest is on the reference."""
    regions, reference = marked_regions(case["mask"]), case["exam"].reference
    fluid = next((name for name in ("flair", "t2") if name in case["exam"].images), reference)
    if regions[0].name != "wt" or fluid == reference:
        return [View(reference, regions)]
    return [View(fluid, regions[:1]), View(reference, regions[1:] or regions)]


def cut[T: np.generic](array: NDArray[T], axis: int, index: int) -> NDArray[T]:
    return np.moveaxis(array, axis, 0)[index]


def window(scan: Voxels, inside: NDArray[np.bool_]) -> tuple[float, float]:
    """Return the values that are drawn black and white."""
    every = (slice(None, None, 4),) * scan.ndim
    values = scan[every][inside[every]]
    low, high = np.percentile(values, [0.5, 99.8]).tolist() if values.size else (0, 1)
    return low, max(high, low + 1e-6)


def grey_levels(scan: Voxels, inside: NDArray[np.bool_], levels: tuple[float, float]) -> NDArray[np.uint8]:
    return (((scan - levels[0]) * (255 / (levels[1] - levels[0]))).clip(0, 255) * inside).astype(np.uint8)


class Album:
    """Cuts pictures from `scans` and `labels`, on one grid in standard axes. Only `brain` and labels are drawn."""

    def __init__(
        self,
        scans: Mapping[str, Voxels],
        labels: NDArray[np.uint8],
        brain: NDArray[np.bool_],
        spacing: Sequence[float],
        colours: Mapping[Region, Colour],
    ) -> None:
        self.scans, self.labels, self.brain, self.spacing, self.colours = scans, labels, brain, spacing, colours
        self.levels = {name: window(scan, brain) for name, scan in scans.items()}

    @classmethod
    def of(cls, case: ExamCase, brain: NDArray[np.bool_]) -> Album:
        channels = zip(case["task"].sequences, case["normalized"], strict=True)
        scans = {name: scan for name, scan in channels if name in case["exam"].images}
        return cls(scans, case["labels"], brain, case["grid"].standard.spacing, region_colours(case["mask"]))

    def framed(self, grey: NDArray[np.uint8], axis: int, caption: str) -> Picture:
        height, width = (np.delete(self.spacing, axis) * grey.shape).round(1).tolist()
        return Picture(np.ascontiguousarray(grey[::-1, ::-1]), (width, height), axis, caption)

    def picture(self, view: View, axis: int, index: int) -> Picture:
        labels, scan = cut(self.labels, axis, index), cut(self.scans[view.sequence], axis, index)
        shown = (cut(self.brain, axis, index) | (labels > 0)) & (scan != 0)
        caption = f"{PLANES[axis]} {sequence_title(view.sequence)}"
        picture = self.framed(grey_levels(scan, shown, self.levels[view.sequence]), axis, caption)
        for region in view.regions:
            picture.outline(np.isin(labels, region.labels, kind="sort"), self.colours[region])
        return picture
