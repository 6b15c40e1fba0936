"""Time `brainbundles predict` beside the stock pipeline, files in to files out, each in new processes.

    python -m scripts.benchmarks.exams EXAMS [--cases 16] [--stock_cases 4] [--repeats 3] [--dice]

Run it on an idle machine, on NIfTI exams with all four sequences. `--dice` also scores the fast path and plain
float32 on the exams, which then need masks. `--brief` times the default alone.
"""

from __future__ import annotations

import os
import platform
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from statistics import median
from typing import NamedTuple
from unittest.mock import patch

import fire

import brainbundles
from brainbundles.core.catalog import WEIGHTS, find_bundle
from brainbundles.core.files import write_json
from brainbundles.exams.reading.exam import Exam
from brainbundles.exams.reading.layouts import find_exams
from brainbundles.exams.task import SEQUENCES
from scripts.benchmarks.timing import linked_exams, time_python

# Keeps oneDNN, in PyTorch and in OpenVINO, and PyTorch's own kernels to the instructions of a CPU without AVX-512.
AVX2 = {"ONEDNN_MAX_CPU_ISA": "AVX2", "ATEN_CPU_CAPABILITY": "avx2", "MKL_ENABLE_INSTRUCTIONS": "AVX2"}
Pipeline = Callable[[Sequence[Exam], Path], list[object]]


class Timing(NamedTuple):
    first_seconds: float
    further_seconds: float
    peak_gb: float


def stock(exams: Sequence[Exam], scratch: Path) -> list[object]:
    write_json(scratch / "exams.json", [[exam.path(sequence) for sequence in SEQUENCES] for exam in exams])
    return [Path(__file__).with_name("stock_pipeline.py"), scratch / "exams.json", scratch / "out"]


def ours(*flags: str) -> Pipeline:
    def command(exams: Sequence[Exam], scratch: Path) -> list[object]:
        folder = linked_exams(exams, scratch / "in", len(exams))
        return ["-m", "brainbundles", "predict", folder, "--output_dir", scratch / "out", *flags]

    return command


def tuned_segresnet(folder: Path) -> str:
    """Make a bundle of the stock network inside our pipeline. As in the stock one, its masks are kept empty."""
    settings = (
        "--overlay",
        "segresnet",
        "--epochs",
        1,
        "--steps_per_epoch",
        1,
        "--test_fraction",
        0,
        "--val_fraction",
        0,
    )
    time_python(["-m", "brainbundles", "train", "sasnet", *settings, "--output_dir", folder])
    silence = "w = torch.load(sys.argv[1]); w['conv_final.2.conv.bias'].fill_(-100); torch.save(w, sys.argv[1])"
    time_python(["-c", f"import sys, torch; {silence}", find_bundle(folder) / WEIGHTS])
    return str(folder)


def run(pipeline: Pipeline, exams: Sequence[Exam]) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as scratch:
        return time_python(pipeline(exams, Path(scratch)))


def measure(pipeline: Pipeline, exams: Sequence[Exam], repeats: int) -> Timing:
    first = median(run(pipeline, exams[:1])[0] for _ in range(repeats))
    seconds, peaks = zip(*(run(pipeline, exams) for _ in range(repeats)), strict=True)
    return Timing(first, (median(seconds) - first) / (len(exams) - 1), max(peaks))


def beside_stock(
    title: str, rows: Mapping[str, tuple[Pipeline, int]], exams: Sequence[Exam], stock_cases: int, repeats: int
) -> None:
    baseline = measure(stock, exams[:stock_cases], repeats)
    print("| {} | {:.1f} s | {:.2f} s | {:.2f} GB |".format(title, *baseline), flush=True)
    for name, (pipeline, count) in rows.items():
        run(pipeline, exams[:1])  # compiles the model into the cache
        timing = measure(pipeline, exams[:count], repeats)
        cells = zip(timing, baseline, ("{:.1f} s", "{:.2f} s", "{:.2f} GB"), strict=True)
        print(f"| {name} |", *(f"{form.format(own)} ({base / own:.1f}x) |" for own, base, form in cells), flush=True)


def main(
    exams: str, cases: int = 16, stock_cases: int = 4, repeats: int = 3, dice: bool = False, brief: bool = False
) -> None:
    found = find_exams(str(exams))
    chosen = [found[index % len(found)] for index in range(max(cases, stock_cases))]
    rival = tempfile.TemporaryDirectory()
    rows = {
        "sasnet": (ours(), cases),
        "SegResNet, tuned alike": (ours("--bundle", tuned_segresnet(Path(rival.name))), stock_cases),
        "sasnet, float32": (ours("--precision", "float32"), cases),
        "sasnet, PyTorch runtime": (ours("--runtime", "torch"), stock_cases),
        "sasnet, --careful": (ours("--careful"), stock_cases),
        "sasnet_2d": (ours("--bundle", "sasnet_2d"), stock_cases),
    }
    print("| Pipeline | One case, new process | Each further case | Peak memory |\n|---|---|---|---|")
    beside_stock("stock", dict(list(rows.items())[: 1 if brief else None]), chosen, stock_cases, repeats)
    if not brief and platform.machine() == "x86_64":
        with tempfile.TemporaryDirectory() as cache, patch.dict(os.environ, AVX2, XDG_CACHE_HOME=cache):
            beside_stock(
                "stock, AVX2 only", {"sasnet, AVX2 only": rows["sasnet, float32"]}, chosen, stock_cases, repeats
            )
    for name, settings in {"fast path": {}, "plain float32": {"runtime": "plain", "precision": "float32"}}.items():
        if dice:
            with tempfile.TemporaryDirectory() as scratch:
                scores = brainbundles.evaluate("sasnet", str(exams), output_dir=scratch, **settings)
            print(f"Mean Dice, {name}: {scores.summary['dice_mean'].mean:.4f}")


if __name__ == "__main__":
    fire.Fire(main)
