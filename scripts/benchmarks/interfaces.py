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
from typing import TYPE_CHECKING

import fire

import brainbundles
from brainbundles.core.catalog import bundle_classes, shipped
from brainbundles.core.tables import write_table
from brainbundles.exams.reading.layouts import find_exams
from brainbundles.slices.reading.layouts import find_slices
from scripts.benchmarks.timing import linked_exams, linked_slices, time_python

if TYPE_CHECKING:
    from monailabel.client import MONAILabelClient

EXAMS, SLICES, REQUESTS = 4, 200, 3


def seconds(action: Callable[..., object], *arguments: object) -> float:
    began = time.perf_counter()
    action(*arguments)
    return time.perf_counter() - began


def command(scratch: str, *words: object, module: str = "brainbundles") -> tuple[float, float]:
    return time_python(["-m", module, *words, "--output_dir", tempfile.mkdtemp(dir=scratch)])


@contextlib.contextmanager
def label_client(studies: Path) -> Iterator[Callable[[], MONAILabelClient]]:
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
            asks: list[tuple[object, ...]] = (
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
        for name, folder in shipped().items():  # compiles each model into the cache, and warms this process
            brainbundles.predict(inputs[bool(bundle_classes(folder))][0], name, tempfile.mkdtemp(dir=scratch))
        served = _requests(inputs[False][1], sorted(inputs[True][1].glob("*/*")))
        print("| Bundle | Command, small | Large | `monai.bundle run`, small | Python | MONAI Label |")
        print("|---" * 6 + "|")
        for name, folder in shipped().items():
            small, large = inputs[classifies := bool(bundle_classes(folder))]
            config = ("run", "--config_file", folder / "configs" / "inference.json", "--dataset_dir")
            cold = [command(scratch, "predict", each, "--bundle", name)[0] for each in (small, large)]
            cold.append(command(scratch, *config, small, module="monai.bundle")[0])
            warm = seconds(brainbundles.predict, large, name, tempfile.mkdtemp(dir=scratch))
            cells = [
                *(f"{each:.1f} s" for each in cold),
                *(f"{1000 * each:,.0f} ms" for each in (warm / (SLICES if classifies else EXAMS), served[name])),
            ]
            print(f"| `{name}` | {' | '.join(cells)} |", flush=True)


def commands(exams: str, slices: str, table: str, survivors: str | None = None) -> None:
    """`survivors` holds the masks of the table's patients, if they are not EXAMS."""
    with tempfile.TemporaryDirectory() as scratch:
        volumes = linked_exams(find_exams(exams), Path(scratch, "exams"), EXAMS)
        pictures = linked_slices(find_slices(slices), Path(scratch, "slices"), SLICES)
        visits = linked_exams(find_exams(exams)[:1], Path(scratch, "visits"), 2)
        order = [{"case": exam.case, "patient": "P", "day": 90 * n} for n, exam in enumerate(find_exams(visits))]
        write_table(days := Path(scratch, "visits.csv"), list(order[0]), order)
        brainbundles.predict(volumes, output_dir=(masks := Path(scratch, "masks")))
        step = ("--epochs", 1, "--steps_per_epoch", 10)
        rows: dict[str, tuple[object, ...]] = {
            "demo": ("demo",),
            "pack sasnet": ("pack", "sasnet"),
            "survival": ("survival", survivors or exams, table),
            "score": ("score", masks, volumes),
            "measure": ("measure", volumes),
            "follow": ("follow", visits, "--visits", days),
            "evaluate sasnet": ("evaluate", "sasnet", volumes),
            "train sasnet": ("train", "sasnet", volumes, *step, "--init", "pretrained"),
            "audit": ("audit", pictures),
            "evaluate saetcn": ("evaluate", "saetcn", pictures),
            "train saetcn": ("train", "saetcn", pictures, *step),
            "compare saetcn btcnn": ("compare", "saetcn", "btcnn", "--dataset_dir", pictures),
        }
        print("| Command | Time |\n|---|---|")
        for word in ("--help", "list"):
            print(f"| `{word}` | {median(time_python(['-m', 'brainbundles', word])[0] for _ in range(5)):.2f} s |")
        for title, words in rows.items():
            print(f"| `{title}` | {command(scratch, *words)[0]:.1f} s |", flush=True)


def scale(exams: str, count: int = EXAMS) -> None:
    print(f"| Command | {count} exams | {10 * count} exams |\n|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        folders = [linked_exams(find_exams(exams)[:count], Path(scratch, str(n)), n) for n in (count, 10 * count)]
        rows: dict[str, list[tuple[float, float]]] = {"predict": [], "evaluate": [], "score": []}
        for each in folders:
            masks = f"{each}-predicted"
            rows["predict"].append(time_python(["-m", "brainbundles", "predict", each, "--output_dir", masks]))
            rows["evaluate"].append(command(scratch, "evaluate", "sasnet", each))
            rows["score"].append(command(scratch, "score", masks, each))
        for name, cells in rows.items():
            print(f"| `{name}` |", *("{:.1f} s, {:.2f} GB |".format(*cell) for cell in cells))


def training(exams: str, count: int = 1251) -> None:
    """It needs about 30 MB of temporary disk for each exam."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = linked_exams(find_exams(exams), Path(scratch, "in"), count)
        settings = ("--epochs", 1, "--steps_per_epoch", 100, "--val_fraction", 0.01, "--test_fraction", 0)
        print("{} exams: {:.0f} s, {:.2f} GB".format(count, *command(scratch, "train", "sasnet", folder, *settings)))


if __name__ == "__main__":
    fire.Fire({"bundles": bundles, "commands": commands, "scale": scale, "training": training})
