"""Train the shipped weights for slices, and measure the figures in their model cards.

    python -m scripts.reproduce.slices train DATA RUNS BUNDLE...   train; run it again to carry on after a stop
    python -m scripts.reproduce.slices ship RUNS BUNDLE...         copy those weights into bundles/
    python -m scripts.reproduce.slices score DATA RUNS BUNDLE...   score the shipped weights, and rewrite the results

DATA holds the folders kaggle, sartaj, br35h and figshare, as docs/slices-split.csv names them, and brats, with the
exams that docs/brats-split.csv names. `score` also trains a second model in RUNS, on the paper's kind of split.
"""

from __future__ import annotations

import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import fire

import brainbundles
from brainbundles.core.progress import progress_bar
from brainbundles.core.splits import declared_split
from brainbundles.core.tables import write_table
from brainbundles.engines.runs import train_or_resume
from brainbundles.exams.reading.layouts import find_exams
from brainbundles.slices.classes import ANY_TUMOUR, HEALTHY
from brainbundles.slices.reading.layouts import find_slices, with_split_file
from brainbundles.slices.reports.scores import TITLES, ClassScores
from scripts.configs.slice_recipes import RECIPES
from scripts.reproduce.cut_slices import cut_slices
from scripts.reproduce.exams import SPLIT as EXAM_SPLIT
from scripts.reproduce.publishing import DOCS, publish, ship

SPLIT = DOCS / "slices-split.csv"
SETS = {"Kaggle": "kaggle", "Figshare": "figshare", "SARTAJ": "sartaj", "Br35H": "br35h"}
COLUMNS = ("file", "label", "patient", "group", "split", "mask")
BY_FILE = {"grouping": False, "use_folders": False, "val_fraction": 0.0, "test_fraction": 0.2, "epochs": 4}


class Paper(NamedTuple):
    """A paper's accuracy, its `folder` and split, and the set and the `variants` that we score on unseen groups."""

    claim: float
    split: str
    folder: str
    changes: dict[str, Any]
    unseen: str = "Kaggle"
    variants: Sequence[dict[str, Any]] = ()


PAPERS = {
    "saetcn": Paper(0.9938, "Kaggle, 80/20 by file", "kaggle", {}),
    "btcnn": Paper(0.9606, "Kaggle, 80/20 by file", "kaggle", {}),
    "pcnn_svm": Paper(
        0.961,
        "SARTAJ's Training folder, 80/20 by file",
        "sartaj/Training",
        {},
        variants=[{"head": "softmax"}, {"head": "knn"}],
    ),
    "ivgg": Paper(
        0.9895,
        "Kaggle's gliomas against its healthy slices, 70/30 by file",
        "kaggle",
        {"omit": ["meningioma", "pituitary", ANY_TUMOUR], "test_fraction": 0.3, "epochs": 1},
    ),
    "crf_resnet_xgb": Paper(
        0.9956,
        "Figshare, 80/20 by slice",
        "figshare",
        {"epochs": 2},
        "Figshare",
        [{"crf": False}, {"head": "xgboost"}, {"head": "softmax"}],
    ),
}


def public_rows(data: Path, splits: Sequence[str]) -> Iterator[dict[str, Any]]:
    for name in SETS.values():
        for entry in with_split_file(find_slices(data / name), SPLIT, data / name):
            if entry.split in splits:
                yield vars(entry) | {"file": entry.source}


def brats_rows(data: Path, splits: Sequence[str], folder: Path) -> Iterator[dict[str, Any]]:
    exams = {exam.case: exam for exam in find_exams(data / "brats")}
    rows = sorted(declared_split(list(exams), EXAM_SPLIT).items())
    for seed, (case, row) in enumerate(progress_bar("Cutting", len(rows), rows)):
        if row.split in splits:
            yield from (cut | row._asdict() for cut in cut_slices(exams[case], folder / row.patient, seed))


def table(data: Path, path: Path, splits: Sequence[str], *, public: bool, brats: bool) -> Path:
    if not path.exists():
        rows = list(public_rows(data, splits)) if public else []
        write_table(path, COLUMNS, [*rows, *(brats_rows(data, splits, path.with_name("cut")) if brats else [])])
    return path


def train(data: str, runs: str, *names: str) -> None:
    """The test rows are left out, so that training shows no score on them."""
    for name in names:
        brats = HEALTHY in RECIPES[name].classes
        path = Path(runs, "slices.csv" if brats else "public.csv").resolve()
        slices = table(Path(data).resolve(), path, ("train", "val"), public=True, brats=brats)
        train_or_resume(name, slices, Path(runs, name))


def by_file(data: str, runs: str, name: str) -> Any:
    paper = PAPERS[name]
    return train_or_resume(
        name, Path(data, paper.folder), Path(runs, f"{name}_by_file"), **BY_FILE | paper.changes
    ).test


def results(paper: Paper, leaky: ClassScores, sets: dict[str, ClassScores], variants: dict[str, ClassScores]) -> str:
    def size(scores: ClassScores) -> str:
        return f"{len(scores.scored)} in {scores.summary['accuracy'].patients}"

    def cell(scores: ClassScores, name: str) -> str:
        return format(scores.summary[name], ".3f") if name in scores.summary else ""

    unseen, rows = sets[paper.unseen], sets | variants
    columns = ("accuracy", "dice", "tumours_cleared", "tumours_unfamiliar", "healthy_called_tumour")
    shown = [name for name in columns if any(name in scores.summary for scores in rows.values())]
    recalls = ", ".join(f"{cell(unseen, f'recall[{name}]')} for `{name}`" for name in unseen.classes)
    return "\n".join(
        [
            "| | Slices, in groups | Accuracy |\n|---|---|---|",
            f"| The paper's claim | | {paper.claim:.3f} |",
            f"| Ours, the paper's way: {paper.split} | {len(leaky.scored)} | {cell(leaky, 'accuracy')} |",
            f"| **Ours on unseen groups**: {paper.unseen} test | {size(unseen)} | **{cell(unseen, 'accuracy')}** |",
            "",
            f"On unseen groups, the calibration error is {cell(unseen, 'calibration_error')}.\nRecall is {recalls}.",
            "",
            f"| Test rows of | Slices, in groups | {' | '.join(map(TITLES.__getitem__, shown))} |",
            f"|---|---|{'---|' * len(shown)}",
            *(
                f"| {title} | {size(scores)} | {' | '.join(cell(scores, name) for name in shown)} |"
                for title, scores in rows.items()
            ),
        ]
    )


def evaluate(name: str, slices: Path, split_file: Path, **settings: Any) -> Any:
    with tempfile.TemporaryDirectory() as scratch:
        return brainbundles.evaluate(name, slices, split_file=split_file, output_dir=scratch, **settings)


def score(data: str, runs: str, *names: str) -> None:
    root = Path(data).resolve()
    for name in names:
        paper, screens = PAPERS[name], HEALTHY in RECIPES[name].classes
        titles = ("Kaggle", "Figshare", "Br35H") if screens else (paper.unseen,)
        sets = {title: evaluate(name, root / SETS[title], SPLIT) for title in titles}
        if screens:
            cut = table(root, Path(runs, "brats-test.csv").resolve(), ["test"], public=False, brats=True)
            sets["BraTS, cut into slices"] = evaluate(name, cut, cut)
        variants = {}
        for settings in paper.variants:
            flags = " ".join(f"--{key} {str(value).lower()}" for key, value in settings.items())
            variants[f"{paper.unseen}, `{flags}`"] = evaluate(name, root / SETS[paper.unseen], SPLIT, **settings)
        accuracy = sets[paper.unseen].summary["accuracy"]
        figures = {"accuracy": accuracy.mean, "low": accuracy.low, "high": accuracy.high}
        headline = {"split": f"{paper.unseen} test", "slices": accuracy.cases, "groups": accuracy.patients, **figures}
        leaky = by_file(data, runs, name)
        beside = {"claim": f"{paper.claim:.3f}", "split": paper.split, "by_file": f"{leaky.summary['accuracy']:.3f}"}
        publish(name, results(paper, leaky, sets, variants), headline, **beside)


if __name__ == "__main__":
    fire.Fire({"train": train, "ship": ship, "score": score})
