"""SAS-Net as an OpenVINO graph, built straight from its weights.

It needs no export, and every sum, scale and ReLU follows a convolution, within which OpenVINO applies it.
"""

from __future__ import annotations

import copy
import itertools
from typing import TYPE_CHECKING, NamedTuple, TypeGuard

import torch
from torch import Tensor, nn

from brainbundles.engines.runtimes.library import import_openvino
from brainbundles.networks.blocks import SAEBlock, SFDBlock
from brainbundles.networks.fast.fusion import Branch, Folded, members
from brainbundles.networks.sasnet import SASNet

if TYPE_CHECKING:
    from openvino import Model, Node


class Features(NamedTuple):
    """A node whose channels stand for `(node - zero) * step`. They are the network's channels in this `order`.

    If they are rounded to whole numbers, `mean` is what each typically holds.
    """

    node: Node
    step: Tensor
    zero: Tensor
    order: Tensor
    mean: Tensor | None = None


def has_graph(network: nn.Module) -> TypeGuard[SASNet]:
    return type(network) is SASNet and network.crf is None


def in_channels(network: SASNet) -> int:
    return next(network.parameters()).shape[1]


def along(values: Tensor, axis: int, rank: int) -> Tensor:
    return values.view([-1 if each == axis else 1 for each in range(rank)])


class Graph:
    """Builds the graph in floating point. A subclass may hold the features and the weights in another form."""

    def __init__(self, network: SASNet) -> None:
        self.network, self.dims = copy.deepcopy(network).cpu(), network.spatial_dims
        self.ops, self.level = import_openvino().opset13, 0

    def keep(self, node: Node, step: Tensor | None = None, *, ends_in_one: bool = False) -> Features:
        """Store a layer's output, whose channels are in units of `step`, for the next layers to read."""
        zeros = torch.zeros(node.get_output_partial_shape(0)[1].get_length())
        return Features(node, zeros + 1, zeros, torch.arange(len(zeros)))

    def weights(self, x: Features, weight: Tensor, *, transposed: bool) -> tuple[Node, Tensor | float]:
        """Return the node for `weight`, which is shaped (out, in, *kernel), and what the bias must make up for."""
        return self.constant(weight.transpose(0, 1) if transposed else weight), 0.0

    def constant(self, values: Tensor) -> Node:
        return self.ops.constant(values.detach().contiguous().numpy())

    def per_channel(self, values: Tensor) -> Node:
        return self.constant(along(values, 1, self.dims + 2))

    def convolve(
        self, x: Features, weight: Tensor, bias: Tensor | None = None, *, stride: int = 1, transposed: bool = False
    ) -> Node:
        kernel, missing = self.weights(x, weight[:, x.order], transposed=transposed)
        strides, pads = [stride] * self.dims, [(weight.shape[2] - stride) // 2] * self.dims
        if transposed:
            node = self.ops.convolution_backprop_data(x.node, kernel, strides)
        else:
            node = self.ops.convolution(x.node, kernel, strides, pads, pads, [1] * self.dims)
        bias = torch.zeros(len(weight)) if bias is None else bias
        return self.ops.add(node, self.per_channel(bias + missing))

    def pool(self, x: Features, side: int, stride: int) -> Features:
        strides, ones, pads, window = ([each] * self.dims for each in (stride, 1, (side - stride) // 2, side))
        pooled = self.ops.max_pool(x.node, strides, ones, pads, pads, window, "ceil")
        return x._replace(node=pooled.output(0))

    def join(self, *parts: Features) -> Features:
        nodes, steps, zeros, orders, means = zip(*parts, strict=True)
        starts = itertools.accumulate(map(len, orders), initial=0)
        order = torch.cat([each + start for each, start in zip(orders, starts, strict=False)])
        mean = None if means[0] is None else torch.cat(means)
        return Features(self.ops.concat(list(nodes), 1), torch.cat(steps), torch.cat(zeros), order, mean)

    def branch(self, x: Features, branch: Branch, weight: Tensor) -> Features:
        """The norm after the ReLU folds into `weight`. Zero padding must not be shifted, so the shift is read from one
        more channel, which holds ones."""
        rank, first = weight.ndim, branch.weight
        reduce = torch.cat([first, torch.zeros_like(first[:1])]), torch.cat([branch.bias, first.new_ones(1)])
        shift = (weight * along(branch.shift, 1, rank)).sum(1, keepdim=True)
        reduced = self.keep(self.ops.relu(self.convolve(x, *reduce)), ends_in_one=True)
        return self.keep(self.convolve(reduced, torch.cat([weight * along(branch.scale, 1, rank), shift], dim=1)))

    def block(self, x: Features, block: SAEBlock) -> Features:
        """Branch 1 is part of `linear`, so blank channels take its place. The cheapest layer gives them, for which the
        pooled branch comes second in the result."""
        folded, (three, five) = Folded.of(block), Branch.both(block)
        pool_weight = torch.cat([torch.zeros_like(folded.conv_pool), folded.conv_pool])
        pooled = self.keep(self.convolve(self.pool(x, 3, 1), pool_weight))
        parts = self.join(pooled, self.branch(x, three, folded.conv3), self.branch(x, five, folded.conv5))
        order = torch.arange(len(folded.linear)).view(4, -1)[[0, 3, 1, 2]].flatten()
        linear, bias = folded.linear[order] / along(parts.step, 0, self.dims + 2), folded.bias[order] / parts.step
        total = self.ops.add(self.convolve(x, linear, bias - parts.zero), parts.node)
        return self.keep(self.ops.relu(total), parts.step)._replace(order=order)

    def up(self, x: Features, skip: Features, block: SFDBlock) -> Features:
        node = self.convolve(x, block.up.weight.transpose(0, 1), block.up.bias, stride=2, transposed=True)
        if block.trim:
            axes = torch.arange(2, self.dims + 2)
            sides = self.ops.gather(self.ops.shape_of(skip.node), self.constant(axes), 0)
            node = self.ops.slice(node, self.constant(axes * 0), sides, *map(self.constant, (axes**0, axes)))
        return self.join(self.keep(node), skip)

    def logits(self, x: Features) -> Node:
        """The transposed convolution is quicker as a 1x1 one, whose channels are then spread over each cell."""
        weight, bias = self.network.output.weight, self.network.output.bias
        if (side := weight.shape[2]) == 1:
            return self.convolve(x, weight, bias)
        cells = weight.flatten(1).T.reshape(-1, len(weight), *[1] * self.dims)
        node = self.convolve(x, cells, bias.repeat_interleave(side**self.dims))
        return self.ops.depth_to_space(node, "depth_first", side)

    @torch.no_grad()
    def build(self) -> Model:
        """Return the model, for any number of images of any size."""
        network = self.network
        image = self.ops.parameter([-1, in_channels(network), *[-1] * self.dims], import_openvino().Type.f32)
        x = self.keep(image)
        if isinstance(stem := network.stem, nn.Conv2d | nn.Conv3d):
            x = self.keep(self.convolve(x, stem.weight, stem.bias, stride=stem.stride[0]))
        x, skips = self.block(x, network.first), []
        for sae in members(network.encoder):
            skips.append(x)
            self.level += 1
            x = self.block(self.pool(x, 2, 2), sae)
        for sfd in members(network.decoder):
            self.level -= 1
            x = self.block(self.up(x, skips.pop(), sfd), sfd.sae)
        return import_openvino().Model([self.logits(x)], [image])
