"""Shows a training run: a progress bar, `history.csv`, and TensorBoard curves and overlays."""

from __future__ import annotations

import logging

from ignite.engine import Events
from torch import Tensor

from brainbundles.core.progress import progress_bar
from brainbundles.core.tables import write_table
from brainbundles.engines import processes
from brainbundles.engines.evaluator import CaseEvaluator
from brainbundles.engines.training.board import Board
from brainbundles.engines.training.checkpoints import Checkpoints
from brainbundles.engines.training.run_folder import BOARD, HISTORY
from brainbundles.engines.training.trainer import PatchTrainer

logger = logging.getLogger(__name__)
STEPS_PER_POINT = 10


class TrainingLog:
    """Attach this after `checkpoints`, whose history it shows."""

    def __init__(self, checkpoints: Checkpoints) -> None:
        self.checkpoints, self.folder = checkpoints, checkpoints.run.path
        self.board = Board(self.folder / BOARD)

    def attach(self, trainer: PatchTrainer) -> None:
        if processes.rank():
            return
        self.state = trainer.state
        trainer.add_event_handler(Events.STARTED, self._start)
        trainer.add_event_handler(Events.ITERATION_COMPLETED, self._step)
        trainer.add_event_handler(Events.EPOCH_COMPLETED, self._epoch)
        trainer.add_event_handler(Events.COMPLETED, self._close)
        trainer.add_event_handler(Events.EXCEPTION_RAISED, self._abort)
        self.checkpoints.validator.add_event_handler(Events.ITERATION_COMPLETED, self._validated)

    def _start(self, trainer: PatchTrainer) -> None:
        logger.info("Training on %s in %s, into %s", self.state.device, trainer.precision, self.folder)
        steps = self.state.max_epochs * self.state.epoch_length
        self.bar = progress_bar("Training", steps, unit="step", done=self.state.iteration)

    def _step(self, trainer: PatchTrainer) -> None:
        self.bar.update()
        if self.state.iteration % STEPS_PER_POINT == 0:
            self.board.scalar("train/step_loss", self.state.output["loss"], self.state.iteration)
            self.board.scalar("train/learning_rate", trainer.optimizer.param_groups[0]["lr"], self.state.iteration)

    def _epoch(self) -> None:
        history = self.checkpoints.history
        write_table(self.folder / HISTORY, list(dict.fromkeys(name for row in history for name in row)), history)
        scores = {name: value for name, value in history[-1].items() if name not in ("epoch", "seconds", "val_cases")}
        for name, value in scores.items():
            self.board.scalar(
                name.replace("val_", "val/") if name != "loss" else "train/loss", value, self.state.iteration
            )
        self._draw_batch(self.state.output)
        self.board.save(self.state.epoch)
        logger.info(
            "Epoch %d: %s", self.state.epoch, ", ".join(f"{name} {value:.3f}" for name, value in scores.items())
        )

    def _draw_batch(self, batch: dict[str, Tensor]) -> None:
        raise NotImplementedError

    def _validated(self, validator: CaseEvaluator) -> None:
        """Called after each batch of validation."""

    def _close(self) -> None:
        self.bar.close()
        logger.info("The new bundle is %s", self.checkpoints.run.bundle)

    def _abort(self, error: BaseException) -> None:
        self.bar.close()
        raise error
