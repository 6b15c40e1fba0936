"""One patient visit: up to four sequences, and perhaps a mask."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from brainbundles.data.grid import Grid
from brainbundles.data.labels import SEQUENCES
from brainbundles.data.schemes import MaskFile
from brainbundles.data.volumes import Volume, read_volume
from brainbundles.errors import BundleError

TITLES = {"t1": "T1", "t1c": "T1c", "t2": "T2", "flair": "FLAIR"}
# The mask lies on the first of these that the exam has.
REFERENCE_ORDER = ("t1c", "flair", "t2", "t1")


class Source(NamedTuple):
    """Where a sequence is stored: a file, and the channel if the file is 4D."""

    path: Path
    channel: int | None = None


class Scans(NamedTuple):
    """An exam's sequences in standard axes, its reference grid, and its true labels on that grid."""

    images: dict[str, NDArray[Any]]
    grid: Grid
    truth: NDArray[np.uint8] | None


@dataclass
class Exam:
    """What was found on disk for one case. Doubles and other `problems` are kept, to be reported on reading."""

    case: str
    source: Path
    images: dict[str, list[Source]] = field(default_factory=dict)
    masks: list[MaskFile] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    mask_problems: list[str] = field(default_factory=list)

    @property
    def labelled(self) -> bool:
        return bool(self.masks or self.mask_problems)

    def path(self, sequence: str) -> Path:
        return self.images[sequence][0].path

    def read(self, *, allow_missing: bool = False, with_truth: bool = False) -> Scans:
        """Read every file, and raise one error that lists all that is wrong with them."""
        if self.problems:
            raise BundleError(*self.problems)
        problems = self._naming_problems(allow_missing)
        volumes = self._read_images(problems)
        reference = next((volumes[sequence] for sequence in REFERENCE_ORDER if sequence in volumes), None)
        truth = self._read_truth(problems) if with_truth else None
        for volume in [*volumes.values(), *([truth] if truth else [])]:
            if reference and not volume.grid.matches(reference.grid):
                problems.append(
                    f"{volume.path}: its grid ({volume.grid}) differs from that of {reference.path.name} "
                    f"({reference.grid}). Register and resample it onto that image."
                )
        if problems or reference is None:
            raise BundleError(*dict.fromkeys(problems))
        images = {sequence: volume.grid.to_standard(volume.array) for sequence, volume in volumes.items()}
        labels = reference.grid.from_standard(truth.grid.to_standard(truth.array)) if truth else None
        return Scans(images, reference.grid, labels)

    def _naming_problems(self, allow_missing: bool) -> list[str]:
        problems = [
            f"{self.source}: {len(sources)} {TITLES[sequence]} images "
            f"({', '.join(source.path.name for source in sources)}). Keep one, and move the rest out."
            for sequence, sources in self.images.items()
            if len(sources) > 1
        ]
        missing = [TITLES[sequence] for sequence in SEQUENCES if sequence not in self.images]
        if missing and not (allow_missing and self.images):
            found = ", ".join(sequence for sequence in SEQUENCES if sequence in self.images) or "none"
            problems.append(
                f"{self.source}: no {' or '.join(missing)} image (found {found}). Add it, or pass --allow_missing."
            )
        return problems

    def _read_images(self, problems: list[str]) -> dict[str, Volume]:
        files = {}
        for path in dict.fromkeys(map(self.path, self.images)):
            try:
                files[path] = read_volume(path)
            except BundleError as error:
                problems.extend(error.args)
        volumes = {}
        for sequence, ((path, channel), *_) in self.images.items():
            if path not in files:
                continue
            array = files[path].array
            channels = array.shape[3] if array.ndim > 3 else 1
            if channel is None and channels > 1:
                problems.append(
                    f"{path}: {channels} channels, where one sequence is expected. Save each in its own file."
                )
            elif channel is not None and channel >= channels:
                problems.append(
                    f"{path}: {channels} channel(s), fewer than its dataset.json lists. Correct one of them."
                )
            else:
                volumes[sequence] = Volume(path, array[..., channel] if channels > 1 else array, files[path].grid)
        return volumes

    def mask_file(self) -> MaskFile:
        if self.mask_problems:
            raise BundleError(*self.mask_problems)
        if not self.masks:
            raise BundleError(f"{self.source}: no mask. Add one with 'seg' in its name, or move the exam out.")
        if len(self.masks) > 1:
            names = ", ".join(mask.path.name for mask in self.masks)
            raise BundleError(f"{self.source}: {len(self.masks)} masks ({names}). Keep one, and move the rest out.")
        return self.masks[0]

    def _read_truth(self, problems: list[str]) -> Volume | None:
        try:
            file = self.mask_file()
            mask = file.read()
        except BundleError as error:
            problems.extend(error.args)
            return None
        if mask.scheme.whole_tumour_only:
            problems.append(f"{file.path}: marks the whole tumour only. Give a mask with the three compartments.")
        return Volume(file.path, mask.labels, mask.grid)
