"""Fits, stores and applies what follows a classifier's network: other heads, calibration and familiarity."""

from __future__ import annotations

import hashlib
import itertools
import logging
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path

import cv2
import numpy as np
import torch
from monai.inferers import Inferer
from numpy.typing import NDArray
from torch import nn

from brainbundles.core.catalog import HEAD, weights_digest
from brainbundles.core.errors import BundleError, unknown
from brainbundles.core.files import write_bytes
from brainbundles.core.settings import unescaped
from brainbundles.engines.case import Doubt
from brainbundles.engines.weights import load_tensors, save_tensors
from brainbundles.slices.batches import BatchStep, predict_batch
from brainbundles.slices.case import SliceCase, Step, best_class
from brainbundles.slices.classes import HEALTHY
from brainbundles.slices.heads.calibration import NONE, Calibration, fit_temperature, probabilities, shared_out
from brainbundles.slices.heads.classifiers import Classifier
from brainbundles.slices.heads.decoys import make_decoy
from brainbundles.slices.heads.familiarity import KEPT, Familiarity
from brainbundles.slices.heads.review import fit_review_limit
from brainbundles.slices.reading.layouts import Slice
from brainbundles.slices.reading.pictures import Picture, Pixels
from brainbundles.slices.training.slice_set import SliceSet, group_weights

logger = logging.getLogger(__name__)
# Arrays with a row for each slice.
Columns = dict[str, NDArray[np.floating]]
# A stored head depends on `_features` and `WithFeatures`. Changing them means a new format, beside this one.
FORMAT = 1
THUMBNAIL = 10
MAX_SCANS, MAX_FITTED, DECOYS, BATCH = 4000, 6000, (200, 1000), 32
SOFTMAX = "softmax"


def _features(items: Iterable[SliceCase]) -> NDArray[np.float32]:
    """Return the network's features, and a thumbnail for the layout that their means have lost."""

    def thumbnail(item: SliceCase) -> Pixels:
        return cv2.resize(np.asarray(item["image"][0]), (THUMBNAIL, THUMBNAIL), interpolation=cv2.INTER_AREA).ravel()

    return np.array([np.concatenate([item.get("features", []), thumbnail(item)], dtype=np.float32) for item in items])


def _sample(slices: SliceSet, count: int) -> list[SliceCase]:
    """Choose at most `count` training pictures, each about as likely as it is in training."""
    if len(pictures := slices.train) <= count:
        return pictures
    draws = Counter(each["case"] for each in slices.draws)
    weights = np.array([draws[each["case"]] for each in pictures])
    chosen = np.random.default_rng(0).choice(len(pictures), count, replace=False, p=weights / weights.sum())
    return [pictures[index] for index in np.sort(chosen)]


def _parts(head: str, heads: Mapping[str, Classifier]) -> list[str]:
    """Return the names in a `head` such as "svm" or "xgboost+softmax"."""
    for name in (parts := str(head).split("+")):
        if name != SOFTMAX and name not in heads:
            raise unknown("head", name, [SOFTMAX, *heads])
    return parts


def _logits(head: Classifier | None, items: Sequence[SliceCase], classes: Sequence[str]) -> NDArray[np.floating]:
    """Without a `head`, they are the network's own."""
    own = np.array([item["pred"] for item in items])
    if head is None:
        return own
    logits, columns = head.logits(head.describe(items)), head.columns(classes)
    return logits if len(columns) == len(classes) else shared_out(own, columns, logits)


def _mean_logits(
    logits: Mapping[str, NDArray[np.floating]], calibrations: Mapping[str, Calibration]
) -> NDArray[np.floating]:
    return np.mean([calibrations[name](values) for name, values in logits.items()], axis=0)


class HeadFitter:
    """Fits `heads` on a run's training slices, and their calibrations and the limits of their statuses on validation.

    Args:
        slices: the run's slices, as `framing` left them.
        features: the rest of the preprocessing.
        masking: what marks the tumour for the heads.
        head: the head that predictions use. Those joined by "+" are averaged.
        familiar: the share of the validation slices that stays familiar.
    """

    def __init__(
        self,
        slices: SliceSet,
        network: nn.Module,
        inferer: Inferer,
        framing: Step,
        features: Step,
        masking: Step,
        heads: Mapping[str, Classifier],
        head: str = SOFTMAX,
        familiar: float = KEPT,
    ) -> None:
        self.familiar = familiar
        self.slices, self.network, self.inferer, self.heads, self.head = slices, network, inferer, heads, head
        self.framing, self.features, self.masking, self.parts = framing, features, masking, _parts(head, heads)
        self.calibrations: dict[str, Calibration] = {}
        self.sure: dict[str, float] = {}

    def _predicted(self, items: Sequence[SliceCase], summary: Callable[[list[SliceCase]], Columns]) -> Columns:
        """Predict `items` batch by batch, and join the arrays that `summary` makes of each batch."""
        batches = []
        for start in range(0, len(items), BATCH):
            batch = predict_batch(list(map(self.features, items[start : start + BATCH])), self.network, self.inferer)
            batch = list(map(self.masking, batch)) if self.heads else batch
            batches.append({"features": _features(batch), **summary(batch)})
        return {key: np.concatenate([batch[key] for batch in batches]) for key in batches[0]}

    def _described(self, batch: list[SliceCase]) -> Columns:
        # A partial label counts as the likeliest of its classes.
        labels = np.array([np.where(item["label"], item["pred"], -np.inf).argmax() for item in batch])
        return {"labels": labels.astype(np.float32)} | {name: head.describe(batch) for name, head in self.heads.items()}

    def _scored(self, batch: list[SliceCase]) -> Columns:
        return {name: _logits(self.heads.get(name), batch, self.slices.classes) for name in (SOFTMAX, *self.heads)}

    def _calibrate(self, scored: Mapping[str, NDArray[np.floating]]) -> None:
        right, weights = np.array([item["label"] for item in self.slices.val]), group_weights(self.slices.val)
        types = [column for column, name in enumerate(self.slices.classes) if name != HEALTHY]
        self.calibrations = {name: Calibration.fit(scored[name], right, types, weights) for name in self.calibrations}
        answers = {name: calibration(scored[name]) for name, calibration in self.calibrations.items()}
        if len(self.parts) > 1:
            joint = _mean_logits({name: scored[name] for name in self.parts}, self.calibrations)
            self.calibrations[self.head] = Calibration(fit_temperature(joint, right), [], [])
            answers[self.head] = self.calibrations[self.head](joint)
        self.sure = {name: fit_review_limit(probabilities(logits), right) for name, logits in answers.items()}

    def fit(self) -> None:
        self.network.eval()
        val = self.slices.val
        known = self._predicted(_sample(self.slices, MAX_FITTED if self.heads else MAX_SCANS), self._described)
        for name, head in self.heads.items():
            rows = np.isin(known["labels"], columns := head.columns(self.slices.classes))
            labels = np.searchsorted(columns, known["labels"][rows])
            head.fit(np.asarray(known[name][rows], np.float32), labels, len(columns))
        self.calibrations = dict.fromkeys((SOFTMAX, *self.heads), NONE)
        scans = known["features"]
        if val:
            self._calibrate(scored := self._predicted(val, self._scored))
            held_out = scored["features"]
        else:
            logger.warning("There is no validation split, so the probabilities are not calibrated.")
            scans, held_out = np.delete(scans, slice(1, None, 5), axis=0), scans[1::5]
        decoys = (
            self.framing({"slice": Slice("decoy", Path()), "picture": Picture(make_decoy(seed))})
            for seed in range(np.clip(len(scans), *DECOYS))
        )
        odd = self._predicted([{"image": decoy["image"]} for decoy in decoys], lambda batch: {})
        self.familiarity = Familiarity.fit(scans, odd["features"], held_out, self.familiar)

    def write(self, bundle: Path) -> None:
        files = {}
        for head in self.heads.values():
            for name, content in zip(head.files, head.dump(), strict=True):
                write_bytes((bundle / HEAD).with_name(name), content, sync=True)
                files[name] = hashlib.sha256(content).hexdigest()
        arrays = {name: torch.from_numpy(getattr(self.familiarity, name)) for name in ("means", "whiteners")}
        calibrations = {name: asdict(each) for name, each in self.calibrations.items()}
        values = {"files": files, "calibrations": calibrations, "limit": self.familiarity.limit, "sure": self.sure}
        save_tensors(bundle / HEAD, {"format": FORMAT, "weights": weights_digest(bundle), **values, **arrays})


class Classifyd(BatchStep):
    """Add calibrated `probabilities` by class, from the chosen `head`, and doubt an odd picture or an unsure answer.

    Args:
        decisive: where the network is one of several heads, its answer stands alone if it is likelier than this.
    """

    def __init__(
        self,
        bundle: str | Path,
        classes: Sequence[str],
        heads: Mapping[str, Classifier] | None = None,
        head: str = SOFTMAX,
        decisive: float = 1.0,
    ) -> None:
        self.decisive = decisive
        self.path, self.classes, self.heads = Path(bundle) / HEAD, unescaped(classes), heads or {}
        self.parts, stored = _parts(head, self.heads), load_tensors(self.path)
        if stored.get("format") != FORMAT:
            raise BundleError(f"{self.path}: not a calibration of this release. Upgrade brainbundles.")
        if stored["weights"] != weights_digest(Path(bundle)):
            raise BundleError(f"{self.path}: belongs to other weights. Restore both files from a copy, or train again.")
        for name in set(self.parts) - {SOFTMAX}:
            self.heads[name].load([self._checked(file, stored["files"]) for file in self.heads[name].files])
        self.calibrations = {name: Calibration(**each) for name, each in stored["calibrations"].items()}
        self.joint = self.calibrations.get(head, NONE) if len(self.parts) > 1 else NONE
        self.familiarity = Familiarity(stored["means"].numpy(), stored["whiteners"].numpy(), stored["limit"])
        limits = stored.get("sure", {})  # a bundle has none without validation slices, or from version 0.1
        self.sure = limits.get(head, max(limits.get(name, 0.0) for name in self.parts))

    def _checked(self, name: str, digests: Mapping[str, str]) -> bytes:
        path = self.path.with_name(name)
        if path.is_file() and hashlib.sha256(content := path.read_bytes()).hexdigest() == digests.get(name):
            return content
        raise BundleError(f"{path}: missing, or not fitted with these weights. Restore it from a copy, or train again.")

    def batch(self, items: Sequence[SliceCase]) -> list[SliceCase]:
        features = _features(items)
        if features.shape[1] != self.familiarity.means.shape[1]:
            raise BundleError(f"{self.path}: does not fit this network and inferer. Use those of its training.")
        odd = self.familiarity.oddness(features) > self.familiarity.limit
        return list(map(self._judged, items, self._chances(items).tolist(), odd))

    def _chances(self, items: Sequence[SliceCase]) -> NDArray[np.float64]:
        chances = probabilities(self.calibrations[SOFTMAX](_logits(None, items, self.classes)))
        open_rows = (chances.max(1) <= self.decisive) | (SOFTMAX not in self.parts)
        if asked := list(itertools.compress(items, open_rows)):
            answers = {name: _logits(self.heads.get(name), asked, self.classes) for name in self.parts}
            chances[open_rows] = probabilities(self.joint(_mean_logits(answers, self.calibrations)))
        return chances

    def _judged(self, data: SliceCase, chances: list[float], odd: bool) -> SliceCase:
        data = data | {"probabilities": dict(zip(self.classes, chances, strict=True))}
        source = data["slice"].source
        if odd or data["frame"].white == data["frame"].black:
            doubt = Doubt(
                "unfamiliar",
                f"{source}: unlike the slices that the model was trained on. "
                "Check that it is a brain MRI, and do not rely on its label.",
            )
        elif max(chances) < self.sure:
            doubt = Doubt(
                "review",
                f"{source}: the model is unsure. It gives {best_class(data)} a probability of {max(chances):.3f}, "
                f"and ok needs {self.sure:.3f}. Look at the slice and its neighbours.",
            )
        else:
            return data
        return data | {"doubts": [*data.get("doubts", []), doubt]}
