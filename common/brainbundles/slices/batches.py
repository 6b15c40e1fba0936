"""Prepares and predicts slices in batches, in which each slice may fail by itself."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import cast

import numpy as np
import torch
from monai.data import Dataset
from monai.engines import IterationEvents, SupervisedEvaluator
from monai.inferers import Inferer
from torch import nn

from brainbundles.core.errors import BundleError
from brainbundles.core.threads import chunks_ahead
from brainbundles.engines.evaluator import CaseEvaluator, not_finite
from brainbundles.slices.case import SliceCase
from brainbundles.slices.reading.layouts import find_slices


def list_slices(dataset_dir: str | Path | None) -> list[SliceCase]:
    """Return the data list for prediction."""
    if dataset_dir is None:
        raise BundleError("no slices given. Pass --dataset_dir with an image, a folder of them or a table.")
    return [{"slice": entry} for entry in find_slices(dataset_dir)]


class BatchLoader:
    """Yields lists of a dataset's items, reading ahead while the network runs."""

    def __init__(self, dataset: Dataset, batch_size: int, workers: int = 1) -> None:
        self.dataset, self.batch_size, self.workers = dataset, batch_size, workers

    def __len__(self) -> int:
        return math.ceil(len(self.dataset) / self.batch_size)

    def __iter__(self) -> Iterator[list[SliceCase]]:
        return chunks_ahead(self._item, range(len(self.dataset)), self.workers, self.batch_size)

    def _item(self, index: int) -> SliceCase:
        case: SliceCase = self.dataset[index].copy()
        case.pop("picture", None)  # a batch of photographs at full size would fill the memory
        return case


def predict_batch(items: Sequence[SliceCase], network: nn.Module, inferer: Inferer) -> list[SliceCase]:
    """Add `pred`, and all else that the inferer gives, to each item that has an `image`."""
    ready = [item for item in items if "image" in item]
    if not ready:
        return list(items)
    images = np.array([np.asarray(item["image"]) for item in ready], np.float32)
    outputs = inferer(torch.from_numpy(images).to(next(network.parameters()).device), network)
    parts = outputs if isinstance(outputs, dict) else {"pred": outputs}
    arrays = {"image": images} | {name: part.cpu().numpy() for name, part in parts.items()}
    results = (cast(SliceCase, dict(zip(arrays, row, strict=True))) for row in zip(*arrays.values(), strict=True))
    return [item | next(results) if "image" in item else item for item in items]


class BatchEvaluator(CaseEvaluator[SliceCase]):
    """Predicts a list of slices in each iteration. Its output is their dictionaries after `postprocessing`."""

    def predict(self, items: Sequence[SliceCase]) -> list[SliceCase]:
        return self._iteration(self, items)

    def _iteration(self, engine: SupervisedEvaluator, batchdata: Sequence[SliceCase]) -> list[SliceCase]:  # type: ignore[override]
        with engine.mode(engine.network):
            engine.state.output = items = predict_batch(batchdata, engine.network, engine.inferer)
        engine.fire_event(IterationEvents.FORWARD_COMPLETED)
        engine.state.output = [self._finished(item) for item in items]
        engine.fire_event(IterationEvents.MODEL_COMPLETED)
        return engine.state.output

    def _finished(self, item: SliceCase) -> SliceCase:
        if "pred" not in item:
            return item
        if not np.isfinite(item["pred"]).all():
            return item | {"error": not_finite(item["slice"].source)}
        return self.postprocessing(item) if self.postprocessing else item
