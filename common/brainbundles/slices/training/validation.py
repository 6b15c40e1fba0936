"""The scores that choose a classifier's checkpoint."""

from __future__ import annotations

from collections.abc import Sequence
from statistics import fmean
from typing import cast

import numpy as np
from ignite.engine import Engine
from numpy.typing import NDArray

from brainbundles.core.overlap import mask_dice
from brainbundles.engines.processes import gathered
from brainbundles.engines.training.validation import SeveralScores
from brainbundles.slices.case import SliceCase
from brainbundles.slices.heads.calibration import fit_temperature, log_likelihoods
from brainbundles.slices.transforms.masks import MapToRegiond


class ClassFit(SeveralScores):
    """Accuracy, the calibrated log-likelihood, which is steadier on few patients, and the Dice of any maps."""

    def reset(self) -> None:
        self.answers: list[tuple[NDArray[np.floating], NDArray[np.bool_]]] = []
        self.overlaps: list[float] = []

    def iteration_completed(self, engine: Engine) -> None:
        self.update(cast(list[SliceCase], engine.state.output))  # ignite would take a list apart

    def update(self, output: Sequence[SliceCase]) -> None:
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
