"""Runs a fused network through OpenVINO, the fastest CPU runtime for it."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import importlib
import io
import threading
import warnings
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from platformdirs import user_cache_path
from torch import Tensor, nn

from brainbundles.core.digests import code_digest, digest
from brainbundles.core.errors import BundleError
from brainbundles.core.files import write_bytes
from brainbundles.core.imports import hidden
from brainbundles.engines.hardware import PRECISIONS
from brainbundles.networks.fast.fusion import fuse
from brainbundles.networks.sasnet import SASNet

HINTS = {"float32": "f32", "bfloat16": "bf16", "float16": "f16"}
CACHED_MODELS = 16
# An export patches PyTorch for the whole process while it lasts.
_EXPORTING = threading.Lock()


@functools.cache
def import_openvino() -> ModuleType:
    """Import OpenVINO without its telemetry, which would report the import and every conversion."""
    with hidden("openvino_telemetry"):
        return importlib.import_module("openvino")


@functools.cache
def _core() -> Any:
    """One core for the life of the process. Unloading its CPU plug-in can leave a thread with a freed signal stack."""
    return import_openvino().Core()


def _settings(precision: str) -> dict[str, object]:
    return {
        "INFERENCE_PRECISION_HINT": HINTS[precision],
        "INFERENCE_NUM_THREADS": torch.get_num_threads(),
        "ENABLE_CPU_PINNING": False,  # files are read and written on the same cores meanwhile
    }


def compile_model(model: Any, precision: str) -> Any:
    return _core().compile_model(model, "CPU", _settings(precision))


def network_digest(network: nn.Module) -> str:
    hashed = hashlib.sha256(repr(network).encode())
    for tensor in network.state_dict().values():
        hashed.update(tensor.cpu().numpy().tobytes())
    return hashed.hexdigest()


def _exported(network: nn.Module, example: Tensor, shape: list[int]) -> torch.export.ExportedProgram:
    """Return the fused network's graph, which holds for any length where `shape` has -1."""
    pair = example.new_zeros(2, *example.shape[1:])  # a length of 1 would be taken as fixed
    free = {axis: torch.export.Dim.DYNAMIC for axis, length in enumerate(shape) if length == -1}
    # SAS-Net's graph holds no size. Following symbolic ones through it would take eight times as long.
    return torch.export.export(fuse(network), (pair,), dynamic_shapes=None if type(network) is SASNet else (free,))


class CompiledNetwork:
    """`network`, compiled once and kept in the user's cache folder.

    It takes any number of inputs of any size, or with `one_size` only of the size of `example`.
    """

    def __init__(self, network: nn.Module, example: Tensor, precision: str, *, one_size: bool = False) -> None:
        shape = [-1, example.shape[1], *(side if one_size else -1 for side in example.shape[2:])]
        openvino, core = import_openvino(), _core()
        self.dtype, self.element_type = PRECISIONS[precision], getattr(openvino.Type, HINTS[precision])
        processor = core.get_property("CPU", "FULL_DEVICE_NAME"), core.get_property("CPU", "OPTIMIZATION_CAPABILITIES")
        code = code_digest("networks", "engines/runtimes")
        key = digest(network_digest(network), shape, precision, openvino.__version__, processor, code)
        path = user_cache_path("brainbundles") / f"{key}.model"
        if stored := _read_cache(path):
            compiled = core.import_model(io.BytesIO(stored), "CPU", _settings(precision))
        else:
            with _EXPORTING, warnings.catch_warnings(action="ignore"):
                model = openvino.convert_model(_exported(network, example, shape), input=shape)
            ends = openvino.preprocess.PrePostProcessor(model)  # float32 at the ends would cost a fifth more memory
            ends.input().tensor().set_element_type(self.element_type)
            ends.output().tensor().set_element_type(self.element_type)
            compiled = compile_model(ends.build(), precision)
            _write_cache(path, compiled.export_model().getvalue())
        self.request = compiled.create_infer_request()
        self.channels = compiled.output().partial_shape[1].get_length()
        self.rank = len(compiled.output().partial_shape)

    def __call__(self, inputs: Tensor) -> Tensor:
        inputs = inputs.to(self.dtype).contiguous()
        logits = inputs.new_empty(len(inputs), self.channels, *inputs.shape[2 : self.rank])
        self.request.set_output_tensor(self._shared(logits))
        self.request.infer(self._shared(inputs), share_outputs=True)
        return logits

    def _shared(self, tensor: Tensor) -> Any:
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
