"""Follows each patient below a folder through their visits."""

from __future__ import annotations

import itertools
import logging
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from brainbundles.core.catalog import weights_digest
from brainbundles.core.errors import BundleError, case_error
from brainbundles.core.outputs import ledger
from brainbundles.core.progress import NOTICE
from brainbundles.core.tables import write_table
from brainbundles.core.types import Overrides, Row
from brainbundles.engines.handler import failure
from brainbundles.engines.pipeline import Pipeline
from brainbundles.exams.bundle_task import bundle_task
from brainbundles.exams.case import ExamCase
from brainbundles.exams.cohort.given import (
    Marked,
    choices_file_of,
    exams_with_masks,
    prepared_with_mask,
    with_given_mask,
)
from brainbundles.exams.cohort.measuring import OUTPUTS, Measured, Measurer
from brainbundles.exams.cohort.visits import Visit, find_visits
from brainbundles.exams.reading.exam import Exam
from brainbundles.exams.reading.layouts import list_exams
from brainbundles.exams.reading.masks import read_corrected, write_mask
from brainbundles.exams.reading.schemes import SCHEMES, TASKS_OWN, named_scheme
from brainbundles.exams.reports.page import model_title
from brainbundles.exams.reports.predictions import FILES
from brainbundles.exams.task import GLIOMA
from brainbundles.follow.page import write_patient_page
from brainbundles.follow.response import MATCH_COLUMNS, NOT_ASSESSABLE, Course, change_columns
from brainbundles.follow.visit import Anatomy, FollowedVisit

logger = logging.getLogger(__name__)
CHANGES, MATCHES = "changes.csv", "matches.csv"


@dataclass(frozen=True)
class Following:
    """The rows of `changes.csv`, and those of `predictions.csv`."""

    changes: list[Row]
    cases: list[Row]

    def __str__(self) -> str:
        lines = [f"{row['case']}: {str(row['response']).replace('_', ' ')}. {row['message']}" for row in self.changes]
        return "\n".join([*lines, NOTICE])


class _Predictor:
    """Writes each visit's mask into `folder`. One that has been corrected there is used in place of the model's."""

    def __init__(self, bundle: Path, folder: Path, overrides: Overrides) -> None:
        for name in overrides:
            if name.startswith(("save_", "shard")):
                raise BundleError(f"--{name} is for predict. Run that first, and pass its output folder as --masks.")
        self.pipeline, self.origin, self.folder = Pipeline(bundle, **overrides), model_title(bundle), folder
        self.scheme = named_scheme(str(overrides.get("output_scheme") or TASKS_OWN.name))

    def __call__(self, exam: Exam) -> Marked:
        names = [FILES[kind].format(exam.case) for kind in ("mask", "whole_tumour")]
        for name in names:
            ledger.remove(self.folder / name)
        for name in (name for name in names if ledger.is_theirs(self.folder / name)):
            logger.info("%s: not as brainbundles wrote it, so it is kept and used.", path := self.folder / name)
            case = self.pipeline.preprocessing({"exam": exam})
            written = self.scheme if name == names[0] else SCHEMES["binary"]
            mask = read_corrected(path, written, case["task"])
            return Marked(with_given_mask(case, mask, path), name, f"the corrected file {path.name}")
        (case,) = self.pipeline([ExamCase(exam=exam)])
        write_mask(self.folder / (name := names[case["mask"].scheme.whole_tumour_only]), case["mask"])
        return Marked(case, name, self.origin)


def _visit(measured: Measured) -> FollowedVisit:
    row, case, findings = measured
    return FollowedVisit(row, Anatomy(case, findings) if case and findings else None)


def _page_names(patients: Sequence[str]) -> dict[str, str]:
    """A table may call a patient anything, so each gets a name that is safe as a file's, and its own."""
    names, used = {}, set()
    for patient in patients:
        plain = re.sub(r"[^\w-]+", "_", patient)[:80]
        options = itertools.chain([plain], (f"{plain}_{number}" for number in itertools.count(2)))
        names[patient] = next(name for name in options if name.lower() not in used)
        used.add(names[patient].lower())
    return names


def _followed(measurer: Measurer, exams: Sequence[Exam]) -> Iterator[tuple[str, list[FollowedVisit]]]:
    """Yield the patients one at a time, so that only one's scans are in memory."""
    for patient, own in itertools.groupby(measurer.each(exams, "Following"), key=lambda each: each.row["patient"]):
        yield patient, list(map(_visit, own))


def _with_later_visits(exams: Sequence[Exam], visits: Mapping[str, Visit], root: Path) -> list[Exam]:
    counts = Counter(visit.patient for visit in visits.values())
    if max(counts.values()) < 2:
        raise BundleError(
            f"{root}: no patient has two visits, by DICOM tags or by names such as sub-01/ses-2. "
            "Pass --visits with a table that has the columns case, patient and date."
        )
    if alone := sum(count == 1 for count in counts.values()):
        logger.warning("Patients with only one visit, who get no row in %s: %d.", CHANGES, alone)
    return sorted(exams, key=lambda exam: (visits[exam.case].patient, visits[exam.case].visit or 0))


def follow_patients(
    root: Path,
    folder: Path,
    masks: Path | None,
    bundle: Path,
    table: Path | None,
    label_scheme: str | None,
    settings: Overrides,
) -> Following:
    """Without `masks`, `bundle` predicts them and `settings` override its config. With them, those name scans."""
    outputs = [*OUTPUTS, CHANGES, MATCHES, "patients"]
    if masks:
        exams = exams_with_masks(root, masks, label_scheme, choices_file_of(settings))
    else:
        exams = [item["exam"] for item in list_exams(root, bundle_task(bundle), choices_file_of(settings))]
    exams = _with_later_visits(exams, visits := find_visits(exams, root, table), root)
    mark: Callable[[Exam], Marked]
    if masks:
        mark, identity = lambda exam: prepared_with_mask(exam, settings), {"masks": str(masks.resolve())}
    else:
        mark, identity = _Predictor(bundle, folder, settings), {"bundle_weights_sha256": weights_digest(bundle)}
        outputs.append("masks")
    measurer = Measurer(root, folder, visits, mark)
    details = {"settings": {"visits": table, "label_scheme": label_scheme, **settings}}
    measurer.claim({"command": "follow", **identity}, details, outputs)
    names = _page_names(sorted({visit.patient for visit in visits.values()}))
    changes: list[Row] = []
    matches: list[Row] = []
    patients = []
    for patient, own in _followed(measurer, exams):
        if len(own) < 2:
            continue
        try:
            course = Course(patient, own)
            rows, page = course.rows[1:], write_patient_page(folder, names[patient], course)
            matches += course.matches
        except Exception as error:
            for visit in own[1:]:
                visit.row |= failure(case_error(error, visit.row["source"]))
            rows, page = [visit.row | {"response": NOT_ASSESSABLE} for visit in own[1:]], None
        changes += rows
        patients.append({"name": patient, "page": page, "responses": [row["response"] for row in rows]})
    write_table(folder / CHANGES, columns := change_columns(*measurer.tasks or [GLIOMA]), changes)
    write_table(folder / MATCHES, MATCH_COLUMNS, matches)
    return Following([{name: row.get(name) for name in columns} for row in changes], measurer.finish(patients=patients))
