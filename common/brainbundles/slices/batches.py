"""Prepares and predicts slices in batches, in which each slice may fail by itself."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import cast

import numpy as np
import torch
from monai.data import Dataset
from monai.engines import IterationEvents
from monai.inferers import Inferer
from monai.transforms import Compose, Transform, apply_transform
from torch import nn

from brainbundles.core.errors import BundleError
from brainbundles.core.threads import chunks_ahead
from brainbundles.engines.evaluator import CaseEvaluator, not_finite
from brainbundles.slices.case import SliceCase, Step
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


class BatchStep(Transform):
    """A step of the postprocessing that is faster on many slices at once."""

    def batch(self, items: Sequence[SliceCase]) -> list[SliceCase]:
        raise NotImplementedError

    def __call__(self, data: SliceCase) -> SliceCase:
        return self.batch([data])[0]


def _postprocessed(step: Step, items: list[SliceCase]) -> list[SliceCase]:
    if isinstance(step, BatchStep):
        return step.batch(items)
    if type(step) is not Compose:
        return [cast(SliceCase, apply_transform(step, item)) for item in items]
    for part in step.transforms:
        items = _postprocessed(part, items)
    return items


class BatchEvaluator(CaseEvaluator[SliceCase]):
    """Predicts a list of slices in each iteration. Its output is their dictionaries after `postprocessing`."""

    def predict(self, items: Sequence[SliceCase]) -> list[SliceCase]:
        return self._predict(items)

    def _predict(self, batch: Sequence[SliceCase]) -> list[SliceCase]:
        with self.mode(self.network):
            self.state.output = items = predict_batch(batch, self.network, self.inferer)
        self.fire_event(IterationEvents.FORWARD_COMPLETED)
        self.state.output = self._finished(items)
        self.fire_event(IterationEvents.MODEL_COMPLETED)
        return self.state.output

    def _finished(self, items: list[SliceCase]) -> list[SliceCase]:
        results, sound = list(items), {}
        for index, item in enumerate(items):
            if "pred" in item and np.isfinite(item["pred"]).all():
                sound[index] = item
            elif "pred" in item:
                results[index] = item | {"error": not_finite(item["slice"].source)}
        if self.postprocessing and sound:
            for index, item in zip(sound, _postprocessed(self.postprocessing, list(sound.values())), strict=True):
                results[index] = item
        return results
