"""Runs a classifier over a batch of slices."""

from __future__ import annotations

from typing import cast

import torch
from monai.utils import convert_to_tensor
from torch import Tensor, nn

from brainbundles.engines.runtimes.inferer import SLICES_PER_BATCH, FastInferer
from brainbundles.networks.probes import WithFeatures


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

    @torch.no_grad()
    def __call__(self, inputs: Tensor, network: object, *args: object, **kwargs: object) -> dict[str, Tensor]:
        inputs, network = convert_to_tensor(inputs, track_meta=False), cast(nn.Module, network)
        if (key := (network, inputs.shape[1:])) not in self._shapes:
            self._shapes[key] = {name: part.shape[1:] for name, part in self.wrap(network).parts(inputs[:1]).items()}
        model, shapes = self.model(network, inputs), self._shapes[key]
        rows = torch.cat([model(batch).float() for batch in inputs.split(SLICES_PER_BATCH)])
        parts = rows.split([shape.numel() for shape in shapes.values()], dim=1)
        return {name: part.unflatten(1, shape) for (name, shape), part in zip(shapes.items(), parts, strict=True)}
