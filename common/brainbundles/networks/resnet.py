"""A frozen ImageNet ResNet-50, downloaded once and pinned by its hash."""

from __future__ import annotations

import functools
import hashlib
import logging
from collections.abc import Callable, Mapping, Sequence

import torch
from monai.networks.nets import ResNet
from platformdirs import user_cache_path
from safetensors.torch import load
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval
from torch.overrides import TorchFunctionMode

from brainbundles.core.errors import BundleError

logger = logging.getLogger(__name__)
URL = "https://huggingface.co/timm/resnet50.a1_in1k/resolve/767268603ca0cb0bfe326fa87277f19c419566ef/model.safetensors"
SHA256 = "773525d5821de224f8f30c33377b7a795d7863e08522698200d3217d3f2a41bb"
MEAN, SPREAD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def imagenet_weights() -> dict[str, Tensor]:
    path = user_cache_path("brainbundles") / "resnet50.a1_in1k.safetensors"
    try:
        if not path.exists():
            logger.info("Downloading ResNet-50 (102 MB) from huggingface.co, once.")
            path.parent.mkdir(parents=True, exist_ok=True)
            torch.hub.download_url_to_file(URL, str(path), hash_prefix=SHA256)
        content = path.read_bytes()
    except (OSError, RuntimeError) as error:
        raise BundleError(f"{path}: cannot be downloaded ({error}). Go online once, or save {URL} there.") from error
    if hashlib.sha256(content).hexdigest() != SHA256:
        raise BundleError(f"{path}: damaged, or another model. Delete it, and it is downloaded again.")
    return load(content)


class _NoInitialValues(TorchFunctionMode):
    """Skips `normal_`, which on the meta device would spend a second on importing PyTorch's compiler."""

    def __torch_function__(
        self,
        func: Callable[..., object],
        types: object,
        args: Sequence[object] = (),
        kwargs: Mapping[str, object] | None = None,
    ) -> object:
        return args[0] if func is Tensor.normal_ else func(*args, **kwargs or {})


class ResNetFeatures(nn.Module):
    """Gives the means of the third stage's 1,024 maps for grey pictures. The fourth stage suits photographs alone."""

    def __init__(self) -> None:
        super().__init__()
        with torch.device("meta"), _NoInitialValues():
            shape = {"spatial_dims": 2, "n_input_channels": 3, "conv1_t_stride": 2, "num_classes": 1000}
            net = ResNet("bottleneck", [3, 4, 6, 3], [64, 128, 256, 512], bias_downsample=False, **shape)  # type: ignore[arg-type]
        net.load_state_dict(imagenet_weights(), assign=True)
        for module in list(net.eval().modules()):
            for conv, norm in (("conv1", "bn1"), ("conv2", "bn2"), ("conv3", "bn3"), ("0", "1")):
                if isinstance(getattr(module, norm, None), nn.BatchNorm2d):
                    setattr(module, conv, fuse_conv_bn_eval(getattr(module, conv), getattr(module, norm)))
                    setattr(module, norm, nn.Identity())
        self.stages = nn.Sequential(net.conv1, net.act, net.maxpool, net.layer1, net.layer2, net.layer3)

    def forward(self, x: Tensor) -> Tensor:
        mean, spread = (x.new_tensor(values).view(3, 1, 1) for values in (MEAN, SPREAD))
        x = ((x - mean) / spread).to(next(self.parameters()).dtype, memory_format=torch.channels_last)
        return self.stages(x).float().mean((2, 3))


@functools.cache
def resnet_features(precision: str = "float32") -> ResNetFeatures:
    network = ResNetFeatures().eval().requires_grad_(False)
    return network.to(getattr(torch, precision), memory_format=torch.channels_last)  # type: ignore[call-overload]
