"""Predicts one exam in each iteration."""

from __future__ import annotations

from collections.abc import Sequence

from monai.engines import IterationEvents, SupervisedEvaluator

from brainbundles.engines.evaluator import CaseEvaluator, not_finite
from brainbundles.engines.loading import Item


class ExamEvaluator(CaseEvaluator):
    def predict(self, items: Sequence[Item]) -> list[Item]:
        return [self._iteration(self, item) for item in items]

    def _iteration(self, engine: SupervisedEvaluator, batchdata: Item) -> Item:
        exam = engine.state.output = batchdata
        if "error" in exam or "left_out" in exam or exam.get("skipped"):
            return exam
        with engine.mode(engine.network):
            exam = exam | {"pred": engine.inferer(exam["image"][None].to(engine.state.device), engine.network)[0]}
        if not exam["pred"][:, ::4, ::4, ::4].isfinite().all():
            return batchdata | {"error": not_finite(exam["exam"].source)}
        engine.state.output = exam
        engine.fire_event(IterationEvents.FORWARD_COMPLETED)
        engine.state.output = self.postprocessing(exam) if self.postprocessing else exam
        engine.fire_event(IterationEvents.MODEL_COMPLETED)
        return engine.state.output
