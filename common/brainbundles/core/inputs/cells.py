"""Names, numbers and dates in a table's cells, as people type them and spreadsheets rewrite them."""

from __future__ import annotations

import contextlib
import datetime
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable

# What stands in a cell in place of a value.
UNKNOWN = ("", "na", "n/a", "nan", "-", "--", "?", "#n/a", "null", "none", "unknown")

_TIME_OF_DAY = re.compile(r"(?:[T _]\s*\d\d?:\d\d.*|(?<=\d{8})[T_]?\d{4,6})$", re.IGNORECASE)
# With every separator as a space. No spreadsheet writes a year in two digits first.
_DATE_FORMATS = ("%Y %m %d", "%Y%m%d", *(
    f"{order} {year}" for order in ("%d %m", "%m %d", "%d %b", "%d %B", "%b %d", "%B %d") for year in ("%Y", "%y")
))  # fmt: skip
_SPREADSHEETS_DAY_0 = datetime.date(1899, 12, 30).toordinal()


def spelling_key(name: str) -> str:
    """Return what a name keeps, whatever its letter case and its spaces, and if a spreadsheet takes it for a number."""
    key = " ".join(unicodedata.normalize("NFKC", name).casefold().split())
    return re.sub(r"^0*(\d+)([.,]0)?$", r"\1", key)


def same_spelling(cells: Iterable[str]) -> dict[str, str]:
    """Map IDs to one spelling each, and placeholders to ""."""
    first: dict[str, str] = {}
    return {cell: "" if (key := spelling_key(cell)) in UNKNOWN else first.setdefault(key, cell) for cell in cells}


def plain_path(case: str) -> str:
    return unicodedata.normalize("NFC", case).replace("\\", "/").strip("/ ").removeprefix("./")


def case_finder(cases: Iterable[str]) -> Callable[[str], str | None]:
    """Return a function that gives the case that a cell names: as it is spelt, or else the only one so near."""
    exact, near = {plain_path(case): case for case in cases}, defaultdict(list)
    for name, case in exact.items():
        near[spelling_key(name)].append(case)

    def find(cell: str) -> str | None:
        fitting = near[spelling_key(name := plain_path(cell))]
        return exact.get(name) or (fitting[0] if len(fitting) == 1 else None)

    return find


def read_number(cell: str, *, small: bool = False) -> float | None:
    """Return None for what is no number, and for 1,234 and 1.234, unless a thousand is out of the question."""
    text = unicodedata.normalize("NFKC", cell).replace("\N{MINUS SIGN}", "-")
    if grouped := re.fullmatch(r"(-?\d{1,3}(?:[ '’]\d{3}|,\d{3}(?=\.)|\.\d{3}(?=,))+)([.,]\d+)?", text):  # noqa: RUF001
        text = re.sub(r"[^-\d]", "", grouped[1]) + (grouped[2] or "")
    elif not small and re.fullmatch(r"-?[1-9]\d{0,2}[.,]\d{3}", text):
        return None
    return float(text.replace(",", ".")) if re.fullmatch(r"-?\d+([.,]\d+)?([eE][-+]?\d\d?)?", text) else None


def _readings(cell: str) -> dict[str, int]:
    """Return the day's ordinal in each format that fits."""
    text = _TIME_OF_DAY.sub("", unicodedata.normalize("NFKC", cell)).strip()
    if serial := re.fullmatch(r"([2-6]\d{4})([.,]\d+)?", text):
        return {"serial": _SPREADSHEETS_DAY_0 + int(serial[1])}
    words, readings = " ".join(re.findall(r"[0-9A-Za-z]+", text)), {}
    for form in _DATE_FORMATS:
        with contextlib.suppress(ValueError):
            readings[form] = datetime.datetime.strptime(words, form).toordinal()
    if re.fullmatch(r"\d\d?\. ?\d\d?\. ?\d+\.?", text):  # where dates have dots, the day comes first
        return {form: day for form, day in readings.items() if form.startswith("%d")}
    return {} if words.isdecimal() and len(words) != 8 else readings


def read_dates(cells: Iterable[str]) -> dict[str, int | None]:
    """Return each date's ordinal, or None where it is no date or is ambiguous.

    01/02/2021 is read only if the other dates of its column, such as 25/02/2021, all show which number is the day.
    """
    readings = {cell: _readings(cell) for cell in cells}
    shown = {form[:5] for each in readings.values() if len(each) == 1 for form in each}
    days = {}
    for cell, each in readings.items():
        options = {day for form, day in each.items() if form[:5] in shown} or set(each.values())
        days[cell] = options.pop() if len(options) == 1 else None
    return days
