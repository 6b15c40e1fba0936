"""The scores that choose a checkpoint."""

from __future__ import annotations

from statistics import fmean
from typing import Any

import numpy as np
from ignite.engine import Engine
from ignite.metrics import Metric
from numpy.typing import NDArray
from torch import Tensor

from brainbundles.data.labels import REGIONS
from brainbundles.engines.loading import Item
from brainbundles.engines.processes import gathered
from brainbundles.heads.calibration import fit_temperature, log_likelihoods
from brainbundles.metrics.overlap import dice, mask_dice
from brainbundles.transforms.slice_masks import MapToRegiond


def _masks(exam: Item) -> tuple[Tensor, Tensor]:
    if "error" in exam:
        raise exam["error"]
    return exam["pred"].cpu() > 0, exam["label"] > 0


class _SeveralScores(Metric):
    def completed(self, engine: Engine, name: str) -> None:
        engine.state.metrics.update(self.compute())


class RegionDice(_SeveralScores):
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


class ClassFit(_SeveralScores):
    """Accuracy, the calibrated log-likelihood, which is steadier on few patients, and the Dice of any maps."""

    def reset(self) -> None:
        self.answers: list[tuple[NDArray[Any], NDArray[np.bool_]]] = []
        self.overlaps: list[float] = []

    def iteration_completed(self, engine: Engine) -> None:
        self.update(engine.state.output)  # ignite would take a list apart

    def update(self, output: Any) -> None:
        for item in output:
            if "error" in item:
                raise item["error"]
            self.answers.append((item["pred"], item["label"]))
            if "map" in item and item["mask"].any():
                self.overlaps.append(mask_dice(MapToRegiond()(item)["region"] > 0.5, item["mask"][0] > 0.5))

    def compute(self) -> dict[str, float]:
        logits, fitting = map(np.array, zip(*gathered(self.answers), strict=True))
        overlaps = gathered(self.overlaps)
        return {
            "accuracy": float(fitting[np.arange(len(logits)), logits.argmax(1)].mean()),
            "log_likelihood": float(log_likelihoods(logits, fitting, fit_temperature(logits, fitting)).mean()),
            **({"dice": fmean(overlaps)} if overlaps else {}),
            "cases": len(logits),
        }
