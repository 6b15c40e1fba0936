"""Classifiers that take the place of a network's last layer."""

from __future__ import annotations

import io
from collections.abc import Sequence
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from brainbundles.slices.case import SliceCase
from brainbundles.slices.classes import HEALTHY

Vectors = NDArray[np.float32]


class Classifier:
    """Base class. What `fit` learns lies in `arrays`, which are stored without pickles.

    With `types_only`, it learns from tumours alone and names their type. The network says whether there is one.
    """

    files: ClassVar[tuple[str, ...]]
    types_only = False

    def __init__(self) -> None:
        self.arrays: dict[str, NDArray[np.floating]] = {}

    def columns(self, classes: Sequence[str]) -> list[int]:
        """Return the places of the classes that it tells apart."""
        types = [column for column, name in enumerate(classes) if name != HEALTHY]
        return types if self.types_only and len(types) > 1 else list(range(len(classes)))

    def describe(self, items: Sequence[SliceCase]) -> Vectors:
        """Return a row for each predicted slice."""
        return np.array([item["embedding"] for item in items])

    def fit(self, vectors: Vectors, labels: NDArray[np.intp], classes: int) -> None:
        raise NotImplementedError

    def logits(self, vectors: Vectors) -> NDArray[np.floating]:
        raise NotImplementedError

    def dump(self) -> list[bytes]:
        """Return the content of each of `files`."""
        np.savez(content := io.BytesIO(), allow_pickle=False, **self.arrays)
        return [content.getvalue()]

    def load(self, contents: Sequence[bytes]) -> None:
        self.arrays = dict(np.load(io.BytesIO(contents[0]), allow_pickle=False))


class NearestNeighbours(Classifier):
    """Votes of the `k` training slices whose features point most nearly the same way. It stores no picture or name."""

    files = ("knn.npz",)

    def __init__(self, k: int = 15) -> None:
        super().__init__()
        self.k = k

    def describe(self, items: Sequence[SliceCase]) -> Vectors:
        vectors = super().describe(items)
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-12)

    def fit(self, vectors: Vectors, labels: NDArray[np.intp], classes: int) -> None:
        order = np.lexsort(vectors.T[:8])  # the files' order would tell which rows are one patient's
        self.arrays = {
            "gallery": vectors[order].astype(np.float16),
            "labels": np.eye(classes, dtype=bool)[labels[order]],
        }
        self.load(self.dump())

    def load(self, contents: Sequence[bytes]) -> None:
        super().load(contents)
        self.gallery = self.arrays["gallery"].astype(np.float32)

    def logits(self, vectors: Vectors) -> NDArray[np.floating]:
        distances = np.square(self.gallery).sum(1) - 2 * vectors @ self.gallery.T
        nearest = np.argpartition(distances, min(self.k, len(self.gallery)) - 1)[:, : self.k]
        return np.log(self.arrays["labels"][nearest].sum(1) + 0.5)


class LinearSVM(Classifier):
    """One linear support vector machine for each class against the rest, on standardised features."""

    files = ("svm.npz",)

    def __init__(self, c: float = 0.01, types_only: bool = False) -> None:
        super().__init__()
        self.c, self.types_only = c, types_only

    def fit(self, vectors: Vectors, labels: NDArray[np.intp], classes: int) -> None:
        from sklearn.svm import LinearSVC

        mean, spread = vectors.mean(0), vectors.std(0) + 0.1 * vectors.std() + 1e-6
        self.arrays = {"weights": np.zeros((vectors.shape[1], classes)), "bias": np.full(classes, -1.0)}
        for label in np.unique(labels):
            machine = LinearSVC(C=self.c, dual=False).fit((vectors - mean) / spread, labels == label)
            self.arrays["weights"][:, label] = weights = machine.coef_[0] / spread
            self.arrays["bias"][label] = machine.intercept_[0] - weights @ mean

    def logits(self, vectors: Vectors) -> NDArray[np.floating]:
        return 2 * (vectors @ self.arrays["weights"] + self.arrays["bias"])  # margins of 1 are about as sure as that
