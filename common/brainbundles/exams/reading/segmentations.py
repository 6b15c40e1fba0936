"""3D Slicer's `.seg.nrrd`, whose segments have names, and values that only follow their order in a list."""

from __future__ import annotations

import re
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from brainbundles.core.types import Voxels
from brainbundles.exams.reading.schemes import Scheme, scheme_of_names


class Segment(NamedTuple):
    """Segments that overlap lie in different layers, which are the file's channels."""

    name: str
    layer: int
    value: int


def read_segments(path: Path) -> list[Segment]:
    """Return the segments that an NRRD file's header lists. Any other file has none."""
    if path.suffix.lower() != ".nrrd" or not path.is_file():
        return []
    with path.open("rb") as file:
        header = re.split(rb"\n\r?\n", file.read(2**20))[0].decode(errors="replace")
    fields = {(int(n), key): text for n, key, text in re.findall(r"(?m)^Segment(\d+)_(\w+):=(.*?)\r?$", header)}
    numbers = sorted(number for number, key in fields if key == "Name")
    # Files from before Slicer 4.11 give each segment a layer of its own.
    return [
        Segment(fields[n, "Name"], int(fields.get((n, "Layer"), n)), int(fields.get((n, "LabelValue"), 1)))
        for n in numbers
    ]


def segments_scheme(segments: list[Segment], path: Path) -> Scheme | None:
    """Return the scheme of `numbered`'s values, unless the segments still have the names that Slicer gave them."""
    if not segments or any(re.fullmatch(r"Segment_\d+", each.name) for each in segments):
        return None
    names = [each.name for each in segments]
    return scheme_of_names({name: [names.index(name) + 1] for name in names}, path)


def numbered(array: Voxels, segments: list[Segment]) -> NDArray[np.uint8]:
    """Number the voxels by their segment's name, from 1. Where segments overlap, the smaller one counts."""
    layers, names = array.reshape(*array.shape[:3], -1), [each.name for each in segments]
    parts = [(names.index(each.name) + 1, layers[..., each.layer] == each.value) for each in segments]
    numbers = np.zeros(array.shape[:3], np.uint8)
    for number, inside in sorted(parts, key=lambda part: -np.count_nonzero(part[1])):
        numbers[inside] = number
    return numbers
