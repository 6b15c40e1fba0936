"""Divides cases into train, val and test, with each patient on one side."""

from __future__ import annotations

import hashlib
import unicodedata
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from brainbundles.core.errors import BundleError, first_few, unknown
from brainbundles.core.inputs.cells import case_finder, plain_path, same_spelling
from brainbundles.core.inputs.subjects import patient_name
from brainbundles.core.tables import Lookalike, read_table, write_table

SPLITS = ("train", "val", "test")
FILE_COLUMN = ("filename", "filepath", "path", "image", "imagepath", "imagename")
PATIENT_COLUMN = (
    "patientid",
    "pid",
    *(
        who + number
        for who in ("patient", "subject", "participant")
        for number in ("", "id", "no", "nr", "num", "number", "code")
    ),
    *("patid", "ptid", "subjid", "mrn"),
)
SPLIT_COLUMN = ("subset", "partition", "datasplit", "splitname")
GROUP_COLUMN = ("groupid",)
SPLIT_LIKE = Lookalike(
    r"split|\b(set|fold|phase|train|training|test|testing|val|validation|holdout)\b", r"\bdata set\b"
)
_SPELLINGS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing", "imagests"), "test"),
}


class Assignment(NamedTuple):
    patient: str
    split: str | None


class SplitRow(NamedTuple):
    """A `group` holds cases together as a `patient` does, without the claim that they are one person."""

    split: str
    patient: str
    group: str


def declared_split(
    cases: Sequence[str],
    split_file: str | Path | None,
    patients: Mapping[str, str] | None = None,
    *,
    keep_absent: bool = False,
) -> dict[str, Assignment]:
    """Return what the split file, or else `patients` and the folder names, say of each case.

    A file leaves out what it omits. A row that names none of the cases is an error, unless `keep_absent`.
    """

    def patient(case: str) -> str:
        return patient_name((patients or {}).get(case, case))

    if split_file is None:
        return {case: Assignment(patient(case), folder_split(case)) for case in cases}
    rows = read_split(Path(split_file), {case: case for case in cases}, keep_absent=keep_absent)
    return {case: Assignment(row.patient or row.group or patient(case), row.split) for case, row in rows.items()}


def split_named(word: str) -> str | None:
    return _SPELLINGS.get(unicodedata.normalize("NFKC", word).lower().rstrip("."))


def folder_split(case: str) -> str | None:
    """Return the split that the nearest of a case's folders names."""
    return next(filter(None, map(split_named, reversed(case.split("/")[:-1]))), None)


def _below(folder: Path, rows: dict[int, dict[str, str]]) -> dict[int, dict[str, str]]:
    """Where rows start with the end of `folder`'s path, the file covers more than that folder: keep just those."""
    parts = plain_path(folder.as_posix()).split("/")
    for start in range(len(parts)):
        lead = "/".join(parts[start:]) + "/"
        inside = {line: row for line, row in rows.items() if row["case"].startswith(lead)}
        if inside and not (folder / lead).is_dir():
            return {line: row | {"case": row["case"].removeprefix(lead)} for line, row in inside.items()}
    return rows


def with_one_spelling(rows: dict[int, dict[str, str]]) -> dict[int, dict[str, str]]:
    """Spell each patient and group in one way, since "P1" and "p1" on two sides would be a leak."""
    for column in ("patient", "group"):
        spelling = same_spelling(row[column] for row in rows.values() if column in row)
        rows = {line: row | {column: spelling[row[column]]} if column in row else row for line, row in rows.items()}
    return rows


def read_split(
    path: Path, names: Mapping[str, str], *, keep_absent: bool = False, folder: Path | None = None
) -> dict[str, SplitRow]:
    """Return the row of each case that the file lists. `names` gives the case for each path that may stand for it."""
    whole, by_tail = {plain_path(name): case for name, case in names.items()}, defaultdict[str, dict[str, None]](dict)
    for name, case in whole.items():
        parts = name.split("/")
        for start in range(len(parts)):
            by_tail["/".join(parts[start:])][case] = None
    columns = {"case": ("file", *FILE_COLUMN), "patient": PATIENT_COLUMN, "split": (*SPLIT_COLUMN, "set")}
    table = with_one_spelling(read_table(path, ("case", "split"), columns | {"group": GROUP_COLUMN}))
    rows = {line: row | {"case": plain_path(row["case"])} for line, row in table.items()}
    assignments: dict[str, SplitRow] = {}
    problems, respelt = [], case_finder(by_tail)
    for line, row in (_below(folder, rows) if folder else rows).items():
        name, split = respelt(row["case"]) or row["case"], split_named(row["split"])
        found = [whole[name]] if name in whole else list(by_tail[name])
        if keep_absent and not found:
            found = [name]
        if split is None:
            problems.append(f"{path}, row {line}: the split {row['split']!r} is not train, val or test. Correct it.")
        elif not found:
            problems.append(
                f"{path}, row {line}: the dataset has no case {name!r}. Correct the name, or remove the row."
            )
        elif len(found) > 1:
            problems.append(f"{path}, row {line}: {name!r} could be {' or '.join(found)}. Give its whole path.")
        else:
            assignment = SplitRow(split, row.get("patient", ""), row.get("group", ""))
            if assignments.setdefault(found[0], assignment) != assignment:
                problems.append(f"{path}, row {line}: {name!r} is listed twice, differently. Keep one row.")
    if problems or not assignments:
        raise BundleError(*first_few(problems) or [f"{path}: lists no cases. Add a row for each."])
    return assignments


def write_split(path: Path, assignments: Mapping[str, Assignment]) -> None:
    write_table(
        path, ("case", "patient", "split"), ({"case": case, **row._asdict()} for case, row in assignments.items())
    )


def complete_split(
    declared: Mapping[str, Assignment],
    *,
    val_fraction: float,
    test_fraction: float,
    seed: int,
    fold: int | None = None,
    folds: int = 5,
) -> dict[str, Assignment]:
    """Keep the declared sides, refuse a patient on two of them, and draw the rest by patient.

    A test split is drawn only if no case is declared for training or testing, and a validation split only if none
    is declared. `fold` replaces the validation split with one of `folds` parts of the patients outside the test split.
    """
    if not (val_fraction >= 0 and test_fraction >= 0 and val_fraction + test_fraction < 1):
        raise BundleError("val_fraction and test_fraction must be at least 0, and together below 1.")
    sides = _sides(declared)
    order = sorted(sides, key=lambda patient: hashlib.sha256(f"{seed}:{patient}".encode()).digest())
    present = set(sides.values())

    def pool(*splits: str | None) -> list[str]:
        return [patient for patient in order if sides[patient] in splits]

    def draw(split: str, fraction: float, spare: int) -> None:
        patients = pool(None, "train")
        count = min(max(round(fraction * len(order)), 1), len(patients) - spare) if fraction else 0
        sides.update(dict.fromkeys(patients[: max(count, 0)], split))

    if not present & {"train", "test"}:
        draw("test", test_fraction, spare=2)
    if fold is not None:
        patients = pool(None, "train", "val")
        if not 0 <= fold < folds <= len(patients):
            raise BundleError(
                f"fold {fold} of {folds} is impossible with {len(patients)} patients. Folds count from 0."
            )
        sides.update({patient: "val" if i % folds == fold else "train" for i, patient in enumerate(patients)})
    elif "val" not in present:
        draw("val", val_fraction, spare=1)
    return {case: Assignment(patient, sides[patient] or "train") for case, (patient, _) in declared.items()}


def _sides(declared: Mapping[str, Assignment]) -> dict[str, str | None]:
    placed: dict[str, dict[str, str]] = {patient: {} for patient, _ in declared.values()}
    for case, (patient, split) in declared.items():
        if split:
            placed[patient].setdefault(split, case)
    leaks = [
        f"{' and '.join(f'{case} ({split})' for split, case in cases.items())} are one patient. Put them on one side."
        for cases in placed.values()
        if len(cases) > 1
    ]
    if leaks:
        raise BundleError(*leaks)
    return {patient: next(iter(cases), None) for patient, cases in placed.items()}


def chosen_split(split: str | None, split_file: str | Path | None) -> str | None:
    """Return the split to score: the one asked for, or a split file's test rows, or None for every exam."""
    if split is not None and split not in SPLITS[1:]:
        raise unknown("split", split, SPLITS[1:])
    return split or ("test" if split_file else None)


def excluded_roles(split: str | None) -> Sequence[str]:
    """Patients who only chose the checkpoint are kept when the validation split is what is being scored."""
    return ("train",) if split == "val" else ("train", "val")
