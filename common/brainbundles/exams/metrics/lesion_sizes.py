"""The volumes and diameters of a mask's lesions."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from brainbundles.core.types import Voxels
from brainbundles.exams.grid import bounding_box
from brainbundles.exams.reading.masks import Mask

# Stands for all of a lesion, beside the names of the task's regions.
WHOLE = ""


class Diameters(NamedTuple):
    """Two perpendicular lines in the axial slice `plane`, and their lengths in mm.

    `ends` holds the two ends of each, in mm from the slice's first voxel: the real part forwards, the other rightwards.
    """

    long: float
    short: float
    plane: int = 0
    ends: tuple[complex, ...] = ()

    @property
    def product(self) -> float:
        return self.long * self.short

    def moved(self, corner: Sequence[int], spacing: Sequence[float]) -> Diameters:
        """Return them for an array in which the measured one begins at `corner`."""
        shift = corner[1] * spacing[1] + 1j * corner[2] * spacing[2]
        return self._replace(plane=self.plane + corner[0], ends=tuple(end + shift for end in self.ends))


class Part(NamedTuple):
    """A connected part of a mask, which fills a box from `corner`."""

    inside: NDArray[np.bool_]
    corner: tuple[int, ...]

    @property
    def box(self) -> tuple[slice, ...]:
        return tuple(slice(start, start + side) for start, side in zip(self.corner, self.inside.shape, strict=True))

    @property
    def voxels(self) -> NDArray[np.intp]:
        return np.argwhere(self.inside) + self.corner


class Lesion(NamedTuple):
    """`centre` is a voxel deep in its core. `diameters` are the `WHOLE` lesion's, and those of each region in it."""

    part: Part
    centre: tuple[int, ...]
    volumes: dict[str, float]
    diameters: dict[str, Diameters]


def region_volumes(labels: NDArray[np.uint8], mask: Mask) -> dict[str, float]:
    """Return `<region>_ml` for each region that `mask` marks, for `labels` that are a part of it."""
    flat = labels.ravel(order="K")
    counts = np.bincount(flat[flat != 0], minlength=len(mask.task.labels) + 1)
    return {
        f"{region.name}_ml": round(int(counts[list(region.labels)].sum()) * mask.grid.voxel_ml, 3)
        for region in mask.task.regions
        if region.name in mask.scheme.regions
    }


def connected_parts(mask: Voxels) -> list[Part]:
    """Return the 26-connected parts of the voxels that are not zero, largest first."""
    box = bounding_box(mask)
    numbers = ndimage.label(mask[box], np.ones((3, 3, 3)))[0]
    parts = (
        Part(numbers[own] == number, tuple(a.start + b.start for a, b in zip(box, own, strict=True)))
        for number, own in enumerate(ndimage.find_objects(numbers) if numbers.size else [], start=1)
    )
    return sorted(parts, key=lambda part: -np.count_nonzero(part.inside))


def _longest_chord(plane: NDArray[np.bool_], spacing: Sequence[float]) -> tuple[complex, complex]:
    rows = np.flatnonzero(plane.any(axis=1))
    ends = np.concatenate([plane[rows].argmax(1), plane.shape[1] - 1 - plane[rows, ::-1].argmax(1)])
    outline = np.tile(rows, 2) * spacing[0] + 1j * ends * spacing[1]
    first, second = divmod(int(np.abs(np.subtract.outer(outline, outline)).argmax()), len(outline))
    return complex(outline[first]), complex(outline[second])


def cross(plane: NDArray[np.bool_], spacing: Sequence[float]) -> Diameters:
    """Return the longest line between two pixels and the longest across it, each from outer edge to outer edge."""
    (start, end), pixel = _longest_chord(plane, spacing), (spacing[0] + spacing[1]) / 2
    heading = (end - start) / abs(end - start) if end != start else 1
    rows, columns = np.nonzero(plane)
    turned = (rows * spacing[0] + 1j * spacing[1] * columns - start) / heading
    strips = np.rint(turned.real / pixel).astype(int).clip(0)
    lows, highs = np.full((2, strips.max() + 1), [[np.inf], [-np.inf]])
    np.minimum.at(lows, strips, turned.imag)
    np.maximum.at(highs, strips, turned.imag)
    widest = int((highs - lows).argmax())
    length, low, high = abs(end - start), float(lows[widest]) - pixel / 2, float(highs[widest]) + pixel / 2
    ends = -pixel / 2, length + pixel / 2, widest * pixel + 1j * low, widest * pixel + 1j * high
    return Diameters(length + pixel, high - low, 0, tuple(start + each * heading for each in ends))


def _by_promise(inside: NDArray[np.bool_], spacing: Sequence[float]) -> Iterator[tuple[float, int]]:
    """Yield a product that each slice cannot pass, highest first. No cross exceeds twice its shape's bounding box."""
    spans = []
    for axis, mm in ((2, spacing[1]), (1, spacing[2])):
        lines = np.asarray(inside.any(axis=axis))
        spans.append((lines.shape[1] - lines.argmax(1) - lines[:, ::-1].argmax(1) + 1) * mm * lines.any(axis=1))
    limits = np.minimum(spans[0] ** 2 + spans[1] ** 2, 2 * spans[0] * spans[1])
    return ((float(limits[index]), int(index)) for index in np.argsort(-limits, kind="stable"))


def largest_diameters(part: Part, spacing: Sequence[float]) -> Diameters:
    """Return the perpendicular diameters with the largest product in any plane across the first axis."""
    best = Diameters(0, 0)
    for limit, index in _by_promise(part.inside, spacing):
        if limit <= best.product:
            break
        if (found := cross(part.inside[index], spacing[1:])).product > best.product:
            best = found._replace(plane=index)
    return best.moved(part.corner, spacing)


def _deep_voxel(part: Part) -> tuple[int, ...]:
    plane = int(np.count_nonzero(part.inside, axis=(1, 2)).argmax())
    depth = ndimage.distance_transform_cdt(np.pad(part.inside[plane], 1))[1:-1, 1:-1]
    return tuple(np.add((plane, *np.unravel_index(depth.argmax(), depth.shape)), part.corner).tolist())


def find_lesions(labels: NDArray[np.uint8], mask: Mask) -> list[Lesion]:
    """Return the connected parts of `labels`, which are `mask`'s in standard axes, largest first.

    Where a region lies in several pieces within a lesion, its diameters are those of the largest.
    """
    spacing, lesions = mask.grid.standard.spacing, []
    regions = [each for each in mask.task.regions if each.name in mask.scheme.regions and each != mask.task.whole]
    for part in connected_parts(labels):
        own, parts = labels[part.box] * part.inside, {WHOLE: part}
        for region in regions:
            for piece in connected_parts(np.isin(own, region.labels, kind="sort"))[:1]:
                parts[region.name] = Part(piece.inside, tuple(np.add(piece.corner, part.corner).tolist()))
        diameters = {name: largest_diameters(each, spacing) for name, each in parts.items()}
        lesions.append(Lesion(part, _deep_voxel(parts.get("tc", part)), region_volumes(own, mask), diameters))
    return lesions
