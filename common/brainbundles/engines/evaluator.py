"""MONAI's evaluator, for whole exams that may fail one by one."""

from __future__ import annotations

import logging
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from ignite.engine import Events
from monai.engines import IterationEvents, SupervisedEvaluator
from torch import nn

from brainbundles.engines.hardware import check_device
from brainbundles.engines.loading import Item
from brainbundles.errors import BundleError


def not_finite(source: Path) -> BundleError:
    return BundleError(f"{source}: the network's output is not finite. Try --precision float32, or train again.")


class ExamEvaluator(SupervisedEvaluator):
    """Predicts one exam in each iteration. Its output is the exam's dictionary after `postprocessing`.

    An exam that has an `error`, is `left_out` or is `skipped` passes through untouched, for the handlers to report.
    """

    def __init__(
        self,
        device: str | torch.device,
        val_data_loader: Any,
        network: nn.Module,
        inferer: Any,
        postprocessing: Callable[[Item], Item] | None = None,
        key_val_metric: dict[str, Any] | None = None,
        val_handlers: Sequence[Any] | None = None,
    ) -> None:
        device = check_device(device)
        self.postprocessing, self.key_metrics = postprocessing, key_val_metric or {}
        super().__init__(
            device,
            val_data_loader,
            network.to(device),
            inferer=inferer,
            key_val_metric=key_val_metric,
            val_handlers=val_handlers,
            decollate=False,
        )
        self.logger.setLevel(logging.CRITICAL)  # ignite would repeat every error
        self.add_event_handler(Events.COMPLETED, self._release)

    def predict(self, items: Sequence[Item]) -> list[Item]:
        """Predict prepared cases outside a run."""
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

    def _release(self) -> None:
        self.state.batch = self.state.output = None
