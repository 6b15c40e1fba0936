"""The plain networks that the papers compare themselves with."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Sequence

from monai.networks.nets import EfficientNetBN
from torch import nn

from brainbundles.networks.classifier import dense_layers
from brainbundles.networks.probes import last_layer


class CNNKNN(nn.Sequential):
    """The BT-CNN paper's section 5.5.1: four convolutions and two dense layers. The first of those feeds the KNN."""

    def __init__(self, in_channels: int = 1, out_channels: int = 4, size: int = 200, dense: int = 128) -> None:
        def pooled(inputs: int, width: int, side: int) -> nn.Sequential:
            return nn.Sequential(nn.Conv2d(inputs, width, side), nn.BatchNorm2d(width), nn.ReLU(), nn.MaxPool2d(2))

        side = ((((size - 3) // 2 - 3) - 2) // 2 - 2) // 2
        super().__init__(
            pooled(in_channels, 32, 4),
            nn.Sequential(nn.Conv2d(32, 64, 4), nn.ReLU()),
            pooled(64, 84, 3),
            pooled(84, 124, 3),
            nn.Flatten(),
            dense_layers([124 * side**2, dense, out_channels]),
        )


class VGG16(nn.Sequential):
    """Thirteen convolutions in five pooled modules, and two dense layers, as in the MTDS paper's Figure 3(a)."""

    def __init__(
        self,
        in_channels: int = 1,
        out_channels: int = 2,
        widths: Sequence[int] = (64, 128, 256, 512, 512),
        dense: int = 512,
    ) -> None:
        modules: OrderedDict[str, nn.Module] = OrderedDict()
        for number, (width, depth) in enumerate(zip(widths, (2, 2, 3, 3, 3), strict=True), 1):
            layers: list[nn.Module] = []
            for _ in range(depth):
                layers += [nn.Conv2d(in_channels, width, 3, padding=1, bias=False), nn.BatchNorm2d(width), nn.ReLU()]
                in_channels = width
            modules[f"module{number}"] = nn.Sequential(*layers, nn.MaxPool2d(2, ceil_mode=True))
        modules["pool"] = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten())
        modules["dense"] = dense_layers([widths[-1], dense, out_channels])
        super().__init__(modules)


class EfficientNetB4(EfficientNetBN):
    """MONAI's network, with PyTorch's initial last layer and batch norm momentum.

    MONAI's own suit a long run on ImageNet: with four classes the first logits are far from zero, and the stored
    statistics lag a hundred steps behind.
    """

    def __init__(self, in_channels: int = 1, out_channels: int = 4) -> None:
        norm = ("batch", {"eps": 1e-3, "momentum": 0.1})
        super().__init__("efficientnet-b4", False, in_channels=in_channels, num_classes=out_channels, norm=norm)
        last_layer(self).reset_parameters()
