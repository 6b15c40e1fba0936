"""An equivalent, faster form of trained SAE blocks, for inference."""

from __future__ import annotations

import copy
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from brainbundles.networks.blocks import SAEBlock


def _affine(norm: Any) -> tuple[Tensor, Tensor]:
    """The scale and shift that a batch norm applies in evaluation."""
    scale = norm.weight / (norm.running_var + norm.eps).sqrt()
    return scale, norm.bias - scale * norm.running_mean


def _scaled(weight: Tensor, scale: Tensor) -> Tensor:
    return weight * scale.view(-1, *[1] * (weight.ndim - 1))


def _conv(weight: Tensor, bias: Tensor | None = None) -> nn.Module:
    kind = nn.Conv3d if weight.ndim == 5 else nn.Conv2d
    side = weight.shape[2]
    conv = kind(weight.shape[1], weight.shape[0], side, padding=side // 2, bias=bias is not None, device="meta")
    conv.weight = nn.Parameter(weight.clone(memory_format=torch.contiguous_format))
    if bias is not None:
        conv.bias = nn.Parameter(bias.clone())
    return conv


class FusedSAEBlock(nn.Module):
    """An SAE block with its outer batch norms folded into the convolutions, and its 1x1 convolutions merged.

    Branch 1 and the projection are both linear in the input, so one convolution gives their sum. Another feeds
    branches 3 and 5. The norms inside those two follow a ReLU and precede zero padding, so they stay as a scale and
    a shift, which runtimes apply within the convolution.
    """

    def __init__(self, block: Any) -> None:
        super().__init__()
        scale, shift = _affine(block.norm)
        skip_scale, skip_shift = _affine(block.skip[1])
        scale1, scale3, scale5, scale_pool = scale.chunk(4)
        linear = _scaled(block.skip[0].weight, skip_scale)
        linear[: len(scale1)] += _scaled(block.branch1.weight, scale1)
        self.linear = _conv(linear, shift + skip_shift)
        self.room_for_branch1 = [0, 0] * (linear.ndim - 2) + [len(scale1), 0]

        branches = (block.branch3, block.branch5)
        self.reduce = _conv(torch.cat([b[0].weight for b in branches]), torch.cat([b[0].bias for b in branches]))
        inner = torch.cat([torch.stack(_affine(b[2])) for b in branches], dim=1)
        self.inner_scale, self.inner_shift = (nn.Parameter(row.view(1, -1, *[1] * (linear.ndim - 2))) for row in inner)
        self.conv3 = _conv(_scaled(block.branch3[3].conv.weight, scale3))
        self.conv5 = _conv(_scaled(block.branch5[3].conv.weight, scale5))
        self.pool = block.branch_pool[0]
        self.conv_pool = _conv(_scaled(block.branch_pool[1].weight, scale_pool))

    def forward(self, x: Tensor) -> Tensor:
        x3, x5 = (self.reduce(x).relu() * self.inner_scale + self.inner_shift).chunk(2, dim=1)
        branches = torch.cat([self.conv3(x3), self.conv5(x5), self.conv_pool(self.pool(x))], dim=1)
        return (self.linear(x) + functional.pad(branches, self.room_for_branch1)).relu()


@torch.no_grad()
def fuse(network: nn.Module) -> nn.Module:
    """Return a copy of `network`, in evaluation mode, with every SAE block fused."""
    network = copy.deepcopy(network)
    for module in list(network.modules()):
        for name, child in list(module.named_children()):
            if isinstance(child, SAEBlock):
                setattr(module, name, FusedSAEBlock(child))
    return network.eval().requires_grad_(False)
