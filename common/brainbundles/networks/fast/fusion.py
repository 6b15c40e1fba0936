"""An equivalent, faster form of trained SAE blocks, for inference."""

from __future__ import annotations

import copy
from typing import Any, NamedTuple  # noqa: TID251

import torch
from torch import Tensor, nn
from torch.nn import functional

from brainbundles.networks.blocks import SAEBlock

type BatchNorm = nn.BatchNorm2d | nn.BatchNorm3d


def members(sequence: nn.Sequential | nn.ModuleList) -> list[Any]:
    """PyTorch types them as mere modules, whose weights and statistics are unknown."""
    return list(sequence)


def _affine(norm: BatchNorm) -> tuple[Tensor, Tensor]:
    """The scale and shift that a batch norm applies in evaluation."""
    scale = norm.weight / (norm.get_buffer("running_var") + norm.eps).sqrt()
    return scale, norm.bias - scale * norm.get_buffer("running_mean")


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


class Folded(NamedTuple):
    """An SAE block's last convolutions, with the stored statistics of its two outer batch norms folded in.

    Branch 1 and the projection are both linear in the input, so `linear` gives their sum.
    """

    linear: Tensor
    bias: Tensor
    conv3: Tensor
    conv5: Tensor
    conv_pool: Tensor

    @classmethod
    def of(cls, block: SAEBlock) -> Folded:
        projection, skip_norm = members(block.skip)
        (scale, shift), (skip_scale, skip_shift) = _affine(block.norm), _affine(skip_norm)
        last = (
            block.branch1,
            members(block.branch3)[3].conv,
            members(block.branch5)[3].conv,
            members(block.branch_pool)[1],
        )
        first, *others = (_scaled(conv.weight, part) for conv, part in zip(last, scale.chunk(4), strict=True))
        skip = _scaled(projection.weight, skip_scale)
        return cls(torch.cat([skip[: len(first)] + first, skip[len(first) :]]), shift + skip_shift, *others)


class Branch(NamedTuple):
    """What comes before an SAE block's 3x3 or 5x5 convolution: a 1x1 one, and after its ReLU a scale and a shift."""

    weight: Tensor
    bias: Tensor
    scale: Tensor
    shift: Tensor

    @classmethod
    def both(cls, block: SAEBlock) -> list[Branch]:
        branches = map(members, (block.branch3, block.branch5))
        return [cls(conv.weight, conv.bias, *_affine(norm)) for conv, _, norm, _ in branches]


def add_branches(linear: Tensor, branches: list[Tensor], width: int) -> Tensor:
    """Finish a folded block, given the outputs of its four convolutions and the width of a branch."""
    room_for_branch1 = [0, 0] * (linear.dim() - 2) + [width, 0]
    return (linear + functional.pad(torch.cat(branches, dim=1), room_for_branch1)).relu()


class FusedSAEBlock(nn.Module):
    """An SAE block with its outer batch norms folded into the convolutions, and its 1x1 convolutions merged.

    One convolution feeds branches 3 and 5. The norms inside those two follow a ReLU and precede zero padding, so they
    stay as a scale and a shift, which runtimes apply within the convolution.
    """

    def __init__(self, block: SAEBlock) -> None:
        super().__init__()
        folded, inner = Folded.of(block), Branch(*map(torch.cat, zip(*Branch.both(block), strict=True)))
        self.linear, self.pool = _conv(folded.linear, folded.bias), block.branch_pool[0]
        self.conv3, self.conv5, self.conv_pool = map(_conv, (folded.conv3, folded.conv5, folded.conv_pool))
        self.reduce, shape = _conv(inner.weight, inner.bias), [1, -1, *[1] * (folded.linear.ndim - 2)]
        self.inner_scale, self.inner_shift = (nn.Parameter(row.view(shape)) for row in (inner.scale, inner.shift))
        self.width = len(folded.conv3)

    def forward(self, x: Tensor) -> Tensor:
        x3, x5 = (self.reduce(x).relu() * self.inner_scale + self.inner_shift).split([self.width] * 2, dim=1)
        return add_branches(self.linear(x), [self.conv3(x3), self.conv5(x5), self.conv_pool(self.pool(x))], self.width)


@torch.no_grad()
def fuse(network: nn.Module) -> nn.Module:
    """Return a copy of `network`, in evaluation mode, with every SAE block fused."""
    network = copy.deepcopy(network)
    for module in list(network.modules()):
        for name, child in list(module.named_children()):
            if isinstance(child, SAEBlock):
                setattr(module, name, FusedSAEBlock(child))
    return network.eval().requires_grad_(False)
