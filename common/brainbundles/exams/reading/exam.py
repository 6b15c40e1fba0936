"""One patient visit: up to four sequences, and perhaps a mask."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from brainbundles.core.errors import BundleError
from brainbundles.core.inputs.tree import volume_stem
from brainbundles.engines.case import Doubt
from brainbundles.exams.grid import Grid
from brainbundles.exams.reading.names import series_number
from brainbundles.exams.reading.schemes import MaskFile
from brainbundles.exams.reading.volumes import Volume, read_volume
from brainbundles.exams.task import SEQUENCES

if TYPE_CHECKING:
    from brainbundles.exams.dicom.series import Series

TITLES = {"t1": "T1", "t1c": "T1c", "t2": "T2", "flair": "FLAIR"}
# The mask lies on the first of these that the exam has.
REFERENCE_ORDER = ("t1c", "flair", "t2", "t1")


class Source(NamedTuple):
    """Where a sequence is stored: a file, with the channel if it is 4D, or a DICOM series and its first file."""

    path: Path
    channel: int | None = None
    series: Series | None = None

    @property
    def title(self) -> str:
        return self.series.title if self.series else self.path.name

    @property
    def files(self) -> list[Path]:
        return list(dict.fromkeys(frame.file.file for frame in self.series.frames)) if self.series else [self.path]

    def fit(self, choice: str) -> int:
        """How well the user's words name it: 2 as its number or its whole name, 1 as a part of its name, else 0."""
        stem = self.series.tags.description if self.series else volume_stem(self.path) or ""
        number = self.series.tags.number if self.series else series_number(stem)
        if choice.lower() in (number, stem.lower(), self.title.lower()):
            return 2
        return int(choice.lower() in stem.lower() and not (number and choice.isdecimal()))


def _titles(sources: list[Source]) -> str:
    return ", ".join(source.title for source in sources)


class Scans(NamedTuple):
    """An exam's sequences in standard axes, its reference grid, and its true labels on that grid.

    `grids` holds the standard grid of each sequence that lies elsewhere.
    """

    images: dict[str, NDArray[Any]]
    grid: Grid
    truth: NDArray[np.uint8] | None
    grids: dict[str, Grid]


@dataclass
class Exam:
    """What was found on disk for one case. Doubles and other `problems` are kept, to be reported on reading.

    `spare` holds the scans that were taken for none of the sequences. `patient` is set where DICOM tags link visits.
    `doubts` holds those that came up in finding its scans.
    """

    case: str
    source: Path
    images: dict[str, list[Source]] = field(default_factory=dict)
    masks: list[MaskFile] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    mask_problems: list[str] = field(default_factory=list)
    spare: list[Source] = field(default_factory=list)
    patient: str | None = None
    doubts: list[Doubt] = field(default_factory=list)

    @property
    def reference(self) -> str:
        return next(sequence for sequence in REFERENCE_ORDER if sequence in self.images)

    @property
    def sources(self) -> list[Source]:
        return [*(source for sources in self.images.values() for source in sources), *self.spare]

    @property
    def files(self) -> list[Path]:
        return [*(file for source in self.sources for file in source.files), *(mask.path for mask in self.masks)]

    @property
    def labelled(self) -> bool:
        return bool(self.masks or self.mask_problems)

    def path(self, sequence: str) -> Path:
        return self.images[sequence][0].path

    def choose(self, choices: Mapping[str, object]) -> Exam:
        """Return the exam with the scans that the user names for some sequences, by number or by a part of the name."""
        chosen = {}
        for sequence, choice in choices.items():
            if choice is None or self.problems:
                continue
            best = max(source.fit(str(choice)) for source in self.sources)
            chosen[sequence] = [source for source in self.sources if best and source.fit(str(choice)) == best]
            if len(chosen[sequence]) != 1 or list(chosen.values()).count(chosen[sequence]) > 1:
                raise BundleError(
                    f"{self.source}: --{sequence} {choice} must fit one scan, which no other flag names. "
                    f"Choose from: {_titles(self.sources)}."
                )
        taken = [source for (source,) in chosen.values()]
        images = {name: [each for each in sources if each not in taken] for name, sources in self.images.items()}
        images = {name: sources for name, sources in (images | chosen).items() if sources}
        used = [source for sources in images.values() for source in sources]
        return replace(self, images=images, spare=[source for source in self.sources if source not in used])

    def read(self, *, allow_missing: bool = False, with_truth: bool = False, any_grid: bool = False) -> Scans:
        """Read every file, and raise one error that lists all that is wrong with them."""
        if self.problems:
            raise BundleError(*self.problems)
        problems = self._naming_problems(allow_missing)
        volumes = self._read_images(problems)
        reference = next((volumes[sequence] for sequence in REFERENCE_ORDER if sequence in volumes), None)
        truth = self._read_truth(problems) if with_truth else None
        for volume in [*([] if any_grid else volumes.values()), *([truth] if truth else [])]:
            if reference and not volume.grid.matches(reference.grid):
                problems.append(
                    f"{volume.path}: its grid ({volume.grid}) differs from that of {reference.path.name} "
                    f"({reference.grid}). Register and resample it onto that image."
                )
        if problems or reference is None:
            raise BundleError(*dict.fromkeys(problems))
        images = {sequence: volume.grid.to_standard(volume.array) for sequence, volume in volumes.items()}
        labels = reference.grid.from_standard(truth.grid.to_standard(truth.array)) if truth else None
        grids = {name: each.grid.standard for name, each in volumes.items() if not each.grid.matches(reference.grid)}
        return Scans(images, reference.grid, labels, grids)

    def _naming_problems(self, allow_missing: bool) -> list[str]:
        problems = [
            f"{self.source}: {len(sources)} {TITLES[sequence]} images "
            f"({_titles(sources)}). Name one with --{sequence}, or move the rest out."
            for sequence, sources in self.images.items()
            if len(sources) > 1
        ]
        missing = [TITLES[sequence] for sequence in SEQUENCES if sequence not in self.images]
        if not self.images and self.spare and not self.spare[0].series:
            problems.append(
                f"{self.spare[0].path}: its name gives no sequence, and no dataset.json declares its channels. "
                "End the names with _t1, _t1c, _t2 and _flair, or name the files with --t1, --t1c, --t2 and --flair."
            )
        elif missing and not (allow_missing and self.images):
            flag = next(sequence for sequence in SEQUENCES if sequence not in self.images)
            found = ", ".join(sequence for sequence in SEQUENCES if sequence in self.images) or "none"
            problems.append(
                f"{self.source}: no {' or '.join(missing)} image (found {found}). Add it, or pass --allow_missing."
                + f" To use one of the scans left out ({_titles(self.spare)}), name it with --{flag}."
                * bool(self.spare)
            )
        return problems

    def _read_images(self, problems: list[str]) -> dict[str, Volume]:
        files = {}
        for path, series in dict.fromkeys((first.path, first.series) for first, *_ in self.images.values()):
            try:
                files[path, series] = series.read() if series else read_volume(path)
            except BundleError as error:
                problems.extend(error.args)
        volumes = {}
        for sequence, ((path, channel, series), *_) in self.images.items():
            if (path, series) not in files:
                continue
            array, grid = files[path, series].array, files[path, series].grid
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
                volumes[sequence] = Volume(path, array[..., channel] if channels > 1 else array, grid)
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
