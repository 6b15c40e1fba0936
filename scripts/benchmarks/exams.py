"""Time `brainbundles predict` beside the stock pipeline, files in to files out, each in new processes.

    python -m scripts.benchmarks.exams EXAMS [--parts default,variants,avx2] [--cases 17] [--repeats 3]
    python -m scripts.benchmarks.exams EXAMS --parts dice

Run it on an idle machine, on NIfTI exams with all four sequences. For `dice`, which scores the default beside plain
float32, they need masks. `cases` and `repeats` apply to the default. The slower pipelines run once, on fewer exams.
"""

from __future__ import annotations

import os
import platform
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import median
from typing import NamedTuple
from unittest.mock import patch

import fire

import brainbundles
from brainbundles.core.catalog import WEIGHTS, find_bundle
from brainbundles.core.files import write_json
from brainbundles.engines.hardware import cpu_precision
from brainbundles.exams.reading.exam import Exam
from brainbundles.exams.reading.layouts import find_exams
from brainbundles.exams.task import SEQUENCES
from scripts.benchmarks.timing import linked_exams, time_python

# Keeps oneDNN, in PyTorch and in OpenVINO, and PyTorch's own kernels to the instructions of a CPU without AVX-512.
AVX2 = {"ONEDNN_MAX_CPU_ISA": "AVX2", "ATEN_CPU_CAPABILITY": "avx2", "MKL_ENABLE_INSTRUCTIONS": "AVX2"}
STOCK_CASES, VARIANT_CASES = 3, 5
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
    settings = "--overlay segresnet --epochs 1 --steps_per_epoch 1 --test_fraction 0 --val_fraction 0"
    time_python(["-m", "brainbundles", "train", "sasnet", *settings.split(), "--output_dir", folder])
    silence = "w = torch.load(sys.argv[1]); w['conv_final.2.conv.bias'].fill_(-100); torch.save(w, sys.argv[1])"
    time_python(["-c", f"import sys, torch; {silence}", find_bundle(folder) / WEIGHTS])
    return str(folder)


def run(pipeline: Pipeline, exams: Sequence[Exam]) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as scratch:
        return time_python(pipeline(exams, Path(scratch)))


def measure(pipeline: Pipeline, exams: Sequence[Exam], repeats: int = 1) -> Timing:
    first = median(run(pipeline, exams[:1])[0] for _ in range(repeats))
    seconds, peaks = zip(*(run(pipeline, exams) for _ in range(repeats)), strict=True)
    return Timing(first, (median(seconds) - first) / (len(exams) - 1), max(peaks))


def stock_row(title: str, exams: Sequence[Exam]) -> Timing:
    timing = measure(stock, exams)
    print("| {} | {:.1f} s | {:.2f} s | {:.2f} GB |".format(title, *timing), flush=True)
    return timing


def own_row(title: str, pipeline: Pipeline, exams: Sequence[Exam], baseline: Timing, repeats: int = 1) -> None:
    run(pipeline, exams[:1])  # compiles the model into the cache
    cells = zip(measure(pipeline, exams, repeats), baseline, ("{:.1f} s", "{:.2f} s", "{:.2f} GB"), strict=True)
    print(f"| {title} |", *(f"{form.format(own)} ({base / own:.1f}x) |" for own, base, form in cells), flush=True)


def dice(exams: str, bundle: str) -> None:
    """EXAMS are the bundle's validation exams, since the default precision was chosen on them."""
    print("| Precision | Mean Dice |\n|---|---|")
    for name, settings in {"The default": {}, "Plain float32": {"runtime": "plain", "precision": "float32"}}.items():
        with tempfile.TemporaryDirectory() as scratch:
            scores = brainbundles.evaluate(bundle, exams, split="val", output_dir=scratch, **settings)
        print(f"| {name} | {scores.summary['dice_mean'].mean:.4f} |", flush=True)


def main(
    exams: str,
    parts: str | Sequence[str] = ("default", "variants", "avx2"),
    cases: int = 17,
    repeats: int = 3,
    bundle: str = "sasnet",
) -> None:
    """`bundle` is the one that `dice` scores."""
    found, parts = find_exams(str(exams)), [parts] if isinstance(parts, str) else parts
    chosen = [found[index % len(found)] for index in range(max(cases, VARIANT_CASES))]
    if set(parts) != {"dice"}:
        print("| Pipeline | One exam, new process | Each further exam | Peak memory |\n|---|---|---|---|")
    if "default" in parts or "variants" in parts:
        baseline = stock_row("stock", chosen[:STOCK_CASES])
        own_row("`sasnet`", ours(), chosen[:cases], baseline, repeats)
    if "variants" in parts:
        floats = cpu_precision("auto")
        with tempfile.TemporaryDirectory() as rival:
            variants = {
                f"`sasnet --precision {floats}`": ours("--precision", floats),
                "`sasnet --careful`": ours("--careful"),
                "`sasnet_2d`": ours("--bundle", "sasnet_2d"),
                "SegResNet, tuned alike": ours("--bundle", tuned_segresnet(Path(rival))),
            }
            for title, pipeline in variants.items():
                own_row(title, pipeline, chosen[:VARIANT_CASES], baseline)
    if "avx2" in parts and platform.machine() == "x86_64":
        with tempfile.TemporaryDirectory() as cache, patch.dict(os.environ, AVX2, XDG_CACHE_HOME=cache):
            own_row("`sasnet`, AVX2 only", ours(), chosen[:cases], stock_row("stock, AVX2 only", chosen[:STOCK_CASES]))
    if "dice" in parts:
        dice(str(exams), bundle)


if __name__ == "__main__":
    fire.Fire(main)
