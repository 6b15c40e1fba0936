"""Validates, keeps the best weights, and saves all that a resumed run needs."""

from __future__ import annotations

import logging
import time
from collections.abc import Sequence
from statistics import fmean

from ignite.engine import Events

from brainbundles.core.errors import BundleError
from brainbundles.engines import processes
from brainbundles.engines.evaluator import CaseEvaluator
from brainbundles.engines.training.export import Head, Seen, write_bundle
from brainbundles.engines.training.run_folder import RunFolder
from brainbundles.engines.training.trainer import PatchTrainer
from brainbundles.engines.weights import load_tensors, save_tensors

logger = logging.getLogger(__name__)
FORMAT = 1


class Checkpoints:
    """Saves a checkpoint after each epoch, and a bundle whenever validation gives the best score so far.

    Without validation cases, the bundle holds the latest weights. `heads` are fitted anew for each bundle.
    `history` has a row for each epoch. When fine-tuning, `before` is the starting weights' score on validation.
    """

    def __init__(
        self, run: RunFolder, seen: Seen, validator: CaseEvaluator, interval: int = 1, heads: Sequence[Head] = ()
    ) -> None:
        self.run, self.seen, self.validator, self.interval, self.heads = run, seen, validator, interval, heads
        self.history: list[dict[str, float]] = []
        self.best: float | None = None
        self.before: float | None = None

    def attach(self, trainer: PatchTrainer) -> None:
        if self.run.resumed and self.run.checkpoint.exists():
            saved = load_tensors(self.run.checkpoint)
            if saved.get("format") != FORMAT:
                raise BundleError(f"{self.run.checkpoint}: not a checkpoint of this release. Upgrade brainbundles.")
            trainer.restore(saved["trainer"])
            self.history, self.best = saved["history"], saved["best"]
            self.before = saved.get("before")
            logger.info("Resuming after epoch %d of %d.", trainer.state.epoch, trainer.state.max_epochs)
        elif self.run.config["init"] and not self.heads:
            trainer.add_event_handler(Events.STARTED, self._score_start)
        trainer.add_event_handler(Events.COMPLETED, self._report_gain)
        trainer.add_event_handler(Events.EPOCH_STARTED, self._begin_epoch)
        trainer.add_event_handler(Events.ITERATION_COMPLETED, lambda: self.losses.append(trainer.state.output["loss"]))
        trainer.add_event_handler(Events.EPOCH_COMPLETED, self._end_epoch)

    def _score_start(self) -> None:
        self.before = self._validate(1).get(f"val_{self.validator.state.key_metric_name}")

    def _report_gain(self) -> None:
        if self.before is not None and self.best is not None:
            name = self.validator.state.key_metric_name
            logger.info("On validation, %s was %.3f before fine-tuning, and is %.3f now.", name, self.before, self.best)

    def _begin_epoch(self) -> None:
        self.losses: list[float] = []
        self.began = time.perf_counter()

    def _end_epoch(self, trainer: PatchTrainer) -> None:
        epoch = trainer.state.epoch
        weights = {name: tensor.cpu().contiguous() for name, tensor in trainer.network.state_dict().items()}
        if not all(tensor.isfinite().all() for tensor in weights.values()):
            cases = ", ".join(dict.fromkeys(trainer.state.batch["case"]))
            raise BundleError(
                f"the weights are not finite after epoch {epoch}, which ended on {cases}. "
                "The last good checkpoint is kept. Train again with a lower --learning_rate."
            )
        row = {"epoch": epoch, "loss": fmean(processes.gathered(self.losses))}
        if epoch % self.interval == 0 or epoch == trainer.state.max_epochs:
            row |= self._validate(epoch)
            score = row.get(f"val_{self.validator.state.key_metric_name}")
            if score is None or self.best is None or score >= self.best:
                self.best = score
                scores = {} if score is None else {self.validator.state.key_metric_name: score}
                if not processes.rank():
                    write_bundle(self.run, weights, self.seen, scores, self.heads, self.before)
        self.history.append(row | {"seconds": time.perf_counter() - self.began})
        content = {"format": FORMAT, "trainer": trainer.snapshot(), "history": self.history, "best": self.best}
        content["before"] = self.before
        if not processes.rank():
            save_tensors(self.run.checkpoint, content)

    def _validate(self, epoch: int) -> dict[str, float]:
        """Each process validates its own share, and the metrics gather them."""
        own = self.validator.state.epoch_length
        if not any(processes.gathered([own])):
            return {}
        if own:
            self.validator.run(epoch)
        else:
            for name, metric in self.validator.key_metrics.items():
                metric.completed(self.validator, name)
        return {f"val_{name}": value for name, value in self.validator.state.metrics.items()}
