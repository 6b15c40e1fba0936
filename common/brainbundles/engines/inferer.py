"""Runs a network over a whole prepared exam, or over a batch of slices."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from monai.utils import convert_to_tensor
from torch import Tensor, nn

from brainbundles.engines.compiled import CompiledNetwork
from brainbundles.engines.runtimes import FastInferer, Model
from brainbundles.engines.tiles import whole_or_tiled
from brainbundles.networks.probes import WithFeatures
from brainbundles.networks.resnet import ResNetFeatures, resnet_features

SLICES_PER_BATCH = 8


class ExamInferer(FastInferer):
    """Pads the exam, runs the network in its fastest form, and returns float32 logits of the exam's size.

    Args:
        divisor: each side is padded to a multiple of this, unless the network has a `divisor` of its own.
        slice_axes: for a 2D network, the axes to slice across. The logits are averaged over them.
    """

    def __init__(
        self, divisor: int = 32, slice_axes: Sequence[int] = (), runtime: str = "auto", precision: str = "auto"
    ) -> None:
        super().__init__(runtime, precision)
        self.divisor, self.slice_axes = divisor, slice_axes

    def compile(self, network: Any, inputs: Tensor, precision: str) -> Model:
        side = 8 * network.divisor if hasattr(network, "divisor") else 2 * self.divisor
        example = torch.zeros(1, inputs.shape[1], *[side] * (2 if self.slice_axes else 3))
        return CompiledNetwork(network, example, precision)

    @torch.no_grad()
    def __call__(self, inputs: Tensor, network: Any, *args: Any, **kwargs: Any) -> Tensor:
        inputs = convert_to_tensor(inputs, track_meta=False)
        divisor = getattr(network, "divisor", self.divisor)
        model = self.model(network, inputs)
        padding = [-side % divisor for side in inputs.shape[2:]]
        box: Any = (
            ...,
            *(slice(pad // 2, pad // 2 + side) for pad, side in zip(padding, inputs.shape[2:], strict=True)),
        )
        shape = [*inputs.shape[:2], *np.add(inputs.shape[2:], padding).tolist()]
        padded = inputs.new_zeros(shape, dtype=getattr(model, "dtype", inputs.dtype))
        padded[box] = inputs
        return self._predict(model, padded, divisor)[box].float()

    def _predict(self, model: Model, exams: Tensor, divisor: int) -> Tensor:
        if not self.slice_axes:
            return whole_or_tiled(model, exams, divisor)
        total = torch.zeros(())
        for axis in self.slice_axes:
            slices = exams.movedim(axis + 2, 1).flatten(0, 1)
            logits = torch.cat([model(batch).float() for batch in slices.split(SLICES_PER_BATCH)])
            total = total + logits.unflatten(0, (len(exams), -1)).movedim(1, axis + 2)
        return total / len(self.slice_axes)


class ClassInferer(FastInferer):
    """Returns a classifier's logits as `pred`, beside its `features` and its `embedding`.

    Args:
        mirror: whether a slice's mirror image has an equal say.
        locate: whether to add the network's `map` of the tumour.
        every_relu: whether `features` describe each ReLU, for a network whose top-level parts show no early layer.
    """

    def __init__(
        self,
        mirror: bool = False,
        locate: bool = False,
        runtime: str = "auto",
        precision: str = "auto",
        every_relu: bool = False,
    ) -> None:
        super().__init__(runtime, precision)
        self.mirror, self.locate, self.every_relu = mirror, locate, every_relu
        self._shapes: dict[tuple[nn.Module, torch.Size], dict[str, torch.Size]] = {}

    def wrap(self, network: nn.Module) -> WithFeatures:
        return WithFeatures(network, self.mirror, self.locate, self.every_relu)

    def compile(self, network: Any, inputs: Tensor, precision: str) -> Model:
        return CompiledNetwork(network, inputs[:1], precision, one_size=True)

    @torch.no_grad()
    def __call__(self, inputs: Tensor, network: Any, *args: Any, **kwargs: Any) -> dict[str, Tensor]:
        inputs = convert_to_tensor(inputs, track_meta=False)
        if (key := (network, inputs.shape[1:])) not in self._shapes:
            self._shapes[key] = {name: part.shape[1:] for name, part in self.wrap(network).parts(inputs[:1]).items()}
        model, shapes = self.model(network, inputs), self._shapes[key]
        rows = torch.cat([model(batch).float() for batch in inputs.split(SLICES_PER_BATCH)])
        parts = rows.split([shape.numel() for shape in shapes.values()], dim=1)
        return {name: part.unflatten(1, shape) for (name, shape), part in zip(shapes.items(), parts, strict=True)}


class FastResNet:
    """Gives `BoostedResNet` its frozen ResNet-50, under OpenVINO if `runtime` is "auto"."""

    def __init__(self, runtime: str = "auto") -> None:
        self.runtime = runtime

    def __call__(self, precision: str) -> Model:
        if self.runtime != "auto":
            return resnet_features(precision)
        network = ResNetFeatures().eval()
        compiled = functools.cache(
            lambda sides: CompiledNetwork(network, torch.zeros(1, *sides), precision, one_size=True)
        )
        return lambda views: compiled(views.shape[1:])(views).float()
