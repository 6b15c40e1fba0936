"""PCNN, the parallel network with a micro and a macro pathway."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from brainbundles.core.errors import BundleError
from brainbundles.networks.blocks import MaxPool, SameConv
from brainbundles.networks.classifier import Locator, SliceNetwork, dense_layers


def _pathway(in_channels: int, widths: Sequence[int], side: int, pools: Sequence[int], stride: int) -> nn.Sequential:
    layers: list[nn.Module] = []
    for (inputs, outputs), pool in zip(pairwise([in_channels, *widths]), pools, strict=True):
        conv = SameConv(2, inputs, side, outputs) if layers else nn.Conv2d(inputs, outputs, side, stride, side // 2)
        layers += [conv, nn.ReLU(inplace=True), nn.BatchNorm2d(outputs)]
        if pool > 1:
            layers.append(MaxPool(2, pool, pool))
    return nn.Sequential(*layers)


class Pathways(nn.Module):
    def __init__(self, micro: nn.Module, macro: nn.Module) -> None:
        super().__init__()
        self.micro, self.macro = micro, macro

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([self.micro(x), self.macro(x)], dim=1)


class PCNN(SliceNetwork):
    """Section 2.3: stages of convolution, ReLU, batch norm and max pooling, 5x5 beside 15x15, joined by a dense layer.

    Args:
        in_channels: one for a grey slice.
        out_channels: one logit for each class.
        size: the input's side.
        micro: the channels of each 5x5 stage.
        macro: those of each 15x15 stage. If there are fewer, its last stage pools for the rest.
        pools: the max pooling after each stage.
        stride: that of the first convolutions.
        dense: the hidden dense layers.
        locate: also learn a map of the tumour, and pool the features under it in the place of flattening them.
    """

    def __init__(
        self,
        in_channels: int = 1,
        out_channels: int = 4,
        size: int = 60,
        micro: Sequence[int] = (16, 32, 64),
        macro: Sequence[int] = (16, 32, 64),
        pools: Sequence[int] = (2, 2, 2),
        stride: int = 1,
        dense: Sequence[int] = (),
        locate: bool = False,
    ) -> None:
        super().__init__()
        if not 0 < len(macro) <= len(micro) == len(pools):
            raise BundleError("PCNN needs one of pools for each micro stage, and no more macro stages than that.")
        last = len(macro) - 1
        self.pathways = Pathways(
            _pathway(in_channels, micro, 5, pools, stride),
            _pathway(in_channels, macro, 15, [*pools[:last], math.prod(pools[last:])], stride),
        )
        width = micro[-1] + macro[-1]
        self.locator = Locator(width) if locate else None
        places = 2 if locate else math.ceil(size / stride / math.prod(pools)) ** 2
        self.dense = dense_layers([width * places, *dense, out_channels])

    def classify_and_locate(self, x: Tensor) -> tuple[Tensor, Tensor | None]:
        x = self.pathways(x)
        if self.locator is None:
            return self.dense(x.flatten(1)), None
        pooled, tumour = self.locator(x)
        return self.dense(pooled), tumour
