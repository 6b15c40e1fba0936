"""One patient visit: its sequences, and perhaps a mask."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from brainbundles.core.errors import BundleError
from brainbundles.core.types import Voxels
from brainbundles.engines.case import Doubt
from brainbundles.exams.choosing.choice import choose_scans
from brainbundles.exams.choosing.clues import Clues
from brainbundles.exams.grid import Grid
from brainbundles.exams.reading.masks import MaskFile
from brainbundles.exams.reading.source import Shelf
from brainbundles.exams.reading.source import Source as Source
from brainbundles.exams.reading.volumes import Volume
from brainbundles.exams.task import GLIOMA, SEQUENCES, Task, sequence_title

# The choice that leaves a sequence out.
NO_SCAN = "none"


def _titles(sources: list[Source]) -> str:
    return ", ".join(source.title_and_reason for source in sources)


def _off_grid(path: Path, grid: Grid, reference: Volume) -> str:
    return (
        f"{path}: its grid ({grid}) differs from that of {reference.path.name} "
        f"({reference.grid}). Register and resample it onto that image."
    )


class Scans(NamedTuple):
    """An exam's sequences in standard axes, its reference grid, and its true labels on that grid.

    `grids` holds the standard grid of each sequence that lies elsewhere, and `marked` the regions that `truth` marks.
    """

    images: dict[str, Voxels]
    grid: Grid
    truth: NDArray[np.uint8] | None
    grids: dict[str, Grid]
    marked: tuple[str, ...]


@dataclass
class Exam:
    """What was found on disk for one case. Its `problems` are kept, to be reported on reading.

    Until it is settled, `images` holds every candidate under the sequence that it seems to be. `choices` holds the
    user's words for some scans, from a `choices_file`, and `left_out` the sequences that the user does not want.
    `spare` holds the scans that were taken for none of the sequences. `patient` is set where DICOM tags link visits.
    `doubts` holds those that came up in finding its scans. A `partial` exam is known to lack sequences, and a
    `tumour_free` one needs no mask. `split` is set where a table of exams gives it. DICOM's `date` only ever
    serves to count the days between visits.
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
    choices: dict[str, str] = field(default_factory=dict)
    choices_file: Path | None = None
    left_out: tuple[str, ...] = ()
    date: str = field(default="", repr=False)

    @property
    def reference(self) -> str:
        return next(sequence for sequence in self.task.reference if sequence in self.images)

    @property
    def sources(self) -> list[Source]:
        return [*(source for sources in self.images.values() for source in sources), *self.spare]

    @property
    def files(self) -> list[Path]:
        scans = [file for source in self.sources for file in source.files]
        return [*scans, *(mask.path for mask in self.masks), *filter(None, [self.choices_file])]

    @property
    def labelled(self) -> bool:
        return bool(self.masks or self.mask_problems or self.tumour_free)

    def path(self, sequence: str) -> Path:
        return self.images[sequence][0].path

    def add(self, source: Source, clues: Clues | str) -> None:
        """Add a candidate with its clues, or a spare scan with the reason."""
        if isinstance(clues, str):
            self.spare.append(source._replace(reason=clues))
        else:
            self.images.setdefault(clues.sequence, []).append(source._replace(clues=clues))

    def choose(self, choices: Mapping[str, object]) -> Exam:
        """Return the exam with the scans that the user names for some sequences, by number or by a part of the name.

        The exam's own `choices` come before those given here.
        """
        wanted = {name: str(choice) for name, choice in {**choices, **self.choices}.items() if choice is not None}
        left_out = tuple(name for name, choice in wanted.items() if choice.lower() == NO_SCAN)
        chosen: dict[str, Source] = {}
        for sequence, choice in wanted.items():
            if self.problems or sequence in left_out:
                continue
            best = max(source.fit(choice) for source in self.sources)
            fitting = [source for source in self.sources if best and source.fit(choice) == best]
            # A series' number names its magnitude, and not its phase or its other echo.
            fitting = [source for source in fitting if not source.reason] or fitting if best == 2 else fitting
            if len(fitting) != 1 or fitting[0] in chosen.values():
                where = f"'{choice}' under {sequence} in {self.choices_file}" if sequence in self.choices else None
                raise BundleError(
                    f"{self.source}: {where or f'--{sequence} {choice}'} must fit one scan, which is named for no "
                    f"other sequence. Choose from: {_titles(self.sources)}."
                )
            chosen[sequence] = fitting[0]
        rest = {name: [each for each in self.images[name] if each not in chosen.values()] for name in self.images}
        images = {name: sources for name, sources in rest.items() if sources and name not in wanted}
        used = [*chosen.values(), *(source for sources in images.values() for source in sources)]
        return replace(
            self,
            images=images | {name: [source._replace(clues=None, reason="")] for name, source in chosen.items()},
            spare=[source for source in self.sources if source not in used],
            left_out=(*self.left_out, *left_out),
            partial=self.partial or bool(left_out),
        )

    def settle(self, shelf: Shelf) -> None:
        """Keep the best candidate for each sequence. This reads voxels where names leave a T1's contrast open."""
        doubled = any(len(sources) > 1 for sources in self.images.values())
        if self.problems or not (doubled or any(source.clues for source in self.sources)):
            return
        images, self.spare, doubts = choose_scans(self.images, self.spare, self.left_out, self.source, shelf)
        self.images, self.doubts = {name: [source] for name, source in images.items()}, [*self.doubts, *doubts]

    def for_task(self, task: Task) -> Exam:
        """Return a settled exam with just the sequences that `task` reads."""
        images = {name: sources for name, sources in self.images.items() if name in task.sequences}
        unread = (each for name in self.images if name not in images for each in self.images[name])
        spare = [*self.spare, *(each._replace(reason="the bundle does not read this sequence") for each in unread)]
        problems = list(self.problems)
        if self.images and not images:
            found, wanted = (", ".join(map(sequence_title, names)) for names in (self.images, task.sequences))
            problems.append(f"{self.source}: has {found}, and this bundle reads {wanted}. Use or train another.")
        return replace(self, task=task, images=images, spare=spare, problems=problems)

    def read(
        self,
        *,
        allow_missing: bool = False,
        with_truth: bool = False,
        any_grid: bool = False,
        shelf: Shelf | None = None,
    ) -> Scans:
        """Settle the exam, read every file, and raise one error that lists all that is wrong with them."""
        if self.problems:
            raise BundleError(*self.problems)
        self.settle(shelf := shelf or Shelf())
        problems = self._naming_problems(allow_missing or self.partial)
        volumes = self._read_images(problems, shelf)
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
        problems = []
        missing = [sequence for sequence in self.task.sequences if sequence not in self.images]
        if not self.images and self.spare and not (self.spare[0].series or self.spare[0].reason):
            problems.append(
                f"{self.spare[0].path}: its name gives no sequence, and no dataset.json declares its channels. "
                f"End the names with _{', _'.join(self.task.sequences)}, or "
                "name the files with --t1, --t1c, --t2 and --flair."
            )
        elif missing and not (allow_missing and self.images):
            found = ", ".join(sequence for sequence in self.task.sequences if sequence in self.images) or "none"
            lacking = " or ".join(map(sequence_title, missing))
            problem = f"{self.source}: no {lacking} image (found {found}). Add it, or pass --allow_missing."
            if not self.images:
                problem = f"{self.source}: no {lacking} image (found none). Add the anatomical scans."
            if self.spare and missing[0] in SEQUENCES:
                problem += f" To use one of the scans left out ({_titles(self.spare)}), name it with --{missing[0]}."
            problems.append(problem)
        return problems

    def _read_images(self, problems: list[str], shelf: Shelf) -> dict[str, Volume]:
        volumes = {}
        for sequence, (source,) in self.images.items():
            try:
                volume = shelf.read(source)
            except BundleError as error:
                problems.extend(error.args)
                continue
            path, channel, array, grid = source.path, source.channel, volume.array, volume.grid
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
