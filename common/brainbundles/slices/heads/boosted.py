"""The classifying half of the CNN-CRF-ResNet paper: ResNet-50 features, attention over scales, and XGBoost."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from brainbundles.networks.resnet import resnet_features
from brainbundles.slices.case import SliceCase
from brainbundles.slices.heads.classifiers import Classifier, Vectors
from brainbundles.slices.reading.framing import Frame

SLICES_AT_ONCE, ATTENTION_STEPS = 8, 200
# The smallest box around a tumour, as a share of the slice.
MIN_BOX = 0.12


def attend(features: Tensor, weights: Tensor, bias: Tensor) -> Tensor:
    """Section 3.4: reweight (slices, scales, channels) by a softmax over the scales, from each scale's descriptor."""
    attention = (features.mean(2) @ weights + bias).softmax(1)
    return (features * attention[..., None] * len(bias)).flatten(1)


class BoostedResNet(Classifier):
    """Algorithm 2, on the predicted `region`.

    Args:
        scales: the sides of the views, in widths of the tumour. The first shows only the segmented pixels.
        view: the side of each view in pixels.
        trees: the rounds of boosting.
        precision: that of the ResNet, which runs on the CPU.
        resnet: gives the ResNet's features function for a precision.
        types_only: whether to leave it to the network to find a slice healthy. A view of a false mask tells little.
    """

    files = ("attention.npz", "xgboost.ubj")

    def __init__(
        self,
        scales: Sequence[float] = (1.2, 2.0, 5.0),
        view: int = 96,
        trees: int = 200,
        precision: str = "float32",
        resnet: Callable[[str], Callable[[Tensor], Tensor]] = resnet_features,
        types_only: bool = False,
    ) -> None:
        super().__init__()
        self.scales, self.view, self.trees, self.types_only = scales, view, trees, types_only
        self.resnet = functools.cache(functools.partial(resnet, precision))

    def _views(self, item: SliceCase) -> list[NDArray[np.float32]]:
        plane = np.asarray(item["image"][0], np.float32)
        plane, region = Frame.whole(plane).levels(plane), item["region"] > 0.5
        places = np.argwhere(region if region.any() else ~region)
        (top, left), (bottom, right) = places.min(0), places.max(0) + 1
        width = max(bottom - top, right - left, MIN_BOX * len(plane))
        views = []
        for index, scale in enumerate(self.scales):
            side = min(scale * width, len(plane))
            box = Frame((left + right - side) / 2, (top + bottom - side) / 2, side, side, 0, 1)
            views.append(box.cut(plane if index else plane * region, self.view))
        return views

    @torch.no_grad()
    def describe(self, items: Sequence[SliceCase]) -> Vectors:
        rows = []
        for start in range(0, len(items), SLICES_AT_ONCE):
            views = torch.tensor(np.array([self._views(item) for item in items[start : start + SLICES_AT_ONCE]]))
            rows.append(self.resnet()(views.flatten(0, 1)[:, None]).unflatten(0, views.shape[:2]))
        return torch.cat(rows).numpy()

    def _standardised(self, vectors: Vectors) -> Tensor:
        return torch.tensor((vectors - self.arrays["mean"]) / self.arrays["spread"])

    def _attended(self, vectors: Vectors) -> Vectors:
        weights, bias = (torch.tensor(self.arrays[name]) for name in ("weights", "bias"))
        return attend(self._standardised(vectors), weights, bias).numpy()

    @torch.enable_grad()
    def _fit_attention(self, features: Tensor, labels: Tensor, classes: int) -> None:
        """Trees pass no gradient, so the attention learns under a linear classifier."""
        scales = len(self.scales)
        shapes = (scales, scales), (scales,), (features[0].numel(), classes)
        weights, bias, probe = (torch.zeros(shape, requires_grad=True) for shape in shapes)
        optimizer = torch.optim.Adam([{"params": [weights, bias], "lr": 0.02}, {"params": [probe], "lr": 0.001}])
        for batch in np.random.default_rng(0).integers(len(labels), size=(ATTENTION_STEPS, 128)).tolist():
            optimizer.zero_grad()
            loss = functional.cross_entropy(attend(features[batch], weights, bias) @ probe, labels[batch])
            (loss + 0.05 * probe.square().sum()).backward()
            optimizer.step()
        self.arrays |= {"weights": weights.detach().numpy(), "bias": bias.detach().numpy()}

    def fit(self, vectors: Vectors, labels: NDArray[np.intp], classes: int) -> None:
        import xgboost

        self.arrays = {"mean": vectors.mean(0), "spread": vectors.std(0) + 0.1 * vectors.std() + 1e-6}
        self._fit_attention(self._standardised(vectors), torch.tensor(labels), classes)
        settings = {"objective": "multi:softprob", "num_class": classes, "nthread": torch.get_num_threads()}
        settings |= {"max_depth": 3, "eta": 0.1, "subsample": 0.7, "colsample_bytree": 0.05, "max_bin": 32}
        self.booster = xgboost.train(settings, xgboost.DMatrix(self._attended(vectors), labels), self.trees)

    def logits(self, vectors: Vectors) -> NDArray[np.floating]:
        return self.booster.inplace_predict(self._attended(vectors), predict_type="margin")

    def dump(self) -> list[bytes]:
        return [*super().dump(), bytes(self.booster.save_raw("ubj"))]

    def load(self, contents: Sequence[bytes]) -> None:
        import xgboost

        super().load(contents)
        self.booster = xgboost.Booster({"nthread": 1}, model_file=bytearray(contents[1]))
        self.resnet()  # a failed download stops the run before its first slice
