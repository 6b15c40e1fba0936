"""The fastest form of a network for the device at hand."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any  # noqa: TID251

import torch
from monai.inferers import Inferer
from monai.networks.nets import SegResNet, UNet
from torch import Tensor, nn

from brainbundles.core.errors import BundleError, unknown
from brainbundles.engines import hardware
from brainbundles.engines.runtimes.compiled import CompiledNetwork, network_digest
from brainbundles.engines.runtimes.graph import has_graph
from brainbundles.engines.runtimes.ranges import ranges_of
from brainbundles.networks.btcnn import BTCNN
from brainbundles.networks.fast.fusion import fuse
from brainbundles.networks.ivgg import IVGG
from brainbundles.networks.patch_cnn import PatchCNN
from brainbundles.networks.pcnn import PCNN
from brainbundles.networks.resnet import ResNetFeatures
from brainbundles.networks.saetcn import SAETCN
from brainbundles.networks.sasnet import SASNet

Model = Callable[[Tensor], Tensor]
SLICES_PER_BATCH = 8
RUNTIMES = ("auto", "torch", "plain")
# An export fixes any branch that depends on the input, so it is kept to networks known to have none.
EXPORTABLE = (SASNet, SAETCN, BTCNN, PCNN, IVGG, PatchCNN, ResNetFeatures, SegResNet, UNet)


class FastInferer(Inferer):
    """Runs a network in its fastest form, and is the base of the bundles' inferers.

    Args:
        runtime: "auto" takes OpenVINO on a CPU for networks that it is known to suit, and else "torch". "torch" runs
            the fused network in PyTorch. "plain" runs the network exactly as it is.
        precision: "auto", "int8", "float32", "bfloat16" or "float16". "auto" takes int8 on an x86 CPU, for a SAS-Net
            whose bundle holds its ranges.
    """

    def __init__(self, runtime: str = "auto", precision: str = "auto") -> None:
        if runtime not in RUNTIMES:
            raise unknown("runtime", runtime, RUNTIMES)
        self.runtime, self.precision = runtime, precision
        self._models: dict[tuple[str, torch.device], Model] = {}

    def runtime_for(self, network: nn.Module, device: torch.device) -> str:
        if self.runtime != "auto":
            return self.runtime
        return "openvino" if type(network) in EXPORTABLE and device.type == "cpu" else "torch"

    def precision_for(self, network: nn.Module, device: torch.device) -> str:
        possible = self.runtime_for(network, device) == "openvino" and has_graph(network) and ranges_of(network)
        if self.precision == "int8" and not possible:
            raise BundleError(
                "int8 needs a CPU, the runtime auto, and a SAS-Net without a CRF whose bundle holds the ranges of its "
                "weights. Leave out --precision."
            )
        if possible and (self.precision == "int8" or (self.precision == "auto" and hardware.is_quick_at_int8())):
            return "int8"
        return hardware.pick_precision(self.precision, device)

    def wrap(self, network: nn.Module) -> nn.Module:
        """Return what is run in the network's place."""
        return network

    def compile(self, network: nn.Module, inputs: Tensor, precision: str) -> Model:
        """Return `network` under OpenVINO, for any number of inputs of this size."""
        return CompiledNetwork(network, inputs, precision, one_size=True)

    def build(self, network: nn.Module, inputs: Tensor) -> Model:
        """Make the fast form of `network`, for inputs like these."""
        precision = self.precision_for(network, inputs.device)
        runtime = self.runtime_for(network, inputs.device)
        if runtime == "openvino":
            return self.compile(self.wrap(network), inputs, precision)
        if runtime == "plain":
            return _in_torch(self.wrap(network), precision)
        fused = _in_torch(hardware.weights_channels_last(fuse(self.wrap(network))), precision)
        return lambda batch: fused(hardware.channels_last(batch))

    def model(self, network: nn.Module, inputs: Tensor) -> Model:
        """Return the fast form of `network`, made again whenever its weights have changed."""
        if self.runtime == "plain":
            return self.build(network, inputs)
        key = network_digest(network), inputs.device
        if key not in self._models:
            self._models = {key: self.build(network, inputs)}
        return self._models[key]

    @torch.no_grad()
    def __call__(self, inputs: Tensor, network: nn.Module, *args: object, **kwargs: object) -> Any:  # type: ignore[override]  # noqa: ANN401
        """Return the logits. As in MONAI, a subclass may return anything else."""
        return self.model(network, inputs)(inputs).float()


def _in_torch(network: nn.Module, precision: str) -> Model:
    def model(batch: Tensor) -> Tensor:
        with hardware.autocast(batch.device, precision):
            return network(batch).float()

    return model
