"""Runs a network over a whole prepared exam, or over a batch of slices."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import torch
from monai.utils import convert_to_tensor
from torch import Tensor, nn

from brainbundles.engines.hardware import zeros
from brainbundles.engines.runtimes.compiled import CompiledNetwork
from brainbundles.engines.runtimes.graph import has_graph, in_channels
from brainbundles.engines.runtimes.inferer import SLICES_PER_BATCH, FastInferer, Model
from brainbundles.engines.runtimes.ranges import ranges_of
from brainbundles.engines.runtimes.tiles import whole_or_tiled


def padded(exams: Tensor, divisor: int, dtype: torch.dtype) -> tuple[Tensor, tuple[slice, ...]]:
    """Return the exams amid zeros, with sides that `divisor` divides, and the box in which they lie."""
    sides = [(side, -side % divisor) for side in exams.shape[2:]]
    box = (slice(None), slice(None), *(slice(pad // 2, pad // 2 + side) for side, pad in sides))
    result = zeros([*exams.shape[:2], *map(sum, sides)], dtype, exams.device)
    result[box] = exams
    return result, box


def is_thin(exams: Tensor, network: nn.Module) -> bool:
    """OpenVINO's pooling gives garbage for a side that is shorter than its window."""
    return min(exams.shape[2:]) <= getattr(network, "thin", 0)


def slabs(volume: Tensor, axis: int) -> Iterator[Tensor]:
    """Yield views of an exam's slices across a spatial axis, in batches."""
    return iter(volume.movedim(axis + 1, 0).split(SLICES_PER_BATCH))


class ExamInferer(FastInferer):
    """Pads the exam, runs the network in its fastest form, and returns float32 logits of the exam's size.

    Args:
        divisor: each side is padded to a multiple of this, unless the network has a `divisor` of its own.
        slice_axes: for a 2D network, the axes to slice across. The logits are averaged over them.
    """

    def __init__(
        self, divisor: int = 32, slice_axes: Sequence[int] = (), runtime: str = "auto", precision: str = "auto"
    ) -> None:
        super().__init__(runtime, precision)
        self.divisor, self.slice_axes = divisor, slice_axes

    def divisor_of(self, network: nn.Module) -> int:
        return getattr(network, "divisor", self.divisor)

    def compile(self, network: nn.Module, inputs: Tensor, precision: str) -> Model:
        example = torch.zeros(1, inputs.shape[1], *[2 * self.divisor_of(network)] * (2 if self.slice_axes else 3))
        return CompiledNetwork(network, example, precision, ranges=ranges_of(network) if precision == "int8" else None)

    def prepare(self, network: nn.Module, device: torch.device) -> None:
        """Compile a SAS-Net, or load it from the cache, before the first exam needs it."""
        if has_graph(network) and self.runtime_for(network, device) == "openvino":
            super().model(network, torch.empty(1, in_channels(network), 0))

    def model(self, network: nn.Module, inputs: Tensor) -> Model:
        if self.runtime == "auto" and is_thin(inputs, network):
            return FastInferer("torch", self.precision.replace("int8", "auto")).build(network, inputs)
        return super().model(network, inputs)

    @torch.no_grad()
    def __call__(self, inputs: Tensor, network: nn.Module, *args: object, **kwargs: object) -> Tensor:  # type: ignore[override]
        inputs = convert_to_tensor(inputs, track_meta=False)
        model, divisor = self.model(network, inputs), self.divisor_of(network)
        exams, box = padded(inputs, divisor, getattr(model, "dtype", inputs.dtype))
        if self.slice_axes:
            return torch.stack([self._slice_by_slice(model, exam)[box[1:]] for exam in exams])
        return whole_or_tiled(model, exams, divisor)[box].float()

    def _slice_by_slice(self, model: Model, exam: Tensor) -> Tensor:
        total = torch.zeros(())
        for axis in self.slice_axes:
            for number, logits in enumerate(map(model, slabs(exam, axis))):
                if not total.ndim:  # only the network knows how many channels it gives
                    total = zeros([logits.shape[1], *exam.shape[1:]], torch.float32, exam.device)
                part = total.narrow(axis + 1, number * SLICES_PER_BATCH, len(logits))
                part.add_(logits.movedim(0, axis + 1), alpha=1 / len(self.slice_axes))
        return total
