"""Runs a network over a whole prepared exam."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from monai.inferers import Inferer
from monai.utils import convert_to_tensor
from torch import Tensor, nn

from brainbundles.engines import hardware
from brainbundles.engines.compiled import CompiledNetwork, network_digest
from brainbundles.errors import unknown
from brainbundles.networks.fusion import fuse
from brainbundles.networks.sasnet import SASNet

Model = Callable[[Tensor], Tensor]
RUNTIMES = ("auto", "torch", "plain")
SLICES_PER_BATCH = 8


class ExamInferer(Inferer):
    """Pads the exam, runs the network in its fastest form, and returns float32 logits of the exam's size.

    Args:
        divisor: each side is padded to a multiple of this, unless the network has a `divisor` of its own.
        slice_axes: for a 2D network, the axes to slice across. The logits are averaged over them.
        runtime: "auto" takes OpenVINO for a SAS-Net on a CPU, and else "torch". "torch" runs the fused network in
            PyTorch. "plain" runs the network exactly as it is.
        precision: "auto", "float32", "bfloat16" or "float16".
    """

    def __init__(
        self, divisor: int = 32, slice_axes: Sequence[int] = (), runtime: str = "auto", precision: str = "auto"
    ) -> None:
        if runtime not in RUNTIMES:
            raise unknown("runtime", runtime, RUNTIMES)
        self.divisor, self.slice_axes = divisor, slice_axes
        self.runtime, self.precision = runtime, precision
        self._models: dict[tuple[str, torch.device], Model] = {}

    def runtime_for(self, network: nn.Module, device: torch.device) -> str:
        if self.runtime != "auto":
            return self.runtime
        # Tracing fixes any branch that depends on the input's size, so it is kept to a network known to have none.
        return "openvino" if type(network) is SASNet and device.type == "cpu" else "torch"

    @torch.no_grad()
    def __call__(self, inputs: Tensor, network: Any, *args: Any, **kwargs: Any) -> Tensor:
        inputs = convert_to_tensor(inputs, track_meta=False)
        divisor = getattr(network, "divisor", self.divisor)
        model = self._model(network, inputs)
        padding = [-side % divisor for side in inputs.shape[2:]]
        box: Any = (
            ...,
            *(slice(pad // 2, pad // 2 + side) for pad, side in zip(padding, inputs.shape[2:], strict=True)),
        )
        shape = [*inputs.shape[:2], *np.add(inputs.shape[2:], padding).tolist()]
        padded = inputs.new_zeros(shape, dtype=getattr(model, "dtype", inputs.dtype))
        padded[box] = inputs
        return self._predict(model, padded)[box].float()

    def _predict(self, model: Model, exams: Tensor) -> Tensor:
        if not self.slice_axes:
            return model(exams)
        total = torch.zeros(())
        for axis in self.slice_axes:
            slices = exams.movedim(axis + 2, 1).flatten(0, 1)
            logits = torch.cat([model(batch).float() for batch in slices.split(SLICES_PER_BATCH)])
            total = total + logits.unflatten(0, (len(exams), -1)).movedim(1, axis + 2)
        return total / len(self.slice_axes)

    def _model(self, network: Any, inputs: Tensor) -> Model:
        """Return the fast form of `network`, made again whenever its weights have changed."""
        device = inputs.device
        precision, runtime = hardware.pick_precision(self.precision, device), self.runtime_for(network, device)
        if runtime == "plain":
            return _in_torch(network, precision)
        key = network_digest(network), device
        if key not in self._models:
            if runtime == "openvino":
                example = torch.zeros(1, inputs.shape[1], *[8 * network.divisor] * (2 if self.slice_axes else 3))
                self._models = {key: CompiledNetwork(network, example, precision)}
            else:
                fused = _in_torch(hardware.weights_channels_last(fuse(network)), precision)
                self._models = {key: lambda batch: fused(hardware.channels_last(batch))}
        return self._models[key]


def _in_torch(network: nn.Module, precision: str) -> Model:
    def model(batch: Tensor) -> Tensor:
        with hardware.autocast(batch.device, precision):
            return network(batch).float()

    return model
