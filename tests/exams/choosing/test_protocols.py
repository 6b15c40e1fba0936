"""Whole protocols of many vendors and languages. Their voxels are blank here, so names, tags and order must do."""

from pathlib import Path

import numpy as np
import pytest

from brainbundles.exams.choosing.clues import recognise
from brainbundles.exams.grid import Grid
from brainbundles.exams.reading.exam import Exam
from brainbundles.exams.reading.source import Shelf, Source
from brainbundles.exams.reading.volumes import Volume
from brainbundles.exams.task import SEQUENCES
from tests.protocols import read_protocols

PROTOCOLS = read_protocols()
# Every series names the agent, so only the voxels can confirm that its unmarked T1 is plain.
NEED_VOXELS = {"GE, English, CUBE"}


def source(series):
    spacing, extent = np.array([2.0, 2.0, 2.0]), np.array([160, 220, 180])
    spacing[series.axis], extent[series.axis] = series.thickness, series.span or extent[series.axis]
    order = [*(axis for axis in (2, 1, 0) if axis != series.axis), series.axis]
    grid = Grid(tuple((extent / spacing).astype(int)[order]), np.diag([*spacing, 1])[[2, 1, 0, 3]][:, [*order, 3]])
    path = Path(str(series.acquisition.number))
    return Source(path, volume=Volume(path, np.broadcast_to(np.uint8(0), grid.shape), grid))


@pytest.mark.parametrize("title", PROTOCOLS)
def test_a_protocol_resolves_without_flags(title):
    exam, protocol = Exam(title, Path(title)), PROTOCOLS[title]
    for series in protocol:
        exam.add(source(series), recognise(series.acquisition))
    exam.settle(Shelf())
    taken = {name: protocol[int(exam.path(name).name) - 1] for name in exam.images}
    assert {name: series.serves_as for name, series in taken.items()} == {name: name for name in SEQUENCES}
    assert [doubt.message for doubt in exam.doubts if title not in NEED_VOXELS] == []
