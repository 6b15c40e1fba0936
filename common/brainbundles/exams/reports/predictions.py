"""Writes each exam's mask, preview and report, and `predictions.csv`."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from brainbundles.core.errors import BundleError
from brainbundles.core.files import write_bytes
from brainbundles.core.outputs import ledger
from brainbundles.core.settings import Settings
from brainbundles.engines.handler import Row
from brainbundles.engines.journal import TABLE, JournalledHandler, kept_mask
from brainbundles.exams.case import ExamCase
from brainbundles.exams.metrics.lesion_sizes import find_lesions, region_volumes
from brainbundles.exams.reading.masks import Mask, MaskFile, write_mask
from brainbundles.exams.reading.volumes import write_volume
from brainbundles.exams.reports.page import write_exam_page
from brainbundles.exams.reports.preview import legend, preview
from brainbundles.exams.reports.row import exam_columns, exam_row
from brainbundles.exams.task import GLIOMA, Task, sequence_title

if TYPE_CHECKING:
    from brainbundles.exams.dicom.series import Series

FILES = {
    "mask": "masks/{}_mask.nii.gz",
    "whole_tumour": "masks/{}_wt.nii.gz",
    "probabilities": "probabilities/{}_probabilities.nii.gz",
    "preview": "previews/{}.png",
    "report": "reports/{}.html",
    "dicom_seg": "dicom/{}_seg.dcm",
}


class PredictionWriter(JournalledHandler[ExamCase]):
    """The mask is written first, and stays whatever becomes of the other files. One that was corrected is kept."""

    outputs = (TABLE, "masks", "previews", "probabilities", "reports", "dicom")
    file_columns = ("mask", "preview", "report", "dicom_seg", "probabilities")
    patterns = FILES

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
        self.dicom_seg, self.columns = dicom_seg, exam_columns(task)

    def describe(self, item: ExamCase) -> Row:
        files = self.cleared(item["exam"].case)
        if "error" in item:
            raise item["error"]
        for name in (files["mask"], files["whole_tumour"]):
            if ledger.is_theirs(self.folder / name):
                return self._corrected(item, name)
        mask = item["mask"]
        row: Row = {"mask": files["whole_tumour" if mask.scheme.whole_tumour_only else "mask"]}
        write_mask(self.folder / row["mask"], mask)
        lesions = find_lesions(item["labels"], mask)
        writers: dict[str, Callable[[Path], None]] = {
            "preview": lambda path: _write_preview(path, item),
            "report": lambda path: write_exam_page(path, item, region_volumes(item["labels"], mask), lesions),
        }
        if "probabilities" in item:
            writers["probabilities"] = lambda path: write_volume(path, item["probabilities"], mask.grid)
        if self.dicom_seg and (series := item["exam"].images[item["exam"].reference][0].series):
            writers["dicom_seg"] = lambda path: _write_seg(path, mask, series)
        for column, write in writers.items():
            with self.optional(item, files[column]):
                write(self.folder / files[column])
                row[column] = files[column]
        return row | exam_row(item, len(lesions))

    def _corrected(self, item: ExamCase, name: str) -> Row:
        """Describe the file that is there. The model's pictures, doubts and measures are of another mask."""
        item["doubts"], item["incomplete"] = [kept_mask(path := self.folder / name)], True
        with contextlib.suppress(BundleError):
            mask = MaskFile(path).read().for_task(item["task"], path)
            return {"mask": name, **region_volumes(mask.labels, mask)}
        return {"mask": name}


def _write_preview(path: Path, item: ExamCase) -> None:
    exam, mask, labels = item["exam"], item["mask"], item["labels"]
    volumes = region_volumes(labels, mask)
    sizes = ", ".join(f"{column.removesuffix('_ml').upper()} {ml:.1f} ml" for column, ml in volumes.items())
    scan = item["normalized"][item["task"].sequences.index(exam.reference)]
    title = f"{exam.case[-60:]} ({sequence_title(exam.reference)}):  {sizes}"
    write_bytes(path, preview(scan, labels, mask.grid.standard.spacing, title, legend(mask)))


def _write_seg(path: Path, mask: Mask, series: Series) -> None:
    from brainbundles.exams.dicom.seg import write_dicom_seg

    write_dicom_seg(path, mask, series)
