"""An equivalent, faster form of SAE blocks, for training.

Four of a block's 1x1 convolutions read the same input. Joined, they read it once and give it one gradient, and the two
narrow batch norms that follow become one that fills the CPU's vectors.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator

import torch
from torch import Tensor, nn
from torch.nn import functional

from brainbundles.networks.blocks import SAEBlock
from brainbundles.networks.fast.fusion import BatchNorm, Folded, add_branches, members
from brainbundles.networks.fast.small_inputs import convolve


def _normalise(x: Tensor, norms: list[BatchNorm]) -> Tensor:
    """Apply each batch norm to its own share of the channels, in one pass."""
    mean, variance, weight, bias = (
        torch.cat([getattr(norm, name) for norm in norms]) for name in ("running_mean", "running_var", "weight", "bias")
    )
    first = norms[0]
    x = functional.batch_norm(x, mean, variance, weight, bias, first.training, first.momentum or 0.0, first.eps)
    if first.training:
        for norm, *own in zip(norms, mean.chunk(len(norms)), variance.chunk(len(norms)), strict=True):
            torch._foreach_copy_([norm.get_buffer("running_mean"), norm.get_buffer("running_var")], own)
            norm.get_buffer("num_batches_tracked").add_(1)
    return x


def _pointwise(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """A 1x1 convolution. On one thread, as under `torchrun`, PyTorch's own 3D kind puts the channels first, and the
    pooling after it then takes six times as long. On several, it is faster than a matrix product."""
    if x.dim() == 5 and x.is_cpu and torch.get_num_threads() == 1:
        return functional.linear(x.movedim(1, -1), weight.flatten(1), bias).movedim(-1, 1)
    return convolve(x, weight, bias)


def _first_layers(block: SAEBlock, x: Tensor, weights: list[Tensor], bias: Tensor) -> tuple[Tensor, ...]:
    """Return the inputs of the 3x3 and the 5x5 convolution, and then `x` convolved with each of `weights`."""
    branches = members(block.branch3), members(block.branch5)
    weights = [torch.cat([branch[0].weight for branch in branches]), *weights]
    biases = torch.cat([*(branch[0].bias for branch in branches), bias])
    reduced, *rest = _pointwise(x, torch.cat(weights), biases).split(list(map(len, weights)), dim=1)
    return *_normalise(reduced.relu(), [branch[2] for branch in branches]).chunk(2, dim=1), *rest


def _forward(block: SAEBlock, x: Tensor) -> Tensor:
    width, pooled = block.branch1.out_channels, block.branch_pool[0](x)
    if not block.norm.training:
        folded = Folded.of(block)
        x3, x5, linear = _first_layers(block, x, [folded.linear], folded.bias)
        branches = [convolve(x3, folded.conv3), convolve(x5, folded.conv5), _pointwise(pooled, folded.conv_pool)]
        return add_branches(linear, branches, width)
    weights = [block.branch1.weight, members(block.skip)[0].weight]
    x3, x5, x1, skip = _first_layers(block, x, weights, weights[0].new_zeros(5 * width))
    branches = [
        x1,
        block.branch3[3](x3),
        block.branch5[3](x5),
        _pointwise(pooled, members(block.branch_pool)[1].weight),
    ]
    # A clone packs the channels, without which the batch norm takes its slow path.
    return block.norm(torch.cat(branches, dim=1)).add_(block.skip[1](skip.clone())).relu_()


@contextlib.contextmanager
def joined(network: nn.Module) -> Iterator[None]:
    """Run the network's SAE blocks in their joined form meanwhile. Their weights and statistics stay where they are."""
    with contextlib.ExitStack() as undo:
        for block in (module for module in network.modules() if type(module) is SAEBlock):
            block.forward = functools.partial(_forward, block)  # type: ignore[method-assign]
            undo.callback(delattr, block, "forward")
        yield
