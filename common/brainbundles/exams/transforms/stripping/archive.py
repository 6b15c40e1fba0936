"""Reads the weights in a TorchScript file, without PyTorch and without running any of its code."""

from __future__ import annotations

import pickle
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

Weights = dict[str, NDArray[np.float32]]


class _Record:
    """Stands for every class that the file names, and only holds the attributes."""


def _tensor(
    storage: NDArray[np.float32], offset: int, shape: Sequence[int], steps: Sequence[int], *_: object
) -> NDArray[np.float32]:
    return storage[offset + np.tensordot(steps, np.indices(shape), 1)]


class _Reader(pickle.Unpickler):
    def __init__(self, archive: zipfile.ZipFile) -> None:
        self.archive, self.folder = archive, archive.namelist()[0].split("/")[0]
        super().__init__(archive.open(f"{self.folder}/data.pkl"))

    def find_class(self, module: str, name: str) -> object:
        return {"_rebuild_tensor_v2": _tensor, "OrderedDict": dict, "FloatStorage": "<f4"}.get(name, _Record)

    def persistent_load(self, pid: Sequence[str]) -> NDArray[np.float32]:
        _, dtype, key, *_ = pid
        return np.frombuffer(self.archive.read(f"{self.folder}/data/{key}"), dtype)


def _arrays(record: _Record, prefix: str = "") -> Iterator[tuple[str, NDArray[np.float32]]]:
    for name, value in vars(record).items():
        if isinstance(value, _Record):
            yield from _arrays(value, f"{prefix}{name}.")
        elif isinstance(value, np.ndarray):
            yield f"{prefix}{name}", value


def read_weights(path: Path) -> Weights:
    """Return the float32 tensors, under the names that a state dict would give them."""
    with zipfile.ZipFile(path) as archive:
        return dict(_arrays(_Reader(archive).load()))
