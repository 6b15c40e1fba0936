"""The fastest form of a network for the device at hand."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from monai.inferers import Inferer
from monai.networks.nets import SegResNet, UNet
from torch import Tensor, nn

from brainbundles.core.errors import unknown
from brainbundles.engines import hardware
from brainbundles.engines.runtimes.compiled import network_digest
from brainbundles.networks.btcnn import BTCNN
from brainbundles.networks.fusion import fuse
from brainbundles.networks.ivgg import IVGG
from brainbundles.networks.patch_cnn import PatchCNN
from brainbundles.networks.pcnn import PCNN
from brainbundles.networks.saetcn import SAETCN
from brainbundles.networks.sasnet import SASNet

Model = Callable[[Tensor], Tensor]
SLICES_PER_BATCH = 8
RUNTIMES = ("auto", "torch", "plain")
# Tracing fixes any branch that depends on the input, so it is kept to networks known to have none.
TRACEABLE = (SASNet, SAETCN, BTCNN, PCNN, IVGG, PatchCNN, SegResNet, UNet)


class FastInferer(Inferer):
    """The base of the inferers.

    Args:
        runtime: "auto" takes OpenVINO on a CPU for networks that it is known to suit, and else "torch". "torch" runs
            the fused network in PyTorch. "plain" runs the network exactly as it is.
        precision: "auto", "float32", "bfloat16" or "float16".
    """

    def __init__(self, runtime: str = "auto", precision: str = "auto") -> None:
        if runtime not in RUNTIMES:
            raise unknown("runtime", runtime, RUNTIMES)
        self.runtime, self.precision = runtime, precision
        self._models: dict[tuple[str, torch.device], Model] = {}

    def runtime_for(self, network: nn.Module, device: torch.device) -> str:
        if self.runtime != "auto":
            return self.runtime
        return "openvino" if type(network) in TRACEABLE and device.type == "cpu" else "torch"

    def wrap(self, network: nn.Module) -> nn.Module:
        """Return what is run in the network's place."""
        return network

    def compile(self, network: Any, inputs: Tensor, precision: str) -> Model:
        raise NotImplementedError

    def model(self, network: Any, inputs: Tensor) -> Model:
        """Return the fast form of `network`, made again whenever its weights have changed."""
        device = inputs.device
        precision, runtime = hardware.pick_precision(self.precision, device), self.runtime_for(network, device)
        if runtime == "plain":
            return _in_torch(self.wrap(network), precision)
        key = network_digest(network), device
        if key not in self._models:
            if runtime == "openvino":
                self._models = {key: self.compile(self.wrap(network), inputs, precision)}
            else:
                fused = _in_torch(hardware.weights_channels_last(fuse(self.wrap(network))), precision)
                self._models = {key: lambda batch: fused(hardware.channels_last(batch))}
        return self._models[key]


def _in_torch(network: nn.Module, precision: str) -> Model:
    def model(batch: Tensor) -> Tensor:
        with hardware.autocast(batch.device, precision):
            return network(batch).float()

    return model
