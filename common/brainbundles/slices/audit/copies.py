"""Recognises one picture after it was resized, recompressed, mirrored or turned."""

from __future__ import annotations

import base64
import functools
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from brainbundles.core.catalog import read_fingerprints
from brainbundles.core.files import write_json
from brainbundles.slices.reading.framing import Frame
from brainbundles.slices.reading.pictures import Pixels

Signatures = NDArray[np.uint8]
Pairs = tuple[NDArray[np.intp], NDArray[np.intp], NDArray[np.intp]]

# Stored fingerprints depend on all that `signature` and `Frame` do. Changing that means a new format, beside this one.
FORMAT = 1
SIDE, BITS, POSES = 64, 512, 8
# Differing bits. Unrelated pictures have about 250. Up to NEAR come poor copies and neighbouring slices of one scan.
SAME, NEAR = 64, 116
# All pairs are compared on the first bits alone, and only the close ones on all.
SCREEN_BITS, SCREEN_LIMIT = 128, 42
ROWS, COLUMNS = 64, 4096


@functools.cache
def _projection() -> tuple[NDArray[np.intp], NDArray[np.float32]]:
    """Return the pixels of a central disc in each pose, and random weights that fade out before the skull."""
    radius = np.hypot(*np.meshgrid(*[np.linspace(-1, 1, SIDE)] * 2))
    fade, pixels = ((0.85 - radius) / 0.15).clip(0, 1), np.arange(SIDE**2).reshape(SIDE, SIDE)
    poses = np.array([np.rot90(side, turns)[fade > 0] for side in (pixels, pixels[:, ::-1]) for turns in range(4)])
    signs = np.random.RandomState(0).randint(0, 2, (poses.shape[1], BITS), dtype=np.uint8) - 0.5
    return poses, (signs * fade[fade > 0, None]).astype(np.float32)


def signature(pixels: Pixels) -> Signatures:
    """Return the signs of random projections of the head's fine pattern, shaped (poses, bytes). Pose 0 is as given."""
    head = Frame.around_head(pixels, square=False).view(pixels, SIDE)
    detail = cv2.GaussianBlur(head, (0, 0), 0.8) - cv2.GaussianBlur(head, (0, 0), 1.6)
    # Even out the contrast, so that the outlines that all heads share weigh no more than the folds.
    pattern = detail / (cv2.GaussianBlur(np.abs(detail), (0, 0), 4) + 0.004)
    poses, weights = _projection()
    return np.packbits(pattern.ravel()[poses] @ weights > 0, axis=1)


def _screen(signatures: Signatures) -> NDArray[np.float32]:
    bits = np.unpackbits(signatures[..., : SCREEN_BITS // 8], axis=-1).reshape(-1, SCREEN_BITS)
    return bits.astype(np.float32) * 2 - 1


def close_pairs(queries: Signatures, gallery: Signatures | None = None) -> Iterator[Pairs]:
    """Yield blocks of (query, gallery entry, differing bits) within NEAR. A gallery holds one pose of each picture.

    Without a gallery, each query is compared with the earlier queries.
    """
    entries = queries[:, 0] if gallery is None else gallery
    screen = _screen(entries)
    for top in range(0, len(queries), ROWS):
        block, found = queries[top : top + ROWS], []
        probes, end = _screen(block), min(top + ROWS, len(entries)) if gallery is None else len(entries)
        for left in range(0, end, COLUMNS):
            agreement = probes @ screen[left : min(left + COLUMNS, end)].T
            rows, columns = np.divmod(np.flatnonzero(agreement >= SCREEN_BITS - 2 * SCREEN_LIMIT), agreement.shape[1])
            differing = block.reshape(-1, BITS // 8)[rows] ^ entries[left + columns]
            bits = np.bitwise_count(differing.view(np.uint64)).sum(1, dtype=np.intp)
            found.append(np.stack([top + rows // POSES, left + columns, bits])[:, bits <= NEAR])
        if found:
            first, second, bits = np.hstack(found)
            kept = first > second if gallery is None else slice(None)
            yield first[kept], second[kept], bits[kept]


def nearest(queries: Signatures, gallery: Signatures) -> dict[int, tuple[int, int]]:
    """Return, for each query that has a match, the closest entry of the gallery and the bits that differ."""
    matches = {}
    for first, second, bits in close_pairs(queries, gallery):
        order = np.argsort(bits, kind="stable")
        for pair in order[np.unique(first[order], return_index=True)[1]]:
            matches[int(first[pair])] = int(second[pair]), int(bits[pair])
    return matches


def _none() -> Signatures:
    return np.empty((0, BITS // 8), np.uint8)


@dataclass(frozen=True)
class SeenPictures:
    """64 bytes for each picture that a bundle was trained on, or that chose its checkpoint."""

    train: Signatures = field(default_factory=_none)
    val: Signatures = field(default_factory=_none)

    def including(self, train: Signatures, val: Signatures) -> SeenPictures:
        both = (self.train, train), (self.val, val)
        return SeenPictures(*(np.unique(np.vstack([old, new[:, 0]]), axis=0) for old, new in both))

    def roles(self, signatures: Signatures) -> dict[int, str]:
        """Return "train" or "val" for each of the pictures that was seen."""
        return {index: role for role in ("val", "train") for index in nearest(signatures, getattr(self, role))}

    def write(self, path: Path) -> None:
        content = {role: base64.b64encode(getattr(self, role).tobytes()).decode() for role in ("train", "val")}
        write_json(path, {"format": FORMAT, "kind": "slices", **content})

    @classmethod
    def read(cls, path: Path) -> SeenPictures:
        content = read_fingerprints(path, FORMAT)
        stored = (base64.b64decode(content[role]) for role in ("train", "val"))
        return cls(*(np.frombuffer(bits, np.uint8).reshape(-1, BITS // 8) for bits in stored))
