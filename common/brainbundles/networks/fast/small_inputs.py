"""The CPU's bfloat16 3D convolution gives a wrong weight gradient for an input that is smaller than its kernel."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator

import torch
from torch import Tensor, nn
from torch.nn import functional


def _guarded(convolution: Callable[[Tensor], Tensor], weight: Tensor, x: Tensor) -> Tensor:
    if x.is_cpu and x.dim() == 5 and min(x.shape[2:]) < max(weight.shape[2:]):
        with torch.autocast("cpu", enabled=False):
            return convolution(x.to(weight.dtype))
    return convolution(x)


def convolve(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Convolve in 2D or 3D, and keep the input's size. A small input is convolved in the weight's own precision."""
    convolution = functional.conv3d if x.dim() == 5 else functional.conv2d
    return _guarded(functools.partial(convolution, weight=weight, bias=bias, padding=weight.shape[2] // 2), weight, x)


@contextlib.contextmanager
def small_inputs_in_float32(network: nn.Module) -> Iterator[None]:
    """Guard the 3D convolutions of any network meanwhile, as `convolve` is guarded."""
    with contextlib.ExitStack() as undo:
        for conv in (module for module in network.modules() if isinstance(module, nn.Conv3d)):
            conv.forward = functools.partial(_guarded, conv.forward, conv.weight)  # type: ignore[method-assign]
            undo.callback(delattr, conv, "forward")
        yield
