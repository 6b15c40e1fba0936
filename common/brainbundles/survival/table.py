"""Reads a BraTS survival table, and pairs its rows with masks."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from brainbundles.core.errors import BundleError, first_few
from brainbundles.core.inputs.subjects import patient_name, public_id
from brainbundles.core.splits import PATIENT_COLUMN
from brainbundles.core.tables import read_table
from brainbundles.exams.reading.exam import Exam
from brainbundles.exams.reading.names import parse_name

NAMES = "name_mapping.csv"
MAX_AGE = 120
_COLUMNS = {
    "patient": (*(f"brats{year}id" for year in range(17, 22)), *PATIENT_COLUMN, "case", "id"),
    "age": ("ageyears",),
    "days": ("survivaldays", "survival", "overallsurvival", "os"),
    "event": ("died", "dead", "death", "status", "vitalstatus"),
}
_UNKNOWN = ("", "na", "n/a", "nan", "-", "#n/a", "unknown")
_DIED = dict.fromkeys(("1", "true", "yes", "dead", "died", "deceased"), True)
_DIED |= dict.fromkeys(("0", "false", "no", "alive", "censored"), False)


class Outcome(NamedTuple):
    """Without `died`, the patient was alive when last seen, after `days`."""

    patient: str
    age: float | None
    days: float | None
    died: bool


def _outcome(row: dict[str, str]) -> Outcome:
    age, days, event = row["age"], row.get("days", "").lower(), row.get("event", "").lower()
    if not row["patient"]:
        raise ValueError("names no patient")
    if age.lower() in _UNKNOWN:
        return Outcome(row["patient"], None, None, False)
    if not re.fullmatch(r"\d+([.,]\d+)?", age) or not 0 < (years := float(age.replace(",", "."))) <= MAX_AGE:
        raise ValueError(f"the age {age!r} is not in years")
    if days in _UNKNOWN:
        return Outcome(row["patient"], years, None, False)
    # Three digits after a point or a comma could be thousands.
    found = re.fullmatch(r"alive\D*(\d+)\D*|(\d+(?:[.,]\d\d?)?)", days)
    if not found or not (count := float((found[1] or found[2]).replace(",", "."))):
        raise ValueError(
            f"the survival {row['days']!r} is not a plain number of days above 0, or 'ALIVE (N days later)'"
        )
    if "event" in row and event not in _DIED:
        raise ValueError(f"the event {row['event']!r} is not 1 (died) or 0 (alive)")
    return Outcome(row["patient"], years, count, not found[1] and _DIED.get(event, True))


def read_outcomes(table: Path, *, with_days: bool) -> list[Outcome]:
    outcomes: dict[str, Outcome] = {}
    problems = []
    for line, row in read_table(table, ("patient", "age", *["days"] * with_days), _COLUMNS).items():
        try:
            outcome = _outcome(row)
            if outcomes.setdefault(_key(outcome.patient), outcome)[1:] != outcome[1:]:
                raise ValueError(f"{outcome.patient} is listed twice, differently")
        except ValueError as error:
            problems.append(f"{table}, row {line}: {error}. Correct it, or remove the row.")
    if problems:
        raise BundleError(*first_few(problems))
    return list(outcomes.values())


def _key(name: str) -> str:
    last = name.rsplit("/", 1)[-1]
    return (patient_name(name) if patient_name(name) != name else parse_name(last).prefix or last).lower()


def masks_of(outcomes: Sequence[Outcome], masks: Sequence[Exam], table: Path) -> list[list[Exam]]:
    """Return each row's masks. BraTS 2020's table of names, if it lies beside, links the releases' numberings."""
    same: dict[str, str] = {}
    if (mapping := table.with_name(NAMES)).is_file():
        for row in read_table(mapping, ("grade",)).values():
            names = list(filter(None, map(public_id, row.values())))
            same |= dict.fromkeys(names, names[0])
    by_key = defaultdict(list)
    for mask in masks:
        by_key[same.get(_key(mask.case), _key(mask.case))].append(mask)
    return [by_key[same.get(_key(each.patient), _key(each.patient))] for each in outcomes]
