"""Time every way in, on a small and a large input. Run it on an idle machine.

    python -m scripts.benchmarks.interfaces bundles EXAMS SLICES           each bundle, through each interface
    python -m scripts.benchmarks.interfaces commands EXAMS SLICES TABLE    the other commands
    python -m scripts.benchmarks.interfaces scale EXAMS                    ten times the cases
    python -m scripts.benchmarks.interfaces training EXAMS                 the memory of training on 1,251 exams

EXAMS have masks and are unseen by the shipped weights. SLICES lie in class folders. TABLE is their survival table.
"""

from __future__ import annotations

import contextlib
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from statistics import median
from typing import Any

import fire

import brainbundles
from brainbundles.core.catalog import bundle_classes, shipped
from brainbundles.exams.reading.layouts import find_exams
from brainbundles.slices.reading.layouts import find_slices
from scripts.benchmarks.timing import linked_exams, linked_slices, time_python

EXAMS, SLICES, REQUESTS = 8, 500, 6


def seconds(action: Callable[..., object], *arguments: Any, **options: Any) -> float:
    began = time.perf_counter()
    action(*arguments, **options)
    return time.perf_counter() - began


def command(scratch: str, *words: object, module: str = "brainbundles") -> tuple[float, float]:
    return time_python(["-m", module, *words, "--output_dir", tempfile.mkdtemp(dir=scratch)])


@contextlib.contextmanager
def label_client(studies: Path) -> Iterator[Callable[[], Any]]:
    from monailabel.client import MONAILabelClient

    words = [sys.executable, "-m", "brainbundles", "label", str(studies), "--port", "0"]
    with (
        (log := studies.with_name("log")).open("w") as file,
        subprocess.Popen(words, stdout=file, stderr=file) as server,
    ):
        try:
            while not (found := re.search(r"http://\S+\d", log.read_text())) and server.poll() is None:
                time.sleep(0.1)
            yield lambda: MONAILabelClient(found and found[0], studies.parent)
        finally:
            server.terminate()


def _requests(studies: Path, pictures: Sequence[Path]) -> dict[str, float]:
    """Return each model's median time for a case that it has not been given before."""
    times, cases = {}, [exam.case for exam in find_exams(studies)]
    with label_client(studies) as client:
        for name, folder in shipped().items():
            asks: list[Any] = (
                [("", {}, None, str(path)) for path in pictures]
                if bundle_classes(folder)
                else [(case, {"result_extension": ".nrrd"}) for case in cases]
            )
            times[name] = median([seconds(client().infer, name, *ask) for ask in asks[: REQUESTS + 1]][1:])
    return times


def bundles(exams: str, slices: str) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        inputs = {
            False: [linked_exams(find_exams(exams), Path(scratch, f"exams{n}"), n) for n in (1, EXAMS)],
            True: [linked_slices(find_slices(slices), Path(scratch, f"slices{n}"), n) for n in (1, SLICES)],
        }
        for name, folder in shipped().items():  # compiles each model into the cache
            command(scratch, "predict", inputs[bool(bundle_classes(folder))][0], "--bundle", name)
        served = _requests(inputs[False][1], sorted(inputs[True][1].glob("*/*")))
        print("| Bundle | Command, small | Large | `monai.bundle run`, small | Large | Python | MONAI Label |")
        print("|---" * 7 + "|")
        for name, folder in shipped().items():
            small, large = inputs[classifies := bool(bundle_classes(folder))]
            config = ("run", "--config_file", folder / "configs" / "inference.json", "--dataset_dir")
            cold = [command(scratch, "predict", each, "--bundle", name)[0] for each in (small, large)]
            cold += [command(scratch, *config, each, module="monai.bundle")[0] for each in (small, large)]
            _, warm = (
                seconds(brainbundles.predict, each, name, tempfile.mkdtemp(dir=scratch)) for each in (small, large)
            )
            cells = [
                *(f"{each:.1f} s" for each in cold),
                *(f"{1000 * each:,.0f} ms" for each in (warm / (SLICES if classifies else EXAMS), served[name])),
            ]
            print(f"| `{name}` | {' | '.join(cells)} |", flush=True)


def commands(exams: str, slices: str, table: str, survivors: str | None = None) -> None:
    """`survivors` holds the masks of the table's patients, if they are not EXAMS."""
    with tempfile.TemporaryDirectory() as scratch:
        volumes = [linked_exams(find_exams(exams), Path(scratch, f"exams{n}"), n) for n in (3, EXAMS)]
        pictures = [linked_slices(find_slices(slices), Path(scratch, f"slices{n}"), n) for n in (50, SLICES)]
        step = ("--epochs", 1, "--steps_per_epoch", 10)
        rows: dict[str, list[tuple[object, ...]]] = {
            "demo": [("demo",)],
            "pack sasnet": [("pack", "sasnet")],
            "survival": [("survival", survivors or exams, table)],
            "score": [("score", each, each) for each in volumes],
            "evaluate sasnet": [("evaluate", "sasnet", each) for each in volumes],
            "train sasnet, 10 steps": [("train", "sasnet", each, *step, "--init", "pretrained") for each in volumes],
            "audit": [("audit", each) for each in pictures],
            "evaluate saetcn": [("evaluate", "saetcn", each) for each in pictures],
            "train saetcn, 10 steps": [("train", "saetcn", each, *step) for each in pictures],
            "compare saetcn btcnn": [("compare", "saetcn", "btcnn", "--dataset_dir", each) for each in pictures],
        }
        print("| Command | Small | Large |\n|---|---|---|")
        for word in ("--help", "list"):
            print(f"| `{word}` | {median(time_python(['-m', 'brainbundles', word])[0] for _ in range(5)):.2f} s | |")
        for title, variants in rows.items():
            small, large = [*(f"{command(scratch, *words)[0]:.1f} s" for words in variants), ""][:2]
            print(f"| `{title}` | {small} | {large} |", flush=True)


def scale(exams: str, count: int = 8) -> None:
    print(f"| Command | {count} exams | {10 * count} exams |\n|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        folders = [linked_exams(find_exams(exams)[:count], Path(scratch, str(n)), n) for n in (count, 10 * count)]
        for name in ("predict", "evaluate", "score"):
            words: list[Any] = [
                {"predict": [each], "evaluate": ["sasnet", each], "score": [each, each]}[name] for each in folders
            ]
            cells = ("{:.1f} s, {:.2f} GB".format(*command(scratch, name, *each)) for each in words)
            print(f"| `{name}` | {' | '.join(cells)} |", flush=True)


def training(exams: str, count: int = 1251) -> None:
    """It needs about 30 MB of temporary disk for each exam."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = linked_exams(find_exams(exams), Path(scratch, "in"), count)
        settings = ("--epochs", 1, "--steps_per_epoch", 100, "--val_fraction", 0.01, "--test_fraction", 0)
        print("{} exams: {:.0f} s, {:.2f} GB".format(count, *command(scratch, "train", "sasnet", folder, *settings)))


if __name__ == "__main__":
    fire.Fire({"bundles": bundles, "commands": commands, "scale": scale, "training": training})
