"""The score that chooses an exam bundle's checkpoint."""

from __future__ import annotations

from statistics import fmean

from torch import Tensor

from brainbundles.core.overlap import dice
from brainbundles.engines.loading import Item
from brainbundles.engines.processes import gathered
from brainbundles.engines.training.validation import SeveralScores
from brainbundles.exams.task import REGIONS


def _masks(exam: Item) -> tuple[Tensor, Tensor]:
    if "error" in exam:
        raise exam["error"]
    return exam["pred"].cpu() > 0, exam["label"] > 0


class RegionDice(SeveralScores):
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
        scores = {region: gathered(own) for region, own in self.scores.items()}
        regions = {f"dice_{region}": fmean(values) for region, values in scores.items()}
        return regions | {"dice_mean": fmean(regions.values()), "cases": len(scores["wt"])}
