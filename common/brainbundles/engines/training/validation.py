"""The scores that choose a checkpoint."""

from __future__ import annotations

from ignite.engine import Engine
from ignite.metrics import Metric


class SeveralScores(Metric):
    def completed(self, engine: Engine, name: str) -> None:
        engine.state.metrics.update(self.compute())
