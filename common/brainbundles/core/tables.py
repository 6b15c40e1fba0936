"""CSV files, as spreadsheets read and save them."""

from __future__ import annotations

import csv
import io
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from brainbundles.core.errors import BundleError
from brainbundles.core.files import write_bytes

# A spreadsheet runs such a cell as a formula, unless an apostrophe stands before it.
_FORMULA = re.compile(r"'*[=+\-@\t\r]")
_FORMULA_ERROR = re.compile(r"#(?:DIV/0!|REF!|VALUE!|NAME\?|NUM!|NULL!|SPILL!|##+)")


class Lookalike(NamedTuple):
    """Headers that may mean a column: those in which `pattern` is found, and `unless` is not.

    Both are matched against the header's words, in lower case and with a space between them.
    """

    pattern: str
    unless: str = "$^"

    def fits(self, header: str) -> bool:
        words = " ".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", header))).lower()
        return bool(re.search(self.pattern, words)) and not re.search(self.unless, words)


PATIENT_LIKE = Lookalike(
    r"pa[tczs]i?ent|paziente|subj|participant|proband|person|individual|pseudonym"
    r"|\b(pat|pt|sub|pid|mrn)(id|nr|no)?\b|\b(case|study|record|hospital) ?(id|no|nr|num|number)\b",
    r"(\b|patient)(age|sex|gender|weight|height|size|position|orientation|birth|race|status|notes?|comments?)",
)


def _cell(value: object) -> object:
    if isinstance(value, float):
        return round(value, 6)
    return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value


def _text(cell: str) -> str:
    cell = cell.replace("\0", "").strip()  # fixed-width exports pad with NUL
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def write_table(path: Path, columns: Sequence[str], rows: Iterable[Mapping[str, object]]) -> None:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(columns)
    writer.writerows([_cell(row.get(column)) for column in columns] for row in rows)
    write_bytes(path, text.getvalue().encode(errors="backslashreplace"))


def _bare(cell: str) -> str:
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", cell).lower())


def _header(row: Sequence[str], other_names: Mapping[str, Sequence[str]]) -> list[str]:
    header, bare = [cell.lower() for cell in row], list(map(_bare, row))
    for name, others in other_names.items():
        if found := next((other for other in (name, *others) if other in bare), None):
            header = [name if word == found else cell for cell, word in zip(header, bare, strict=True)]
            bare = ["" if word == found else word for word in bare]
    return header


def _check_header(
    path: Path, cells: Sequence[str], header: Sequence[str], known: Iterable[str], lookalikes: Mapping[str, Lookalike]
) -> None:
    for name in header:
        if name and header.count(name) > 1:
            raise BundleError(f"{path}: two columns are named '{name}'. Remove or rename one.")
    unread = [cell for cell, name in zip(cells, header, strict=True) if name not in {*known, *lookalikes}]
    for name, lookalike in lookalikes.items():
        if name not in header and (cell := next(filter(lookalike.fits, unread), None)):
            raise BundleError(
                f"{path}: the column '{cell}' is not understood, and there is none named '{name}'. "
                f"Name it '{name}' if it holds that, and else remove it."
            )


def _check_row(place: str, row: Sequence[str], header: Sequence[str], known: Sequence[str], delimiter: str) -> None:
    if any(row[len(header) :]):
        raise BundleError(
            f"{place}: has more cells than the header. "
            f"Name every column, and put a cell that holds {delimiter!r} in quotation marks."
        )
    for name, cell in zip(header, row, strict=False):
        if name in known and _FORMULA_ERROR.fullmatch(cell):
            raise BundleError(f"{place}: its {name} is the spreadsheet's error {cell}. Correct it.")


def _rows(path: Path, text: str, delimiter: str) -> list[list[str]]:
    try:
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        return [[_text(cell) for cell in row] for row in reader]
    except csv.Error as error:
        raise BundleError(f"{path}: cannot be read as CSV ({error}). Check its quotation marks.") from error


def read_table(
    path: Path,
    required: Sequence[str],
    other_names: Mapping[str, Sequence[str]] | None = None,
    lookalikes: Mapping[str, Lookalike] | None = None,
) -> dict[int, dict[str, str]]:
    """Return the rows below the header that names the `required` columns, by row number, with lower-case keys.

    A column that is absent is taken from the first of its `other_names`, spelt without spaces or underscores. If it is
    still absent, one of its `lookalikes` is an error. A table that may name patients always looks out for theirs.
    """
    other_names, lookalikes = other_names or {}, dict(lookalikes or {})
    if "patient" in other_names:
        lookalikes.setdefault("patient", PATIENT_LIKE)
    try:
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise BundleError(f"{path}: cannot be read ({error.strerror}). Check the path.") from error
    except UnicodeDecodeError as error:
        raise BundleError(f"{path}: not UTF-8 text. Save it as 'CSV UTF-8'.") from error
    closest: tuple[list[str], list[str]] = (list(required), [])
    for delimiter in ",;\t":
        rows = _rows(path, text, delimiter)
        for start, cells in enumerate(rows, start=1):
            header = _header(cells, other_names)
            if missing := [name for name in required if name not in header]:
                closest = min(closest, (missing, cells), key=lambda each: len(each[0]))
                continue
            _check_header(path, cells, header, (*required, *other_names), lookalikes)
            below = {line: row for line, row in enumerate(rows[start:], start + 1) if any(row) and row != cells}
            for line, row in below.items():
                _check_row(f"{path}, row {line}", row, header, (*required, *other_names), delimiter)
            return {
                line: dict.fromkeys(header, "") | dict(zip(header, row, strict=False)) for line, row in below.items()
            }
    missing, cells = closest
    found = f" The nearest has {', '.join(filter(None, cells))}, and lacks {', '.join(missing)}." if cells else ""
    raise BundleError(
        f"{path}: no header row with the columns {', '.join(required)}.{found} Correct it, and save it as CSV."
    )
