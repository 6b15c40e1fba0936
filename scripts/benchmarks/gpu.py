"""Check a GPU: run the CUDA tests, then train and predict with every bundle, beside the stock pipelines.

    python -m scripts.benchmarks.gpu OUTPUT.md [--bundles A,B] [--seconds 4] [--tests False]

It needs no data, since it makes phantoms of real size. The stock sides are those of the CPU's benchmarks.
"""

from __future__ import annotations

import functools
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import fire
import torch

import brainbundles
from brainbundles.core.catalog import shipped
from brainbundles.exams.phantoms import write_phantoms
from brainbundles.exams.reading.layouts import find_exams
from brainbundles.exams.task import SEQUENCES
from brainbundles.slices.phantoms import write_slice_phantoms
from brainbundles.slices.reading.layouts import find_slices
from scripts.benchmarks import stock_classifier, stock_pipeline, training
from scripts.configs.exams import RECIPES as EXAM_BUNDLES

EXAMS, SLICES_PER_CLASS = 6, 100
HEADER = "| Bundle | Stock, cases a second | Ours | Stock, training samples a second | Ours |\n|---|---|---|---|---|"


def cases_a_second(predict: Callable[[str], object], count: int) -> float:
    """Time the second of two runs, from the files to the results on disk."""
    for _ in range(2):
        with tempfile.TemporaryDirectory() as output_dir:
            began = time.perf_counter()
            predict(output_dir)
            seconds = time.perf_counter() - began
    return count / seconds


def stock_prediction(folder: Path) -> tuple[int, float]:
    """Return how many cases `folder` holds, and the stock pipeline's rate on them."""
    if folder.name == "exams":
        files = [[str(exam.path(name)) for name in SEQUENCES] for exam in find_exams(folder)]
        return len(files), cases_a_second(functools.partial(stock_pipeline.main, files), len(files))
    (flat := folder.with_name("flat")).mkdir()
    for number, entry in enumerate(slices := find_slices(folder)):
        (flat / f"{number}{entry.source.suffix}").symlink_to(entry.source)
    return len(slices), cases_a_second(functools.partial(stock_classifier.main, flat), len(slices))


def row(bundle: str, folder: Path, count: int, stock: float, seconds: float) -> str:
    ours = cases_a_second(functools.partial(brainbundles.predict, folder, bundle), count)
    settings = {"dataset_dir": folder, "cache_dir": folder.with_name("cache")}
    slow, fast = (training.rate(side, bundle, seconds, settings) for side in ("stock", "ours"))
    cells = (f"{theirs:.1f} | {own:.1f} ({own / theirs:.1f}x)" for theirs, own in ((stock, ours), (slow, fast)))
    return f"| `{bundle}` | {' | '.join(cells)} |"


def main(output: str, bundles: str | Sequence[str] = (), seconds: float = 4, tests: bool = True) -> None:
    if not torch.cuda.is_available():
        sys.exit("PyTorch finds no GPU.")
    began = time.perf_counter()
    failed = tests and subprocess.call([sys.executable, "-m", "pytest", "-q", "-n", "6", "tests/engines/test_cuda.py"])
    lines = [f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}.\n", HEADER]
    with tempfile.TemporaryDirectory() as scratch:
        exams, slices = Path(scratch, "exams"), Path(scratch, "slices")
        write_phantoms(exams, EXAMS)
        write_slice_phantoms(slices, SLICES_PER_CLASS)
        stock = functools.cache(stock_prediction)
        for bundle in [bundles] if isinstance(bundles, str) else bundles or shipped():
            folder = exams if bundle in EXAM_BUNDLES else slices
            try:
                lines.append(row(bundle, folder, *stock(folder), seconds))
            except brainbundles.BundleError as error:
                failed = True
                lines.append(f"| `{bundle}` | failed: {error} |")
            Path(output).write_text("\n".join(lines) + "\n")
    print(*lines, f"\nThat took {time.perf_counter() - began:.0f} s.", sep="\n")
    sys.exit(int(failed))


if __name__ == "__main__":
    fire.Fire(main)
