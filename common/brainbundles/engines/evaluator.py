"""MONAI's evaluator, for cases that may fail one by one."""

from __future__ import annotations

import logging
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from ignite.engine import Events
from monai.engines import SupervisedEvaluator
from torch import nn

from brainbundles.core.errors import BundleError
from brainbundles.engines.hardware import check_device
from brainbundles.engines.loading import Item


def not_finite(source: Path) -> BundleError:
    return BundleError(f"{source}: the network's output is not finite. Try --precision float32, or train again.")


class CaseEvaluator(SupervisedEvaluator):
    """The base of the evaluators. An iteration's output is its case, or list of cases, after `postprocessing`.

    A case that has an `error`, is `left_out` or is `skipped` passes through untouched, for the handlers to report.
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
        raise NotImplementedError

    def _release(self) -> None:
        self.state.batch = self.state.output = None
