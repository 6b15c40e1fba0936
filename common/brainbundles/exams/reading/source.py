"""Where one scan is stored."""

from __future__ import annotations

import re
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from brainbundles.core.inputs.tree import volume_stem
from brainbundles.exams.choosing.clues import Clues
from brainbundles.exams.reading.names import series_number
from brainbundles.exams.reading.volumes import Volume, read_volume, voxel_files

if TYPE_CHECKING:
    from brainbundles.exams.dicom.series import Series


class Source(NamedTuple):
    """A file, with the channel if it is 4D, or a DICOM series and its first file.

    A `volume` that is already in memory takes the file's place. A scan has `clues` while it is one of the candidates
    for a sequence, and a `reason` once it is passed over. A `detached` header may name a file beside it as its voxels.
    """

    path: Path
    channel: int | None = None
    series: Series | None = None
    volume: Volume | None = None
    clues: Clues | None = None
    reason: str = ""
    detached: bool = False

    @property
    def title(self) -> str:
        return self.series.title if self.series else self.path.name

    @property
    def title_and_reason(self) -> str:
        return f"{self.title} ({self.reason})" if self.reason else self.title

    @property
    def files(self) -> list[Path]:
        if self.series:
            return list(dict.fromkeys(frame.file.file for frame in self.series.frames))
        return [self.path, *(voxel_files(self.path) if self.detached else [])]

    def fit(self, choice: str) -> int:
        """How well the user's words name it: 2 as its number or its whole name, 1 as a part of its name, else 0."""
        stem = self.series.tags.acquisition.description if self.series else volume_stem(self.path) or ""
        number = self.series.tags.acquisition.number if self.series else series_number(stem)
        numeral = re.fullmatch(r"(?:series )?(\d+)(?:\.0)?", choice.lower())
        if choice.lower() in (stem.lower(), self.title.lower()) or (numeral and int(numeral[1]) == number):
            return 2
        return int(choice.lower() in stem.lower() and not (numeral and number is not None))


class Shelf:
    """Reads each scan once, however often it is asked for."""

    def __init__(self) -> None:
        self.volumes: dict[tuple[Path, Series | None], Volume] = {}

    def read(self, source: Source) -> Volume:
        if (key := (source.path, source.series)) not in self.volumes:
            self.volumes[key] = source.volume or (
                source.series.read() if source.series else read_volume(source.path, detached=source.detached)
            )
        return self.volumes[key]
