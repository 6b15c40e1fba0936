"""Where a volume's voxels lie in the scanner."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from nibabel import Nifti1Header, orientations
from nibabel.affines import apply_affine, from_matvec, voxel_sizes
from numpy.typing import NDArray

from brainbundles.core.types import Floats, Voxels

Box = tuple[slice, ...]

# The axes that networks see. Most files store voxels in this order, so that reaching it needs no transposing.
STANDARD_AXES = orientations.axcodes2ornt("SAR")
MM_PER_UNIT = {1: 1000.0, 3: 0.001}  # NIfTI's codes for metres and microns
TOLERANCE_MM = 0.1


@dataclass(frozen=True, eq=False)
class Grid:
    """A shape, and the affine from voxel indices to RAS millimetres. `header` is the source's, if it is NIfTI."""

    shape: tuple[int, ...]
    affine: NDArray[np.float64]
    header: Nifti1Header | None = None

    @property
    def spacing(self) -> tuple[float, ...]:
        return tuple(voxel_sizes(self.affine).tolist())

    @property
    def voxel_ml(self) -> float:
        return abs(float(np.linalg.det(self.affine[:3, :3]))) / 1000

    @cached_property
    def _axes(self) -> Floats:
        return orientations.io_orientation(self.affine)

    @cached_property
    def standard(self) -> Grid:
        """The same voxels, with axes that run to superior, anterior and right."""
        turn = orientations.ornt_transform(self._axes, STANDARD_AXES)
        shape = tuple(self.shape[axis] for axis in np.argsort(turn[:, 0]))
        return Grid(shape, self.affine @ orientations.inv_ornt_aff(turn, self.shape))

    def to_standard[T: np.generic](self, array: NDArray[T]) -> NDArray[T]:
        """Return a view of an array on this grid, with its first three axes in standard order."""
        return orientations.apply_orientation(array, orientations.ornt_transform(self._axes, STANDARD_AXES))

    def from_standard[T: np.generic](self, array: NDArray[T]) -> NDArray[T]:
        return orientations.apply_orientation(array, orientations.ornt_transform(STANDARD_AXES, self._axes))

    def cropped(self, box: Box) -> Grid:
        shift = np.eye(4)
        shift[:3, 3] = [side.start for side in box]
        return Grid(tuple(side.stop - side.start for side in box), self.affine @ shift)

    def resized(self, shape: Sequence[int]) -> Grid:
        """The same field of view, in other numbers of voxels."""
        steps = np.divide(self.shape, shape)
        return Grid(tuple(shape), self.affine @ from_matvec(np.diag(steps), (steps - 1) / 2))

    def matches(self, other: Grid) -> bool:
        """Whether both grids hold the same points in space, in whatever axis order."""
        ours, theirs = self.standard, other.standard
        corners = np.array(list(itertools.product(*[(0, n - 1) for n in ours.shape])))
        offsets = apply_affine(ours.affine, corners) - apply_affine(theirs.affine, corners)
        return ours.shape == theirs.shape and bool(np.abs(offsets).max() <= TOLERANCE_MM)

    def __str__(self) -> str:
        shape, spacing = ("x".join(f"{value:.3g}" for value in values) for values in (self.shape, self.spacing))
        origin = ", ".join(f"{value + 0.0:.1f}" for value in self.affine[:3, 3])
        return f"{shape} voxels of {spacing} mm, {''.join(orientations.ornt2axcodes(self._axes))} from ({origin})"


def forwards(array: Voxels) -> Box:
    """Return the slices that undo, and redo, a view's flips. NumPy is several times as fast along its memory."""
    return tuple(slice(None, None, -1 if stride < 0 else 1) for stride in array.strides)


def bounding_box(mask: Voxels, margin: int = 0) -> Box:
    """Return the smallest box around a 3D mask's non-zero voxels, widened by `margin` within the array."""
    plane = np.asarray(mask.any(axis=0))
    spans = [np.flatnonzero(line) for line in (mask.any(axis=(1, 2)), plane.any(axis=1), plane.any(axis=0))]
    if not spans[0].size:
        return (slice(0, 0),) * 3
    return tuple(
        slice(max(int(span[0]) - margin, 0), min(int(span[-1]) + 1 + margin, length))
        for span, length in zip(spans, mask.shape, strict=True)
    )
