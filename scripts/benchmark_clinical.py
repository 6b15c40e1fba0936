"""Measure the steps from a scanner's export to a mask.

    python scripts/benchmark_clinical.py DATA [--split test]

DATA holds brats, as docs/brats-split.csv names it, a raw exam in clinical, and a healthy volunteer's T1 in dicom.
"""

from __future__ import annotations

import tempfile
from pathlib import Path
from typing import Any

import fire
import numpy as np
from degrade import degrade
from fit_sequence_check import SWAPS
from reproduce_exams import exams_in
from scipy import ndimage
from timing import time_python

import brainbundles
from brainbundles.core.tables import read_table
from brainbundles.engines.pipeline import Pipeline
from brainbundles.exams.reading.exam import Exam
from brainbundles.exams.transforms.sequence_check import CheckSequencesd
from brainbundles.exams.transforms.skull import find_brain

BONE_MM, SCALP_MM, EDGE_MM = 7, 13, 5


def tumour_kept(exam: Exam) -> list[int]:
    """Paint a skull and a scalp on the T1. Count the tumour and the part near the edge, kept and in all."""
    scans = exam.read(with_truth=True)
    scan, tumour = scans.images["t1"].astype(np.float32), scans.grid.to_standard(np.asarray(scans.truth)) > 0
    brain, level = ndimage.binary_fill_holes(scan != 0), np.median(scan[scan != 0])
    outside = ndimage.distance_transform_edt(~brain)
    painted = np.select([brain, outside < BONE_MM, outside < SCALP_MM], [scan, 0.2 * level, 1.4 * level])
    kept = find_brain(np.abs(painted + np.random.default_rng(0).normal(0, 0.03 * level, scan.shape)))
    edge = tumour & ~ndimage.binary_erosion(brain, iterations=EDGE_MM)
    return [int(part.sum()) for part in (tumour & kept, tumour, edge & kept, edge)]


def main(data: str, split: str = "test") -> None:
    exams = exams_in(Path(data, "brats"), split)
    with tempfile.TemporaryDirectory() as scratch:
        for name, flags in {"clinical": [], "dicom": ["--allow_missing"]}.items():
            seconds, peak = time_python(
                ["-m", "brainbundles", "predict", Path(data, name), *flags, "--output_dir", Path(scratch, name)]
            )
            (row,) = read_table(Path(scratch, name, "predictions.csv"), ["case"]).values()
            print(f"{name}: {seconds:.1f} s, {peak:.1f} GB, {row['status']}, {row['wt_ml']} ml", flush=True)
        for seed, exam in enumerate(exams):
            degrade(exam, Path(scratch, "thick", exam.case), seed)
        for title, folder in {"as published": Path(data, "brats"), "degraded": Path(scratch, "thick")}.items():
            scores: Any = brainbundles.evaluate("sasnet", folder, split=split, output_dir=Path(scratch, title))
            flagged = sum(row["status"] != "ok" for row in scores.cases)
            print(
                f"{title}: mean Dice {scores.summary['dice_mean']:.3f}, {flagged} of {len(scores.cases)} not ok",
                flush=True,
            )
    prepared, caught = Pipeline("sasnet").preprocessing, dict.fromkeys(SWAPS, 0)
    for item in (prepared({"exam": exam}) for exam in exams):
        for title, order in SWAPS.items():
            swapped: Any = item | {"doubts": [], "normalized": item["normalized"][list(order)]}
            caught[title] += bool(CheckSequencesd()(swapped)["doubts"])
    print(*(f"{title}: {count} of {len(exams)} flagged" for title, count in caught.items()), sep="\n")
    kept, whole, kept_edge, edge = np.sum([tumour_kept(exam) for exam in exams_in(Path(data, "brats"), "val")], axis=0)
    print(f"Under a painted skull, {kept / whole:.1%} of the tumour is kept, and {kept_edge / edge:.1%} at the edge.")


if __name__ == "__main__":
    fire.Fire(main)
