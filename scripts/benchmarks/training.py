"""Count training samples per second, beside a stock MONAI workflow with the same network, patches and augmentations.

    python -m scripts.benchmarks.training EXAMS [--bundles A,B] [--seconds 15] [--repeats 3] [--workers N ...]

The stock workflow is MONAI's `DataLoader` and `SupervisedTrainer` with `amp` and Adam, as in its own BraTS bundle.
Other flags override ids of train.json on both sides.
"""

from __future__ import annotations

import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence

import fire
import torch
from ignite.engine import Events
from monai.data import DataLoader
from monai.engines import SupervisedTrainer

from brainbundles.core.types import Overrides
from brainbundles.engines import host
from brainbundles.engines.workflows import open_workflow

STEPS = 100_000


def rate(side: str, bundle: str, seconds: float, settings: Overrides) -> float:
    """Train for `seconds` after the first step, and time the last two thirds of the steps."""
    with tempfile.TemporaryDirectory() as scratch:
        short = {
            "output_dir": scratch,
            "epochs": 1,
            "steps_per_epoch": STEPS,
            "frozen_norms": 0.0,
            "train#handlers": [],
        }
        host.claim()
        workflow = open_workflow(bundle, ["train.json"], {**settings, **short, "run": ["@run_folder"]})
        workflow.run()
        get = workflow.parser.get_parsed_content
        batch, device = get("batch_size"), torch.device(get("device"))
        if side == "ours":
            trainer = get("train#trainer")
        else:
            network = get("network").to(device)
            loader = DataLoader(
                get("train#dataset"), batch_size=batch, num_workers=get("workers"), sampler=range(STEPS * batch)
            )
            optimizer = torch.optim.Adam(network.parameters(), 1e-4)
            trainer = SupervisedTrainer(device, 1, loader, network, optimizer, get("loss"), amp=device.type == "cuda")
        times: list[float] = []

        @trainer.on(Events.ITERATION_COMPLETED)
        def note_time() -> None:
            times.append(time.perf_counter())
            if times[-1] - times[0] > seconds and len(times) > 2:
                trainer.terminate()

        trainer.run()
        get("run_folder").close()
    return (len(timed := times[len(times) // 3 :]) - 1) * batch / (timed[-1] - timed[0])


def main(
    exams: str,
    bundles: Sequence[str] = ("sasnet", "sasnet_2d"),
    seconds: float = 15,
    repeats: int = 3,
    **settings: object,
) -> None:
    """The sides take turns, each in a new process, since ours changes how memory is allocated."""
    print("| Bundle | Stock, samples a second | Ours | Ratio in each turn |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as cache:

        def turn(side: str, bundle: str) -> float:
            own = {name: value for name, value in settings.items() if side == "ours" or name != "augment_on_device"}
            task = json.dumps([side, bundle, seconds, {"dataset_dir": exams, "cache_dir": cache} | own])
            output = subprocess.check_output(
                [sys.executable, "-m", "scripts.benchmarks.training", "--child", task], text=True
            )
            return float(output.splitlines()[-1])

        for bundle in [bundles] if isinstance(bundles, str) else bundles:
            turns = [(turn("stock", bundle), turn("ours", bundle)) for _ in range(repeats)]
            stock, ours = map(statistics.median, zip(*turns, strict=True))
            ratios = ", ".join(f"{second / first:.1f}" for first, second in turns)
            print(f"| `{bundle}` | {stock:.1f} | {ours:.1f} ({ours / stock:.1f}x) | {ratios} |", flush=True)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--child"]:
        print(rate(*json.loads(sys.argv[2])))
    else:
        fire.Fire(main)
