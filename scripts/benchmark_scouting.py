"""Try finding the lesions at low resolution, and running full resolution only around them.

python scripts/benchmark_scouting.py BRATS      on the val and train patients of docs/brats-split.csv
"""

from __future__ import annotations

import time
from typing import Any

import fire
import numpy as np
import torch
from reproduce_exams import exams_in
from scipy import ndimage
from torch import Tensor

from brainbundles.engines.pipeline import Pipeline
from brainbundles.exams.grid import bounding_box
from brainbundles.exams.metrics.cases import score_case
from brainbundles.exams.transforms.prepare import resize

# The scout's spacing in mm, the logit that makes a place suspect, and the margin around those places in mm.
TRIALS = ((None, 0, 0), (2.0, 0, 12), (2.0, -2, 16))
MIN_VOXELS = 100
BACKGROUND_LOGIT = -10.0


def scouted(image: Tensor, infer: Any, spacing: float, threshold: float, margin: int) -> Tensor:
    coarse = infer(resize(image, [round(side / spacing) for side in image.shape[1:]], "area"))
    suspect = ndimage.binary_opening((coarse[0] > threshold).numpy())
    logits = torch.full((len(coarse), *image.shape[1:]), BACKGROUND_LOGIT)
    if suspect.any():
        sides = bounding_box(suspect, round(margin / spacing))
        box: Any = (..., *(slice(int(side.start * spacing), int(side.stop * spacing)) for side in sides))
        logits[box] = infer(image[box])
    return logits


def main(brats: str) -> None:
    pipeline = Pipeline("sasnet")
    evaluator, rows = pipeline.evaluator, {trial: list[list[float]]() for trial in TRIALS}

    def infer(image: Tensor) -> Tensor:
        return evaluator.inferer(image[None], evaluator.network.eval())[0]

    for exam in exams_in(brats, "val", "train"):
        item = pipeline.preprocessing({"exam": exam, "with_truth": True})
        infer(item["image"][:, :32, :32, :32])
        for (spacing, *others), results in rows.items():
            began = time.perf_counter()
            logits = scouted(item["image"], infer, spacing, *others) if spacing else infer(item["image"])
            spent, mask = time.perf_counter() - began, evaluator.postprocessing(item | {"pred": logits})["mask"]
            scores: Any = score_case(mask.labels, item["truth"], mask.grid.spacing)
            lesions, count = ndimage.label(item["truth"] > 0, np.ones((3, 3, 3)))
            large = np.flatnonzero(np.bincount(lesions[lesions > 0], minlength=count + 1) > MIN_VOXELS)
            found = int(np.isin(large, lesions[mask.labels > 0]).sum())
            results.append([spent, scores["dice_mean"], found, len(large)])
    print("| Scout | The network's time | Mean Dice | Lesions found |\n|---|---|---|---|")
    for (spacing, threshold, margin), results in rows.items():
        title = f"{spacing} mm, logits over {threshold}, {margin} mm around" if spacing else "none"
        (spent, dice), (found, total) = np.mean(results, axis=0)[:2], np.sum(results, axis=0)[2:]
        print(f"| {title} | {spent:.2f} s | {dice:.3f} | {found:.0f} of {total:.0f} |")


if __name__ == "__main__":
    fire.Fire(main)
