"""Writes prediction's tables and pages for masks from anywhere."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from brainbundles.core.errors import case_error
from brainbundles.core.files import writing
from brainbundles.core.outputs import ledger
from brainbundles.core.outputs.results_folder import claim_folder
from brainbundles.core.progress import progress_bar
from brainbundles.core.tables import write_table
from brainbundles.core.threads import ahead
from brainbundles.core.types import Overrides, Row
from brainbundles.engines.case import verdict
from brainbundles.engines.handler import failure
from brainbundles.engines.journal import TABLE
from brainbundles.exams.case import ExamCase
from brainbundles.exams.cohort.given import Marked, choices_file_of, exams_with_masks, prepared_with_mask
from brainbundles.exams.cohort.tables import INDEX, LESION_ROWS, LESIONS, write_cohort
from brainbundles.exams.cohort.visits import Visit, find_visits
from brainbundles.exams.reading.exam import Exam
from brainbundles.exams.reports.page import PREVIEW, REPORT, ExamPages
from brainbundles.exams.reports.row import Findings, exam_columns, examine
from brainbundles.exams.task import GLIOMA, Task

logger = logging.getLogger(__name__)
OUTPUTS = (TABLE, LESIONS, INDEX, "previews", "reports")


class Measured(NamedTuple):
    """A failed exam has only its `row`."""

    row: Row
    case: ExamCase | None = None
    findings: Findings | None = None


class Measurer:
    """Measures the exams below `root` into `folder`. `mark` gives each its mask."""

    def __init__(self, root: Path, folder: Path, visits: Mapping[str, Visit], mark: Callable[[Exam], Marked]) -> None:
        self.root, self.folder, self.visits, self.mark = root, folder, visits, mark
        self.rows: list[Row] = []
        self.tasks: dict[Task, None] = {}

    def claim(self, identity: Mapping[str, str], details: Mapping[str, object], outputs: Sequence[str]) -> None:
        """Remove an earlier run's pages, since all are made anew. One that was edited stops the run."""
        claim_folder(self.folder, {**identity, "input": str(self.root.resolve())}, details, outputs)
        pages = [self.folder / name for name in outputs if name != "masks" and (self.folder / name).is_dir()]
        ledger.check_free(pages)
        with writing(self.folder):
            for path in (path for folder in pages for path in ledger.files_at(folder)):
                ledger.remove(path)

    def _measure(self, exam: Exam) -> Measured:
        row: Row = {"case": exam.case, "source": str(exam.source), **self.visits[exam.case]._asdict()}
        try:
            case, path, origin = self.mark(exam)
            pages = ExamPages(case, findings := examine(case), origin)
            files = {"mask": path, "preview": PREVIEW.format(exam.case), "report": REPORT.format(exam.case)}
            pages.write_preview(self.folder / files["preview"])
            pages.write_report(self.folder / files["report"])
        except Exception as error:
            return Measured(row | failure(case_error(error, exam.source)))
        row |= files | findings.row | verdict(case["doubts"]) | {LESION_ROWS: findings.lesion_rows}
        if row["message"]:
            logger.warning("%s", row["message"])
        return Measured(row, case, findings)

    def each(self, exams: Sequence[Exam], title: str, workers: int = 1) -> Iterator[Measured]:
        for measured in progress_bar(title, len(exams), ahead(self._measure, exams, workers)):
            self.rows.append(measured.row)
            self.tasks |= {measured.case["mask"].task: None} if measured.case else {}
            yield measured

    def finish(self, **content: object) -> list[Row]:
        """Write the tables and the cohort's page, and return the rows of `predictions.csv`."""
        tasks = list(self.tasks) or [GLIOMA]
        write_table(self.folder / TABLE, columns := exam_columns(*tasks), self.rows)
        write_cohort(self.folder, self.root.name, tasks, self.rows, **content)
        logger.info("Wrote %s", self.folder / INDEX)
        return [{column: row.get(column) for column in columns} for row in self.rows]


def measure_masks(root: Path, masks: Path, folder: Path, label_scheme: str | None, settings: Overrides) -> list[Row]:
    exams = exams_with_masks(root, masks, label_scheme, choices_file_of(settings))
    measurer = Measurer(root, folder, find_visits(exams, root), lambda exam: prepared_with_mask(exam, settings))
    details = {"settings": {"label_scheme": label_scheme, **settings}}
    measurer.claim({"command": "measure", "masks": str(masks.resolve())}, details, OUTPUTS)
    for _ in measurer.each(exams, "Measuring", workers=2):
        pass
    return measurer.finish()
