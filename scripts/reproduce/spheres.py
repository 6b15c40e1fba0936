"""Paint small enhancing lesions into held-out exams, and count those that a bundle finds.

    python -m scripts.reproduce.spheres EXAMS [--bundle sasnet]

Each is a sphere in healthy brain, away from the tumour. In each sequence it has the median of the exam's own
enhancing tumour.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import fire
import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from brainbundles.engines.pipeline import Pipeline
from brainbundles.exams.case import ExamCase
from brainbundles.exams.grid import Box
from brainbundles.exams.reading.exam import Exam
from brainbundles.exams.reading.layouts import find_exams
from brainbundles.exams.reading.source import Source
from brainbundles.exams.reading.volumes import Volume
from brainbundles.exams.task import ENHANCING

# The lengths are in BraTS's voxels of 1 mm.
SPHERES, RADIUS, CLEARANCE, MIN_ENHANCING = 3, 4, 12, 500
SPHERE = np.linalg.norm(np.indices([2 * RADIUS + 1] * 3) - RADIUS, axis=0) <= RADIUS


def places(healthy: NDArray[np.bool_], random: np.random.Generator) -> Iterator[Box]:
    free = ndimage.minimum_filter(healthy, 2 * CLEARANCE + 1)
    for _ in range(SPHERES):
        centre = np.ravel(random.choice(np.argwhere(free)))
        free[tuple(slice(max(x - 2 * CLEARANCE, 0), x + 2 * CLEARANCE) for x in centre)] = False
        yield tuple(slice(x - RADIUS, x + RADIUS + 1) for x in centre)


def outcomes(pipeline: Pipeline, exam: Exam, seed: int) -> Iterator[str]:
    scans = exam.read(with_truth=True)
    truth = scans.grid.to_standard(np.asarray(scans.truth))
    if np.count_nonzero(truth == ENHANCING) < MIN_ENHANCING:
        return
    boxes, sources = list(places((scans.images["t1c"] != 0) & (truth == 0), np.random.default_rng(seed))), {}
    for name, scan in scans.images.items():
        painted = scan.astype(np.float32)
        for box in boxes:
            painted[box][SPHERE] = np.median(scan[truth == ENHANCING])
        sources[name] = [Source(exam.path(name), volume=Volume(exam.path(name), painted, scans.grid.standard))]
    (case,) = pipeline([ExamCase(exam=replace(exam, images=sources, masks=[]))])
    doubtful = np.zeros(truth.shape, bool)
    doubtful[case["box"]] = case.get("dropped", False)
    for box in boxes:
        if np.mean(case["mask"].labels[box][SPHERE] > 0) > 0.5:
            yield "In the mask"
        else:
            yield "Shown for review" if doubtful[box][SPHERE].any() else "Unseen"


def main(exams: str, bundle: str = "sasnet") -> None:
    pipeline = Pipeline(bundle)
    found = [each for seed, exam in enumerate(find_exams(exams)) for each in outcomes(pipeline, exam, seed)]
    for outcome in sorted(set(found)):
        print(f"{outcome}: {found.count(outcome)} of {len(found)}")


if __name__ == "__main__":
    fire.Fire(main)
