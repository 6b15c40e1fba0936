"""Several bundles' scores on the same cases, as text, CSV and a page."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from brainbundles.core.intervals import Estimate, estimate
from brainbundles.core.outputs.pages import write_page
from brainbundles.core.progress import NOTICE
from brainbundles.core.tables import write_table
from brainbundles.core.types import Row, number
from brainbundles.engines.case import ANSWERED

if TYPE_CHECKING:
    from brainbundles.compare.costs import Costs

OUTPUTS = SUMMARY, DIFFERENCES, CASES, PAGE = "compare.csv", "differences.csv", "cases.csv", "compare.html"
TITLES = {
    "dice_mean": "Mean Dice",
    "dice_wt": "Dice, whole tumour",
    "dice_tc": "Dice, core",
    "dice_et": "Dice, enhancing",
    "lesion_dice_wt": "Lesion-wise Dice, whole tumour",
    "accuracy": "Accuracy",
    "dice": "Dice of the masks",
}


def scored_cases(rows: Sequence[Row]) -> dict[str, Row]:
    return {str(row["case"]): row for row in rows if row["status"] in ANSWERED}


@dataclass(frozen=True)
class Comparison:
    """`rows` holds each bundle's row for each case, and `costs` its `parameters`, `seconds` and `peak_gb`."""

    rows: Mapping[str, Sequence[Row]]
    costs: Mapping[str, Costs]
    split: str

    @cached_property
    def _scored(self) -> dict[str, dict[str, Row]]:
        return {name: scored_cases(rows) for name, rows in self.rows.items()}

    @cached_property
    def patients(self) -> dict[str, str]:
        """The patient or group of each case that every bundle scored."""
        first, *others = self._scored.values()
        shared = (case for case in first if all(case in other for other in others))
        return {case: str(first[case].get("group") or first[case]["patient"]) for case in shared}

    @cached_property
    def titles(self) -> dict[str, str]:
        """The metrics that are compared if the bundles have them. A user's task has regions of its own."""
        columns = dict.fromkeys(name for rows in self._scored.values() for row in rows.values() for name in row)
        regions = (name.removeprefix("empty_") for name in columns if name.startswith("empty_"))
        own = {f"dice_{region}": f"Dice, {region}" for region in regions if f"dice_{region}" not in TITLES}
        return TITLES | own

    @cached_property
    def values(self) -> dict[str, dict[str, dict[str, float]]]:
        """By metric, case and bundle. A case counts for a metric only if every bundle has a value."""
        found = {
            metric: {
                case: {name: number(rows[case][metric]) for name, rows in self._scored.items()}
                for case in self.patients
                if all(rows[case].get(metric) is not None for rows in self._scored.values())
            }
            for metric in self.titles
        }
        return {metric: cases for metric, cases in found.items() if cases}

    def score(self, metric: str, name: str, less: str | None = None) -> Estimate:
        """Return a bundle's mean, or that of its difference from another, case by case."""
        cases = self.values[metric]
        values = [each[name] - (each[less] if less else 0) for each in cases.values()]
        return estimate(values, [self.patients[case] for case in cases])

    @property
    def metric(self) -> str:
        return next(iter(self.values))

    @cached_property
    def ranked(self) -> list[str]:
        return sorted(self.rows, key=lambda name: -self.score(self.metric, name).mean)

    @property
    def failures(self) -> list[Row]:
        """A row for each case, which is "failed" if any bundle failed on it."""
        failed = {row["case"]: row for rows in self.rows.values() for row in rows if row["status"] == "failed"}
        return list(({row["case"]: row for rows in self.rows.values() for row in rows} | failed).values())

    @property
    def statements(self) -> list[str]:
        patients = len(set(self.patients.values()))
        lines = [f"Split: {self.split}. Scored {len(self.patients)} cases of {patients} patients or groups."]
        if dropped := len(self.failures) - len(self.patients):
            lines.append(f"Left out {dropped} cases for all, since one bundle has seen, omits or cannot read them.")
        return lines

    def write(self, folder: Path) -> None:
        fields = Estimate._fields
        summary = [
            {
                "bundle": name,
                "metric": metric,
                **self.score(metric, name)._asdict(),
                **self.costs[name],
                "split": self.split,
            }
            for metric in self.values
            for name in self.ranked
        ]
        write_table(folder / SUMMARY, list(summary[0]), summary)
        differences = [
            {"bundle": first, "less": second, "metric": metric, **self.score(metric, first, second)._asdict()}
            for metric in self.values
            for first, second in itertools.combinations(self.ranked, 2)
        ]
        write_table(folder / DIFFERENCES, ["bundle", "less", "metric", *fields], differences)
        cases = (
            {"case": case, "patient": patient, "bundle": name, **{key: rows[case].get(key) for key in self.values}}
            for case, patient in self.patients.items()
            for name, rows in self._scored.items()
        )
        write_table(folder / CASES, ["case", "patient", "bundle", *self.values], cases)
        pairs = [row for row in differences if row["metric"] == self.metric]
        write_page(folder / PAGE, "compare/compare.html", comparison=self, titles=self.titles, differences=pairs)

    def __str__(self) -> str:
        table = [["", self.titles[self.metric], f"Less {self.ranked[0]}", "Parameters", "Seconds", "Peak GB"]]
        for name in self.ranked:
            gap = "" if name == self.ranked[0] else self.score(self.metric, name, self.ranked[0]).signed()
            costs = (format(self.costs[name].get(key) or 0, spec) for key, spec in _COSTS.items())
            table.append([name, format(self.score(self.metric, name), ".3f"), gap, *costs])
        widths = [max(map(len, column)) + 2 for column in zip(*table, strict=True)]
        lines = ["".join(map(str.ljust, row, widths)).rstrip() for row in table]
        return "\n".join([*self.statements, *lines, f"Brackets hold 95% bootstrap intervals over patients. {NOTICE}"])


_COSTS = {"parameters": ",", "seconds": ".3f", "peak_gb": ".2f"}
