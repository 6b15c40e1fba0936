"""Runs a network over a whole prepared exam, or over a batch of slices."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from monai.utils import convert_to_tensor
from torch import Tensor, nn

from brainbundles.engines.runtimes.compiled import CompiledNetwork
from brainbundles.engines.runtimes.inferer import SLICES_PER_BATCH, FastInferer, Model
from brainbundles.engines.runtimes.tiles import whole_or_tiled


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

    def compile(self, network: nn.Module, inputs: Tensor, precision: str) -> Model:
        side = 2 * getattr(network, "divisor", self.divisor)
        example = torch.zeros(1, inputs.shape[1], *[side] * (2 if self.slice_axes else 3))
        return CompiledNetwork(network, example, precision)

    def model(self, network: nn.Module, inputs: Tensor) -> Model:
        # OpenVINO's pooling gives garbage for a side that is shorter than its window.
        if min(inputs.shape[2:]) <= getattr(network, "thin", 0) and self.runtime == "auto":
            return FastInferer("torch", self.precision).build(network, inputs)
        return super().model(network, inputs)

    @torch.no_grad()
    def __call__(self, inputs: Tensor, network: Any, *args: Any, **kwargs: Any) -> Tensor:
        inputs = convert_to_tensor(inputs, track_meta=False)
        divisor = getattr(network, "divisor", self.divisor)
        model = self.model(network, inputs)
        padding = [-side % divisor for side in inputs.shape[2:]]
        sides = (slice(pad // 2, pad // 2 + side) for pad, side in zip(padding, inputs.shape[2:], strict=True))
        box = (slice(None), slice(None), *sides)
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
