"""Writes each slice's label and probabilities to `predictions.csv`, with its mask and its Grad-CAM overlay."""

from __future__ import annotations

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path

from torch import nn

from brainbundles.core.errors import BundleError
from brainbundles.core.outputs import ledger
from brainbundles.core.settings import Settings, unescaped
from brainbundles.core.types import Row
from brainbundles.engines.journal import TABLE, JournalledHandler, kept_mask
from brainbundles.slices.case import SliceCase, best_class
from brainbundles.slices.classes import assumption
from brainbundles.slices.reports.gradcam import Explainer
from brainbundles.slices.reports.mask_files import mask_picture, smooth_stacks, write_png

logger = logging.getLogger(__name__)


def answer(item: SliceCase, column: str) -> Row:
    """Return a slice's best class under `column`, and its probabilities."""
    if "error" in item:
        raise item["error"]
    return {column: best_class(item), **{f"p_{name}": chance for name, chance in item["probabilities"].items()}}


class LabelWriter(JournalledHandler[SliceCase]):
    """With `stacks`, each folder's slices are one volume, in the order of their names' numbers."""

    unit, outputs, file_columns = "slice", (TABLE, "gradcam", "masks"), ("mask", "gradcam")
    patterns: Mapping[str, str] = {"gradcam": "gradcam/{}.png", "mask": "masks/{}_mask.png"}

    def __init__(
        self,
        bundle: str | Path,
        dataset_dir: str | Path,
        output_dir: str | Path,
        classes: Sequence[str],
        network: nn.Module,
        seed: int = 0,
        gradcam: bool = False,
        stacks: bool = False,
        shard: int = 0,
        shards: int = 1,
        *,
        settings: Settings,
    ) -> None:
        if stacks and shards > 1:
            raise BundleError("a stack cannot be split into shards. Leave out --stacks or --shards.")
        super().__init__(
            bundle, dataset_dir, output_dir, seed, settings=settings, shard=shard, shards=shards, reuse=not stacks
        )
        self.classes, self.stacks = unescaped(classes), stacks
        chances = (f"p_{name}" for name in self.classes)
        self.columns = ["case", "source", "status", "message", "mask", "label", *chances, "gradcam", "note"]
        self.explainer, self.note = Explainer(network) if gradcam else None, assumption(self.classes)

    def describe(self, item: SliceCase) -> Row:
        files = self.cleared(item["slice"].case)
        row = answer(item, "label") | {"note": self.note}
        if "pred_mask" in item:
            row["mask"] = files["mask"]
            if ledger.is_theirs(path := self.folder / files["mask"]):
                item |= {"doubts": [*item.get("doubts", []), kept_mask(path)], "incomplete": True}
            else:
                write_png(path, mask_picture(item["pred_mask"]))
        if self.explainer:
            with self.optional(item, files["gradcam"]):
                write_png(
                    self.folder / files["gradcam"], self.explainer.overlay(item, self.classes.index(best_class(item)))
                )
                row["gradcam"] = files["gradcam"]
        return row

    def finish(self) -> None:
        if self.stacks:
            smooth_stacks([self.folder / str(row["mask"]) for row in self.rows if row.get("mask")])
        if self.note:
            logger.warning("%s", self.note)
        super().finish()
