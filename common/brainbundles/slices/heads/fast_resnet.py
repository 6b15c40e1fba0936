"""The frozen ResNet-50, in its fastest runtime."""

from __future__ import annotations

import functools

import torch

from brainbundles.engines.runtimes.inferer import FastInferer, Model
from brainbundles.networks.resnet import resnet_features


class FastResNet:
    """Gives `BoostedResNet` its frozen ResNet-50, in the `runtime` that `FastInferer` picks for the CPU."""

    def __init__(self, runtime: str = "auto") -> None:
        self.runtime = runtime

    def __call__(self, precision: str) -> Model:
        inferer, network = FastInferer(self.runtime, precision), resnet_features()
        # The weights never change, which spares hashing them for each slice.
        model_for = functools.cache(lambda sides: inferer.build(network, torch.zeros(1, *sides)))
        return lambda views: model_for(views.shape[1:])(views).float()
