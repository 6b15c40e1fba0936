"""Times a Python process, and lays out its input."""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

from brainbundles.exams.reading.exam import Exam
from brainbundles.slices.reading.layouts import Slice


def time_python(arguments: Sequence[object]) -> tuple[float, float]:
    """Return the seconds and the peak gigabytes of a new process."""
    with tempfile.TemporaryFile("w+") as log:
        began = time.perf_counter()
        process = subprocess.Popen([sys.executable, *map(str, arguments)], stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - began
        if status:
            log.seek(0)
            sys.exit(log.read())
    return seconds, usage.ru_maxrss / (1e9 if sys.platform == "darwin" else 1e9 / 1024)


def linked_exams(exams: Sequence[Exam], folder: Path, count: int) -> Path:
    """Fill `folder` with `count` exams, as links to the files of `exams` in turn."""
    for number in range(count):
        (case := folder / f"{number:04d}" / (exam := exams[number % len(exams)]).source.name).mkdir(parents=True)
        for path in exam.files:
            (case / path.name).symlink_to(path)
    return folder


def linked_slices(slices: Sequence[Slice], folder: Path, count: int) -> Path:
    """Fill `folder` with links to `count` of `slices`, evenly spread, in a folder for each label."""
    for number in range(count):
        entry = slices[number * len(slices) // count]
        (path := folder / (entry.label or "") / f"{number}{entry.source.suffix}").parent.mkdir(
            parents=True, exist_ok=True
        )
        path.symlink_to(entry.source)
    return folder
