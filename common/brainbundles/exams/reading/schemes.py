"""Label schemes: what the values in a mask file mean. They are declared, never inferred from the values."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from brainbundles.core.errors import BundleError, unknown
from brainbundles.core.inputs.tree import volume_stem
from brainbundles.exams.grid import Grid
from brainbundles.exams.reading.volumes import read_volume, write_volume
from brainbundles.exams.task import BACKGROUND, ENHANCING, NECROSIS, OEDEMA

_HEADER_NOTE = "brainbundles labels: "
_ROUNDING = 0.01


@dataclass(frozen=True, eq=False)
class Scheme:
    """Maps each value that a file may hold, other than 0, to one of the package's labels."""

    name: str
    values: Mapping[int, int]

    @property
    def whole_tumour_only(self) -> bool:
        return set(self.values.values()) == {OEDEMA}


SCHEMES = {
    scheme.name: scheme
    for scheme in (
        Scheme("brats2021", {1: NECROSIS, 2: OEDEMA, 4: ENHANCING}),
        Scheme("brats2023", {1: NECROSIS, 2: OEDEMA, 3: ENHANCING}),
        Scheme("brats2024", {1: NECROSIS, 2: OEDEMA, 3: ENHANCING, 4: BACKGROUND}),
        Scheme("decathlon", {1: OEDEMA, 2: NECROSIS, 3: ENHANCING}),
        Scheme("binary", {1: OEDEMA}),
    )
}


@dataclass(frozen=True, eq=False)
class Mask:
    """A mask in the package's labels, and the scheme that its file used."""

    labels: NDArray[np.uint8]
    grid: Grid
    scheme: Scheme


@dataclass(frozen=True)
class MaskFile:
    """A mask on disk. `scheme` is set where the user or a `dataset.json` declares it."""

    path: Path
    scheme: Scheme | None = None

    def read(self, option: str = "--label_scheme") -> Mask:
        """Read the mask. Errors point to `option` as the way to declare its scheme."""
        volume = read_volume(self.path)
        if volume.array.ndim > 3:
            raise BundleError(
                f"{self.path}: a mask has one channel, not {volume.array.shape[3]}. Save it as a label map."
            )
        scheme = self.scheme or SCHEMES.get(volume.description.partition(_HEADER_NOTE)[2]) or _release_scheme(self.path)
        remedy = f"pass {option} ({', '.join(SCHEMES)})"
        if scheme is None:
            raise BundleError(
                f"{self.path}: nothing says what its values mean. Give it its release's name, or {remedy}."
            )
        marked = volume.array.T != 0
        values, positions = np.unique(volume.array.T[marked], return_inverse=True)
        rounded = np.rint(values.astype(float))
        outside = values[(np.abs(values - rounded) > _ROUNDING) | ~np.isin(rounded, [0, *scheme.values])]
        if outside.size:
            raise BundleError(
                f"{self.path}: label {', '.join(f'{value:g}' for value in outside[:4])} is outside the scheme "
                f"{scheme.name} (0, {', '.join(map(str, scheme.values))}). Correct the mask, or {remedy}."
            )
        labels = np.zeros(marked.shape, np.uint8)
        labels[marked] = np.array([scheme.values.get(int(value), BACKGROUND) for value in rounded], np.uint8)[positions]
        return Mask(labels.T, volume.grid, scheme)


def named_scheme(name: str | None) -> Scheme | None:
    if name is not None and name not in SCHEMES:
        raise unknown("label scheme", name, SCHEMES)
    return SCHEMES.get(name or "")


def _release_scheme(path: Path) -> Scheme | None:
    stem = (volume_stem(path) or "").lower()
    # 2024 kept 2023's file names, but numbers its visits from 100.
    in_2024 = re.search(r"brats-gli-\d{5}-1\d\d", stem) or re.search(r"brats[-_ ]?(20)?24", str(path).lower())
    if "brats-ped-" in stem:  # the paediatric releases disagree with each other
        return None
    if re.search(r"brats-(gli|ssa)-\d", stem) or stem.endswith("-seg"):
        return SCHEMES["brats2024" if in_2024 else "brats2023"]
    if re.search(r"brats(1[789]|20|2021)_", f"{path.parent.name.lower()}/{stem}") or stem.endswith("_seg"):
        return SCHEMES["brats2021"]
    return None


def write_mask(path: Path, mask: Mask) -> None:
    """Write a mask in its scheme's values, and name the scheme in the file's header."""
    values = np.zeros_like(mask.labels)
    for value, label in mask.scheme.values.items():
        if label != BACKGROUND:
            values[mask.labels > 0 if mask.scheme.whole_tumour_only else mask.labels == label] = value
    write_volume(path, values, mask.grid, _HEADER_NOTE + mask.scheme.name)
