"""Whose exam each is, and in which order a patient's visits come."""

from __future__ import annotations

import contextlib
import datetime
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from brainbundles.core.errors import BundleError, first_few
from brainbundles.core.inputs.cells import UNKNOWN, case_finder, read_dates, read_number, same_spelling
from brainbundles.core.inputs.subjects import patient_name
from brainbundles.core.splits import PATIENT_COLUMN
from brainbundles.core.tables import Lookalike, read_table
from brainbundles.exams.reading.exam import Exam

_DATE = r"((?:19|20)\d\d)[-_./]?([01]\d)[-_./]?([0-3]\d)(?:[t _]?\d\d:?\d\d.*)?"
_FIRST = r"baseline|base|bl|initial|pre(?:[-_ ]?(?:op|surg|treat|tx|rt)[a-z]*)?"
_LATER = r"follow[-_ ]?up|fu|post(?:[-_ ]?(?:op|surg|treat|tx|rt)[a-z]*)?"
_COUNTED = rf"visit|session|time[-_ ]?point|tp|day|week|month|year|{_LATER}"
_DAYS = {"d": 1, "w": 7, "m": 30.4, "y": 365.25}
_UNIT = r"d|days?|w|wks?|weeks?|m|mo|mos|months?|y|yrs?|years?"
_SESSION = re.compile(r"(?<![a-z0-9])ses-([a-z0-9]+)", re.IGNORECASE)
_RELEASES = re.compile(r"brats-[a-z-]+-\d{5}-(\d{3})", re.IGNORECASE)
_ENDING = re.compile(
    rf"(?:(?P<patient>.*?)[-_ /]+)??(?P<visit>{_DATE}|{_FIRST}|{_LATER}|(?:{_COUNTED})[-_ ]?\d[-_.\d]*)", re.IGNORECASE
)
_COLUMNS = {
    "case": ("exam", "folder"),
    "patient": PATIENT_COLUMN,
    "date": ("studydate", "scandate", "examdate", "visitdate", "acquisitiondate", "mridate", "acqtime"),
    "day": ("days",),
    "visit": ("session", "timepoint"),
}
_DATE_LIKE = Lookalike(r"\b(date|datum|fecha|data|dato)\b", r"birth|geburt|death|surg|\bop\b|diagnos|treat|data set")


class Visit(NamedTuple):
    """`visit` counts from 1, and is None if the patient's visits cannot be ordered. `day` counts from the first."""

    patient: str
    visit: int | None = 1
    day: int | None = None


class _Clues(NamedTuple):
    """`time` is in days from any fixed point, and `name` is what the visit is called."""

    patient: str
    time: float | None
    name: str


def _day(text: str) -> int | None:
    if found := re.fullmatch(_DATE, text, re.IGNORECASE):
        with contextlib.suppress(ValueError):
            return datetime.date(*map(int, found.groups())).toordinal()
    return None


def _session_day(exam: Exam, patient: str, session: str) -> int | None:
    """Look a BIDS session up in its subject's list of sessions."""
    lists = (folder / f"{patient}_sessions.tsv" for folder in exam.source.parents if folder.name == patient)
    for path in filter(Path.is_file, lists):
        with contextlib.suppress(BundleError):
            rows = read_table(path, ["session_id", "acq_time"]).values()
            return next((_day(row["acq_time"]) for row in rows if row["session_id"] == f"ses-{session}"), None)
    return None


def _named(exam: Exam, root: Path) -> _Clues:
    """Folders that are named after dates may each hold another person's DICOM, so there only the tags join visits."""
    path, time = f"{root.name}/{exam.case}", _day(exam.date)
    patient = next((name for text in (exam.case, path) if (name := patient_name(text)) != text), None)
    if session := _SESSION.search(exam.case):
        patient = patient or exam.case[: session.start()].strip("/_") or root.name
        return _Clues(patient, time or _session_day(exam, patient, session[1]) or _day(session[1]), session[1])
    if release := _RELEASES.search(exam.case):
        return _Clues(patient or exam.case, time, release[1])
    if not (ending := _ENDING.fullmatch(exam.case)):
        return _Clues(patient or exam.case, time, "")
    owner = exam.case if any(source.series for source in exam.sources) else ending["patient"] or root.name
    return _Clues(patient or owner, time or _day(ending["visit"]), ending["visit"])


def _found(exams: Sequence[Exam], root: Path) -> dict[str, _Clues]:
    """Visits that DICOM tags join are named after the folder that holds just them, or else after the first."""
    clues, joined = {exam.case: _named(exam, root) for exam in exams}, defaultdict(list)
    for exam in exams:
        if exam.patient:
            joined[exam.patient].append(exam.case)
    for first, cases in joined.items():
        folder, names = posixpath.commonpath(cases), {clues[case].patient for case in cases}
        alone = sum(case.startswith(f"{folder}/" if folder else "") for case in clues) == len(cases)
        patient = names.pop() if len(names) == 1 else (folder or root.name) if alone else first
        clues |= {case: clues[case]._replace(patient=patient) for case in cases}
    return clues


def _listed(path: Path, found: Mapping[str, _Clues]) -> dict[str, _Clues]:
    """Take what a table says of its cases in place of what was found."""
    rows, clues, problems = read_table(path, ["case"], _COLUMNS, {"date": _DATE_LIKE}), dict(found), []
    if not rows:
        raise BundleError(f"{path}: lists no visits. Add a row for each.")
    patients, seen = same_spelling(row.get("patient", "") for row in rows.values()), set()
    find, dates = case_finder(found), read_dates(row.get("date", "") for row in rows.values())
    for line, row in rows.items():
        case = find(row["case"]) or row["case"]
        date, day, name = ("" if row.get(key, "").lower() in UNKNOWN else row[key] for key in ("date", "day", "visit"))
        if case not in found or case in seen:
            problems.append(
                f"{path}, row {line}: '{case}' is listed twice or is no case. Name it as predictions.csv does."
            )
        elif date and not dates[date]:
            problems.append(f"{path}, row {line}: its date cannot be read for sure. Write it as year-month-day.")
        elif day and read_number(day) is None:
            problems.append(f"{path}, row {line}: its day is not a plain number. Write it as 90, 1200 or -14.")
        else:
            time = dates[date] if date else read_number(day) if day else None if name else found[case].time
            clues[case] = _Clues(
                patients[row.get("patient", "")] or found[case].patient, time, name or found[case].name
            )
        seen.add(case)
    if problems:
        raise BundleError(*first_few(problems))
    return clues


def _rank(name: str) -> tuple[str, tuple[float, ...]]:
    """Return the series that a visit's name belongs to, and its place in that. Every series starts with a baseline."""
    name = name.lower()
    if re.fullmatch(_FIRST, name):
        return "", ()
    if span := re.fullmatch(rf"({_UNIT})[-_ ]?(\d+)((?:[-_]\d+)*)|(\d+)[-_ ]?({_UNIT})", name):
        days = int(span[2] or span[4]) * _DAYS[(span[1] or span[5])[0]]
        return "days", (days, *map(int, re.findall(r"\d+", span[3] or "")))
    return re.sub(r"[\W_\d]+", "", name) + " ", tuple(map(int, re.findall(r"\d+", name))) or (0,)


def _distinct[T](keys: Iterable[T]) -> bool:
    listed = list(keys)
    return len(set(listed)) == len(listed)


def _ordered(patient: str, clues: Mapping[str, _Clues]) -> dict[str, Visit]:
    times = {case: each.time for case, each in clues.items() if each.time is not None}
    ranks, dated = {case: _rank(each.name) for case, each in clues.items()}, len(times) == len(clues)
    named = len({series for series, _ in ranks.values()} - {""}) <= 1 and all(each.name for each in clues.values())
    keys = {case: (times[case] if dated else 0, ranks[case][1] if named else ()) for case in clues}
    if not _distinct(keys.values()):
        return dict.fromkeys(clues, Visit(patient, None))
    return {
        case: Visit(patient, number, round(times[case] - min(times.values())) if dated else None)
        for number, case in enumerate(sorted(clues, key=keys.__getitem__), start=1)
    }


def find_visits(exams: Sequence[Exam], root: Path, table: Path | None = None) -> dict[str, Visit]:
    """Return each case's visit, from a `table`, from DICOM, or from its name below `root`. No tag's value is in it."""
    clues = _found(exams, root)
    patients: dict[str, dict[str, _Clues]] = defaultdict(dict)
    for case, each in (_listed(table, clues) if table else clues).items():
        patients[each.patient][case] = each
    return {case: visit for patient, own in patients.items() for case, visit in _ordered(patient, own).items()}
