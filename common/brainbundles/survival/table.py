"""Reads a BraTS survival table, and pairs its rows with masks."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from brainbundles.core.errors import BundleError, first_few
from brainbundles.core.inputs.cells import UNKNOWN, read_number, spelling_key
from brainbundles.core.inputs.subjects import patient_name, public_id
from brainbundles.core.splits import PATIENT_COLUMN
from brainbundles.core.tables import Lookalike, read_table
from brainbundles.exams.reading.exam import Exam
from brainbundles.exams.reading.names import parse_name

NAMES = "name_mapping.csv"
MAX_AGE = 120
_COLUMNS = {
    "patient": (*(f"brats{year}id" for year in range(17, 22)), *PATIENT_COLUMN, "case", "id"),
    "age": ("ageyears", "ageinyears", "ageatdiagnosis"),
    "days": ("survivaldays", "osdays", "overallsurvivaldays", "survivaltimedays", "survival", "overallsurvival", "os"),
    "event": (
        *(lead + word for lead in ("os", "survival", "overallsurvival") for word in ("event", "status")),
        *("died", "dead", "death", "deceased", "vitalstatus", "status"),
    ),
    "censored": ("iscensored", "oscensored", "alive", "isalive", "living"),
}
# "censor" is among these, since tables use it in both senses.
_EVENT_LIKE = Lookalike(
    r"status|event|cens|alive|living|dead|death|died|deceased|vital|outcome|observed|mortal|surviv|follow|\bos\b",
    r"survival (in )?(months|years|class)"
    r"|resect|idh|mgmt|19q|egfr|atrx|performance|marital|smoking|progression|licens|\b(eor|tert|kps|ecog|pfs)",
)
_DEAD, _ALIVE = ("dead", "died", "deceased", "1:deceased"), ("alive", "living", "censored", "0:living")
_YES, _NO = ("1", "1.0", "true", "yes", "y"), ("0", "0.0", "false", "no", "n")


class Outcome(NamedTuple):
    """Without `died`, the patient was alive when last seen, after `days`."""

    patient: str
    age: float | None
    days: float | None
    died: bool


def _died(row: dict[str, str]) -> bool:
    """Without a column that says otherwise, a time is that of a death."""
    answers = set()
    for column, dead, alive in (("event", _YES, _NO), ("censored", _NO, _YES)):
        if column in row:
            if (word := row[column].lower()) not in (*dead, *alive, *_DEAD, *_ALIVE):
                raise ValueError(f"the {column} {row[column]!r} is not {dead[0]} (died) or {alive[0]} (alive)")
            answers.add(word in (*dead, *_DEAD))
    if len(answers) > 1:
        raise ValueError("its event and its censoring contradict each other")
    return all(answers)


def _outcome(row: dict[str, str]) -> Outcome:
    age, days = row["age"], row.get("days", "").lower()
    if not row["patient"]:
        raise ValueError("names no patient")
    if age.lower() in UNKNOWN:
        return Outcome(row["patient"], None, None, False)
    if not 0 < (years := read_number(age, small=True) or 0) <= MAX_AGE:
        raise ValueError(f"the age {age!r} is not in years")
    if days in UNKNOWN:
        return Outcome(row["patient"], years, None, False)
    alive = re.fullmatch(r"alive\D*(\d+)\D*", days)
    if (count := read_number(alive[1] if alive else days) or 0) <= 0:
        raise ValueError(
            f"the survival {row['days']!r} is not a plain number of days above 0, or 'ALIVE (N days later)'"
        )
    return Outcome(row["patient"], years, count, _died(row) and not alive)


def _check_for_unread_events(table: Path, rows: Sequence[dict[str, str]]) -> None:
    """Refuse a column that may tell the living from the dead, by its name or its words, if none is read for that."""
    if not rows or rows[0].keys() & {"event", "censored"}:
        return
    for column in (name for name in rows[0] if name not in _COLUMNS):
        if _EVENT_LIKE.fits(column) or any(row[column].lower() in (*_DEAD, *_ALIVE) for row in rows):
            raise BundleError(
                f"{table}: the column '{column}' is not understood, and may tell who is alive. Name it 'event' if 1 "
                "means died, or 'censored' if 1 means alive, and else remove it."
            )


def read_outcomes(table: Path, *, with_days: bool) -> list[Outcome]:
    rows = read_table(table, ("patient", "age", "days") if with_days else ("patient", "age"), _COLUMNS)
    if with_days:
        _check_for_unread_events(table, list(rows.values()))
    outcomes: dict[str, Outcome] = {}
    problems = []
    for line, row in rows.items():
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
    return spelling_key(patient_name(name) if patient_name(name) != name else parse_name(last).prefix or last)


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
