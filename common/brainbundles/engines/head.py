"""Fits, stores and applies a classifier's calibration and its test of familiarity."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from monai.inferers import Inferer
from monai.transforms import Transform
from numpy.typing import NDArray
from torch import nn

from brainbundles.catalog import HEAD, weights_digest
from brainbundles.data.decoys import make_decoy
from brainbundles.data.pictures import Picture
from brainbundles.data.slices import Slice
from brainbundles.engines.batches import predict_batch
from brainbundles.engines.loading import Item
from brainbundles.engines.slice_set import SliceSet
from brainbundles.engines.weights import load_tensors, save_tensors
from brainbundles.errors import BundleError
from brainbundles.heads.calibration import fit_temperature, probabilities
from brainbundles.heads.familiarity import Familiarity
from brainbundles.settings import unescaped

logger = logging.getLogger(__name__)
# A stored head depends on `_features` and `WithFeatures`. Changing them means a new format, beside this one.
FORMAT = 1
THUMBNAIL = 10
MAX_SCANS, DECOYS, BATCH = 4000, (200, 1000), 32


def _features(item: Item, classes: int) -> NDArray[np.float32]:
    """Return the network's features, and a thumbnail for the layout that their means have lost."""
    thumbnail = cv2.resize(np.asarray(item["image"][0]), (THUMBNAIL, THUMBNAIL), interpolation=cv2.INTER_AREA)
    return np.concatenate([np.asarray(item["pred"][classes:]), thumbnail.ravel()])


class HeadFitter:
    """Fits the temperature and the limit of familiarity on a run's validation slices, for the present weights."""

    def __init__(self, slices: SliceSet, network: nn.Module, inferer: Inferer, preprocessing: Any) -> None:
        self.slices, self.network, self.inferer, self.preprocessing = slices, network, inferer, preprocessing

    def _predicted(self, items: Sequence[Item]) -> list[Item]:
        batches = (items[start : start + BATCH] for start in range(0, len(items), BATCH))
        return [item for batch in batches for item in predict_batch(batch, self.network.eval(), self.inferer)]

    def _features(self, items: Iterable[Item]) -> NDArray[np.float32]:
        return np.array([_features(item, len(self.slices.classes)) for item in items])

    def fit(self) -> None:
        scans, held_out = (
            self.slices.train[:: len(self.slices.train) // MAX_SCANS + 1],
            self._predicted(self.slices.val),
        )
        self.temperature = 1.0
        if held_out:
            logits = np.array([item["pred"][: len(self.slices.classes)] for item in held_out])
            self.temperature = fit_temperature(logits, np.array([item["label"] for item in held_out]))
        else:
            logger.warning("There is no validation split, so the probabilities are not calibrated.")
            scans, held_out = [item for i, item in enumerate(scans) if i % 5] or scans, self._predicted(scans[::5])
        decoys = (
            self.preprocessing({"slice": Slice("decoy", Path()), "picture": Picture(make_decoy(seed))})
            for seed in range(np.clip(len(scans), *DECOYS))
        )
        inputs = scans, [{"image": decoy["image"]} for decoy in decoys]
        self.familiarity = Familiarity.fit(*map(self._features, (*map(self._predicted, inputs), held_out)))

    def write(self, bundle: Path) -> None:
        arrays = {name: torch.from_numpy(getattr(self.familiarity, name)) for name in ("means", "whiteners")}
        values = {"temperature": self.temperature, "limit": self.familiarity.limit}
        save_tensors(bundle / HEAD, {"format": FORMAT, "weights": weights_digest(bundle), **values, **arrays})


class Classifyd(Transform):
    """Turn `pred` into calibrated `probabilities` by class, and say so if the picture is `unfamiliar`."""

    def __init__(self, bundle: str | Path, classes: Sequence[str]) -> None:
        self.path, self.classes = Path(bundle) / HEAD, unescaped(classes)
        stored = load_tensors(self.path)
        if stored.get("format") != FORMAT:
            raise BundleError(f"{self.path}: not a calibration of this release. Upgrade brainbundles.")
        if stored["weights"] != weights_digest(Path(bundle)):
            raise BundleError(f"{self.path}: belongs to other weights. Restore both files from a copy, or train again.")
        self.temperature = stored["temperature"]
        self.familiarity = Familiarity(stored["means"].numpy(), stored["whiteners"].numpy(), stored["limit"])

    def __call__(self, data: Item) -> Item:
        features = _features(data, len(self.classes))
        if len(features) != self.familiarity.means.shape[1]:
            raise BundleError(
                f"{self.path}: does not fit this network and inferer. Use those that it was trained with."
            )
        chances = probabilities(np.asarray(data["pred"][: len(self.classes)]), self.temperature)
        data = data | {"probabilities": dict(zip(self.classes, chances.tolist(), strict=True))}
        if not data["image"].any() or self.familiarity.oddness(features) > self.familiarity.limit:
            data["unfamiliar"] = (
                f"{data['slice'].source}: unlike the slices that the model was trained on. "
                "Check that it is a brain MRI, and do not rely on its label."
            )
        return data
