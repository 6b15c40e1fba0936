"""Writes each exam's mask and preview, and `predictions.csv`."""

from __future__ import annotations

import contextlib
import logging

import numpy as np

from brainbundles.data.exams import REFERENCE_ORDER, TITLES
from brainbundles.data.labels import CLASSES, OEDEMA, REGIONS, SEQUENCES
from brainbundles.data.schemes import write_mask
from brainbundles.data.tables import write_table
from brainbundles.data.volumes import write_volume
from brainbundles.engines.loading import Item
from brainbundles.errors import BundleError
from brainbundles.files import write_bytes
from brainbundles.reports.handler import CaseHandler, Row
from brainbundles.reports.preview import NAMES, preview

logger = logging.getLogger(__name__)
TABLE = "predictions.csv"
COLUMNS = ("case", "source", "status", "message", "mask", "wt_ml", "tc_ml", "et_ml", "preview")
FILES = {
    "mask": "masks/{}_mask.nii.gz",
    "whole_tumour": "masks/{}_wt.nii.gz",
    "probabilities": "probabilities/{}_probabilities.nii.gz",
    "preview": "previews/{}.png",
}


class PredictionWriter(CaseHandler):
    """A case gets all of its files or none."""

    command, title, outputs = "predict", "Predicting", (TABLE, "masks", "previews", "probabilities")

    def describe(self, item: Item) -> Row:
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

    def _write(self, item: Item, files: dict[str, str]) -> Row:
        exam, mask, labels = item["exam"], item["mask"], item["labels"]
        whole_only = mask.scheme.whole_tumour_only
        mask_file = files["whole_tumour" if whole_only else "mask"]
        write_mask(self.folder / mask_file, mask)
        if "probabilities" in item:
            write_volume(self.folder / files["probabilities"], item["probabilities"], mask.grid)

        counts = np.bincount(labels[labels != 0], minlength=len(CLASSES))
        regions = ["wt"] if whole_only else list(REGIONS)
        volumes = {
            region: round(int(counts[list(REGIONS[region])].sum()) * mask.grid.voxel_ml, 3) for region in regions
        }
        shown = next(sequence for sequence in REFERENCE_ORDER if sequence in exam.images)
        sizes = ", ".join(f"{region.upper()} {ml:.1f} ml" for region, ml in volumes.items())
        picture = preview(
            item["image"][SEQUENCES.index(shown)].numpy(),
            labels,
            mask.grid.standard.spacing,
            f"{exam.case[-60:]} ({TITLES[shown]}):  {sizes}",
            {OEDEMA: "whole tumour"} if whole_only else NAMES,
        )
        write_bytes(self.folder / files["preview"], picture)
        return {"mask": mask_file, "preview": files["preview"]} | {f"{region}_ml": ml for region, ml in volumes.items()}

    def finish(self) -> None:
        self.rows = [{column: row.get(column) for column in COLUMNS} for row in self.rows]
        write_table(self.folder / TABLE, COLUMNS, self.rows)
        logger.info("Wrote %s", self.folder / TABLE)
