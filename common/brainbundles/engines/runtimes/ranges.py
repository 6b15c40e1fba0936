"""The values that a network's layers reach, which is all that int8 needs beside the weights."""

from __future__ import annotations

import hashlib
import json
from pathlib import Path
from typing import NamedTuple
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn

from brainbundles.core.catalog import RANGES
from brainbundles.core.errors import BundleError
from brainbundles.core.files import read_json, write_bytes

# The format fixes which layers `Graph` keeps, and in what order.
FORMAT = 1
_ATTACHED: WeakKeyDictionary[nn.Module, Ranges] = WeakKeyDictionary()


def state_digest(network: nn.Module) -> str:
    hashed = hashlib.sha256()
    for tensor in network.state_dict().values():
        hashed.update(tensor.cpu().numpy().tobytes())
    return hashed.hexdigest()


class Ranges(NamedTuple):
    """For the weights with this `state_digest`, each layer's rows of its channels' lowest, highest and mean values."""

    weights: str
    layers: list[Tensor]

    def write(self, bundle: Path) -> None:
        layers = [[[float(f"{value:.4g}") for value in row] for row in layer.tolist()] for layer in self.layers]
        content = json.dumps({"format": FORMAT, "weights": self.weights, "layers": layers}, separators=(",", ":"))
        write_bytes(bundle / RANGES, f"{content}\n".encode())


def attach_ranges(network: nn.Module, bundle: Path) -> None:
    """Note a bundle's ranges, if it has any, for the network that has just loaded its weights."""
    if not (path := bundle / RANGES).exists():
        _ATTACHED.pop(network, None)
        return
    stored = read_json(path)
    if not isinstance(stored, dict) or stored.get("format") != FORMAT:
        raise BundleError(f"{path}: not the ranges of this release. Upgrade brainbundles, or remove this file.")
    _ATTACHED[network] = Ranges(stored["weights"], list(map(torch.tensor, stored["layers"])))


def ranges_of(network: nn.Module) -> Ranges | None:
    """Return the ranges that came with the network's weights, unless those have changed since."""
    ranges = _ATTACHED.get(network)
    return ranges if ranges and ranges.weights == state_digest(network) else None
