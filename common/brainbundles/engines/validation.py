"""The score that chooses a checkpoint."""

from __future__ import annotations

from statistics import fmean

from ignite.engine import Engine
from ignite.metrics import Metric
from torch import Tensor

from brainbundles.data.labels import REGIONS
from brainbundles.engines.loading import Item
from brainbundles.metrics.overlap import dice


def _masks(exam: Item) -> tuple[Tensor, Tensor]:
    if "error" in exam:
        raise exam["error"]
    return exam["pred"].cpu() > 0, exam["label"] > 0


class RegionDice(Metric):
    """Mean Dice over exams, for each region and over them. Unlike MONAI's, it keeps exams with an empty mask."""

    def __init__(self) -> None:
        super().__init__(output_transform=_masks)

    def reset(self) -> None:
        self.scores: dict[str, list[float]] = {region: [] for region in REGIONS}

    def update(self, output: tuple[Tensor, Tensor]) -> None:
        for scores, predicted, truth in zip(self.scores.values(), *output, strict=True):
            total = predicted.count_nonzero() + truth.count_nonzero()
            scores.append(dice(int((predicted & truth).count_nonzero()), int(total)))

    def compute(self) -> dict[str, float]:
        regions = {f"dice_{region}": fmean(scores) for region, scores in self.scores.items()}
        return regions | {"dice_mean": fmean(regions.values())}

    def completed(self, engine: Engine, name: str) -> None:
        engine.state.metrics.update(self.compute())
