"""SAS-Net in 8-bit integers."""

from __future__ import annotations

from typing import TYPE_CHECKING

import torch
from torch import Tensor

from brainbundles.engines.runtimes.graph import Features, Graph, along
from brainbundles.engines.runtimes.ranges import Ranges
from brainbundles.networks.sasnet import SASNet

if TYPE_CHECKING:
    from openvino import Node

TOP = 255
# A CPU without VNNI adds the products of two neighbouring channels in 16 bits, and 255 * 128 is the most that fits.
TOP_PAIR = 128
# The deeper levels stay in float32. They take little time, and an unusual tumour takes them far beyond any range.
INTEGER_LEVELS = 2
# A channel that was all but silent in calibration still gets this share of its layer's median range.
MIN_RANGE = 0.1
# A channel of ones is stored as 51. As 255, it would magnify the rounding of its weights.
RANGE_OF_ONES = 5.0


def weight_steps(weight: Tensor) -> Tensor:
    """Return each output channel's finest step with which no two neighbouring weights can overflow."""
    row = weight.movedim(1, -1).flatten(1)  # in the order in which the CPU reads them
    pairs = (row + row.roll(1, 1)).abs() if weight.shape[2] == 1 else 2 * row.abs()
    largest = torch.maximum(pairs, row.abs()).amax(1)
    return torch.where(largest > 0, largest / (TOP_PAIR - 1), 1)  # rounding may add a half to each


class IntegerGraph(Graph):
    """Holds every feature in a byte. Each channel has its own step, which the next layers' weights take over."""

    def __init__(self, network: SASNet, ranges: Ranges) -> None:
        super().__init__(network)
        self.layers = iter(ranges.layers)

    def keep(self, node: Node, step: Tensor | None = None, *, ends_in_one: bool = False) -> Features:
        if self.level >= INTEGER_LEVELS:
            return super().keep(node)
        low, high, mean = next(self.layers)
        span = high.clamp(min=0) - (low := low.clamp(max=0))
        span = span.clamp(min=max(MIN_RANGE * span.median().item(), 1e-6))
        if ends_in_one:
            span[-1] = RANGE_OF_ONES
        own = span / TOP
        zero, unit = (-low / own).round(), own if step is None else own / step
        limits = map(self.per_channel, (-zero * unit, (TOP - zero) * unit))
        stored = self.ops.fake_quantize(node, *limits, *map(self.constant, torch.tensor([0.0, TOP])), TOP + 1)
        return Features(stored, own, zero, torch.arange(len(own)), mean / own + zero)

    def weights(self, x: Features, weight: Tensor, *, transposed: bool) -> tuple[Node, Tensor | float]:
        """The bias takes away the zero points, and what rounding the weights adds to a typical output."""
        if x.mean is None:
            return super().weights(x, weight, transposed=transposed)
        rank = weight.ndim
        exact = weight * along(x.step, 1, rank)
        step = weight_steps(exact)
        whole = (exact / along(step, 0, rank)).round()
        wanted = exact * along(x.mean - x.zero, 1, rank)
        missing = (wanted - whole * along(step, 0, rank) * along(x.mean, 1, rank)).sum(1).flatten(1)
        kernel = self.ops.convert(self.constant((whole.transpose(0, 1) if transposed else whole).to(torch.int8)), "f32")
        scaled = self.ops.multiply(kernel, self.constant(along(step, int(transposed), rank)))
        return scaled, missing.mean(1) if transposed else missing.sum(1)
