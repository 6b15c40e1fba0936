"""MONAI's evaluator, for cases that may fail one by one."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any  # noqa: TID251

import torch
from ignite.engine import Engine, Events
from ignite.metrics import Metric
from monai.engines import SupervisedEvaluator
from monai.inferers import Inferer
from torch import nn

from brainbundles.core.errors import BundleError, find_bundle_error, root_cause
from brainbundles.engines.case import Case
from brainbundles.engines.hardware import check_device
from brainbundles.engines.loading import failed, subject_of

# Prepared cases are much alike. If this many fail in one way before any gets through, the settings are at fault.
SAME_FAILURES = 3


def not_finite(source: Path) -> BundleError:
    return BundleError(f"{source}: the network's output is not finite. Try --precision float32, or train again.")


class CaseEvaluator[C: Case](SupervisedEvaluator):
    """The base of the evaluators. An iteration's output is its case, or list of cases, after `postprocessing`.

    A case that has an `error`, is `left_out` or is `skipped` passes through untouched, for the handlers to report.
    A handler that reports them sets `isolating`, and an exception in a case then becomes its `error`.
    """

    def __init__(
        self,
        device: str | torch.device,
        val_data_loader: Iterable[C] | Iterable[list[C]],
        network: nn.Module,
        inferer: Inferer,
        postprocessing: Callable[[C], C] | None = None,
        key_val_metric: dict[str, Metric] | None = None,
        val_handlers: Sequence[object] | None = None,
    ) -> None:
        device = check_device(device)
        self.postprocessing, self.key_metrics = postprocessing, key_val_metric or {}
        self.isolating, self._proven = False, False
        self._causes: list[str] = []
        super().__init__(
            device,
            val_data_loader,
            network.to(device),
            inferer=inferer,
            iteration_update=self._step,
            key_val_metric=key_val_metric,
            val_handlers=val_handlers,
            decollate=False,
        )
        self.logger.setLevel(logging.CRITICAL)  # ignite would repeat every error
        self.add_event_handler(Events.COMPLETED, self._release)

    @property
    def cases(self) -> list[C]:
        """A run's cases, before they are prepared."""
        return self.data_loader.dataset.data  # type: ignore[union-attr]

    def predict(self, items: Sequence[C]) -> list[C]:
        """Predict prepared cases outside a run."""
        raise NotImplementedError

    # MONAI types a batch as a dictionary of tensors. Here it is a case, or a list of them.
    def _predict(self, batch: Any) -> Any:  # noqa: ANN401
        raise NotImplementedError

    def _step(self, engine: Engine, batch: Any) -> Any:  # noqa: ANN401
        cases = batch if isinstance(batch, list) else [batch]
        try:
            output = self._predict(batch)
        except Exception as error:
            if not self.isolating:
                raise
            if len(cases) > 1:
                return [done for case in cases for done in self._step(engine, [case])]
            self._raise_if_settings(error, subject_of(cases[0]).source)
            result = failed(cases[0], error)
            return [result] if isinstance(batch, list) else result
        self._proven = self._proven or any("error" not in case and "left_out" not in case for case in cases)
        return output

    def _raise_if_settings(self, error: Exception, source: Path) -> None:
        """End the run if no case has got through, and the cause is not this case's own."""
        if self._proven:
            return
        if cause := find_bundle_error(error):
            if not str(cause).startswith(str(source)):
                raise cause from None
            return
        self._causes.append(root_cause(error))
        if self._causes.count(self._causes[-1]) == SAME_FAILURES:
            raise BundleError(
                f"the first {SAME_FAILURES} cases all fail in the network or after it ({self._causes[-1]}). "
                "Check the settings that you changed."
            ) from error

    def _release(self) -> None:
        self.state.batch = self.state.output = None
