"""Measure what docs/results.md shows beyond the model cards.

    python -m scripts.reproduce.baselines compare DATA      the shipped bundles; add exams or slices for one kind
    python -m scripts.reproduce.baselines train DATA RUNS   the baselines and the ablation, one on each core

DATA is as for slices.py. `train` carries on after a stop.
"""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import fire

import brainbundles
from brainbundles.compare.comparison import TITLES
from brainbundles.core.files import read_json, write_json
from brainbundles.core.types import Config
from brainbundles.engines.pipeline import Pipeline
from brainbundles.engines.runs import train_or_resume
from scripts.configs import exams, slices
from scripts.reproduce.cutting.tables import SPLIT as SLICE_SPLIT
from scripts.reproduce.exams import SPLIT as EXAM_SPLIT
from scripts.reproduce.publishing import record
from scripts.reproduce.write_results import table

SCORES = ("accuracy", "f1_macro", "dice_mean", "dice_wt", "dice_tc", "dice_et")
# The networks of one table get the same steps, batches, augmentation and optimiser.
_ADAMW = {"_target_": "torch.optim.AdamW", "params": "$@network.parameters()", "lr": "@learning_rate", "fused": True}
_SLICES = {"epochs": 1, "size": 80, "mirror": False, "locate": False}
# The shipped limit suits a well-trained SAS-Net. On the validation split, these networks all do better without it.
_KEEP_DOUBTFUL: Config = {"postprocessing#transforms#1#min_confidence": 0.0}
BUDGETS: dict[str, Config] = {
    "exam baselines": {
        "epochs": 1,
        "steps_per_epoch": 600,
        "patch_size": [64] * 3,
        "batch_size": 2,
        "frozen_norms": 0.3,
        "learning_rate": 0.002,
        "optimizer": _ADAMW,
        "runtime": "auto",
    },
    "slice baselines": _SLICES
    | {
        "steps_per_epoch": 800,
        "batch_size": 16,
        "learning_rate": 0.0005,
        "optimizer": _ADAMW,
        "lr_scheduler#warmup": 0.05,
        "augmentation#transforms": [],
    },
    "ablation": _SLICES | {"steps_per_epoch": 1000},
}


class Run(NamedTuple):
    section: str
    title: str
    bundle: str
    settings: Config


_BASELINES = {"vgg16": "VGG-16", "efficientnet": "EfficientNet-B4", "swin": "Swin-T", "vit": "ViT-S/16"}
_BASELINES |= {"inception": "Inception-v3", "resnet18": "ResNet-18", "": "SAETCN"}
_RATES = {name: {"learning_rate": 0.0001} for name in ("swin", "vit")}
RUNS = {
    **{
        name or "sasnet": Run("exam baselines", title, "sasnet", {"overlay": name})
        for name, title in {"segresnet": "SegResNet", "unet": "U-Net", "": "SAS-Net, 3D"}.items()
    },
    **{
        name or "saetcn": Run("slice baselines", title, "saetcn", {"overlay": name} | _RATES.get(name, {}))
        for name, title in _BASELINES.items()
    },
    **{f"modules_{n}": Run("ablation", f"SAETCN, {n} of 4 modules", "saetcn", {"modules": n}) for n in range(5)},
}


def one(data: str, runs: str, name: str) -> None:
    run, folder = RUNS[name], Path(runs, name)
    source, split = ("brats", EXAM_SPLIT) if run.bundle == "sasnet" else ("kaggle", SLICE_SPLIT)
    settings = BUDGETS[run.section] | run.settings | {"split_file": split, "cache_dir": Path(runs, "cache")}
    training = train_or_resume(run.bundle, Path(data, source), folder, **settings)
    parameters = sum(weight.numel() for weight in Pipeline(folder).evaluator.network.parameters())
    test = training.test
    if run.bundle == "sasnet":
        with tempfile.TemporaryDirectory() as scratch:
            test = brainbundles.evaluate(
                folder, Path(data, source), split_file=split, output_dir=scratch, **_KEEP_DOUBTFUL
            )
    assert test is not None
    scores = {key: f"{value:.3f}" for key, value in test.summary.items() if key in SCORES}
    minutes = round(sum(row["seconds"] for row in training.history) / 60, 1)
    found = {"section": run.section, "title": run.title, "parameters": parameters, "minutes": minutes, **scores}
    write_json(Path(runs, f"{name}.json"), found)


def train(data: str, runs: str) -> None:
    def start(name: str) -> None:
        command = [sys.executable, "-m", "scripts.reproduce.baselines", "one", data, runs, name]
        if not Path(runs, f"{name}.json").exists():
            subprocess.run(command, env=os.environ | {"OMP_NUM_THREADS": "1"})

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(start, RUNS))
    for name in RUNS:
        record("trained", name, read_json(Path(runs, f"{name}.json")))


def compare(data: str, *kinds: str) -> None:
    for title, names, folder, split in (
        ("exams compared", list(exams.RECIPES), "brats", EXAM_SPLIT),
        ("slices compared", list(slices.RECIPES), "figshare", SLICE_SPLIT),
    ):
        if kinds and title.split()[0] not in kinds:
            continue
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
    fire.Fire({"compare": compare, "train": train, "one": one})
