"""Scores for each case and in summary, as text and as CSV."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from brainbundles.core.intervals import Estimate, estimate_median, summarise
from brainbundles.core.progress import NOTICE
from brainbundles.core.tables import write_table
from brainbundles.core.types import Row
from brainbundles.engines.case import ANSWERED
from brainbundles.exams.metrics.agreement import volume_agreement

TABLES = ("scores.csv", "summary.csv")
_MEDIAN = "  median"
_LINES = (
    ("Dice", "dice", ".3f"),
    (_MEDIAN, "dice", ".3f"),
    ("HD95, mm", "hd95", ".1f"),
    (_MEDIAN, "hd95", ".1f"),
    ("Lesion Dice", "lesion_dice", ".3f"),
    ("Lesion HD95", "lesion_hd95", ".1f"),
    ("True ml", "true_ml", ".1f"),
    ("Predicted ml", "predicted_ml", ".1f"),
    ("Off by, ml", "absolute_error_ml", ".1f"),
    ("Volume ICC", "volume_icc", ".3f"),
)
_WIDTH = 22
_MEDIAN_COLUMNS = ("median", "median_low", "median_high")


@dataclass(frozen=True)
class Scores:
    """A row for each case, whose `status` may also be "left_out", and the split that they come from."""

    cases: list[Row]
    split: str

    @cached_property
    def summary(self) -> dict[str, Estimate]:
        return summarise(self.cases)

    @cached_property
    def medians(self) -> dict[str, Estimate]:
        return summarise(self.cases, estimate_median)

    @cached_property
    def agreement(self) -> dict[str, Estimate]:
        """How well the predicted volumes agree with the true ones. These are no means over cases."""
        return volume_agreement(self.cases, self.regions)

    @cached_property
    def regions(self) -> list[str]:
        columns = dict.fromkeys(name for row in self.cases for name in row)
        return [name.removeprefix("empty_") for name in columns if name.startswith("empty_")]

    def empty_masks(self, region: str) -> int:
        """How many cases the empty-mask rule decided."""
        return sum(bool(row.get(f"empty_{region}")) for row in self.cases)

    def write(self, folder: Path) -> None:
        columns = dict.fromkeys(["case", "patient", "status", "message", *(name for row in self.cases for name in row)])
        write_table(folder / TABLES[0], list(columns), self.cases)
        rows = []
        for name, estimate in (self.summary | self.agreement).items():
            region = max((each for each in self.regions if name.endswith(f"_{each}")), key=len, default=None)
            empty = self.empty_masks(region) if region else None
            median = dict(zip(_MEDIAN_COLUMNS, self.medians.get(name, ()), strict=False))
            rows.append({"metric": name, **estimate._asdict(), "empty_masks": empty, "split": self.split, **median})
        write_table(folder / TABLES[1], ["metric", *Estimate._fields, "empty_masks", "split", *_MEDIAN_COLUMNS], rows)

    def __str__(self) -> str:
        statuses = Counter(row["status"] for row in self.cases)
        scored = [row["patient"] for row in self.cases if row["status"] in ANSWERED]
        counts = f"{len(scored)} cases of {len(set(scored))} patients" if scored else "no cases"
        lines = [f"Split: {self.split}. Scored {counts}."]
        if statuses["left_out"]:
            lines.append(f"Left out {statuses['left_out']} cases whose patients the bundle has seen.")
        if statuses["failed"]:
            lines.append(f"{statuses['failed']} cases failed, and are not in these scores.")
        if scored:
            regions = [region for region in (*self.regions, "mean") if f"dice_{region}" in self.summary]
            table = [["", *(region.upper() if region in self.regions else region for region in regions)]]
            for title, metric, spec in _LINES:
                scores = self.medians if title == _MEDIAN else self.summary | self.agreement
                if any(estimates := [scores.get(f"{metric}_{region}") for region in regions]):
                    table.append([title, *(format(estimate, spec) if estimate else "" for estimate in estimates)])
            table.append(
                ["Empty masks", *(str(self.empty_masks(region)) for region in regions if region in self.regions)]
            )
            lines += [(row[0].ljust(13) + "".join(cell.ljust(_WIDTH) for cell in row[1:])).rstrip() for row in table]
            lines.append(f"Brackets hold 95% bootstrap intervals over patients. {NOTICE}")
        return "\n".join(lines)
