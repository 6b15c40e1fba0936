"""Classifies a slice that is already in memory, and writes nothing."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike, NDArray

from brainbundles.core.errors import BundleError
from brainbundles.core.types import Row
from brainbundles.engines.case import verdict
from brainbundles.engines.pipeline import Pipeline
from brainbundles.slices.case import SliceCase
from brainbundles.slices.reading.layouts import Slice
from brainbundles.slices.reading.pictures import Picture
from brainbundles.slices.reports.predictions import answer


@dataclass(frozen=True)
class Answer:
    """The `row` that `predictions.csv` would have, without its paths, and a `mask` if the bundle gives one."""

    mask: NDArray[np.bool_] | None
    row: Row


class SliceModel:
    """A slice bundle, loaded once. `overrides` are ids of its `inference.json`."""

    def __init__(self, bundle: Path, **overrides: object) -> None:
        self._pipeline = Pipeline(bundle, **overrides)

    def predict(self, image: ArrayLike, case: str = "slice") -> Answer:
        """Classify one slice, given as grey levels on any scale. A refusal is a `BundleError`."""
        pixels = np.asarray(image)
        if pixels.ndim != 2 or pixels.dtype.kind not in "iuf" or not np.isfinite(pixels).all():
            raise BundleError(f"{case}: not a 2D array of finite grey levels. For exams, use the bundle sasnet.")
        (result,) = self._pipeline([SliceCase(slice=Slice(case, Path(case), case), picture=Picture(pixels))])
        row = {"case": case} | verdict(result.get("doubts", [])) | answer(result, "label")
        return Answer(result.get("pred_mask"), row)
