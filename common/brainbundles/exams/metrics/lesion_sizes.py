"""The volumes and diameters of a mask's lesions."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from brainbundles.exams.grid import bounding_box
from brainbundles.exams.reading.masks import Mask


class Lesion(NamedTuple):
    """`centre` is its deepest voxel. `diameters` holds a pair in mm for the whole lesion, and one for any core."""

    centre: tuple[int, ...]
    volumes: dict[str, float]
    diameters: dict[str, tuple[float, float]]


def region_volumes(labels: NDArray[np.uint8], mask: Mask) -> dict[str, float]:
    """Return `<region>_ml` for each region that `mask` marks, for `labels` that are a part of it."""
    flat = labels.ravel(order="K")
    counts = np.bincount(flat[flat != 0], minlength=len(mask.task.labels) + 1)
    return {
        f"{region.name}_ml": round(int(counts[list(region.labels)].sum()) * mask.grid.voxel_ml, 3)
        for region in mask.task.regions
        if region.name in mask.scheme.regions
    }


def _cross(plane: NDArray[np.bool_], spacing: NDArray[np.float64]) -> tuple[float, float]:
    """Return the longest line between two pixels and the longest across it, each from outer edge to outer edge."""
    rows = np.flatnonzero(plane.any(axis=1))
    ends = np.concatenate([plane[rows].argmax(1), plane.shape[1] - 1 - plane[rows, ::-1].argmax(1)])
    outline = np.tile(rows, 2) * spacing[0] + 1j * ends * spacing[1]
    longest = (chords := np.subtract.outer(outline, outline).ravel())[np.abs(chords).argmax()]
    turned = (np.argwhere(plane) * spacing) @ [1, 1j] * (np.conj(longest) / abs(longest) if longest else 1)
    pixel = float(spacing.mean())
    strips = np.rint((turned.real - turned.real.min()) / pixel).astype(int)
    lows, highs = np.full((2, strips.max() + 1), [[np.inf], [-np.inf]])
    np.minimum.at(lows, strips, turned.imag)
    np.maximum.at(highs, strips, turned.imag)
    return float(abs(longest)) + pixel, float((highs - lows).max()) + pixel


def largest_diameters(inside: NDArray[np.bool_], spacing: Sequence[float]) -> tuple[float, float]:
    """Return the perpendicular diameters with the largest product in any plane across the first axis."""
    return max((_cross(plane, np.array(spacing[1:])) for plane in inside if plane.any()), key=math.prod)


def find_lesions(labels: NDArray[np.uint8], mask: Mask) -> list[Lesion]:
    """Return the 26-connected parts of `labels`, which are `mask`'s in standard axes, largest first."""
    box, spacing = bounding_box(labels), mask.grid.standard.spacing
    numbers = ndimage.label(labels[box], np.ones((3, 3, 3)))[0]
    lesions = []
    for number, part in enumerate(ndimage.find_objects(numbers) if numbers.size else [], start=1):
        own = labels[box][part] * (numbers[part] == number)
        regions = {"wt": own > 0}
        if "tc" in mask.scheme.regions:
            core = np.isin(own, mask.task.regions[mask.task.region_names.index("tc")].labels, kind="sort")
            regions |= {"tc": core} if core.any() else {}
        focus = regions.get("tc", regions["wt"])
        plane = int(focus.sum((1, 2)).argmax())
        depth = ndimage.distance_transform_cdt(np.pad(focus[plane], 1))[1:-1, 1:-1]
        centre = np.add(
            (plane, *np.unravel_index(depth.argmax(), depth.shape)),
            [a.start + b.start for a, b in zip(box, part, strict=True)],
        )
        diameters = {name: largest_diameters(inside, spacing) for name, inside in regions.items()}
        lesions.append((np.count_nonzero(own), Lesion(tuple(centre.tolist()), region_volumes(own, mask), diameters)))
    return [lesion for _, lesion in sorted(lesions, key=lambda entry: -entry[0])]
