"""One patient visit: its sequences, and perhaps a mask."""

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
from brainbundles.exams.reading.masks import MaskFile
from brainbundles.exams.reading.names import series_number
from brainbundles.exams.reading.volumes import Volume, read_volume
from brainbundles.exams.task import GLIOMA, SEQUENCES, Task, sequence_title

if TYPE_CHECKING:
    from brainbundles.exams.dicom.series import Series


class Source(NamedTuple):
    """Where a sequence is stored: a file, with the channel if it is 4D, or a DICOM series and its first file.

    A `volume` that is already in memory takes the file's place.
    """

    path: Path
    channel: int | None = None
    series: Series | None = None
    volume: Volume | None = None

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


def _off_grid(path: Path, grid: Grid, reference: Volume) -> str:
    return (
        f"{path}: its grid ({grid}) differs from that of {reference.path.name} "
        f"({reference.grid}). Register and resample it onto that image."
    )


class Scans(NamedTuple):
    """An exam's sequences in standard axes, its reference grid, and its true labels on that grid.

    `grids` holds the standard grid of each sequence that lies elsewhere, and `marked` the regions that `truth` marks.
    """

    images: dict[str, NDArray[Any]]
    grid: Grid
    truth: NDArray[np.uint8] | None
    grids: dict[str, Grid]
    marked: tuple[str, ...]


@dataclass
class Exam:
    """What was found on disk for one case. Doubles and other `problems` are kept, to be reported on reading.

    `spare` holds the scans that were taken for none of the sequences. `patient` is set where DICOM tags link visits.
    `doubts` holds those that came up in finding its scans. A `partial` exam is known to lack sequences, and a
    `tumour_free` one needs no mask. `split` is set where a table of exams gives it.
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
    task: Task = GLIOMA
    partial: bool = False
    tumour_free: bool = False
    split: str | None = None

    @property
    def reference(self) -> str:
        return next(sequence for sequence in self.task.reference if sequence in self.images)

    @property
    def sources(self) -> list[Source]:
        return [*(source for sources in self.images.values() for source in sources), *self.spare]

    @property
    def files(self) -> list[Path]:
        return [*(file for source in self.sources for file in source.files), *(mask.path for mask in self.masks)]

    @property
    def labelled(self) -> bool:
        return bool(self.masks or self.mask_problems or self.tumour_free)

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

    def for_task(self, task: Task) -> Exam:
        """Return the exam with just the sequences that `task` reads."""
        images = {name: sources for name, sources in self.images.items() if name in task.sequences}
        spare = [*self.spare, *(each for name in self.images if name not in images for each in self.images[name])]
        problems = list(self.problems)
        if self.images and not images:
            found, wanted = (", ".join(map(sequence_title, names)) for names in (self.images, task.sequences))
            problems.append(f"{self.source}: has {found}, and this bundle reads {wanted}. Use or train another.")
        return replace(self, task=task, images=images, spare=spare, problems=problems)

    def read(self, *, allow_missing: bool = False, with_truth: bool = False, any_grid: bool = False) -> Scans:
        """Read every file, and raise one error that lists all that is wrong with them."""
        if self.problems:
            raise BundleError(*self.problems)
        problems = self._naming_problems(allow_missing or self.partial)
        volumes = self._read_images(problems)
        reference = next((volumes[sequence] for sequence in self.task.reference if sequence in volumes), None)
        labels, marked = self._read_truth(reference, problems) if with_truth else (None, ())
        for volume in volumes.values():
            if reference and not (any_grid or volume.grid.matches(reference.grid)):
                problems.append(_off_grid(volume.path, volume.grid, reference))
        if problems or reference is None:
            raise BundleError(*dict.fromkeys(problems))
        images = {sequence: volume.grid.to_standard(volume.array) for sequence, volume in volumes.items()}
        grids = {name: each.grid.standard for name, each in volumes.items() if not each.grid.matches(reference.grid)}
        return Scans(images, reference.grid, labels, grids, marked)

    def _naming_problems(self, allow_missing: bool) -> list[str]:
        problems = [
            f"{self.source}: {len(sources)} {sequence_title(sequence)} images "
            f"({_titles(sources)}). Name one with --{sequence}, or move the rest out."
            for sequence, sources in self.images.items()
            if len(sources) > 1
        ]
        missing = [sequence for sequence in self.task.sequences if sequence not in self.images]
        if not self.images and self.spare and not self.spare[0].series:
            problems.append(
                f"{self.spare[0].path}: its name gives no sequence, and no dataset.json declares its channels. "
                f"End the names with _{', _'.join(self.task.sequences)}, or "
                "name the files with --t1, --t1c, --t2 and --flair."
            )
        elif missing and not (allow_missing and self.images):
            found = ", ".join(sequence for sequence in self.task.sequences if sequence in self.images) or "none"
            lacking = " or ".join(map(sequence_title, missing))
            problem = f"{self.source}: no {lacking} image (found {found}). Add it, or pass --allow_missing."
            if self.spare and missing[0] in SEQUENCES:
                problem += f" To use one of the scans left out ({_titles(self.spare)}), name it with --{missing[0]}."
            problems.append(problem)
        return problems

    def _read_images(self, problems: list[str]) -> dict[str, Volume]:
        files = {}
        for (path, series), loaded in {
            (each.path, each.series): each.volume for each, *_ in self.images.values()
        }.items():
            try:
                files[path, series] = loaded or (series.read() if series else read_volume(path))
            except BundleError as error:
                problems.extend(error.args)
        volumes = {}
        for sequence, ((path, channel, series, *_), *_) in self.images.items():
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

    def _read_truth(
        self, reference: Volume | None, problems: list[str]
    ) -> tuple[NDArray[np.uint8] | None, tuple[str, ...]]:
        """Return the true labels on the reference's grid, and the regions that they mark."""
        if self.tumour_free and not self.masks:
            return np.zeros(reference.grid.shape, np.uint8) if reference else None, self.task.region_names
        try:
            file = self.mask_file()
            mask = file.read(task=self.task).for_task(self.task, file.path)
        except BundleError as error:
            problems.extend(error.args)
            return None, ()
        labels = mask.on(reference.grid) if reference else None
        if reference and labels is None:
            problems.append(_off_grid(file.path, mask.grid, reference))
        no_tumour = mask.scheme.whole_tumour_only and not mask.labels.any()
        return labels, self.task.region_names if no_tumour else mask.scheme.regions
