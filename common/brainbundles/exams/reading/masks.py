"""Reads and writes masks, with what their values mean."""

from __future__ import annotations

import contextlib
import json
from dataclasses import dataclass, replace
from pathlib import Path

import nibabel as nib
import numpy as np
from nibabel.filebasedimages import ImageFileError
from numpy.typing import NDArray

from brainbundles.core.errors import BundleError
from brainbundles.exams.grid import Grid, bounding_box
from brainbundles.exams.reading.schemes import (
    PAEDIATRIC_UNDATED,
    SCHEMES,
    TASKS_OWN,
    Scheme,
    release_scheme,
    task_scheme,
)
from brainbundles.exams.reading.segmentations import numbered, read_segments, segments_scheme
from brainbundles.exams.reading.volumes import nifti_image, read_volume, write_image
from brainbundles.exams.resampling import resample
from brainbundles.exams.task import BACKGROUND, OWN, Task, make_task

_HEADER_NOTE = "brainbundles labels: "
_ROUNDING = 0.01


@dataclass(frozen=True, eq=False)
class Mask:
    """A mask in the labels of its scheme's task. A `cropped` one may cover only a part of its image."""

    labels: NDArray[np.uint8]
    grid: Grid
    scheme: Scheme
    cropped: bool = False

    @property
    def task(self) -> Task:
        return self.scheme.task

    def for_task(self, task: Task, source: object) -> Mask:
        """Return it in another task's labels. `source` is named if they do not fit."""
        scheme, table = self.scheme.for_task(task, source), np.arange(256, dtype=np.uint8)
        for value, label in self.scheme.values.items():
            table[label] = scheme.values[value]
        unchanged = scheme.values == self.scheme.values
        return replace(self, labels=self.labels if unchanged else table[self.labels], scheme=scheme)

    def on(self, grid: Grid) -> NDArray[np.uint8] | None:
        """Return the labels in `grid`'s axes, or None if they lie elsewhere."""
        if self.grid.matches(grid):
            return grid.from_standard(self.grid.to_standard(self.labels))
        steps = np.linalg.solve(grid.affine, self.grid.affine)
        if not self.cropped or np.abs(steps - steps.round()).max() > 0.05:
            return None
        placed = resample(self.labels, self.grid, grid, "NearestNeighbor").astype(np.uint8)
        return placed if np.count_nonzero(placed) == np.count_nonzero(self.labels) else None


def _header_scheme(path: Path) -> Scheme | None:
    """Return the scheme that `write_mask` put into a NIfTI header. Damage is reported when the voxels are read."""
    if ".nii" not in path.name.lower():
        return None
    with contextlib.suppress(OSError, EOFError, ValueError, ImageFileError, nib.spatialimages.HeaderDataError):
        header = nib.load(path).header
        if isinstance(header, nib.Nifti1Header):
            name = header["descrip"].item().decode(errors="replace").partition(_HEADER_NOTE)[2]
            for extension in header.extensions:
                if extension.content.startswith(_HEADER_NOTE.encode()):
                    stored = json.loads(extension.text.removeprefix(_HEADER_NOTE))
                    return Scheme(name, dict(stored["values"]), make_task(**stored["task"]), tuple(stored["regions"]))
            return SCHEMES.get(name)
    return None


@dataclass(frozen=True)
class MaskFile:
    """A mask on disk. `scheme` is set where the user or a `dataset.json` declares it."""

    path: Path
    scheme: Scheme | None = None

    def stated_scheme(self) -> Scheme | None:
        """Return the scheme that is declared, or that the file's header or name shows."""
        named = segments_scheme(read_segments(self.path), self.path)
        return named or self.scheme or _header_scheme(self.path) or release_scheme(self.path)

    def read(self, option: str = "--label_scheme", task: Task | None = None) -> Mask:
        """Read the mask. Errors point to `option` as the way to declare its scheme.

        A mask that states none has the values of `task`, if that is one of the user's own.
        """
        volume, scheme, segments = read_volume(self.path, detached=True), self.stated_scheme(), read_segments(self.path)
        array = numbered(volume.array, segments) if segments_scheme(segments, self.path) else volume.array
        if array.ndim > 3:
            raise BundleError(f"{self.path}: a mask has one channel, not {array.shape[3]}. Save it as a label map.")
        if task and (scheme is TASKS_OWN or (scheme is None and task.name == OWN)):
            scheme = task_scheme(task)
        marked = array.T != 0
        values, positions = np.unique(array.T[marked], return_inverse=True)
        rounded = np.rint(values.astype(float))
        if rounded.tolist() == [1] and (noted := _header_scheme(self.path)) and noted.whole_tumour_only:
            scheme = noted  # a folder's declared scheme is that of its whole masks, and would make this one a core
        remedy = f"pass {option} ({', '.join(SCHEMES)})"
        if scheme is None or scheme is TASKS_OWN:
            if rounded.tolist() == [1]:
                remedy = f"pass {option} binary if it marks the whole tumour"
            raise BundleError(
                f"{self.path}: nothing says what its values mean. Give it its release's name, or {remedy}."
            )
        if scheme is PAEDIATRIC_UNDATED and 4 not in rounded:
            raise BundleError(
                f"{self.path}: the paediatric releases give these values different meanings. "
                f"Pass {option} paediatric2024, or brats2023 for the release of 2023."
            )
        outside = values[(np.abs(values - rounded) > _ROUNDING) | ~np.isin(rounded, [0, *scheme.values])]
        if outside.size:
            raise BundleError(
                f"{self.path}: label {', '.join(f'{value:g}' for value in outside[:4])} is outside the scheme "
                f"{scheme.name} (0, {', '.join(map(str, scheme.values))}). Correct the mask, or {remedy}."
            )
        labels = np.zeros(marked.shape, np.uint8)
        labels[marked] = np.array([scheme.values.get(int(value), BACKGROUND) for value in rounded], np.uint8)[positions]
        return Mask(labels.T, volume.grid, scheme, cropped=bool(segments))


def read_corrected(path: Path, written: Scheme | None, task: Task) -> Mask:
    """Read a mask of ours that has been edited. If the editor dropped the header's note, it is still as `written`."""
    return MaskFile(path, _header_scheme(path) or written).read(task=task).for_task(task, path)


def file_values(mask: Mask) -> NDArray[np.uint8]:
    """Return the voxels as the mask's scheme writes them."""
    values, box = np.zeros_like(mask.labels), bounding_box(mask.labels)
    labels = mask.labels[box]
    for value, label in sorted(mask.scheme.values.items(), reverse=True):
        if label != BACKGROUND:
            values[box][labels > 0 if mask.scheme.whole_tumour_only else labels == label] = value
    return values


def mask_image(mask: Mask) -> nib.Nifti1Image:
    """Return a mask in its scheme's values. Its header names the scheme, and spells out one that is not built in."""
    scheme = mask.scheme
    name = scheme.name if scheme.name in SCHEMES else scheme.task.name
    image = nifti_image(file_values(mask), mask.grid, _HEADER_NOTE + name)
    if name not in SCHEMES or SCHEMES[name].task != scheme.task:
        stored = {"task": scheme.task.config(), "values": list(scheme.values.items()), "regions": scheme.regions}
        image.header.extensions.append(
            nib.nifti1.Nifti1Extension("comment", (_HEADER_NOTE + json.dumps(stored)).encode())
        )
    return image


def write_mask(path: Path, mask: Mask) -> None:
    write_image(path, mask_image(mask))
