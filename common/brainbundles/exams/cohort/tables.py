"""Writes `lesions.csv`, and `index.html` with a picture of each case."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import cast

from brainbundles.core.outputs.pages import write_page
from brainbundles.core.tables import write_table
from brainbundles.core.types import Row, number
from brainbundles.exams.reports.row import lesion_columns
from brainbundles.exams.task import Task

LESIONS, INDEX = "lesions.csv", "index.html"
# Under this key a case's row carries those of its lesions.
LESION_ROWS = "lesion_rows"
_WORST_FIRST = ("failed", "unfamiliar", "review", "ok")


def write_cohort(folder: Path, title: str, tasks: Sequence[Task], rows: Sequence[Row], **content: object) -> None:
    """`content` may hold the number of cases still `awaited`, and the `patients` that were followed."""
    lesions = (each for row in rows for each in cast("list[Row]", row.get(LESION_ROWS, [])))
    write_table(folder / LESIONS, lesion_columns(*tasks), lesions)
    ranked = sorted(rows, key=lambda row: (_WORST_FIRST.index(row["status"]), number(row.get("expected_dice") or 0)))
    write_page(
        folder / INDEX,
        "exams/cohort/cohort.html",
        name=title,
        rows=ranked,
        statuses=Counter(row["status"] for row in ranked),
        regions={f"{region.name}_ml": region.title for task in tasks for region in task.regions},
        expected=any(row.get("expected_dice") is not None for row in rows),
        **{"awaited": 0, "patients": []} | content,
    )
