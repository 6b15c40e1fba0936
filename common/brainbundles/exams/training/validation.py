"""The score that chooses an exam bundle's checkpoint."""

from __future__ import annotations

from statistics import fmean
from typing import cast

from ignite.engine import Engine

from brainbundles.core.overlap import mask_dice
from brainbundles.engines.processes import gathered
from brainbundles.engines.training.sampling import Batch
from brainbundles.engines.training.validation import SeveralScores
from brainbundles.exams.task import GLIOMA, Task


class RegionDice(SeveralScores):
    """Mean Dice over exams, for each region and over an exam's known ones. Unlike MONAI's, it keeps empty masks.

    Tumour-free exams count only where there are no others. One stray voxel takes their Dice from 1 to 0, so they
    would choose the checkpoint that marks least.
    """

    def __init__(self, task: Task = GLIOMA) -> None:
        self.names = task.region_names
        super().__init__()

    def reset(self) -> None:
        self.scores: list[tuple[bool, dict[str, float]]] = []

    def iteration_completed(self, engine: Engine) -> None:
        self.update(cast(Batch, engine.state.output))

    def update(self, output: Batch) -> None:
        if "error" in output:
            raise output["error"]
        channels = zip(self.names, output["known"], output["pred"].cpu() > 0, output["label"] > 0, strict=True)
        dices = {name: mask_dice(a.numpy(), b.numpy()) for name, known, a, b in channels if known}
        self.scores.append((bool(output["label"].any()), dices))

    def compute(self) -> dict[str, float]:
        scored = [(has_tumour, dices) for has_tumour, dices in gathered(self.scores) if dices]
        exams = [dices for has_tumour, dices in scored if has_tumour] or [dices for _, dices in scored]
        regions = {name: [each[name] for each in exams if name in each] for name in self.names}
        means = {f"dice_{name}": fmean(values) for name, values in regions.items() if values}
        return means | {"dice_mean": fmean(fmean(each.values()) for each in exams), "cases": len(exams)}
