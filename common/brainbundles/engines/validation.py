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
from brainbundles.heads.calibration import fit_temperature, log_likelihoods
from brainbundles.metrics.overlap import dice


def _masks(exam: Item) -> tuple[Tensor, Tensor]:
    if "error" in exam:
        raise exam["error"]
    return exam["pred"].cpu() > 0, exam["label"] > 0


def _answers(slices: list[Item]) -> tuple[NDArray[Any], NDArray[np.bool_]]:
    for item in slices:
        if "error" in item:
            raise item["error"]
    fitting = np.array([item["label"] for item in slices])
    return np.array([item["pred"][: fitting.shape[1]] for item in slices]), fitting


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
        regions = {f"dice_{region}": fmean(scores) for region, scores in self.scores.items()}
        return regions | {"dice_mean": fmean(regions.values())}


class ClassFit(_SeveralScores):
    """Accuracy, and the mean log-likelihood once calibrated, which is the steadier of the two on few patients."""

    def __init__(self) -> None:
        super().__init__(output_transform=_answers)

    def reset(self) -> None:
        self.batches: list[tuple[NDArray[Any], NDArray[np.bool_]]] = []

    def update(self, output: tuple[NDArray[Any], NDArray[np.bool_]]) -> None:
        self.batches.append(output)

    def compute(self) -> dict[str, float]:
        logits, fitting = map(np.concatenate, zip(*self.batches, strict=True))
        return {
            "accuracy": float(fitting[np.arange(len(logits)), logits.argmax(1)].mean()),
            "log_likelihood": float(log_likelihoods(logits, fitting, fit_temperature(logits, fitting)).mean()),
        }
