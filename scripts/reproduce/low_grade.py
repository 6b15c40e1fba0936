"""Cross-validate on BraTS's low-grade exams, of which the validation split has only two and the test split none.

    python -m scripts.reproduce.low_grade DATA START RUNS

DATA and START are as for scripts.reproduce.exams. Each fold fine-tunes sasnet briefly, without three of the six such
exams that the weights in START never saw. Run it again to carry on after a stop.
"""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

import fire
import numpy as np

from brainbundles.core.splits import Assignment, declared_split, write_split
from brainbundles.core.types import Config
from brainbundles.engines.runs import train_or_resume
from brainbundles.exams.quality.cores import with_least_core
from brainbundles.exams.quality.fitting import Trial, outcome
from brainbundles.exams.quality.specks import SpeckFilter
from brainbundles.exams.task import GLIOMA
from brainbundles.exams.training.datasets import labelled_exams
from scripts.reproduce.exams import FINE_TUNING, SETS, exam_trials
from scripts.reproduce.write_results import table

FOLDS = [[f"BraTS2021_0{number}" for number in fold] for fold in ((1476, 1477, 1479), (1478, 1480, 1483))]
BRIEF: Config = {
    "epochs": 2,
    "learning_rate": 0.0015,
    "patch_size": [72] * 3,
    "frozen_norms": 1.0,
    "preprocessing#transforms#6#sharp": True,
    "validate#dataset#data": [],
}
LEAST_CORES = (0.0, 0.25, 0.38, 0.5, 0.6)


def held_out(data: str, start: str, runs: str) -> Iterator[Trial]:
    sets = [Path(data, each) for each in SETS]
    exams = labelled_exams(sets, None)
    for number, fold in enumerate(FOLDS, 1):
        rows = declared_split(list(exams), None).items()
        split = {case: Assignment(row.patient, "val" if Path(case).name in fold else "train") for case, row in rows}
        write_split(listing := Path(runs, f"low_grade_{number}.csv"), split)
        settings = FINE_TUNING | BRIEF | {"init": Path(start, "sasnet"), "cache_dir": Path(runs, "cache")}
        run = train_or_resume("sasnet", sets, listing.with_suffix(""), split_file=listing, **settings)
        yield from map(
            next, exam_trials(run.bundle, [exams[case] for case, row in split.items() if row.split == "val"])
        )


def main(data: str, start: str, runs: str) -> None:
    found, rows = list(held_out(data, start, runs)), []
    for share in LEAST_CORES:
        widened = (each._replace(logits=with_least_core(each.logits, share)[0]) for each in found)
        dices = np.array([outcome(each, SpeckFilter(), GLIOMA, 0.001).dices for each in widened])
        rows.append([share, *(f"{value:.3f}" for value in (*dices.mean(0), dices.mean()))])
    print(table(["`least_core`", *(region.title for region in GLIOMA.regions), "Mean"], rows))


if __name__ == "__main__":
    fire.Fire(main)
