"""CSV files, as spreadsheets read and save them."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from brainbundles.core.errors import BundleError
from brainbundles.core.files import write_bytes

# A spreadsheet runs such a cell as a formula, unless an apostrophe stands before it.
_FORMULA = re.compile(r"'*[=+\-@\t\r]")


def _cell(value: Any) -> Any:
    if isinstance(value, float):
        return round(value, 6)
    return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value


def _text(cell: str) -> str:
    cell = cell.strip()
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def write_table(path: Path, columns: Sequence[str], rows: Iterable[Mapping[str, Any]]) -> None:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(columns)
    writer.writerows([_cell(row.get(column)) for column in columns] for row in rows)
    write_bytes(path, text.getvalue().encode(errors="backslashreplace"))


def _header(row: Sequence[str], other_names: Mapping[str, Sequence[str]]) -> list[str]:
    header = [cell.lower() for cell in row]
    bare = [re.sub(r"[\W_]", "", cell) for cell in header]
    for name, others in other_names.items():
        if found := next((other for other in (name, *others) if other in bare), None):
            header = [name if word == found else cell for cell, word in zip(header, bare, strict=True)]
    return header


def read_table(
    path: Path, required: Sequence[str], other_names: Mapping[str, Sequence[str]] | None = None
) -> dict[int, dict[str, str]]:
    """Return the rows below the header that names the `required` columns, by row number, with lower-case keys.

    A column that is absent is taken from the first of its `other_names`, spelt without spaces or underscores.
    """
    try:
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise BundleError(f"{path}: cannot be read ({error.strerror}). Check the path.") from error
    except UnicodeDecodeError as error:
        raise BundleError(f"{path}: not UTF-8 text. Save it as 'CSV UTF-8'.") from error
    for delimiter in ",;\t":
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        rows = enumerate(([_text(cell) for cell in row] for row in reader), start=1)
        for _, row in rows:
            header = _header(row, other_names or {})
            if set(required) <= set(header):
                for name in header:
                    if name and header.count(name) > 1:
                        raise BundleError(f"{path}: two columns are named '{name}'. Remove or rename one.")
                blank = dict.fromkeys(header, "")
                return {line: blank | dict(zip(header, row, strict=False)) for line, row in rows if any(row)}
    raise BundleError(f"{path}: no header row with the columns {', '.join(required)}. Add one, and save it as CSV.")
