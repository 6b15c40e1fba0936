"""Saves and strictly loads tensors, never objects."""

from __future__ import annotations

import io
import pickle
from pathlib import Path
from typing import Any

import torch
from torch import nn

from brainbundles.core.catalog import WEIGHTS
from brainbundles.core.errors import BundleError
from brainbundles.core.files import write_bytes
from brainbundles.networks.inflation import inflate
from brainbundles.networks.sasnet import SASNet


def save_tensors(path: Path, content: dict[str, Any]) -> None:
    buffer = io.BytesIO()
    torch.save(content, buffer)
    write_bytes(path, buffer.getvalue(), sync=True)


def load_tensors(path: Path) -> Any:
    try:
        return torch.load(path, map_location="cpu", weights_only=True)
    except FileNotFoundError as error:
        raise BundleError(f"{path}: missing. Restore it from a copy, or train again.") from error
    except (OSError, RuntimeError, EOFError, KeyError, pickle.UnpicklingError) as error:
        raise BundleError(f"{path}: damaged, or holds more than tensors. Restore it from a copy.") from error


def load_weights(network: nn.Module, bundle: str | Path, *, from_2d: bool = False) -> nn.Module:
    """Load a bundle's weights into `network`. With `from_2d`, 2D kernels are made 3D first."""
    path = Path(bundle) / WEIGHTS
    try:
        weights = load_tensors(path)
        network.load_state_dict(inflate(weights) if from_2d else weights, strict=True)
    except (RuntimeError, TypeError, AttributeError) as error:
        raise BundleError(
            f"{path}: these weights do not fit this {type(network).__name__}. "
            "Use the network settings that they were trained with, or train from scratch."
        ) from error
    return network


def starting_weights(network: nn.Module, init: str | Path | None) -> nn.Module:
    """Prepare `network` for training: as it was built, or with the weights of the bundle `init`."""
    if init is None:
        return network
    return load_weights(network, init, from_2d=isinstance(network, SASNet) and network.spatial_dims == 3)
