"""Runs a fused network through OpenVINO, the fastest CPU runtime for it."""

from __future__ import annotations

import contextlib
import hashlib
import importlib
import inspect
import io
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from platformdirs import user_cache_path
from torch import Tensor, nn

from brainbundles.errors import BundleError
from brainbundles.files import write_bytes
from brainbundles.networks.fusion import fuse

HINTS = {"float32": "f32", "bfloat16": "bf16", "float16": "f16"}
CACHED_MODELS = 16


@contextlib.contextmanager
def _hidden(module: str) -> Iterator[None]:
    """Make importing `module` fail for a while, as if it were not installed."""
    before = sys.modules.get(module)
    sys.modules[module] = None  # type: ignore[assignment]
    try:
        yield
    finally:
        del sys.modules[module]
        if before:
            sys.modules[module] = before


def import_openvino() -> Any:
    """Import OpenVINO without its telemetry, which would report the import and every conversion."""
    with _hidden("openvino_telemetry"):
        return importlib.import_module("openvino")


def network_digest(network: nn.Module) -> str:
    digest = hashlib.sha256(repr(network).encode())
    for tensor in network.state_dict().values():
        digest.update(tensor.cpu().numpy().tobytes())
    return digest.hexdigest()


class CompiledNetwork:
    """`network` for inputs of any size, compiled once and kept in the user's cache folder."""

    def __init__(self, network: nn.Module, example: Tensor, precision: str) -> None:
        openvino = import_openvino()
        core = openvino.Core()
        settings = {
            "INFERENCE_PRECISION_HINT": HINTS[precision],
            "INFERENCE_NUM_THREADS": torch.get_num_threads(),
            "ENABLE_CPU_PINNING": False,  # files are read and written on the same cores meanwhile
        }
        processor = core.get_property("CPU", "FULL_DEVICE_NAME"), core.get_property("CPU", "OPTIMIZATION_CAPABILITIES")
        key = hashlib.sha256(f"{network_digest(network)} {precision} {openvino.__version__} {processor}".encode())
        for source in sorted(Path(inspect.getfile(fuse)).parent.glob("*.py")):
            key.update(source.read_bytes())
        path = user_cache_path("brainbundles") / f"{key.hexdigest()[:32]}.model"
        if stored := _read_cache(path):
            compiled = core.import_model(io.BytesIO(stored), "CPU", settings)
        else:
            with warnings.catch_warnings(action="ignore"):
                shape = [-1, example.shape[1], *[-1] * (example.ndim - 2)]
                model = openvino.convert_model(fuse(network), example_input=example, input=shape)
            compiled = core.compile_model(model, "CPU", settings)
            _write_cache(path, compiled.export_model().getvalue())
        self.request = compiled.create_infer_request()

    def __call__(self, inputs: Tensor) -> Tensor:
        return torch.from_numpy(self.request.infer(inputs.contiguous().numpy(), share_inputs=True)[0])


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
