"""The base of the handlers that turn each predicted case into a row."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import ClassVar

from ignite.engine import Events

from brainbundles.core.catalog import weights_digest
from brainbundles.core.errors import BundleError, case_error, raise_failures
from brainbundles.core.outputs.changed_settings import changed_settings
from brainbundles.core.outputs.results_folder import claim_folder
from brainbundles.core.progress import progress_bar
from brainbundles.core.settings import Settings
from brainbundles.core.types import Row
from brainbundles.engines.case import Case, verdict
from brainbundles.engines.evaluator import CaseEvaluator
from brainbundles.engines.hardware import release_freed_memory
from brainbundles.engines.loading import subject_of
from brainbundles.engines.runtimes.inferer import FastInferer

logger = logging.getLogger(__name__)


def failure(error: BundleError) -> Row:
    """Show a case's problems, and return them as the columns of its row."""
    logger.error("%s", error)
    return {"status": "failed", "message": " ".join(error.args)}


class CaseHandler[C: Case]:
    """Calls `describe` for each case on a background thread, so that it overlaps with the network, then `finish`."""

    command: ClassVar[str]
    title: ClassVar[str]
    unit: ClassVar[str] = "exam"
    outputs: ClassVar[tuple[str, ...]]

    def __init__(
        self, bundle: str | Path, dataset_dir: str | Path, output_dir: str | Path, seed: int = 0, *, settings: Settings
    ) -> None:
        """`startup` gives the `settings` to the config's `report`."""
        self.settings = settings
        self.bundle, self.dataset_dir, self.folder, self.seed = Path(bundle), Path(dataset_dir), Path(output_dir), seed
        self.rows: list[Row] = []

    def describe(self, item: C) -> Row:
        raise NotImplementedError

    def finish(self) -> None:
        raise NotImplementedError

    def raise_failures(self) -> None:
        raise_failures(self.rows)

    def attach(self, engine: CaseEvaluator[C]) -> None:
        engine.isolating = True
        engine.add_event_handler(Events.STARTED, self._start)
        engine.add_event_handler(Events.ITERATION_COMPLETED, self._submit)
        engine.add_event_handler(Events.COMPLETED, self._complete)

    def _start(self, engine: CaseEvaluator[C]) -> None:
        identity = {
            "command": self.command,
            "bundle_weights_sha256": weights_digest(self.bundle),
            "input": str(self.dataset_dir.resolve()),
        }
        device, runtime, precision = engine.state.device, "plain", "float32"
        if isinstance(engine.inferer, FastInferer):
            runtime = engine.inferer.runtime_for(engine.network, device)
            precision = engine.inferer.precision_for(engine.network, device)
        details = {"bundle": str(self.bundle), "seed": self.seed, "device": str(device)}
        details |= {"precision": precision, "runtime": runtime, "settings": changed_settings(self.settings)}
        claim_folder(self.folder, identity, details, self.outputs)
        release_freed_memory()
        self.rows = []
        self._bar = progress_bar(self.title, len(engine.cases), unit=self.unit)
        self._pool = ThreadPoolExecutor(1)
        self._pending: Future[list[Row]] | None = None

    def _row(self, item: C) -> Row:
        subject = subject_of(item)
        row: Row = {"case": subject.case, "source": str(subject.source), "status": "ok", "message": None}
        try:
            row |= self.describe(item)
        except Exception as error:
            return row | failure(case_error(error, subject.source))
        if item.get("doubts") and row["status"] == "ok":
            row |= verdict(item["doubts"])
            logger.warning("%s", row["message"])
        return row

    def _described(self, items: Sequence[C]) -> list[Row]:
        return list(map(self._row, items))

    def _collect(self) -> None:
        if self._pending:
            self.rows += (rows := self._pending.result())
            self._bar.update(len(rows))

    def _submit(self, engine: CaseEvaluator[C]) -> None:
        self._collect()
        output = engine.state.output
        self._pending = self._pool.submit(self._described, output if isinstance(output, list) else [output])

    def _complete(self) -> None:
        self._collect()
        self._pool.shutdown()
        self._bar.close()
        self.finish()
