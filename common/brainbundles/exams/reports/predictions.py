"""Writes each exam's mask, preview and report, and the tables and the page for all of them."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, cast

from brainbundles.core.errors import BundleError
from brainbundles.core.outputs import ledger
from brainbundles.core.outputs.results_folder import folder_lock
from brainbundles.core.settings import Settings
from brainbundles.core.types import Row
from brainbundles.engines.evaluator import CaseEvaluator
from brainbundles.engines.journal import TABLE, JournalledHandler, kept_mask
from brainbundles.exams.case import ExamCase
from brainbundles.exams.cohort.given import with_given_mask
from brainbundles.exams.cohort.tables import INDEX, LESION_ROWS, LESIONS, write_cohort
from brainbundles.exams.cohort.visits import find_visits
from brainbundles.exams.metrics.lesion_sizes import region_volumes
from brainbundles.exams.reading.masks import Mask, read_corrected, write_mask
from brainbundles.exams.reading.schemes import SCHEMES
from brainbundles.exams.reading.volumes import write_volume
from brainbundles.exams.reports.page import PREVIEW, REPORT, ExamPages, model_title
from brainbundles.exams.reports.row import exam_columns, examine
from brainbundles.exams.task import GLIOMA, Task
from brainbundles.exams.transforms.saving import PREPARED, prepared_patterns, prepared_writers

if TYPE_CHECKING:
    from brainbundles.exams.dicom.series import Series

FILES = {
    "mask": "masks/{}_mask.nii.gz",
    "whole_tumour": "masks/{}_wt.nii.gz",
    "probabilities": "probabilities/{}_probabilities.nii.gz",
    "preview": PREVIEW,
    "report": REPORT,
    "dicom_seg": "dicom/{}_seg.dcm",
}


class PredictionWriter(JournalledHandler[ExamCase]):
    """The mask is written first, and stays whatever becomes of the other files. One that was corrected is kept."""

    outputs = (TABLE, LESIONS, INDEX, "masks", "previews", "probabilities", "reports", "dicom", PREPARED)
    file_columns = ("mask", "preview", "report", "dicom_seg", "probabilities")

    def __init__(
        self,
        bundle: str | Path,
        dataset_dir: str | Path,
        output_dir: str | Path,
        seed: int = 0,
        shard: int = 0,
        shards: int = 1,
        dicom_seg: bool = True,
        task: Task = GLIOMA,
        *,
        settings: Settings,
    ) -> None:
        super().__init__(bundle, dataset_dir, output_dir, seed, settings=settings, shard=shard, shards=shards)
        self.dicom_seg, self.task, self.columns = dicom_seg, task, exam_columns(task)
        self.patterns = FILES | prepared_patterns(task)

    def files(self, row: Row) -> list[Path]:
        return [*super().files(row), *(self.folder / name for name in cast(list[str], row.get(PREPARED, [])))]

    def _start(self, engine: CaseEvaluator[ExamCase]) -> None:
        self.visits = find_visits([item["exam"] for item in engine.cases], self.dataset_dir.absolute())
        super()._start(engine)
        self.model = model_title(self.bundle)

    def _with_visit(self, row: Row) -> Row:
        """A kept row needs this too, since its patient may have gained an earlier visit."""
        return row | self.visits[str(row["case"])]._asdict()

    def _finished(self) -> dict[str, Row]:
        return {case: self._with_visit(row) for case, row in super()._finished().items()}

    def finish(self) -> None:
        self.rows = list(map(self._with_visit, self.rows))
        own = {str(row["case"]): row for row in self.rows}
        super().finish()
        with folder_lock(self.folder):
            done = (self._finished() if self.shards > 1 else {}) | own
            rows = [done[case] for case in self.keys if case in done]
            write_cohort(self.folder, self.dataset_dir.name, [self.task], rows, awaited=len(self.keys) - len(rows))

    def describe(self, item: ExamCase) -> Row:
        files = self.cleared(item["exam"].case)
        if "error" in item:
            raise item["error"]
        for name in (files["mask"], files["whole_tumour"]):
            if ledger.is_theirs(self.folder / name):
                return self._corrected(item, name)
        mask = item["mask"]
        row: Row = {"mask": files["whole_tumour" if mask.scheme.whole_tumour_only else "mask"]}
        write_mask(self.folder / str(row["mask"]), mask)
        findings = examine(item)
        pages = ExamPages(item, findings, self.model)
        writers: dict[str, Callable[[Path], None]] = {"preview": pages.write_preview}
        if "probabilities" in item:
            writers["probabilities"] = lambda path: write_volume(path, item["probabilities"], mask.grid)
        if self.dicom_seg and (series := item["exam"].images[item["exam"].reference][0].series):
            writers["dicom_seg"] = lambda path: _write_seg(path, mask, series)
        prepared: list[str] = []
        for kind, write in prepared_writers(item).items():
            with self.optional(item, files[kind]):
                write(self.folder / files[kind])
                prepared.append(files[kind])
        writers["report"] = pages.write_report  # last, so that it shows any doubt that the others raise
        for column, write in writers.items():
            with self.optional(item, files[column]):
                write(self.folder / files[column])
                row[column] = files[column]
        return row | findings.row | {LESION_ROWS: findings.lesion_rows, PREPARED: prepared}

    def _corrected(self, item: ExamCase, name: str) -> Row:
        """Describe the file that is there. The model's pictures, doubts and measures are of another mask."""
        item["doubts"], item["incomplete"] = [kept_mask(path := self.folder / name)], True
        row: Row = {"mask": name}
        with contextlib.suppress(BundleError):
            binary = name == FILES["whole_tumour"].format(item["exam"].case)
            mask = read_corrected(path, SCHEMES["binary"] if binary else item["mask"].scheme, item["task"])
            row |= region_volumes(mask.labels, mask)
            findings = examine(with_given_mask(item, mask, path))
            row |= findings.row | {LESION_ROWS: findings.lesion_rows}
        return row


def _write_seg(path: Path, mask: Mask, series: Series) -> None:
    from brainbundles.exams.dicom.seg import write_dicom_seg

    write_dicom_seg(path, mask, series)
