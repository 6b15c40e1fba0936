"""Predicts one exam in each iteration."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from monai.engines import IterationEvents

from brainbundles.engines.evaluator import CaseEvaluator, not_finite
from brainbundles.engines.loading import CaseLoader
from brainbundles.exams.case import ExamCase
from brainbundles.exams.inferer import ExamInferer
from brainbundles.exams.reading.masks import Mask
from brainbundles.exams.tensors import like, placed, plain


def with_mask(case: ExamCase) -> ExamCase:
    """Take the mask from `pred` as the last step left it, so that any step that a user adds has its effect."""
    grid = case["grid"]
    labels = np.asarray(placed(case["pred"], grid, labels=True)[0], np.uint8)
    return case | {"mask": Mask(labels, grid, case["scheme"]), "labels": grid.to_standard(labels)[case["box"]].copy()}


class ExamEvaluator(CaseEvaluator[ExamCase]):
    def run(self, global_epoch: int = 1) -> None:  # type: ignore[override]
        if isinstance(self.data_loader, CaseLoader):
            self.data_loader.meanwhile = self._load_runtime
        super().run(global_epoch)

    def _load_runtime(self) -> None:
        if isinstance(self.inferer, ExamInferer) and not all(case.get("skipped") for case in self.cases):
            self.inferer.prepare(self.network, self.state.device)

    def predict(self, items: Sequence[ExamCase]) -> list[ExamCase]:
        return [self._predict(item) for item in items]

    def _predict(self, batch: ExamCase) -> ExamCase:
        case = self.state.output = batch
        if "error" in case or "left_out" in case or case.get("skipped"):
            return case
        with self.mode(self.network):
            logits = self.inferer(plain(case["image"])[None].to(self.state.device), self.network)[0]
        if not logits[:, ::4, ::4, ::4].isfinite().all():
            return case | {"error": not_finite(case["exam"].source)}
        self.state.output = case = case | {"pred": like(logits, case["image"])}
        self.fire_event(IterationEvents.FORWARD_COMPLETED)
        case = self.postprocessing(case) if self.postprocessing else case
        self.state.output = case = with_mask(case) if "scheme" in case else case
        self.fire_event(IterationEvents.MODEL_COMPLETED)
        return case
