"""Writes each slice's label and probabilities to `predictions.csv`, and its Grad-CAM overlay."""

from __future__ import annotations

import contextlib
import io
import logging
from collections.abc import Sequence
from pathlib import Path

from torch import nn

from brainbundles.data.tables import write_table
from brainbundles.engines.loading import Item
from brainbundles.files import write_bytes
from brainbundles.reports.gradcam import Explainer
from brainbundles.reports.handler import CaseHandler, Row
from brainbundles.settings import unescaped

logger = logging.getLogger(__name__)
TABLE = "predictions.csv"


def answer(item: Item, column: str) -> Row:
    """Return a slice's best class under `column`, and its probabilities."""
    if "error" in item:
        raise item["error"]
    chances = item["probabilities"]
    return {column: max(chances, key=chances.get)} | {f"p_{name}": chance for name, chance in chances.items()}


class LabelWriter(CaseHandler):
    command, title, unit, outputs = "predict", "Predicting", "slice", (TABLE, "gradcam")

    def __init__(
        self,
        bundle: str | Path,
        dataset_dir: str | Path,
        output_dir: str | Path,
        classes: Sequence[str],
        network: nn.Module,
        seed: int = 0,
        gradcam: bool = False,
    ) -> None:
        super().__init__(bundle, dataset_dir, output_dir, seed)
        self.classes = unescaped(classes)
        self.explainer = Explainer(network) if gradcam else None

    def describe(self, item: Item) -> Row:
        file = f"gradcam/{item['slice'].case}.png"
        with contextlib.suppress(OSError):
            (self.folder / file).unlink()
        row = answer(item, "label")
        if self.explainer:
            overlay = self.explainer.overlay(item, self.classes.index(row["label"]))
            overlay.save(content := io.BytesIO(), "PNG", compress_level=1)
            write_bytes(self.folder / file, content.getvalue())
            row["gradcam"] = file
        return row

    def finish(self) -> None:
        columns = ["case", "source", "status", "message", "label", *(f"p_{name}" for name in self.classes), "gradcam"]
        self.rows = [{column: row.get(column) for column in columns} for row in self.rows]
        write_table(self.folder / TABLE, columns, self.rows)
        logger.info("Wrote %s", self.folder / TABLE)
