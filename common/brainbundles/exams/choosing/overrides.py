"""The table in which users name the scans of single cases."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from brainbundles.core.errors import BundleError, first_few, unknown
from brainbundles.core.inputs.cells import UNKNOWN, case_finder
from brainbundles.core.inputs.tree import existing
from brainbundles.core.tables import read_table
from brainbundles.exams.reading.declaration import sequence_name
from brainbundles.exams.reading.exam import NO_SCAN, Exam

_NO_CHOICE = set(UNKNOWN) - {NO_SCAN}


def apply_choices(exams: Sequence[Exam], table: str | Path, sequences: Sequence[str]) -> None:
    """Give each exam the choices in its row. Other columns are ignored, so that a copy of predictions.csv will do."""
    path, by_case, seen, problems = existing(table), {exam.case: exam for exam in exams}, set(), []
    find = case_finder(by_case)
    for line, row in read_table(path, ("case",)).items():
        if not (columns := {column: name for column in row if (name := sequence_name(column)) in sequences}):
            raise BundleError(f"{path}: has no column for a sequence. Add one of {', '.join(sequences)}.")
        case = find(row["case"]) or row["case"]
        if case not in by_case:
            problems.append(f"{path}, row {line}: {unknown('case', case, by_case)}")
        elif case in seen:
            problems.append(f"{path}, row {line}: the case '{case}' is listed twice. Keep one row.")
        else:
            cells = {name: row[column].replace("\N{NO-BREAK SPACE}", " ") for column, name in columns.items()}
            by_case[case].choices = {name: cell for name, cell in cells.items() if cell.lower() not in _NO_CHOICE}
            by_case[case].choices_file = path
        seen.add(case)
    if problems:
        raise BundleError(*first_few(problems))
