"""The frozen ResNet-50, in its fastest runtime."""

from __future__ import annotations

import functools

import torch

from brainbundles.engines.runtimes.compiled import CompiledNetwork
from brainbundles.engines.runtimes.inferer import Model
from brainbundles.networks.resnet import ResNetFeatures, resnet_features


class FastResNet:
    """Gives `BoostedResNet` its frozen ResNet-50, under OpenVINO if `runtime` is "auto"."""

    def __init__(self, runtime: str = "auto") -> None:
        self.runtime = runtime

    def __call__(self, precision: str) -> Model:
        if self.runtime != "auto":
            return resnet_features(precision)
        network = ResNetFeatures().eval()
        compiled = functools.cache(
            lambda sides: CompiledNetwork(network, torch.zeros(1, *sides), precision, one_size=True)
        )
        return lambda views: compiled(views.shape[1:])(views).float()
