"""Scores a bundle's masks as they are predicted."""

from __future__ import annotations

import logging
from pathlib import Path

import numpy as np

from brainbundles.core.errors import BundleError
from brainbundles.core.settings import Settings
from brainbundles.core.splits import chosen_split
from brainbundles.core.types import Row
from brainbundles.engines.handler import CaseHandler
from brainbundles.exams.case import ExamCase
from brainbundles.exams.metrics.cases import score_case
from brainbundles.exams.patients import Fingerprint, group_patients
from brainbundles.exams.reports.scores import TABLES, Scores
from brainbundles.exams.training.datasets import Datasets, common_root

logger = logging.getLogger(__name__)
_SEEN = {"train": "the bundle was trained on this patient", "val": "this patient chose the bundle's checkpoint"}


class ScoreWriter(CaseHandler[ExamCase]):
    command, title, outputs = "evaluate", "Evaluating", TABLES

    def __init__(
        self,
        bundle: str | Path,
        dataset_dir: Datasets,
        output_dir: str | Path,
        seed: int = 0,
        split: str | None = None,
        split_file: str | Path | None = None,
        *,
        settings: Settings,
    ) -> None:
        super().__init__(bundle, common_root(dataset_dir), output_dir, seed, settings=settings)
        self.split = chosen_split(split, split_file) or f"all unseen patients in {self.dataset_dir.name}"
        self.fingerprints: dict[str, Fingerprint] = {}

    def describe(self, item: ExamCase) -> Row:
        if "error" in item:
            raise item["error"]
        self.fingerprints[item["exam"].case] = item["fingerprint"]
        row: Row = {"patient": item["patient"]}
        if "left_out" in item:
            return row | {"status": "left_out", "message": _SEEN[item["left_out"]]}
        mask = item["mask"]
        regions = [name for name in mask.scheme.regions if name in item["marked"]]
        truth, expected = np.asarray(item["truth"]), {"expected_dice": item.get("expected_dice")}
        return row | score_case(mask.labels, truth, mask.grid.spacing, mask.task, regions) | expected

    def finish(self) -> None:
        names = [str(row.get("patient") or row["case"]) for row in self.rows]
        patients = group_patients(
            names, [self.fingerprints.get(str(row["case"])) if "patient" in row else None for row in self.rows]
        )
        seen = {
            patient: row["message"]
            for patient, row in zip(patients, self.rows, strict=True)
            if row["status"] == "left_out"
        }
        for index, (patient, row) in enumerate(zip(patients, self.rows, strict=True)):
            if patient in seen:  # another visit of a known patient is not unseen either
                self.rows[index] = {
                    "case": row["case"],
                    "source": row["source"],
                    "status": "left_out",
                    "message": seen[patient],
                }
            self.rows[index]["patient"] = patient
        anonymous = names == [row["case"] for row in self.rows]
        self.scores = Scores(self.rows, self.split + ("; copies separated, patients unknown" if anonymous else ""))
        self.scores.write(self.folder)
        logger.info("Wrote %s", self.folder / TABLES[0])
        if len(seen) == len(set(patients)):
            raise BundleError(
                f"{self.dataset_dir}: the bundle has seen every patient, so all {len(self.rows)} cases are left out. "
                "Give other exams, or pass --split val to score those that only chose its checkpoint."
            )

    def show(self) -> None:
        print(self.scores)
