"""The patch CNN and its CRF: the segmenting half of the CNN-CRF-ResNet paper."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from brainbundles.core.errors import BundleError
from brainbundles.networks.classifier import Locator, SliceNetwork, dense_layers
from brainbundles.networks.crf import MeanFieldCRF


class Layer(nn.Module):
    """A 3x3 convolution, batch norm and ReLU. With `residual`, one that keeps its input's shape is added to it."""

    def __init__(self, in_channels: int, width: int, stride: int, dilation: int, residual: bool) -> None:
        super().__init__()
        self.residual = residual and in_channels == width and stride == 1
        self.conv = nn.Conv2d(in_channels, width, 3, stride, dilation, dilation, bias=False)
        self.norm = nn.BatchNorm2d(width)

    def forward(self, x: Tensor) -> Tensor:
        y = self.norm(self.conv(x))
        return (x + y if self.residual else y).relu_()


class PatchCNN(SliceNetwork):
    """Section 3.3: convolutions and a dense layer label the centre of a patch, and a CRF refines the labels.

    The dense layer is a convolution, so one pass labels every patch of a slice. The features under the tumour also
    give a class, which the paper leaves to XGBoost alone.

    Args:
        in_channels: one for a grey slice.
        out_channels: one logit for each class.
        widths: the channels of each convolution.
        strides: theirs, which stand for the paper's pooling.
        dilations: theirs. They widen the patch.
        window: the side of what the dense layer reads. The defaults make a patch of 33 pixels.
        cells: each place of the last map labels this many cells a side.
        dropout: before the dense layer.
        residual: whether layers that keep their shape are added to their input.
        crf: whether the CRF refines the map. Its five weights are there either way.
        crf_share: the share of a training batch that it refines. It costs as much as all the convolutions, and a few
            slices are enough for five weights.
    """

    def __init__(
        self,
        in_channels: int = 1,
        out_channels: int = 3,
        widths: Sequence[int] = (32, 32, 64, 64),
        strides: Sequence[int] = (1, 2, 1, 2),
        dilations: Sequence[int] = (1, 1, 1, 1),
        window: int = 5,
        cells: int = 4,
        dropout: float = 0.2,
        residual: bool = False,
        crf: bool = True,
        crf_share: float = 1.0,
    ) -> None:
        super().__init__()
        if not len(widths) == len(strides) == len(dilations):
            raise BundleError("PatchCNN needs as many strides and dilations as widths.")
        shapes = zip(pairwise([in_channels, *widths]), strides, dilations, strict=True)
        layers = [Layer(*channels, stride, dilation, residual) for channels, stride, dilation in shapes]
        self.early, self.late = nn.Sequential(*layers[: len(layers) // 2]), nn.Sequential(*layers[len(layers) // 2 :])
        self.patch = nn.Sequential(
            nn.Dropout2d(dropout), nn.Conv2d(widths[-1], widths[-1], window, padding=window // 2), nn.ReLU()
        )
        self.locator, self.crf, self.refine = Locator(widths[-1], cells), MeanFieldCRF(2), crf
        self.crf_share = crf_share
        self.dense = dense_layers([2 * widths[-1], 2 * widths[-1], out_channels])

    def extra_repr(self) -> str:
        return f"crf={self.refine}"

    def forward(self, x: Tensor) -> Tensor:
        """The logits need no CRF."""
        return self.dense(self.locator(self.patch(self.late(self.early(x))))[0])

    def _refined(self, tumour: Tensor, x: Tensor) -> Tensor:
        return self.crf(tumour, functional.adaptive_avg_pool2d(x, (tumour.shape[2], tumour.shape[3])))

    def classify_and_locate(self, x: Tensor) -> tuple[Tensor, Tensor | None]:
        pooled, tumour = self.locator(self.patch(self.late(self.early(x))))
        if self.refine and self.training:
            count = math.ceil(self.crf_share * len(x))
            tumour = torch.cat([self._refined(tumour[:count], x[:count]), tumour[count:].float()])
        elif self.refine:
            tumour = self._refined(tumour, x)
        return self.dense(pooled), tumour
