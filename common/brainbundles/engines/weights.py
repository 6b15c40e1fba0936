"""Saves and strictly loads tensors, never objects."""

from __future__ import annotations

import io
import pickle
from collections.abc import Callable, Mapping
from pathlib import Path

import torch
from torch import Tensor, nn

from brainbundles.core.catalog import WEIGHTS
from brainbundles.core.errors import BundleError
from brainbundles.core.files import write_bytes
from brainbundles.core.types import Document
from brainbundles.engines.runtimes.ranges import attach_ranges


def save_tensors(path: Path, content: Mapping[str, object]) -> None:
    buffer = io.BytesIO()
    torch.save(content, buffer)
    write_bytes(path, buffer.getvalue(), sync=True)


def load_tensors(path: Path) -> Document:
    try:
        return torch.load(path, map_location="cpu", weights_only=True)
    except FileNotFoundError as error:
        raise BundleError(f"{path}: missing. Restore it from a copy, or train again.") from error
    except (OSError, RuntimeError, EOFError, KeyError, pickle.UnpicklingError) as error:
        raise BundleError(f"{path}: damaged, or holds more than tensors. Restore it from a copy.") from error


def load_weights(
    network: nn.Module, bundle: str | Path, adapt: Callable[[dict[str, Tensor]], dict[str, Tensor]] | None = None
) -> nn.Module:
    """Load a bundle's weights into `network`. `adapt` may change them first."""
    path = Path(bundle) / WEIGHTS
    try:
        weights = load_tensors(path)
        network.load_state_dict(adapt(weights) if adapt else weights, strict=True)
    except (RuntimeError, TypeError, AttributeError, LookupError) as error:
        raise BundleError(
            f"{path}: these weights do not fit this {type(network).__name__}. "
            "Use the network settings that they were trained with, or train from scratch."
        ) from error
    attach_ranges(network, Path(bundle))
    return network
