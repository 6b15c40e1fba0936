"""Chooses the device and the precision."""

from __future__ import annotations

import ctypes
import platform
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from brainbundles.core.errors import BundleError, unknown
from brainbundles.engines import host

PRECISIONS = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}
_CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_MMAP_MAX = -1, -3, -4


def pick_device() -> str:
    return "cuda" if torch.cuda.is_available() else "cpu"


def check_device(device: str | torch.device) -> torch.device:
    try:
        torch.empty(0, device=device)
    except (RuntimeError, AssertionError) as error:
        raise BundleError(f"the device '{device}' is not available. Pass --device cpu, or leave it out.") from error
    return torch.device(device)


def pick_precision(precision: str, device: torch.device) -> str:
    """Resolve "auto" to the fastest format that the device computes natively."""
    if precision in PRECISIONS:
        return precision
    if precision != "auto":
        raise unknown("precision", precision, ["auto", *PRECISIONS])
    if device.type == "cuda":
        return "bfloat16" if torch.cuda.is_bf16_supported(including_emulation=False) else "float16"
    native = device.type == "cpu" and any(
        torch.cpu.get_capabilities().get(name) for name in ("avx512_bf16", "amx_bf16")
    )
    return "bfloat16" if native else "float32"


def is_quick_at_int8() -> bool:
    """On x86, int8 beats every other format from AVX2 on. It has not been timed on other CPUs."""
    return bool(torch.cpu.get_capabilities().get("avx2"))


def cpu_precision(precision: str) -> str:
    """The format for work that stays on the CPU, whatever the network's device."""
    return pick_precision("float32" if precision == "float32" else "auto", torch.device("cpu"))


def autocast(device: torch.device, precision: str) -> torch.autocast:
    enabled = precision != "float32"
    return torch.autocast(device.type, PRECISIONS[precision] if enabled else None, enabled)


def channels_last(batch: Tensor) -> Tensor:
    # `contiguous` would leave a single channel as it is, and every layer after it in the slow order.
    return batch.to(memory_format=_CHANNELS_LAST[batch.ndim])


def weights_channels_last(network: nn.Module) -> nn.Module:
    for weight in network.parameters():
        if weight.ndim in _CHANNELS_LAST:
            weight.data = channels_last(weight.data)
    return network


def zeros(shape: Sequence[int], dtype: torch.dtype, device: torch.device) -> Tensor:
    """`torch.zeros` for a whole exam. NumPy asks the system for huge pages, which are much quicker to touch first."""
    if device.type != "cpu":
        return torch.zeros(shape, dtype=dtype, device=device)
    return torch.from_numpy(np.zeros([*shape[:-1], shape[-1] * dtype.itemsize], np.uint8)).view(dtype)


def _tune_malloc(options: dict[int, int]) -> None:
    """glibc cannot tell its settings, so they could not be put back for a caller."""
    if host.is_command() and platform.libc_ver()[0] == "glibc":
        for option, value in options.items():
            ctypes.CDLL(None).mallopt(option, value)


def keep_freed_memory() -> None:
    """For training: reuse large blocks. By default glibc maps them afresh, which takes a third of a CPU step."""
    _tune_malloc({_M_MMAP_MAX: 0, _M_TRIM_THRESHOLD: 2**31 - 1})


def release_freed_memory() -> None:
    """For prediction: hand freed volumes back at once. By default each thread keeps its own, a fifth of the peak."""
    _tune_malloc({_M_MMAP_MAX: 2**16, _M_MMAP_THRESHOLD: 2**22, _M_TRIM_THRESHOLD: 2**24})
