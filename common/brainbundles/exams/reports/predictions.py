"""Writes each exam's mask, preview and report, and `predictions.csv`."""

from __future__ import annotations

import contextlib
from pathlib import Path

from brainbundles.core.errors import BundleError
from brainbundles.core.files import write_bytes
from brainbundles.core.settings import Settings
from brainbundles.engines.handler import Row
from brainbundles.engines.journal import TABLE, JournalledHandler
from brainbundles.exams.case import ExamCase
from brainbundles.exams.metrics.lesion_sizes import find_lesions, region_volumes
from brainbundles.exams.reading.masks import write_mask
from brainbundles.exams.reading.volumes import write_volume
from brainbundles.exams.reports.page import write_exam_page
from brainbundles.exams.reports.preview import legend, preview
from brainbundles.exams.reports.row import exam_columns, exam_row
from brainbundles.exams.task import GLIOMA, Task, sequence_title

FILES = {
    "mask": "masks/{}_mask.nii.gz",
    "whole_tumour": "masks/{}_wt.nii.gz",
    "probabilities": "probabilities/{}_probabilities.nii.gz",
    "preview": "previews/{}.png",
    "report": "reports/{}.html",
    "dicom_seg": "dicom/{}_seg.dcm",
}


class PredictionWriter(JournalledHandler):
    """A case gets all of its files or none."""

    outputs = (TABLE, "masks", "previews", "probabilities", "reports", "dicom")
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
        self.dicom_seg, self.columns = dicom_seg, exam_columns(task)

    def describe(self, item: ExamCase) -> Row:
        files = {kind: pattern.format(item["exam"].case) for kind, pattern in FILES.items()}
        self._remove(files)
        if "error" in item:
            raise item["error"]
        try:
            return self._write(item, files)
        except BundleError:
            self._remove(files)
            raise

    def _remove(self, files: dict[str, str]) -> None:
        for file in files.values():
            with contextlib.suppress(OSError):
                (self.folder / file).unlink()

    def _write(self, item: ExamCase, files: dict[str, str]) -> Row:
        exam, mask, labels = item["exam"], item["mask"], item["labels"]
        row: Row = {"mask": files["whole_tumour" if mask.scheme.whole_tumour_only else "mask"]}
        write_mask(self.folder / row["mask"], mask)
        if "probabilities" in item:
            row["probabilities"] = files["probabilities"]
            write_volume(self.folder / files["probabilities"], item["probabilities"], mask.grid)
        if self.dicom_seg and (series := exam.images[exam.reference][0].series):
            from brainbundles.exams.dicom.seg import write_dicom_seg

            row["dicom_seg"] = files["dicom_seg"]
            write_dicom_seg(self.folder / files["dicom_seg"], mask, series)

        volumes, lesions = region_volumes(labels, mask), find_lesions(labels, mask)
        sizes = ", ".join(f"{column.removesuffix('_ml').upper()} {ml:.1f} ml" for column, ml in volumes.items())
        scan = item["normalized"][item["task"].sequences.index(exam.reference)]
        title = f"{exam.case[-60:]} ({sequence_title(exam.reference)}):  {sizes}"
        write_bytes(
            self.folder / files["preview"], preview(scan, labels, mask.grid.standard.spacing, title, legend(mask))
        )
        write_exam_page(self.folder / files["report"], item, volumes, lesions)
        return row | exam_row(item, len(lesions)) | {"preview": files["preview"], "report": files["report"]}
