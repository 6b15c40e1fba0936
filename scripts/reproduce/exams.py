"""Train the shipped weights for exams, and measure the figures in their model cards.

    python -m scripts.reproduce.exams train DATA START RUNS   train both bundles; run it again to carry on after a stop
    python -m scripts.reproduce.exams ship DATA RUNS BUNDLE   copy those weights into bundles/, and calibrate them
    python -m scripts.reproduce.exams calibrate DATA BUNDLE   calibrate the shipped weights again
    python -m scripts.reproduce.exams score DATA BUNDLE...    score the shipped weights, and rewrite the card's results
    python -m scripts.reproduce.exams paper BRATS RUNS        train and score sasnet_2d on the paper's kind of split

DATA holds brats, flair, raw and notumour, as docs/exams-split.csv names them. START is the folder bundles of release
0.1.0, whose weights were trained from scratch on the exams in docs/brats-split.csv. BRATS holds those.
"""

from __future__ import annotations

import functools
import sys
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import cast

import fire
import numpy as np

import brainbundles
from brainbundles.core.catalog import CALIBRATION
from brainbundles.core.splits import complete_split, declared_split, write_split
from brainbundles.core.tables import read_table, write_table
from brainbundles.core.types import Config
from brainbundles.engines.pipeline import Pipeline
from brainbundles.engines.runs import train_or_resume
from brainbundles.exams.quality.cores import usual_least_core
from brainbundles.exams.quality.fitting import Trial, fit_calibration, trials
from brainbundles.exams.quantising import quantise
from brainbundles.exams.reading.exam import Exam
from brainbundles.exams.reading.layouts import find_exams
from brainbundles.exams.reports.scores import Scores
from brainbundles.exams.task import GLIOMA
from brainbundles.exams.training.cache import known_regions
from brainbundles.exams.training.datasets import labelled_exams
from scripts.configs.write import BUNDLES
from scripts.reproduce import publishing
from scripts.reproduce import trust as measure_trust
from scripts.reproduce.publishing import DOCS, publish, record
from scripts.reproduce.write_results import CLASSES, PAPER_DICE

REGIONS = GLIOMA.region_names
SPLIT = DOCS / "brats-split.csv"
SETS = ("notumour/train", "notumour/val", "raw/val", "raw/train", "brats/train", "brats/val", "flair/train")
TESTS = ("brats/test", "raw/test")
# The shipped weights learnt from thick slices that were interpolated linearly.
FINE_TUNING: Config = {"allow_missing": True, "calibrate": False, "preprocessing#transforms#6#sharp": False}
_FIRST = {"learning_rate": 0.002, "val_interval": 8}
_SECOND = {"learning_rate": 0.0015, "frozen_norms": 1.0, "val_interval": 3}
# Each stage starts from the one before. Small patches learn faster, and large ones then teach the context.
STAGES: dict[str, list[Config]] = {
    "sasnet": [_FIRST | {"epochs": 16, "patch_size": [56] * 3, "batch_size": 5}, _SECOND | {"epochs": 3}],
    "sasnet_2d": [_FIRST | {"epochs": 8}],
}
PAPER_PIXEL_ACCURACY = 0.9923
PAPERS_WAY = {"slice_axes": [0], "val_fraction": 0.0, "epochs": 16}


def train(data: str, start: str, runs: str) -> None:
    """The test exams are left out, so that training shows no score on them."""
    for name, stages in STAGES.items():
        weights, sets = Path(start, name), [Path(data, each) for each in SETS]
        for number, stage in enumerate(stages, 1):
            run = Path(runs, name if number == len(stages) else f"{name}_stage_{number}")
            settings = FINE_TUNING | stage | {"init": weights, "cache_dir": Path(runs, "cache")}
            weights = train_or_resume(name, sets, run, **settings).bundle


def exam_trials(bundle: str | Path, exams: Iterable[Exam]) -> Iterator[Iterator[Trial]]:
    """Predict each exam as `predict` does: whole, and then from subsets of its sequences."""
    pipeline = Pipeline(bundle, allow_missing=True)
    predict = functools.partial(pipeline.evaluator.inferer, network=pipeline.evaluator.network.eval())
    for seed, exam in enumerate(exams):
        case = pipeline.preprocessing({"exam": exam, "with_truth": True})
        yield trials(case["image"].numpy(), case["label"].numpy(), np.array(known_regions(case)), GLIOMA, predict, seed)


def calibrate(data: str, name: str) -> None:
    masks = (exam.mask_file().read().labels for exam in find_exams(Path(data, "brats/train")))
    voxels = ([int(np.isin(mask, each.labels, kind="sort").sum()) for each in GLIOMA.regions] for mask in masks)
    exams = labelled_exams([Path(data, each) for each in SETS if each.endswith("val")], None).values()
    held_out = [list(each) for each in exam_trials(name, exams)]
    fit_calibration(held_out, GLIOMA, 0.001, usual_least_core(voxels, GLIOMA)).write(BUNDLES / name)


def ship(data: str, runs: str, name: str) -> None:
    (BUNDLES / name / CALIBRATION).unlink(missing_ok=True)
    publishing.ship(runs, name)
    if not quantise(name, Path(data, "brats/train")):
        sys.exit(f"{name} would not keep its masks in int8.")
    calibrate(data, name)
    used = read_table(Path(runs, name, "split.csv"), ["case", "split"]).values()
    tests = ({"case": case, "split": "test"} for case in labelled_exams([Path(data, each) for each in TESTS], None))
    write_table(DOCS / "exams-split.csv", ["case", "split"], sorted([*used, *tests], key=lambda row: row["case"]))


def exams_in(brats: str | Path, *splits: str) -> list[Exam]:
    exams = {exam.case: exam for exam in find_exams(brats)}
    return [exams[case] for case, row in declared_split(list(exams), SPLIT).items() if row.split in splits]


def results(full: Scores, flagged: dict[str, Scores], trust: str) -> str:
    summary = full.summary
    metrics = [
        ("Dice", "dice", ".3f"),
        ("HD95, mm", "hd95", ".1f"),
        ("Lesion-wise Dice", "lesion_dice", ".3f"),
        ("Lesion-wise HD95, mm", "lesion_hd95", ".1f"),
    ]
    return "\n".join(
        [
            f"Mean Dice over the three regions is **{summary['dice_mean']:.3f}** on BraTS's test split: "
            f"{summary['dice_mean'].patients} patients, unseen in training and validation. "
            "Brackets hold 95% bootstrap intervals over patients.",
            "",
            "| | Whole tumour | Core | Enhancing |\n|---|---|---|---|",
            *(
                f"| {title} | {' | '.join(format(summary[f'{metric}_{region}'], spec) for region in REGIONS)} |"
                for title, metric, spec in metrics
            ),
            f"| Cases with an empty mask | {' | '.join(str(full.empty_masks(region)) for region in REGIONS)} |",
            *(
                f"| Dice with `--{flag}` | {' | '.join(format(scores.summary[f'dice_{r}'], '.3f') for r in REGIONS)} |"
                for flag, scores in flagged.items()
            ),
            "",
            trust,
            "",
            "| By class | The paper's claim | Ours, on unseen patients |\n|---|---|---|",
            *(f"| Dice, {name} | {PAPER_DICE[name]:.3f} | {summary[f'dice_{name}']:.3f} |" for name in CLASSES),
            f"| Pixel accuracy | {PAPER_PIXEL_ACCURACY:.3f} | {summary['pixel_accuracy']:.3f} |",
        ]
    )


def evaluate(name: str, data: str, **settings: object) -> Scores:
    with tempfile.TemporaryDirectory() as scratch:
        return cast(Scores, brainbundles.evaluate(name, Path(data, TESTS[0]), output_dir=scratch, **settings))


def score(data: str, *names: str) -> None:
    for name in names:
        full, trust = evaluate(name, data), measure_trust.report(list(measure_trust.results(name, Path(data), "test")))
        flags = ("crf", "careful") if name == "sasnet" else ("crf",)  # --careful averages the same two for both
        text = results(full, {flag: evaluate(name, data, **{flag: True}) for flag in flags}, trust)
        dice = full.summary["dice_mean"]
        figures = {"mean_dice": dice.mean, "low": dice.low, "high": dice.high}
        classes = {each: f"{full.summary[f'dice_{each}']:.3f}" for each in CLASSES[1:]}
        publish(name, text, {"split": "test", "patients": dice.patients, **figures}, **classes)


def paper(brats: str, runs: str) -> None:
    """Our test patients take no part, so this split is drawn from the others."""
    rows = declared_split([exam.case for exam in find_exams(brats)], SPLIT)
    cases = Path(runs, "papers-way.csv")
    others = {case: row._replace(split=None) for case, row in rows.items() if row.split != "test"}
    write_split(cases, complete_split(others, val_fraction=0.0, test_fraction=0.2, seed=0))
    scores = train_or_resume("sasnet_2d", brats, Path(runs, "papers_way"), split_file=cases, **PAPERS_WAY).test
    assert scores is not None
    classes = {each: f"{scores.summary[f'dice_{each}']:.3f}" for each in CLASSES[1:]}
    record("papers_way", "sasnet_2d", {"patients": scores.summary["dice_mean"].patients, **classes})


if __name__ == "__main__":
    fire.Fire({"train": train, "ship": ship, "calibrate": calibrate, "score": score, "paper": paper})
