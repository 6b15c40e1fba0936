"""Hands a dataset to worker processes, which map its pixels from the disk and get no copy of them."""

from __future__ import annotations

import functools
import io
import pickle

import cloudpickle
import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils.data import Dataset


@functools.cache
def _mapped(file: str) -> NDArray[np.uint8]:
    return np.memmap(file, np.uint8, "c")


def _view(file: str, offset: int, shape: tuple[int, ...], dtype: str, strides: tuple[int, ...]) -> NDArray[np.generic]:
    return np.ndarray(shape, dtype, _mapped(file).data, offset, strides)


class _Pickler(cloudpickle.Pickler):
    """Pickles a view of a mapped file as its place in the file, and a class from a script or notebook by its code."""

    def reducer_override(self, value: object) -> object:
        if isinstance(value, np.ndarray):
            whole = value
            while isinstance(whole.base, np.ndarray):
                whole = whole.base
            if isinstance(whole, np.memmap) and whole.filename:
                offset = whole.offset + value.ctypes.data - whole.ctypes.data
                return _view, (str(whole.filename), offset, value.shape, value.dtype.str, value.strides)
        return super().reducer_override(value)


class Parcel[T](Dataset[T]):
    """`dataset`, pickled once into shared memory. Each worker unpacks it at its first item, so all start together."""

    def __init__(self, dataset: Dataset[T]) -> None:
        _Pickler(content := io.BytesIO()).dump(dataset)
        self.content = torch.frombuffer(content.getbuffer(), dtype=torch.uint8).clone().share_memory_()

    @functools.cached_property
    def dataset(self) -> Dataset[T]:
        return pickle.loads(self.content.numpy().data)

    def __getitem__(self, index: int) -> T:
        return self.dataset[index]
