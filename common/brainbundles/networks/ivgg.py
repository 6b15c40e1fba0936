"""IVGG, the improved VGG of the MTDS paper."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from monai.networks.blocks import ChannelSELayer
from torch import Tensor, nn

from brainbundles.core.errors import BundleError
from brainbundles.networks.blocks import MaxPool
from brainbundles.networks.classifier import Locator, SliceNetwork, dense_layers

ATTENTION_HEADS = 2


def _convolution(in_channels: int, width: int, stride: int = 1, dilation: int = 1) -> list[nn.Module]:
    conv = nn.Conv2d(in_channels, width, 3, stride, dilation, dilation, bias=False)
    return [conv, nn.BatchNorm2d(width), nn.ReLU(inplace=True)]


class ParallelModule(nn.Module):
    """One of Figure 3(b)'s two modules: two convolutions and pooling, then three in parallel, pooled and added."""

    def __init__(self, in_channels: int, stem: int, width: int, stride: int, dilations: Sequence[int]) -> None:
        super().__init__()
        self.stem = nn.Sequential(*_convolution(in_channels, stem, stride), *_convolution(stem, stem), MaxPool(2, 2, 2))
        self.parallel = nn.ModuleList(
            nn.Sequential(*_convolution(stem, width, dilation=dilation), MaxPool(2, 2, 2)) for dilation in dilations
        )
        self.excite = ChannelSELayer(2, width, r=4)

    def forward(self, x: Tensor) -> Tensor:
        x = self.stem(x)
        branches = [branch(x) for branch in self.parallel]
        x = branches[0]
        for other in branches[1:]:
            x = x + other
        return self.excite(x)


class SelfAttention(nn.Module):
    """A transformer layer over a map's places. A convolution before it tells them their neighbours."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.heads = ATTENTION_HEADS
        self.neighbours = nn.Sequential(*_convolution(width, width))
        self.norm, self.scale = nn.LayerNorm(width), (width / ATTENTION_HEADS) ** -0.5
        self.project, self.merge = nn.Linear(width, 3 * width), nn.Linear(width, width)

    def forward(self, x: Tensor) -> Tensor:
        x = (x + self.neighbours(x)).permute(0, 2, 3, 1)
        projected = self.project(self.norm(x).flatten(1, 2)).unflatten(2, (3, self.heads, -1))
        queries, keys, values = projected.permute(2, 0, 3, 1, 4).unbind()
        # On a CPU, PyTorch's fused attention takes several times as long to go backward.
        attended = (queries * self.scale @ keys.transpose(2, 3)).softmax(3) @ values
        return (x + self.merge(attended.transpose(1, 2).flatten(2)).view_as(x)).permute(0, 3, 1, 2)


class IVGG(SliceNetwork):
    """Figure 3(c): two parallel modules with squeeze-and-excitation, joined; self-attention; two dense layers.

    Args:
        in_channels: the maps, followed by `scalars` constant planes.
        out_channels: one logit for each class.
        scalars: the GLCM features, which join before the dense layers.
        stems: the filters of each module's first two convolutions.
        widths: those of its three parallel ones.
        dilations: of the parallel convolutions.
        stride: that of the first convolutions.
        attention: the self-attention layers.
        dense: the width of the first dense layer.
        locate: also learn a map of the tumour, which gives the mask, and pool the features under it.
    """

    def __init__(
        self,
        in_channels: int = 10,
        out_channels: int = 2,
        scalars: int = 7,
        stems: Sequence[int] = (64, 128),
        widths: Sequence[int] = (256, 512),
        dilations: Sequence[int] = (1, 1, 1),
        stride: int = 1,
        attention: int = 1,
        dense: int = 512,
        locate: bool = False,
    ) -> None:
        super().__init__()
        self.planes, width = in_channels - scalars, sum(widths)
        if width % ATTENTION_HEADS or len(stems) != len(widths):
            raise BundleError(f"IVGG needs one of widths for each stem, and a sum that {ATTENTION_HEADS} divides.")
        self.parallel = nn.ModuleList(
            ParallelModule(self.planes, *sizes, stride, dilations) for sizes in zip(stems, widths, strict=True)
        )
        self.joined = nn.BatchNorm2d(width)
        self.attention = nn.Sequential(*(SelfAttention(width) for _ in range(attention)), nn.BatchNorm2d(width))
        self.locator = Locator(width, cells=4) if locate else None
        pooled = 2 * width if locate else width
        self.dense = dense_layers([pooled + scalars, dense, out_channels])

    def classify_and_locate(self, x: Tensor) -> tuple[Tensor, Tensor | None]:
        maps, scalars = x[:, : self.planes].clone(), x[:, self.planes :, 0, 0]
        x = self.attention(self.joined(torch.cat([module(maps) for module in self.parallel], dim=1)))
        if self.locator is None:
            return self.dense(torch.cat([x.mean((2, 3)), scalars.to(x.dtype)], dim=1)), None
        pooled, tumour = self.locator(x)
        return self.dense(torch.cat([pooled, scalars.to(pooled.dtype)], dim=1)), tumour
