"""Measure the steps from a scanner's export to a mask.

    python -m scripts.benchmarks.clinical DATA [times] [masks] [checks] [degraded] [--ants PYTHON] [--split test]

DATA holds brats and raw, each with a folder for the split, and a raw exam in clinical. Without a part's name, `times`
and `masks` are measured. Run `times` on an idle machine. With PYTHON, an interpreter that has antspyx, it also times
the usual route.
"""

from __future__ import annotations

import functools
import subprocess
import tempfile
import time
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path

import deepbet
import fire
import numpy as np
import torch
from numpy.typing import NDArray
from scipy import ndimage

import brainbundles
from brainbundles.core.types import Voxels
from brainbundles.engines.pipeline import Pipeline
from brainbundles.exams.case import ExamCase
from brainbundles.exams.grid import bounding_box
from brainbundles.exams.reading.exam import Exam
from brainbundles.exams.reading.layouts import find_exams
from brainbundles.exams.task import SEQUENCES
from brainbundles.exams.transforms.checks.coverage import CheckCoveraged
from brainbundles.exams.transforms.sequence_check import CheckSequencesd
from scripts.benchmarks import stock_pipeline
from scripts.benchmarks.degrade import degrade
from scripts.benchmarks.exams import measure, ours
from scripts.reproduce.fit_sequence_check import SWAPS

CASES, EDGE_MM = 8, 5


@functools.cache
def _deepbet() -> deepbet.BrainExtraction:
    with warnings.catch_warnings(action="ignore"):
        return deepbet.BrainExtraction(no_gpu=True)


def deepbets_brain(head: Voxels) -> NDArray[np.bool_]:
    return _deepbet().postprocess(_deepbet().run_model(np.array(head.T, np.float32, order="C")) > 0.5).T


def usual_seconds(exam: Exam, ants: str) -> tuple[float, float]:
    """Time ANTs and deepbet on one exam, without their start."""
    paths = [exam.path(name) for name in dict.fromkeys([exam.reference, *exam.images])]
    registering = float(subprocess.check_output([ants, Path(__file__).with_name("ants_rigid.py"), *paths]))
    head, _ = exam.read(allow_missing=True, any_grid=True).images["t1"], _deepbet()
    began = time.perf_counter()
    deepbets_brain(head)
    return registering, time.perf_counter() - began


def stock_seconds(exam: Exam) -> float:
    with tempfile.TemporaryDirectory() as scratch:
        began = time.perf_counter()
        stock_pipeline.main([[str(exam.path(name)) for name in SEQUENCES]], scratch)
        return time.perf_counter() - began


def times(sets: dict[str, list[Exam]], ants: str | None) -> None:
    sets = {name: ([each for each in exams if len(each.images) > 2] * CASES)[:CASES] for name, exams in sets.items()}
    with tempfile.TemporaryDirectory() as scratch:  # compiles the model into the cache
        brainbundles.predict(sets["brats"][0].source, output_dir=scratch)
    further = {}
    for name, exams in sets.items():
        first, further[name], peak = measure(ours("--allow_missing"), exams, 1)
        ratio = further[name] / further["brats"]
        print(
            f"{name}: {first:.1f} s alone, {further[name]:.2f} s more ({ratio:.1f}x brats), {peak:.1f} GB", flush=True
        )
    if ants:
        stock = stock_seconds(sets["brats"][0])
        for name in ("raw", "clinical"):
            total = stock + sum(steps := usual_seconds(sets[name][0], ants))
            parts = "ANTs {:.1f} s, deepbet {:.1f} s, stock pipeline {:.1f} s".format(*steps, stock)
            print(f"{name}, the usual route: {total:.1f} s ({total / further[name]:.1f}x ours): {parts}", flush=True)


def prepared(exams: Sequence[Exam]) -> Iterator[ExamCase]:
    """Yield each exam with the doubts of all checks on scans. Its true mask stands in for the predicted one."""
    steps = Pipeline("sasnet", allow_missing=True).preprocessing
    for exam in exams:
        case = steps({"exam": exam, "with_truth": True})
        yield CheckCoveraged()(case | {"pred": case["label"].to(torch.uint8)})


def masks(exams: Sequence[Exam]) -> None:
    counts, volumes, flagged = [], [], 0
    for case in prepared(exams):
        grid, brain, theirs = case["grid"], case["brain"], deepbets_brain(case["head"])
        tumour = grid.to_standard(np.asarray(case["truth"])) > 0
        box, edge = bounding_box(tumour, margin=20), tumour.copy()
        edge[box] &= ndimage.distance_transform_edt(theirs[box], grid.standard.spacing) <= EDGE_MM
        counts.append([[np.count_nonzero(part & mask) for mask in (part, brain, theirs)] for part in (tumour, edge)])
        volumes.append(np.count_nonzero(brain) / np.count_nonzero(theirs) - 1)
        flagged += bool(case["doubts"])
    for title, (whole, kept, by_deepbet) in zip(("tumour", "its edge"), np.sum(counts, axis=0), strict=True):
        print(f"{title}: {kept / whole:.1%} kept, and {by_deepbet / whole:.1%} by deepbet")
    print(f"volume beside deepbet's: {np.mean(volumes):+.1%}, from {min(volumes):+.1%} to {max(volumes):+.1%}")
    print(f"raw exams: {flagged} of {len(exams)} flagged", flush=True)


def checks(exams: Sequence[Exam]) -> None:
    caught = dict.fromkeys(SWAPS, 0)
    for case in prepared(exams):
        for title, swap in SWAPS.items():
            order = [SEQUENCES.index(swap.get(name, name)) for name in SEQUENCES]
            caught[title] += bool(CheckSequencesd()(case | {"normalized": case["normalized"][order]})["doubts"])
    print(*(f"{title}: {count} of {len(exams)} flagged" for title, count in caught.items()), sep="\n", flush=True)


def degraded(exams: Sequence[Exam], published: Path, split: str) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        for seed, exam in enumerate(exams):
            degrade(exam, Path(scratch, "thick", exam.case), seed)
        for title, folder in {"as published": published, "degraded": Path(scratch, "thick")}.items():
            scores = brainbundles.evaluate("sasnet", folder, split=split, output_dir=Path(scratch, title))
            flagged = sum(row["status"] != "ok" for row in scores.cases)
            print(f"{title}: mean Dice {scores.summary['dice_mean']:.3f}, {flagged} of {len(scores.cases)} not ok")


def main(data: str, *parts: str, ants: str | None = None, split: str = "test") -> None:
    folders = {"brats": Path(data, "brats", split), "raw": Path(data, "raw", split), "clinical": Path(data, "clinical")}
    sets = {name: find_exams(folder.absolute()) for name, folder in folders.items()}
    measures = {
        "times": lambda: times(sets, ants),
        "masks": lambda: masks(sets["raw"]),
        "checks": lambda: checks(sets["brats"]),
        "degraded": lambda: degraded(sets["brats"], folders["brats"], split),
    }
    for part in parts or ("times", "masks"):
        measures[part]()


if __name__ == "__main__":
    fire.Fire(main)
