"""BT-CNN, the balanced binary tree of convolutions."""

from __future__ import annotations

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from brainbundles.networks.classifier import Locator, SliceNetwork, dense_layers

# After the first dense layer, and after the first two of 100.
DROPOUTS = (0.2, 0.0, 0.0, 0.1, 0.05)


def _convolution(in_channels: int, out_channels: int, side: int, groups: int = 1, stride: int = 1) -> list[nn.Module]:
    conv = nn.Conv2d(in_channels, out_channels, side, stride, side // 2, groups=groups)
    return [conv, nn.ReLU(inplace=True), nn.BatchNorm2d(out_channels)]


def _pool(side: int) -> nn.Module:
    return nn.AvgPool2d(side) if side > 1 else nn.Identity()


class SeparableLevel(nn.Module):
    """Two depthwise-separable groups below each of `parents`. A level's groups lie side by side in the channels."""

    def __init__(self, parents: int, in_width: int, width: int, pool: int) -> None:
        super().__init__()
        self.parents, inputs = parents, 2 * parents * in_width
        self.layers = nn.Sequential(
            *_convolution(inputs, inputs, 3, groups=inputs),
            *_convolution(inputs, 2 * parents * width, 1, groups=2 * parents),
            _pool(pool),
        )

    def forward(self, x: Tensor) -> Tensor:
        groups = x.permute(0, 2, 3, 1).unflatten(3, (self.parents, -1))
        twice = torch.cat([groups, groups], dim=4)  # `repeat` is slow to go backward
        return self.layers(twice.flatten(3).permute(0, 3, 1, 2))


class BTCNN(SliceNetwork):
    """Section 4: a tree that broadens to 1, 2, 4 and 8 groups, adds siblings, shrinks to 4, and ends in dense layers.

    Args:
        in_channels: one for a grey slice.
        out_channels: one logit for each class.
        size: the input's side.
        widths: the kernels of each group, level by level.
        pools: the average pooling after each level.
        stride: that of the first convolution.
        dense: the hidden dense layers.
        locate: also learn a map of the tumour, and pool the features under it in the place of flattening them.
    """

    def __init__(
        self,
        in_channels: int = 1,
        out_channels: int = 4,
        size: int = 200,
        widths: Sequence[int] = (256, 128, 64, 32, 16),
        pools: Sequence[int] = (2, 2, 2, 2, 2),
        stride: int = 1,
        dense: Sequence[int] = (250, 250, 250, 100, 100, 100, 60, 30, 15),
        locate: bool = False,
    ) -> None:
        super().__init__()
        self.root = nn.Sequential(*_convolution(in_channels, widths[0], 3, stride=stride), _pool(pools[0]))
        self.two = nn.Sequential(*_convolution(widths[0], 2 * widths[1], 3), _pool(pools[1]))
        self.four = SeparableLevel(2, widths[1], widths[2], pools[2])
        self.eight = SeparableLevel(4, widths[2], widths[3], pools[3])
        self.shrink = nn.Sequential(*_convolution(4 * widths[3], 4 * widths[4], 3, groups=4), _pool(pools[4]))
        self.locator = Locator(4 * widths[4]) if locate else None
        places = 2 if locate else (math.ceil(size / stride) // math.prod(pools)) ** 2
        self.dense = dense_layers([4 * widths[4] * places, *dense, out_channels], DROPOUTS)

    def classify_and_locate(self, x: Tensor) -> tuple[Tensor, Tensor | None]:
        x = self.eight(self.four(self.two(self.root(x))))
        first, second = x.permute(0, 2, 3, 1).unflatten(3, (4, -1)).chunk(2, dim=4)
        x = self.shrink((first + second).flatten(3).permute(0, 3, 1, 2))
        if self.locator is None:
            return self.dense(x.flatten(1)), None
        pooled, tumour = self.locator(x)
        return self.dense(pooled), tumour
