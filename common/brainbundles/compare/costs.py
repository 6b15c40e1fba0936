"""Measures a bundle's size, speed and memory, in a process of its own so that nothing else counts."""

from __future__ import annotations

import json
import os
import re
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import TypedDict

from brainbundles.core.catalog import bundle_classes
from brainbundles.core.errors import BundleError
from brainbundles.core.imports import SLOW_IMPORTS, import_monai
from brainbundles.core.types import Overrides
from brainbundles.engines.case import Case
from brainbundles.engines.pipeline import Pipeline
from brainbundles.exams.bundle_task import bundle_task
from brainbundles.exams.case import ExamCase
from brainbundles.exams.training.datasets import labelled_exams
from brainbundles.slices.case import SliceCase
from brainbundles.slices.reading.layouts import find_slices

EXAMS, SLICES, BATCH = 4, 128, 32


class Costs(TypedDict):
    parameters: int
    seconds: float
    peak_gb: float | None


def measure_costs(bundle: Path, dataset_dir: Path, cases: Sequence[str], settings: Overrides) -> Costs:
    """Return `parameters`, the `seconds` from files to answer for each of the first `cases`, and `peak_gb`."""
    task = json.dumps([str(bundle), str(dataset_dir), list(cases[:SLICES]), dict(settings)], default=os.fspath)
    done = subprocess.run([sys.executable, "-P", "-m", __name__], input=task, capture_output=True, text=True)
    if done.returncode:
        raise BundleError(f"{bundle}: could not be timed: {done.stderr.strip().rpartition(chr(10))[2]}")
    return json.loads(done.stdout.splitlines()[-1])


def _peak_gb() -> float | None:
    """`getrusage` would count the memory of the process that started this one."""
    status = Path("/proc/self/status")
    found = re.search(r"VmHWM:\s*(\d+)", status.read_text()) if status.exists() else None
    return int(found[1]) * 1024 / 1e9 if found else None


def _measure(bundle: str, dataset_dir: str, cases: list[str], settings: Overrides) -> Costs:
    pipeline = Pipeline(Path(bundle), **settings)
    if bundle_classes(bundle):
        items = [SliceCase(slice=each) for each in find_slices(dataset_dir, labelled=True) if each.case in cases]
        batches: Sequence[Sequence[Case]] = [items[start : start + BATCH] for start in range(0, len(items), BATCH)]
    else:
        exams = labelled_exams(dataset_dir, None, bundle_task(bundle).sequences)
        batches = [[ExamCase(exam=exams[case])] for case in cases[:EXAMS]]
    pipeline(batches[0])
    began = time.perf_counter()
    count = sum(len(pipeline(batch)) for batch in batches)
    seconds = (time.perf_counter() - began) / count
    parameters = sum(weight.numel() for weight in pipeline.evaluator.network.parameters())
    return {"parameters": parameters, "seconds": seconds, "peak_gb": _peak_gb()}


if __name__ == "__main__":
    import_monai(*SLOW_IMPORTS)  # as `predict` does, so that the memory is that command's
    print(json.dumps(_measure(*json.load(sys.stdin))))
