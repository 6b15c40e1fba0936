"""The one way in to OpenVINO."""

from __future__ import annotations

import functools
import importlib
import io
from types import ModuleType
from typing import TYPE_CHECKING

import torch

from brainbundles.core.imports import hidden

if TYPE_CHECKING:
    from openvino import CompiledModel, Core, Model

# In an int8 graph, the hint applies to what lies between the integer layers.
HINTS = {"float32": "f32", "bfloat16": "bf16", "float16": "f16", "int8": "f32"}


@functools.cache
def import_openvino() -> ModuleType:
    """Import OpenVINO without its telemetry, which would report the import and every conversion."""
    with hidden("openvino_telemetry"):
        return importlib.import_module("openvino")


@functools.cache
def _core() -> Core:
    """One core for the life of the process. Unloading its CPU plug-in can leave a thread with a freed signal stack."""
    return import_openvino().Core()


def _settings(precision: str) -> dict[str, object]:
    return {
        "INFERENCE_PRECISION_HINT": HINTS[precision],
        "INFERENCE_NUM_THREADS": torch.get_num_threads(),
        "ENABLE_CPU_PINNING": False,  # files are read and written on the same cores meanwhile
    }


def compile_model(model: Model, precision: str) -> CompiledModel:
    return _core().compile_model(model, "CPU", _settings(precision))


def import_model(stored: bytes, precision: str) -> CompiledModel:
    return _core().import_model(io.BytesIO(stored), "CPU", _settings(precision))


def target() -> list[object]:
    """What a compiled model is tied to."""
    processor = (_core().get_property("CPU", name) for name in ("FULL_DEVICE_NAME", "OPTIMIZATION_CAPABILITIES"))
    return [import_openvino().__version__, *processor]
