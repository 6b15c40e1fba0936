"""SAETCN, the paper's classification network."""

from __future__ import annotations

from collections.abc import Sequence

from torch import Tensor, nn

from brainbundles.core.errors import BundleError
from brainbundles.networks.blocks import MaxPool, SAEBlock
from brainbundles.networks.classifier import Locator, SliceNetwork


def _module(in_channels: int, width: int, depth: int, stride: int) -> nn.Sequential:
    pool = [MaxPool(2, stride, stride)] if stride > 1 else []
    return nn.Sequential(*pool, *(SAEBlock(2, width if block else in_channels, width) for block in range(depth)))


class SAETCN(SliceNetwork):
    """Self-Attention Enhanced Tumor Classification Network, section 3.2: a stem, four modules of SAE blocks, two
    dense layers.

    Args:
        in_channels: one for a grey slice.
        out_channels: one logit for each class.
        stem: the channels of the 7x7 convolution.
        widths: the channels of each module.
        depths: the SAE blocks of each module.
        strides: the max pooling before each module, which the paper does not state.
        modules: how many of the modules to keep, as in the ablation of Table 10.
        locate: also learn a map of the tumour, and pool the features under it beside the paper's plain average.
    """

    def __init__(
        self,
        in_channels: int = 1,
        out_channels: int = 4,
        stem: int = 64,
        widths: Sequence[int] = (256, 512, 1024, 2048),
        depths: Sequence[int] = (3, 4, 6, 3),
        strides: Sequence[int] = (1, 2, 2, 2),
        modules: int = 4,
        locate: bool = False,
    ) -> None:
        super().__init__()
        if not (len(widths) == len(depths) == len(strides) == 4 and 0 <= modules <= 4 and min(depths) > 0):
            raise BundleError("SAETCN has four modules. Give four widths, depths and strides, and keep 0 to 4 modules.")
        self.stem = nn.Sequential(  # (2)
            nn.Conv2d(in_channels, stem, 7, stride=2, padding=3),
            nn.ReLU(inplace=True),
            nn.BatchNorm2d(stem),
            MaxPool(2, 2, 2),
        )
        channels = [stem, *widths]
        self.tri, self.quad, self.hexa, self.fusion = (
            _module(channels[i], widths[i], depths[i], strides[i]) if i < modules else nn.Identity() for i in range(4)
        )
        width = channels[modules]
        self.locator = Locator(width) if locate else None
        self.dense = nn.Sequential(
            nn.Linear(2 * width if locate else width, widths[-1]), nn.ReLU(), nn.Linear(widths[-1], out_channels)
        )

    def classify_and_locate(self, x: Tensor) -> tuple[Tensor, Tensor | None]:
        x = self.fusion(self.hexa(self.quad(self.tri(self.stem(x)))))  # (10) to (18)
        if self.locator is None:
            return self.dense(x.mean((2, 3))), None
        pooled, tumour = self.locator(x)
        return self.dense(pooled), tumour
