"""Finds the ranges of a SAS-Net, and what int8 costs it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor

from brainbundles.engines.runtimes.graph import Features, Graph
from brainbundles.engines.runtimes.int8 import INTEGER_LEVELS, IntegerGraph
from brainbundles.engines.runtimes.library import compile_model
from brainbundles.engines.runtimes.ranges import Ranges, state_digest
from brainbundles.networks.sasnet import SASNet

if TYPE_CHECKING:
    from openvino import Model, Node

# At each level that is held in integers, new exams reach this much further than those that were measured.
HEADROOM = (1.15, 1.6)


class _MeasuringGraph(Graph):
    """Gives each layer's lowest, highest and mean values after the logits."""

    def __init__(self, network: SASNet) -> None:
        super().__init__(network)
        self.measures: list[Node] = []
        self.levels: list[int] = []

    def keep(self, node: Node, step: Tensor | None = None, *, ends_in_one: bool = False) -> Features:
        if self.level < INTEGER_LEVELS:
            axes = self.constant(torch.tensor([0, *range(2, self.dims + 2)]))
            rows = [each(node, axes) for each in (self.ops.reduce_min, self.ops.reduce_max, self.ops.reduce_mean)]
            self.measures.append(self.ops.concat([self.ops.unsqueeze(row, 0) for row in rows], 0))
            self.levels.append(self.level)
        return super().keep(node)

    def build(self) -> Model:
        model = super().build()
        model.add_outputs([node.output(0) for node in self.measures])
        return model


class Measured(NamedTuple):
    """`agreement` is the Dice between the masks in int8 and in float32, for the region where that is lowest."""

    ranges: Ranges
    agreement: float


def _outputs(model: Model, batches: Sequence[Tensor]) -> Iterator[list[Tensor]]:
    request = compile_model(model, "float32").create_infer_request()
    for batch in batches:
        yield list(map(torch.from_numpy, request.infer(batch.float().contiguous().numpy()).to_tuple()))


def _around(batch: Tensor, mask: Tensor, network: SASNet) -> Tensor:
    """Cut a cube from the images that have any of `mask`, where most of that lies."""
    images, _, *places = mask.nonzero().T
    batch = batch[images.unique()]
    for axis, place in enumerate(places, start=2):
        side = min(max(3 * network.thin // network.divisor, 4) * network.divisor, batch.shape[axis])
        batch = batch.narrow(axis, min(max(int(place.median()) - side // 2, 0), batch.shape[axis] - side), side)
    return batch


def _agreement(model: Model, batches: Sequence[Tensor], masks: Sequence[Tensor]) -> float:
    shared, total = torch.zeros(2, masks[0].shape[1])
    axes = [0, *range(2, masks[0].ndim)]
    for mask, (logits,) in zip(masks, _outputs(model, batches), strict=True):
        shared += 2 * (mask & (found := logits > 0)).count_nonzero(axes)
        total += mask.count_nonzero(axes) + found.count_nonzero(axes)
    return (shared / total)[total > 0].min().item()


def measure(network: SASNet, batches: Sequence[Tensor]) -> Measured | None:
    """Run the network on `batches`, in float32 and then in int8. Return nothing if it marks nothing in them.

    The means are taken around what it marks, so that the rounding of the weights is made up for where it matters.
    """
    model = (graph := _MeasuringGraph(network)).build()
    masks, *layers = zip(*((logits > 0, *rest) for logits, *rest in _outputs(model, batches)), strict=True)
    cubes = [_around(batch, mask, network) for batch, mask in zip(batches, masks, strict=True) if mask.any()]
    if not cubes:
        return None
    nearby, rows = zip(*(rest for _, *rest in _outputs(model, cubes)), strict=True), []
    for level, everywhere, near in zip(graph.levels, layers, nearby, strict=True):
        (low, high, _), (_, _, mean) = torch.stack(everywhere, dim=1), torch.stack(near, dim=1)
        rows.append(torch.stack([HEADROOM[level] * low.amin(0), HEADROOM[level] * high.amax(0), mean.mean(0)]))
    ranges = Ranges(state_digest(network), rows)
    return Measured(ranges, _agreement(IntegerGraph(network, ranges).build(), batches, masks))
