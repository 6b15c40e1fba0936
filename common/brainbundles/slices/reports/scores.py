"""A classifier's scores for each slice and in summary, as text and as CSV."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from brainbundles.core.intervals import Estimate, estimate, estimate_all
from brainbundles.core.progress import NOTICE
from brainbundles.core.tables import write_table
from brainbundles.core.types import Row, number
from brainbundles.engines.case import ANSWERED
from brainbundles.slices.classes import assumption, fitting
from brainbundles.slices.metrics.classification import Classification

TABLES = ("scores.csv", "summary.csv", "confusion.csv")
TITLES = {
    "accuracy": "Accuracy",
    "precision_macro": "Precision, macro",
    "recall_macro": "Recall, macro",
    "f1_macro": "F1, macro",
    "f1_micro": "F1, micro",
    "auc_ovo": "ROC-AUC, one against one",
    "auc_micro": "ROC-AUC, micro",
    "r2": "R2 of the class numbers",
    "calibration_error": "Calibration error",
    "flagged": "Flagged",
    "accuracy_when_ok": "Accuracy when ok",
    "unfamiliar": "Unfamiliar",
    "tumours_cleared": "Tumours cleared",
    "tumours_flagged": "Tumours flagged",
    "tumours_unfamiliar": "Tumours unfamiliar",
    "healthy_called_tumour": "Healthy called a tumour",
    "dice": "Dice of the masks",
}


@dataclass(frozen=True)
class ClassScores:
    """A row for each slice, whose `status` may also be "left_out", and the split that they come from."""

    cases: list[Row]
    split: str
    classes: list[str]

    @cached_property
    def scored(self) -> list[Row]:
        return [row for row in self.cases if row["status"] in ANSWERED]

    @cached_property
    def classification(self) -> Classification:
        return Classification(
            self.classes,
            np.array([[row[f"p_{name}"] for name in self.classes] for row in self.scored]),
            np.array([fitting(str(row["truth"]), self.classes) for row in self.scored]),
            [str(row["status"]) for row in self.scored],
        )

    @cached_property
    def summary(self) -> dict[str, Estimate]:
        """Each score with its interval. An estimate's `patients` counts groups."""
        if not self.scored:
            return {}
        summary = estimate_all(self.classification.scores, [str(row["group"]) for row in self.scored])
        if masked := [row for row in self.scored if row.get("dice") is not None]:
            summary["dice"] = estimate([number(row["dice"]) for row in masked], [str(row["group"]) for row in masked])
        return summary

    @property
    def confusion(self) -> list[list[int]]:
        return self.classification.confusion(np.ones(len(self.scored))).astype(int).tolist() if self.scored else []

    @property
    def statements(self) -> list[str]:
        """Say what was scored, and what was not."""
        statuses, groups = Counter(row["status"] for row in self.cases), {row["group"] for row in self.scored}
        lines = [f"Split: {self.split}. Scored {len(self.scored)} slices in {len(groups)} groups."]
        if self.scored and (partial := len(self.scored) - len(self.classification.exact)):
            lines.append(
                f"{partial} are marked only as tumours. Any tumour class is right, and the scores by class omit them."
            )
        if statuses["left_out"]:
            lines.append(f"Left out {statuses['left_out']} slices, since the bundle has seen a copy or their patient.")
        if statuses["failed"]:
            lines.append(f"{statuses['failed']} slices failed, and are not in these scores.")
        if "dice" in self.summary:
            lines.append(f"Dice is the mean over the {self.summary['dice'].cases} slices that have a true mask.")
        return [*lines, *filter(None, [assumption(self.classes)])]

    def write(self, folder: Path) -> None:
        columns = ["case", "source", "patient", "group", "status", "message", "truth", "label", "dice"]
        write_table(folder / TABLES[0], [*columns, *(f"p_{name}" for name in self.classes)], self.cases)
        rows = [
            {"metric": name, **score._asdict(), "groups": score.patients, "split": self.split}
            for name, score in self.summary.items()
        ]
        write_table(folder / TABLES[1], ["metric", "mean", "low", "high", "cases", "groups", "split"], rows)
        header = ["truth", *(f"called_{name}" for name in self.classes)]
        counts = ([name, *row] for name, row in zip(self.classes, self.confusion, strict=False))
        write_table(folder / TABLES[2], header, (dict(zip(header, row, strict=True)) for row in counts))

    def __str__(self) -> str:
        titles = TITLES | {f"recall[{name}]": f"Recall, {name}" for name in self.classes}
        lines = [f"{title:26} {self.summary[name]:.3f}" for name, title in titles.items() if name in self.summary]
        return "\n".join([*self.statements, *lines, f"Brackets hold 95% bootstrap intervals over groups. {NOTICE}"])
