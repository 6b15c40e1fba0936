"""Masks as Slicer knows them: named segments, numbered from 1."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from brainbundles.core.errors import BundleError
from brainbundles.exams.grid import Grid
from brainbundles.exams.reading.masks import Mask, write_mask
from brainbundles.exams.reading.schemes import SCHEMES
from brainbundles.exams.reading.volumes import read_volume
from brainbundles.exams.resampling import resample, to_itk
from brainbundles.exams.task import GLIOMA, OEDEMA

COMPARTMENTS = {label.name: value for value, label in enumerate(GLIOMA.labels, start=1)}
WHOLE = "whole tumour"
SEGMENTS = [*COMPARTMENTS, WHOLE]


def segment_names(mask: Mask) -> dict[str, int]:
    return {WHOLE: 1} if mask.scheme.whole_tumour_only else COMPARTMENTS


def write_result(path: Path, mask: Mask) -> None:
    if path.suffix != ".nrrd":
        write_mask(path, mask)
        return
    import SimpleITK

    values = (mask.labels > 0) if mask.scheme.whole_tumour_only else mask.labels
    lps = Grid(mask.grid.shape[::-1], np.diag([-1, -1, 1, 1]) @ mask.grid.affine[:, [2, 1, 0, 3]])
    SimpleITK.WriteImage(to_itk(values.T, lps, np.uint8), str(path), useCompression=True, compressionLevel=1)


def read_label(path: Path, segments: Sequence[Mapping[str, Any]] | None, grid: Grid) -> Mask:
    """Read a saved label by its segments' names, since Slicer numbers them in whatever order the user has them."""
    if path.name.lower().endswith(".seg.nrrd"):
        raise BundleError("a .seg.nrrd may hold overlapping segments. Set the plug-in's file extension to .nii.gz.")
    volume = read_volume(path)
    given = {each.get("idx", number): str(each["name"]) for number, each in enumerate(segments or [], start=1)}
    names = given or dict(enumerate(SEGMENTS, start=1))
    used = {value: names.get(value, f"value {value:g}") for value in np.unique(volume.array).tolist() if value}
    if strange := [name for name in used.values() if name.lower() not in SEGMENTS]:
        raise BundleError(f"the segment '{strange[0]}' is none of {', '.join(SEGMENTS)}. Rename or delete it.")
    whole = WHOLE in map(str.lower, used.values())
    if whole and len(used) > 1:
        raise BundleError(f"the label has both '{WHOLE}' and compartments. Clear one or the other.")
    labels = np.zeros(volume.array.shape, np.uint8)
    for value, name in used.items():
        labels[volume.array == value] = COMPARTMENTS.get(name.lower(), OEDEMA)
    # Slicer may crop a label, or turn its axes.
    placed = resample(labels, volume.grid, grid, "NearestNeighbor").astype(np.uint8) if labels.ndim == 3 else labels[:0]
    steps = np.linalg.solve(grid.affine, volume.grid.affine)
    if np.abs(steps - steps.round()).max() > 0.05 or np.count_nonzero(placed) != np.count_nonzero(labels):
        raise BundleError(f"the label ({volume.grid}) does not lie on its image ({grid}). Save it on that image.")
    return Mask(placed, grid, SCHEMES["binary" if whole else "brats2023"])
