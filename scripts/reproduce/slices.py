"""Train the shipped weights for slices, and measure the figures in their model cards.

    python -m scripts.reproduce.slices train DATA START RUNS BUNDLE...   train; run it again to carry on after a stop
    python -m scripts.reproduce.slices ship RUNS BUNDLE...               copy those weights into bundles/
    python -m scripts.reproduce.slices score DATA RUNS BUNDLE...         score those weights, and rewrite the cards
    python -m scripts.reproduce.slices paper DATA RUNS BUNDLE...         train and score on the paper's kind of split

DATA holds the folders kaggle, sartaj, br35h and figshare, as docs/slices-split.csv names them, brats, with the exams
of docs/brats-split.csv, and raw and notumour, as docs/exams-split.csv names them. START is the folder bundles of
release 0.1.0, whose weights were trained from scratch on the public sets and BraTS. The teacher needs
`transformers`, and downloads facebook/dinov2-small.
"""

from __future__ import annotations

import functools
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import fire

import brainbundles
from brainbundles.core.files import read_json
from brainbundles.core.intervals import Estimate, estimate
from brainbundles.core.types import Overrides
from brainbundles.engines.runs import train_or_resume
from brainbundles.slices.classes import ANY_TUMOUR, HEALTHY
from brainbundles.slices.reading.layouts import find_slices
from brainbundles.slices.reports.scores import TITLES, ClassScores
from scripts.configs.slice_recipes import RECIPES
from scripts.configs.write import RESULTS
from scripts.reproduce.cutting.tables import (
    SETS,
    SPLIT,
    brats_rows,
    halves_rows,
    head_rows,
    public_rows,
    table,
    unmasked_head_rows,
)
from scripts.reproduce.publishing import publish, ship
from scripts.reproduce.teacher import TEACHER

BY_FILE = {"grouping": False, "use_folders": False, "val_fraction": 0.0, "test_fraction": 0.2, "epochs": 4}
# `keep` was chosen on the validation rows. More of the starting weights clears fewer tumours, and raises more alarms.
FINE_TUNING: dict[str, Overrides] = {
    "saetcn": {"epochs": 14, "mask_weight": 2, "keep": 0.3},
    "btcnn": {"epochs": 9, "mask_weight": 2, "keep": 0.15},
    "pcnn_svm": {"epochs": 7, "mask_weight": 2, "keep": 0.3},
    "ivgg": {"epochs": 9, "mask_weight": 2, "keep": 0.3},
    "crf_resnet_xgb": {"epochs": 9, "mask_weight": 3, "keep": 0.3, "learning_rate": 0.002},
}
# These then learn from the teacher. Each of its answers costs as much as a dozen slices of their own training.
DISTILLED = ("saetcn", "btcnn", "pcnn_svm")
DISTILLING: Overrides = {"epochs": 1, "steps_per_epoch": 420, "mask_weight": 2, "keep": 0.6}
# Some cut slices show only a neck or the top of a skull. A limit that let those through would pass photographs too.
FAMILIAR = {"head_fitter#familiar": 0.94}
HEADS = "Real heads, T1c"


class Paper(NamedTuple):
    """A paper's accuracy, its `folder` and split, and the set and the `variants` that we score on unseen groups."""

    claim: float
    split: str
    folder: str
    changes: Overrides
    unseen: str = "Kaggle"
    variants: Sequence[Overrides] = ()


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
        {"epochs": 2, "omit": [HEALTHY, ANY_TUMOUR]},
        "Figshare",
        [{"crf": False}, {"head": "xgboost"}, {"head": "softmax"}],
    ),
}


def _stage(name: str, slices: Path, run: Path, settings: Overrides) -> Path:
    shared = {"cache_dir": run.with_name("cache"), "val_interval": settings["epochs"], **FAMILIAR}
    return train_or_resume(name, slices, run, **shared, **settings).bundle


def train(data: str, start: str, runs: str, *names: str) -> None:
    """The test rows are left out, so that training shows no score on them."""
    for name in names:
        # BraTS and TCGA outline their tumours by other rules than Figshare, whose masks crf_resnet_xgb is judged by.
        strict = name == "crf_resnet_xgb"
        path = Path(runs, "figshare-masks.csv" if strict else "slices.csv").resolve()
        cut = [unmasked_head_rows] if strict else [brats_rows, head_rows]
        table(Path(data).resolve(), path, ("train", "val"), [public_rows, halves_rows, *cut])
        run = f"{name}_untaught" if name in DISTILLED else name
        tuned = _stage(name, path, Path(runs, run), {"init": Path(start, name), **FINE_TUNING[name]})
        if name in DISTILLED:
            teacher = _stage("saetcn", path, Path(runs, "teacher"), TEACHER)
            _stage(name, path, Path(runs, name), {"init": tuned, "teacher": teacher, **DISTILLING})


def results(
    paper: Paper, by_file: str, sets: dict[str, ClassScores], variants: dict[str, ClassScores], flagged: Estimate
) -> str:
    def size(scores: ClassScores) -> str:
        return f"{len(scores.scored)} in {scores.summary['accuracy'].patients}"

    def cell(scores: ClassScores, name: str) -> str:
        return format(scores.summary[name], ".3f") if name in scores.summary else ""

    def lines(rows: dict[str, ClassScores], *columns: str) -> list[str]:
        shown = [name for name in columns if any(name in scores.summary for scores in rows.values())]
        return [
            f"| Test rows of | Slices, in groups | {' | '.join(map(TITLES.__getitem__, shown))} |",
            f"|---|---|{'---|' * len(shown)}",
            *(
                f"| {title} | {size(scores)} | {' | '.join(cell(scores, name) for name in shown)} |"
                for title, scores in rows.items()
            ),
        ]

    unseen = sets[paper.unseen]
    recalls = ", ".join(
        f"{cell(unseen, name)} for `{each}`" for each in unseen.classes if (name := f"recall[{each}]") in unseen.summary
    )
    return "\n".join(
        [
            "| | Accuracy |\n|---|---|",
            f"| The paper's claim | {paper.claim:.3f} |",
            f"| Ours, the paper's way: {paper.split} | {by_file} |",
            f"| **Ours on unseen groups**: {paper.unseen} test | **{cell(unseen, 'accuracy')}** |",
            "",
            f"On unseen groups, the calibration error is {cell(unseen, 'calibration_error')}.\nRecall is {recalls}.",
            "",
            f"**False alarms on real heads**: {cell(sets[HEADS], 'healthy_called_tumour')} of the tumour-free slices "
            "of unseen contrast-enhanced heads come back `ok` with a tumour.",
            f"Of all {flagged.cases} slices of those heads, with those at a tumour's edge, {flagged:.3f} are flagged.",
            "",
            *lines(sets | variants, "accuracy", "accuracy_when_ok", "flagged", "dice"),
            "",
            *lines(sets, "tumours_cleared", "tumours_flagged", "healthy_called_tumour"),
        ]
    )


def class_scores(scores: object) -> ClassScores:
    assert isinstance(scores, ClassScores)
    return scores


def evaluate(name: str, slices: Path, split_file: Path, **settings: object) -> ClassScores:
    with tempfile.TemporaryDirectory() as scratch:
        return class_scores(brainbundles.evaluate(name, slices, split_file=split_file, output_dir=scratch, **settings))


def score_heads(name: str, heads: Path) -> tuple[ClassScores, Estimate]:
    """Return the scores on the labelled slices, and the share of all that is flagged. No patient is left out."""
    listed = {str(each.source): each for each in find_slices(heads)}
    with tempfile.TemporaryDirectory() as scratch:
        rows = [
            row | {"truth": each.label, "group": each.patient}
            for row in brainbundles.predict(heads, name, scratch)
            for each in [listed[str(row["source"])]]
        ]
    flagged = estimate([row["status"] != "ok" for row in rows], [str(row["group"]) for row in rows])
    return ClassScores([row for row in rows if row["truth"]], "test", RECIPES[name].classes), flagged


def score(data: str, runs: str, *names: str) -> None:
    root = Path(data).resolve()
    brats = table(root, Path(runs, "brats-test.csv").resolve(), ["test"], [brats_rows])
    heads = table(root, Path(runs, "heads-test.csv").resolve(), ["test"], [functools.partial(head_rows, sets=["raw"])])
    for name in names:
        paper, stored = PAPERS[name], read_json(RESULTS)["bundles"][name]
        sets = {title: evaluate(name, root / SETS[title], SPLIT) for title in ("Kaggle", "Figshare", "Br35H")}
        sets[HEADS], flagged = score_heads(name, heads)
        sets["BraTS, cut into slices"] = evaluate(name, brats, brats)
        variants = {}
        for settings in paper.variants:
            flags = " ".join(f"--{key} {str(value).lower()}" for key, value in settings.items())
            variants[f"{paper.unseen}, `{flags}`"] = evaluate(name, root / SETS[paper.unseen], SPLIT, **settings)
        accuracy = sets[paper.unseen].summary["accuracy"]
        figures = {"accuracy": accuracy.mean, "low": accuracy.low, "high": accuracy.high}
        headline = {"split": f"{paper.unseen} test", "slices": accuracy.cases, "groups": accuracy.patients, **figures}
        beside = {"claim": f"{paper.claim:.3f}", "split": paper.split, "by_file": stored["by_file"]}
        publish(name, results(paper, stored["by_file"], sets, variants, flagged), headline, **beside)


def papers_way(data: str, runs: str, *names: str) -> None:
    """Train a second model from scratch, and put its accuracy in the place of the published one."""
    for name in names:
        paper, stored = PAPERS[name], read_json(RESULTS)["bundles"][name]
        run = train_or_resume(
            name, Path(data, paper.folder), Path(runs, f"{name}_by_file"), **BY_FILE | {**paper.changes}
        )
        by_file = f"{class_scores(run.test).summary['accuracy']:.3f}"
        card = stored.pop("card").replace(f"{paper.split} | {stored['by_file']}", f"{paper.split} | {by_file}")
        publish(name, card, stored.pop("headline"), **stored | {"by_file": by_file})


if __name__ == "__main__":
    fire.Fire({"train": train, "ship": ship, "score": score, "paper": papers_way})
