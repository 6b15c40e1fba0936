"""Runs a network through OpenVINO, the fastest CPU runtime for it."""

from __future__ import annotations

import contextlib
import hashlib
import threading
import warnings
from pathlib import Path
from typing import TYPE_CHECKING

import torch
from platformdirs import user_cache_path
from torch import Tensor, nn

from brainbundles.core.digests import code_digest, digest
from brainbundles.core.errors import BundleError
from brainbundles.core.files import write_bytes
from brainbundles.engines.hardware import PRECISIONS, zeros
from brainbundles.engines.runtimes.graph import Graph, has_graph
from brainbundles.engines.runtimes.int8 import IntegerGraph
from brainbundles.engines.runtimes.library import HINTS, compile_model, import_model, import_openvino, target
from brainbundles.engines.runtimes.ranges import Ranges, state_digest
from brainbundles.networks.fast.fusion import fuse
from brainbundles.networks.sasnet import SASNet

if TYPE_CHECKING:
    import openvino

CACHED_MODELS = 16
# An export patches PyTorch for the whole process while it lasts.
_EXPORTING = threading.Lock()


def network_digest(network: nn.Module) -> str:
    return digest(repr(network), state_digest(network))


def _exported(network: nn.Module, example: Tensor, shape: list[int]) -> torch.export.ExportedProgram:
    """Return the fused network's graph, which holds for any length where `shape` has -1."""
    pair = example.new_zeros(2, *example.shape[1:])  # a length of 1 would be taken as fixed
    free = {axis: torch.export.Dim.DYNAMIC for axis, length in enumerate(shape) if length == -1}
    # SAS-Net's graph holds no size. Following symbolic ones through it would take eight times as long.
    return torch.export.export(fuse(network), (pair,), dynamic_shapes=None if type(network) is SASNet else (free,))


def _converted(network: nn.Module, example: Tensor, shape: list[int], ranges: Ranges | None) -> openvino.Model:
    if has_graph(network):
        return (IntegerGraph(network, ranges) if ranges else Graph(network)).build()
    with _EXPORTING, warnings.catch_warnings(action="ignore"):
        return import_openvino().convert_model(_exported(network, example, shape), input=shape)


class CompiledNetwork:
    """`network`, compiled once and kept in the user's cache folder. The precision "int8" needs its `ranges`.

    It takes any number of inputs of any size, or with `one_size` only of the size of `example`.
    """

    def __init__(
        self,
        network: nn.Module,
        example: Tensor,
        precision: str,
        *,
        one_size: bool = False,
        ranges: Ranges | None = None,
    ) -> None:
        shape = [-1, example.shape[1], *(side if one_size else -1 for side in example.shape[2:])]
        self.dtype = PRECISIONS["float32" if ranges else precision]
        self.element_type = getattr(import_openvino().Type, HINTS[precision])
        code, limits = code_digest("networks", "engines/runtimes"), ranges and [each.tolist() for each in ranges.layers]
        key = digest(network_digest(network), shape, precision, limits, target(), code)
        path = user_cache_path("brainbundles") / f"{key}.model"
        if stored := _read_cache(path):
            compiled = import_model(stored, precision)
            with contextlib.suppress(OSError):
                path.touch()  # the models that have gone unused for longest are dropped first
        else:
            # float32 at the ends would cost a 16-bit network a fifth more memory.
            ends = import_openvino().preprocess.PrePostProcessor(_converted(network, example, shape, ranges))
            ends.input().tensor().set_element_type(self.element_type)
            ends.output().tensor().set_element_type(self.element_type)
            compiled = compile_model(ends.build(), precision)
            _write_cache(path, compiled.export_model().getvalue())
        self.request = compiled.create_infer_request()
        self.channels = compiled.output().partial_shape[1].get_length()
        self.rank = len(compiled.output().partial_shape)

    def __call__(self, inputs: Tensor) -> Tensor:
        inputs = inputs.to(self.dtype).contiguous()
        logits = zeros([len(inputs), self.channels, *inputs.shape[2 : self.rank]], self.dtype, inputs.device)
        self.request.set_output_tensor(self._shared(logits))
        self.request.infer(self._shared(inputs), share_outputs=True)
        return logits

    def _shared(self, tensor: Tensor) -> openvino.Tensor:
        return import_openvino().Tensor(tensor.view(torch.uint8).numpy(), list(tensor.shape), self.element_type)


def _read_cache(path: Path) -> bytes | None:
    with contextlib.suppress(OSError):
        content = path.read_bytes()
        if hashlib.sha256(content[32:]).digest() == content[:32]:
            return content[32:]
    return None


def _write_cache(path: Path, content: bytes) -> None:
    with contextlib.suppress(OSError, BundleError):  # a cache that cannot be written only costs time
        write_bytes(path, hashlib.sha256(content).digest() + content)
        for old in sorted(path.parent.glob("*.model"), key=lambda file: file.stat().st_mtime)[:-CACHED_MODELS]:
            old.unlink()
