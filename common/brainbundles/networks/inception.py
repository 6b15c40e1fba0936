"""Inception-v3 (Szegedy et al. 2016) without its auxiliary classifier: one of the SAETCN paper's baselines."""

from __future__ import annotations

import torch
from torch import Tensor, nn

Kernel = tuple[int, int]
ONE, THREE, FIVE = (1, 1), (3, 3), (5, 5)


class Branches(nn.ModuleList):
    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([branch(x) for branch in self], dim=1)


def _path(channels: int, *steps: tuple[int, Kernel], stride: int = 1, valid: bool = False) -> nn.Sequential:
    """Chain convolutions of these widths and kernels. The last has `stride`, and then or if `valid` no padding."""
    layers: list[nn.Module] = []
    for left, (width, kernel) in zip(range(len(steps))[::-1], steps, strict=True):
        padding = (0, 0) if not left and (valid or stride > 1) else (kernel[0] // 2, kernel[1] // 2)
        conv = nn.Conv2d(channels, width, kernel, 1 if left else stride, padding, bias=False)
        layers += [conv, nn.BatchNorm2d(width, eps=0.001), nn.ReLU(inplace=True)]
        channels = width
    return nn.Sequential(*layers)


def _module(channels: int, direct: int, pooled: int, *paths: nn.Module) -> Branches:
    pool = nn.Sequential(nn.AvgPool2d(3, 1, 1), _path(channels, (pooled, ONE)))
    return Branches([_path(channels, (direct, ONE)), *paths, pool])


def _fine(channels: int, pooled: int) -> Branches:
    paths = _path(channels, (48, ONE), (64, FIVE)), _path(channels, (64, ONE), (96, THREE), (96, THREE))
    return _module(channels, 64, pooled, *paths)


def _middle(width: int) -> Branches:
    row, column = (width, (1, 7)), (width, (7, 1))
    paths = _path(768, (width, ONE), row, (192, (7, 1))), _path(768, (width, ONE), column, row, column, (192, (1, 7)))
    return _module(768, 192, 192, *paths)


def _coarse(channels: int) -> Branches:
    stems = _path(channels, (384, ONE)), _path(channels, (448, ONE), (384, THREE))
    forks = (nn.Sequential(stem, Branches(_path(384, (384, kernel)) for kernel in ((1, 3), (3, 1)))) for stem in stems)
    return _module(channels, 320, 192, *forks)


def _reduction(channels: int, *paths: list[tuple[int, Kernel]]) -> Branches:
    return Branches([*(_path(channels, *steps, stride=2) for steps in paths), nn.MaxPool2d(3, 2)])


class InceptionV3(nn.Sequential):
    """It needs a side of 75 pixels or more."""

    def __init__(self, in_channels: int = 1, out_channels: int = 4) -> None:
        super().__init__(
            _path(in_channels, (32, THREE), stride=2),
            nn.Sequential(_path(32, (32, THREE), valid=True), _path(32, (64, THREE)), nn.MaxPool2d(3, 2)),
            nn.Sequential(_path(64, (80, ONE), (192, THREE), valid=True), nn.MaxPool2d(3, 2)),
            nn.Sequential(_fine(192, 32), _fine(256, 64), _fine(288, 64)),
            _reduction(288, [(384, THREE)], [(64, ONE), (96, THREE), (96, THREE)]),
            nn.Sequential(*map(_middle, (128, 160, 160, 192))),
            _reduction(768, [(192, ONE), (320, THREE)], [(192, ONE), (192, (1, 7)), (192, (7, 1)), (192, THREE)]),
            nn.Sequential(_coarse(1280), _coarse(2048)),
            nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Dropout(0.5), nn.Linear(2048, out_channels)),
        )
