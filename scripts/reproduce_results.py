"""Measure what docs/results.md shows beyond the model cards.

    python scripts/reproduce_results.py compare DATA               the shipped bundles, on the same cases
    python scripts/reproduce_results.py train SMALL RUNS KIND      "slices" or "exams": baselines and ablations
    python scripts/reproduce_results.py publish RUNS               put the scores of those runs into the manual

SMALL is what compact_data.py makes of DATA. `train` wants a GPU and 16 cores, and carries on after a stop.
"""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import fire
from publishing import record
from reproduce_exams import SPLIT as EXAM_SPLIT
from reproduce_exams import exams_in
from reproduce_slices import SPLIT as SLICE_SPLIT
from templates import exams, slices
from write_results import table

import brainbundles
from brainbundles.api import train_or_resume
from brainbundles.data.tables import write_table
from brainbundles.engines.pipeline import Pipeline
from brainbundles.files import read_json, write_json
from brainbundles.reports.league import TITLES

# Every network of a kind gets the same steps, batches, augmentation and optimiser.
BUDGETS: dict[str, dict[str, Any]] = {
    "slices": {"epochs": 6, "steps_per_epoch": 400, "val_interval": 6, "learning_rate": 0.003, "workers": 1},
    "exams": {"epochs": 16, "steps_per_epoch": 250, "val_interval": 16, "frozen_norms": 0.3, "workers": 3},
}
SCORES = ("accuracy", "f1_macro", "dice_mean", "dice_wt", "dice_tc", "dice_et")
SCORES += ("dice_necrosis", "dice_oedema", "dice_enhancing")  # type: ignore[assignment]


class Run(NamedTuple):
    title: str
    sections: list[str]
    settings: dict[str, Any]


_BASELINES = {"efficientnet": "EfficientNet-B4", "resnet18": "ResNet-18", "inception": "Inception-v3"}
_BASELINES |= {"swin": "Swin-T", "vit": "ViT-S/16", "vgg16": "VGG-16"}
RUNS = {
    "slices": {
        **{
            f"saetcn+{n}": Run(f"SAETCN, {n} of 4 modules", ["ablation"], {"modules": n, "locate": False})
            for n in range(4)
        },
        "saetcn": Run("SAETCN", ["ablation", "slice baselines"], {"locate": False}),
        **{f"saetcn+{name}": Run(title, ["slice baselines"], {"overlay": name}) for name, title in _BASELINES.items()},
    },
    "exams": {
        "sasnet": Run("SAS-Net, 3D", ["exam baselines"], {}),
        "sasnet+segresnet": Run("SegResNet", ["exam baselines"], {"overlay": "segresnet"}),
        "sasnet+unet": Run("U-Net", ["exam baselines"], {"overlay": "unet"}),
        "sasnet_2d+paper": Run("SAS-Net", [], {"paper": True, "frozen_norms": 0.0}),
    },
}


def _paper_split(small: str, path: Path) -> Path:
    """Test on every fifth of the train and val patients, so that no test patient of ours is trained on."""
    cases = sorted(exam.case for exam in exams_in(Path(small, "brats"), "train", "val"))
    write_table(
        path, ["case", "split"], ({"case": c, "split": "train" if i % 5 else "test"} for i, c in enumerate(cases))
    )
    return path


def one(small: str, runs: str, kind: str, name: str) -> None:
    run, folder = RUNS[kind][name], Path(runs, name)
    data, split = (Path(small, "kaggle"), SLICE_SPLIT) if kind == "slices" else (Path(small, "brats"), EXAM_SPLIT)
    split = _paper_split(small, Path(runs, "paper-split.csv")) if run.settings.get("paper") else split
    settings = BUDGETS[kind] | run.settings | {"split_file": split, "cache_dir": Path(runs, "cache")}
    training: Any = train_or_resume(name.partition("+")[0], data, folder, **settings)
    parameters = sum(weight.numel() for weight in Pipeline(folder).evaluator.network.parameters())
    scores = {key: f"{value:.3f}" for key, value in training.test.summary.items() if key in SCORES}
    write_json(
        Path(runs, f"{name}.json"), {"title": run.title, "sections": run.sections, "parameters": parameters, **scores}
    )


def train(small: str, runs: str, kind: str) -> None:
    Path(runs).mkdir(parents=True, exist_ok=True)
    jobs = {}
    for name in (name for name in RUNS[kind] if not Path(runs, f"{name}.json").exists()):
        with Path(runs, f"{name}.log").open("w") as log:
            command, threads = (
                [sys.executable, __file__, "one", small, runs, kind, name],
                "1" if kind == "slices" else "4",
            )
            jobs[name] = subprocess.Popen(
                command, stdout=log, stderr=log, env=os.environ | {"OMP_NUM_THREADS": threads}
            )
    if failed := [name for name, job in jobs.items() if job.wait()]:
        sys.exit(f"Failed: {', '.join(failed)}. See the logs in {runs}.")


def publish(runs: str) -> None:
    for name in (name for kind in RUNS.values() for name in kind):
        record("trained", name, read_json(Path(runs, f"{name}.json")))


def compare(data: str) -> None:
    for title, names, folder, split in (
        ("exams compared", list(exams.RECIPES), "brats", EXAM_SPLIT),
        ("slices compared", list(slices.RECIPES), "figshare", SLICE_SPLIT),
    ):
        with tempfile.TemporaryDirectory() as scratch:
            result = brainbundles.compare(names, Path(data, folder), scratch, split_file=split)
        metric, best = result.metric, result.ranked[0]
        rows = (
            [
                f"`{name}`",
                f"{result.score(metric, name):.3f}",
                result.score(metric, name, best).signed() if name != best else "",
                f"{result.costs[name]['parameters']:,}",
                f"{result.costs[name]['seconds'] * 1000:,.0f} ms",
                f"{result.costs[name]['peak_gb']:.2f} GB",
            ]
            for name in result.ranked
        )
        header = ["Bundle", TITLES[metric], f"Less `{best}`", "Parameters", "Time for a case", "Peak memory"]
        record("compared", title, f"{table(header, rows)}\n\n{result.statements[0]}")


if __name__ == "__main__":
    fire.Fire({"compare": compare, "train": train, "one": one, "publish": publish})
