"""Train the shipped weights for slices, and measure the figures in their model card.

    python scripts/reproduce_slices.py train DATA RUNS      train; run it again to carry on after a stop
    python scripts/reproduce_slices.py ship RUNS saetcn     copy those weights into bundles/
    python scripts/reproduce_slices.py score DATA RUNS      score the shipped weights, and rewrite the card's results

DATA holds the folders kaggle, sartaj, br35h and figshare, as docs/slices-split.csv names them, and brats, with the
exams that docs/brats-split.csv names. `score` also trains a second model in RUNS, on the paper's kind of split.
"""

from __future__ import annotations

import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import fire
from cut_slices import cut_slices
from publishing import DOCS, publish, ship, train_or_resume
from reproduce_exams import SPLIT as EXAM_SPLIT

import brainbundles
from brainbundles.data.layouts import find_exams
from brainbundles.data.slices import find_slices, with_split_file
from brainbundles.data.splits import declared_split
from brainbundles.data.tables import write_table
from brainbundles.progress import progress_bar
from brainbundles.reports.class_scores import ClassScores

NAME = "saetcn"
SPLIT = DOCS / "slices-split.csv"
SETS = {"kaggle": "Kaggle", "figshare": "Figshare", "sartaj": "SARTAJ", "br35h": "Br35H"}
COLUMNS = ("file", "label", "patient", "group", "split", "mask")
PAPER_ACCURACY = 0.9938
PAPER_SPLIT_EPOCHS = 8


def public_rows(data: Path, splits: Sequence[str]) -> Iterator[dict[str, Any]]:
    for name in SETS:
        for entry in with_split_file(find_slices(data / name), SPLIT, data / name):
            if entry.split in splits:
                yield vars(entry) | {"file": entry.source}


def brats_rows(data: Path, splits: Sequence[str], folder: Path) -> Iterator[dict[str, Any]]:
    exams = {exam.case: exam for exam in find_exams(data / "brats")}
    rows = sorted(declared_split(list(exams), EXAM_SPLIT).items())
    for seed, (case, row) in enumerate(progress_bar("Cutting", len(rows), rows)):
        if row.split in splits:
            yield from (cut | row._asdict() for cut in cut_slices(exams[case], folder / row.patient, seed))


def train(data: str, runs: str) -> None:
    root, table, splits = Path(data).resolve(), Path(runs, "slices.csv").resolve(), ("train", "val")
    if not table.exists():
        write_table(table, COLUMNS, [*public_rows(root, splits), *brats_rows(root, splits, table.with_name("cut"))])
    train_or_resume(NAME, table, Path(runs, NAME))


def results(sets: dict[str, ClassScores], by_file: ClassScores) -> str:
    kaggle = sets["Kaggle"]
    columns = ("accuracy", "tumours_cleared", "healthy_called_tumour", "unfamiliar")

    def size(scores: ClassScores) -> str:
        return f"{len(scores.scored)} in {scores.summary['accuracy'].patients}"

    def cell(scores: ClassScores, name: str) -> str:
        return format(scores.summary[name], ".3f") if name in scores.summary else ""

    return "\n".join(
        [
            "| Kaggle | Slices, in groups | Accuracy |\n|---|---|---|",
            f"| The paper's claim | | {PAPER_ACCURACY:.3f} |",
            f"| Ours on the paper's kind of split | {len(by_file.scored)} | {cell(by_file, 'accuracy')} |",
            f"| **Ours on unseen groups**: the test split | {size(kaggle)} | **{cell(kaggle, 'accuracy')}** |",
            "",
            f"On those unseen groups, the calibration error is {cell(kaggle, 'calibration_error')}, and recall is "
            + ", ".join(f"{cell(kaggle, f'recall[{name}]')} for `{name}`" for name in kaggle.classes)
            + ".",
            "",
            "| Test split of | Slices, in groups | Accuracy | Tumours cleared | Healthy called a tumour | Unfamiliar |",
            "|---|---|---|---|---|---|",
            *(
                f"| {title} | {size(scores)} | {' | '.join(cell(scores, name) for name in columns)} |"
                for title, scores in sets.items()
            ),
        ]
    )


def score(data: str, runs: str) -> None:
    root = Path(data).resolve()
    sets: dict[str, Any] = {}
    with tempfile.TemporaryDirectory() as scratch:
        write_table(table := Path(scratch, "cut.csv"), COLUMNS, brats_rows(root, ["test"], Path(scratch, "cut")))
        inputs = {title: (root / name, SPLIT) for name, title in SETS.items()} | {"BraTS, cut": (table, table)}
        for title, (slices, split) in inputs.items():
            sets[title] = brainbundles.evaluate(NAME, slices, split_file=split, output_dir=Path(scratch, title))
    leaky = {"grouping": False, "use_folders": False, "val_fraction": 0.0, "test_fraction": 0.2}
    by_file = train_or_resume(NAME, root / "kaggle", Path(runs, "by_file"), epochs=PAPER_SPLIT_EPOCHS, **leaky).test
    assert isinstance(by_file, ClassScores)
    accuracy = sets["Kaggle"].summary["accuracy"]
    figures = {"accuracy": accuracy.mean, "low": accuracy.low, "high": accuracy.high}
    publish(
        NAME,
        results(sets, by_file),
        {"split": "test", "slices": accuracy.cases, "groups": accuracy.patients, **figures},
    )


if __name__ == "__main__":
    fire.Fire({"train": train, "ship": ship, "score": score})
