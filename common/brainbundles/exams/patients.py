"""Recognises one patient under different names, grids and intensity scales."""

from __future__ import annotations

import functools
import hashlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from scipy.sparse.csgraph import connected_components

from brainbundles.core.catalog import read_fingerprints
from brainbundles.core.files import write_json
from brainbundles.core.inputs.subjects import public_id
from brainbundles.core.types import Voxels
from brainbundles.exams.task import SEQUENCES

# Stored fingerprints depend on all that `_signature` does. Changing it means a new format, beside this one.
FORMAT = 1
SIDE, BITS = 24, 512
# Unrelated brains differ in about 46% of the bits, and copies from other releases in under 1%.
MAX_DIFFERING_BITS = BITS // 4


@functools.cache
def _projection() -> NDArray[np.float32]:
    # Unlike NumPy's newer generators, RandomState promises the same stream in every release.
    return np.random.RandomState(0).randint(0, 2, (BITS, SIDE**3), dtype=np.uint8).astype(np.float32) - 0.5


def _signature(volume: Voxels) -> bytes:
    """Return the signs of random projections of the brain's pattern, in a frame set by the brain's own outline."""
    tissue = volume != 0
    layers = np.stack([volume, tissue], dtype=np.float32)
    for axis in range(3):
        profile = tissue.sum(axis=tuple({0, 1, 2} - {axis}))
        voxels = np.arange(len(profile))
        centre = np.average(voxels, weights=profile)
        spread = max(np.average((voxels - centre) ** 2, weights=profile) ** 0.5, 1.0)
        cells = centre + np.linspace(-2, 2, SIDE) * spread
        weights = (1 - np.abs(cells[:, None] - voxels) / max(cells[1] - cells[0], 1)).clip(0).astype(np.float32)
        layers = np.moveaxis(layers, 1, -1) @ (weights / weights.sum(1, keepdims=True).clip(1e-6)).T
    inside = layers[1] > 0.9
    thumbnail = layers[0] / layers[1].clip(0.9) * inside
    blurred = ndimage.gaussian_filter(thumbnail, 1.0) / ndimage.gaussian_filter(inside.astype(np.float32), 1.0).clip(
        1e-3
    )
    # Signs, so that the bright ventricles that all brains share weigh no more than the folds that set them apart.
    return np.packbits(_projection() @ (np.sign(thumbnail - blurred) * inside).ravel() > 0).tobytes()


@dataclass(frozen=True)
class Fingerprint:
    """64 bytes for each sequence, from which no image can be rebuilt, and the hash of a BraTS ID if there is one."""

    sequences: dict[str, bytes]
    name: str | None = None

    @classmethod
    def of(cls, image: Voxels, case: str, channels: Sequence[str] = SEQUENCES) -> Fingerprint:
        """Fingerprint a prepared exam, shaped (channels, *spatial) with zero outside the brain."""
        name = public_id(case)
        sequences = {
            sequence: _signature(volume) for sequence, volume in zip(channels, image, strict=True) if volume.any()
        }
        return cls(sequences, hashlib.sha256(name.encode()).hexdigest() if name else None)

    @classmethod
    def from_row(cls, row: Mapping[str, str | None]) -> Fingerprint:
        return cls({key: bytes.fromhex(str(row[key])) for key in row if key != "name"}, row["name"])

    def row(self) -> dict[str, str | None]:
        return {"name": self.name} | {key: bits.hex() for key, bits in self.sequences.items()}

    def matches(self, other: Fingerprint) -> bool:
        if self.name and self.name == other.name:
            return True
        differing = [
            (int.from_bytes(bits) ^ int.from_bytes(other.sequences[sequence])).bit_count()
            for sequence, bits in self.sequences.items()
            if sequence in other.sequences
        ]
        return bool(differing) and fmean(differing) <= MAX_DIFFERING_BITS


def group_patients(names: Sequence[str], fingerprints: Sequence[Fingerprint | None]) -> list[str]:
    """Return each case's patient. Cases that share a name or a fingerprint get the first of their names."""
    linked = np.equal.outer(names, names)
    for i, first in enumerate(fingerprints):
        for j, second in enumerate(fingerprints[:i]):
            if first and second and first.matches(second):
                linked[i, j] = True
    _, groups = connected_components(linked, directed=False)
    leaders: dict[int, str] = {}
    return [leaders.setdefault(group, name) for group, name in zip(groups, names, strict=True)]


@dataclass(frozen=True)
class SeenPatients:
    """The exams that a bundle's weights were trained on, and those that chose its checkpoint."""

    train: tuple[Fingerprint, ...] = ()
    val: tuple[Fingerprint, ...] = ()

    def including(self, train: Iterable[Fingerprint], val: Iterable[Fingerprint]) -> SeenPatients:
        return SeenPatients(
            (*self.train, *(each for each in train if each not in self.train)),
            (*self.val, *(each for each in val if each not in self.val)),
        )

    def role(self, fingerprint: Fingerprint) -> str | None:
        """Return "train" or "val" for a patient who was seen."""
        return next((role for role in ("train", "val") if any(map(fingerprint.matches, getattr(self, role)))), None)

    def write(self, path: Path) -> None:
        train, val = (sorted(map(Fingerprint.row, side), key=str) for side in (self.train, self.val))
        write_json(path, {"format": FORMAT, "train": train, "val": val})

    @classmethod
    def read(cls, path: Path) -> SeenPatients:
        content = read_fingerprints(path, FORMAT)
        return cls(*(tuple(map(Fingerprint.from_row, content[role])) for role in ("train", "val")))
