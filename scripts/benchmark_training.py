"""Count training samples per second, beside a stock MONAI workflow with the same network, patches and augmentations.

    python scripts/benchmark_training.py EXAMS [--bundles sasnet,sasnet_2d] [--steps 12] [--workers N ...]

The stock workflow is MONAI's `DataLoader` and `SupervisedTrainer` with `amp` and Adam, as in its own BraTS bundle.
Other flags override ids of train.json on both sides.
"""

from __future__ import annotations

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from typing import Any

import fire
import torch
from ignite.engine import Events
from monai.data import DataLoader
from monai.engines import SupervisedTrainer

from brainbundles.workflows import open_workflow


def rate(side: str, bundle: str, steps: int, settings: dict[str, Any]) -> float:
    """Time the last two thirds of one epoch."""
    with tempfile.TemporaryDirectory() as scratch:
        short = {
            "output_dir": scratch,
            "epochs": 1,
            "steps_per_epoch": steps,
            "frozen_norms": 0.0,
            "train#handlers": [],
        }
        workflow = open_workflow(bundle, ["train.json"], settings | short | {"run": ["@run_folder"]})
        workflow.run()
        get = workflow.parser.get_parsed_content
        batch, device = get("batch_size"), torch.device(get("device"))
        if side == "ours":
            trainer = get("train#trainer")
        else:
            network = get("network").to(device)
            loader = DataLoader(
                get("train#dataset"), batch_size=batch, num_workers=get("workers"), sampler=range(steps * batch)
            )
            optimizer = torch.optim.Adam(network.parameters(), 1e-4)
            trainer = SupervisedTrainer(device, 1, loader, network, optimizer, get("loss"), amp=device.type == "cuda")
        times: list[float] = []
        trainer.add_event_handler(Events.ITERATION_COMPLETED, lambda: times.append(time.perf_counter()))
        trainer.run()
        get("run_folder").close()
    return (len(timed := times[steps // 3 :]) - 1) * batch / (timed[-1] - timed[0])


def main(exams: str, bundles: Sequence[str] = ("sasnet", "sasnet_2d"), steps: int = 12, **settings: Any) -> None:
    """Each side gets a new process, since ours changes how memory is allocated."""
    print("| Bundle | Stock, samples a second | Ours |\n|---|---|---|")
    with tempfile.TemporaryDirectory() as cache:
        for bundle in [bundles] if isinstance(bundles, str) else bundles:
            rates = []
            for side in ("stock", "ours"):
                own = settings | {"augment_on_device": False} if side == "stock" else settings
                task = json.dumps([side, bundle, steps, own | {"dataset_dir": exams, "cache_dir": cache}])
                output = subprocess.check_output([sys.executable, __file__, "--child", task], text=True)
                rates.append(float(output.splitlines()[-1]))
            print(f"| `{bundle}` | {rates[0]:.1f} | {rates[1]:.1f} ({rates[1] / rates[0]:.1f}x) |", flush=True)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--child"]:
        print(rate(*json.loads(sys.argv[2])))
    else:
        fire.Fire(main)
