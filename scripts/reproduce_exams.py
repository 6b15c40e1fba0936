"""Train the shipped weights for exams, and measure the figures in their model cards.

    python scripts/reproduce_exams.py train BRATS RUNS      train both bundles; run it again to carry on after a stop
    python scripts/reproduce_exams.py ship RUNS BUNDLE...   copy those weights into bundles/
    python scripts/reproduce_exams.py score BRATS           score the shipped weights, and rewrite the cards' results
    python scripts/reproduce_exams.py paper BRATS RUNS      train and score sasnet_2d on the paper's kind of split

BRATS holds the exams that docs/brats-split.csv names.
"""

from __future__ import annotations

import tempfile
from pathlib import Path
from typing import Any

import fire
from publishing import DOCS, publish, record, ship
from templates.exams import RECIPES
from write_results import CLASSES, PAPER_DICE

import brainbundles
from brainbundles.core.splits import complete_split, declared_split, write_split
from brainbundles.engines.runs import train_or_resume
from brainbundles.exams.reading.exam import Exam
from brainbundles.exams.reading.layouts import find_exams
from brainbundles.exams.reports.scores import Scores
from brainbundles.exams.task import GLIOMA

REGIONS = GLIOMA.region_names
SPLIT = DOCS / "brats-split.csv"
# Weights inflated from 2D have more to learn than weights that are fine-tuned.
INFLATED_LEARNING_RATE = 0.003
PAPER_PIXEL_ACCURACY = 0.9923
PAPERS_WAY = {"slice_axes": [0], "val_fraction": 0.0, "epochs": 16}


def train(brats: str, runs: str) -> None:
    first = train_or_resume("sasnet_2d", brats, Path(runs, "sasnet_2d"), split_file=SPLIT).bundle
    start = {"init": first, "learning_rate": INFLATED_LEARNING_RATE}
    train_or_resume("sasnet", brats, Path(runs, "sasnet"), split_file=SPLIT, **start)


def exams_in(brats: str | Path, *splits: str) -> list[Exam]:
    exams = {exam.case: exam for exam in find_exams(brats)}
    return [exams[case] for case, row in declared_split(list(exams), SPLIT).items() if row.split in splits]


def flair_alone(name: str, brats: str, scratch: Path) -> Any:
    for exam in exams_in(brats, "test"):
        (folder := scratch / "flair" / exam.case).mkdir(parents=True)
        for path in (exam.path("flair"), exam.mask_file().path):
            (folder / path.name).symlink_to(path)
    return brainbundles.evaluate(name, scratch / "flair", allow_missing=True, output_dir=scratch / "flair-scores")


def results(full: Scores, flair: Scores, crf: Scores) -> str:
    summary = full.summary
    metrics = [
        ("Dice", "dice", ".3f"),
        ("HD95, mm", "hd95", ".1f"),
        ("Lesion-wise Dice", "lesion_dice", ".3f"),
        ("Lesion-wise HD95, mm", "lesion_hd95", ".1f"),
    ]
    return "\n".join(
        [
            f"Mean Dice over the three regions is **{summary['dice_mean']:.3f}** on the test split: "
            f"{summary['dice_mean'].patients} patients, unseen in training and validation. "
            "Brackets hold 95% bootstrap intervals over patients.",
            "",
            "| | Whole tumour | Core | Enhancing |\n|---|---|---|---|",
            *(
                f"| {title} | {' | '.join(format(summary[f'{metric}_{region}'], spec) for region in REGIONS)} |"
                for title, metric, spec in metrics
            ),
            f"| Cases with an empty mask | {' | '.join(str(full.empty_masks(region)) for region in REGIONS)} |",
            f"| Dice from FLAIR alone | {flair.summary['dice_wt']:.3f} | | |",
            f"| Dice with `--crf` | {' | '.join(format(crf.summary[f'dice_{each}'], '.3f') for each in REGIONS)} |",
            "",
            "| By class | The paper's claim | Ours, on unseen patients |\n|---|---|---|",
            *(f"| Dice, {name} | {PAPER_DICE[name]:.3f} | {summary[f'dice_{name}']:.3f} |" for name in CLASSES),
            f"| Pixel accuracy | {PAPER_PIXEL_ACCURACY:.3f} | {summary['pixel_accuracy']:.3f} |",
        ]
    )


def score(brats: str) -> None:
    for name in RECIPES:
        with tempfile.TemporaryDirectory() as scratch:
            full: Any = brainbundles.evaluate(name, brats, split_file=SPLIT, output_dir=Path(scratch, "scores"))
            crf: Any = brainbundles.evaluate(name, brats, split_file=SPLIT, output_dir=Path(scratch, "crf"), crf=True)
            text = results(full, flair_alone(name, brats, Path(scratch)), crf)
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
    scores: Any = train_or_resume("sasnet_2d", brats, Path(runs, "papers_way"), split_file=cases, **PAPERS_WAY).test
    classes = {each: f"{scores.summary[f'dice_{each}']:.3f}" for each in CLASSES[1:]}
    record("papers_way", "sasnet_2d", {"patients": scores.summary["dice_mean"].patients, **classes})


if __name__ == "__main__":
    fire.Fire({"train": train, "ship": ship, "score": score, "paper": paper})
