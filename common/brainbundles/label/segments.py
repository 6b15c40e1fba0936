"""Masks as Slicer knows them: named segments, numbered from 1."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from nibabel import Nifti1Header

from brainbundles.core.errors import BundleError
from brainbundles.exams.grid import Grid
from brainbundles.exams.reading.masks import Mask
from brainbundles.exams.reading.schemes import SCHEMES, task_scheme
from brainbundles.exams.reading.volumes import read_volume
from brainbundles.exams.resampling import to_itk
from brainbundles.exams.task import Task, column_name


def label_segments(task: Task) -> dict[str, int]:
    """Return each label's segment and number. Names that the user chose keep their spelling."""
    chosen = len(task.labels) == 1 or all(column_name(label.title) == label.name for label in task.labels)
    return {label.title if chosen else label.name: number for number, label in enumerate(task.labels, start=1)}


def whole_segment(task: Task) -> str | None:
    """Return the segment for a tumour whose parts are not told apart, if the task has one beside its labels."""
    if task.whole is None or len(task.regions) == 1:
        return None
    name = task.whole.title.lower()
    return f"{name} (all parts)" if column_name(name) in map(column_name, label_segments(task)) else name


def all_segments(task: Task) -> list[str]:
    return [*label_segments(task), *filter(None, [whole_segment(task)])]


def segment_names(mask: Mask, *, in_order: bool) -> dict[str, int]:
    """Return the value of each of a result's segments: its place `in_order`, or else its value in the mask's scheme."""
    if mask.scheme.whole_tumour_only:
        return {str(whole_segment(mask.task)): 1}
    values = {label: value for value, label in sorted(mask.scheme.values.items(), reverse=True)}
    return {name: number if in_order else values[number] for name, number in label_segments(mask.task).items()}


def unsheared(grid: Grid) -> Grid:
    """Return the grid that Slicer gives a NIfTI file. It reads no shear, as from a tilted gantry."""
    header = Nifti1Header()
    header.set_qform(grid.affine)
    straight = Grid(grid.shape, header.get_qform())
    return Grid(grid.shape, grid.affine) if straight.matches(grid) else straight


def write_nrrd(path: Path, mask: Mask, grid: Grid) -> None:
    """Write the segments in order, on the `grid` that Slicer shows."""
    import SimpleITK

    values = (mask.labels > 0) if mask.scheme.whole_tumour_only else mask.labels
    lps = Grid(grid.shape[::-1], np.diag([-1, -1, 1, 1]) @ grid.affine[:, [2, 1, 0, 3]])
    SimpleITK.WriteImage(to_itk(values.T, lps, np.uint8), str(path), useCompression=True, compressionLevel=1)


def read_label(path: Path, segments: Mapping[int, str], grid: Grid, task: Task) -> Mask:
    """Read a saved label by its `segments`' names, since Slicer numbers them in whatever order the user has them."""
    if path.name.lower().endswith(".seg.nrrd"):
        raise BundleError("a .seg.nrrd may hold overlapping segments. Set the plug-in's file extension to .nii.gz.")
    volume, offered, whole = read_volume(path), all_segments(task), whole_segment(task)
    if volume.array.ndim > 3:
        raise BundleError("the label has several channels. Save it as a label map.")
    numbers = {column_name(name): number for name, number in label_segments(task).items()}
    names = segments or dict(enumerate(offered, start=1))
    used = {value: names.get(value, f"value {value:g}") for value in np.unique(volume.array).tolist() if value}
    if strange := [name for name in used.values() if column_name(name) not in map(column_name, offered)]:
        raise BundleError(f"the segment '{strange[0]}' is none of {', '.join(offered)}. Rename or delete it.")
    scheme = task_scheme(task)
    if any(column_name(name) not in numbers for name in used.values()):
        if len(used) > 1:
            raise BundleError(f"the label has both '{whole}' and its parts. Clear one or the other.")
        scheme = SCHEMES["binary"].for_task(task, "the label")
    labels = np.zeros(volume.array.shape, np.uint8)
    for value, name in used.items():
        labels[volume.array == value] = scheme.values[1] if scheme.whole_tumour_only else numbers[column_name(name)]
    drawn = Mask(labels, volume.grid, scheme, cropped=True)  # Slicer may crop a label, or turn its axes
    for shown in (grid, unsheared(grid)):
        if (placed := drawn.on(shown)) is not None:
            return Mask(placed, grid, scheme)
    raise BundleError(f"the label ({volume.grid}) does not lie on its image ({grid}). Save it on that image.")
