"""Rigid registration of one scan to another of the same head, and a measure of its success."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from nibabel.affines import apply_affine, from_matvec
from numpy.typing import NDArray
from scipy import ndimage

from brainbundles.exams.grid import Grid
from brainbundles.exams.resampling import coarsened, resample, to_itk

WORKING_MM = 2.0
# Each level's spacing in mm, its blur in mm, and the points that it samples.
LEVELS = ((8, 4.0, 6_000), (4, 1.5, 12_000), (2, 0.0, 25_000))
# On validation exams in 5 mm slices, two sequences of one head reach 0.23 or more, and two heads 0.15 at most.
MIN_AGREEMENT, GOOD_AGREEMENT = 0.09, 0.19
RIM_MM, SHIFT_MM = 8, 8


class Registration(NamedTuple):
    """`grid` is the moving scan's, put where it fits the fixed one. `coverage` is the share of that head within it."""

    grid: Grid
    shift_mm: float
    degrees: float
    agreement: float
    coverage: float


class Scan(NamedTuple):
    """A coarse copy, from 0 in the background to 1 in bright tissue."""

    array: NDArray[np.float32]
    grid: Grid

    @classmethod
    def of(cls, array: NDArray[Any], grid: Grid, background: float) -> Scan:
        blocks, coarse = coarsened(array, grid, WORKING_MM)
        blocks -= background
        signal = blocks[np.abs(blocks) > 1e-3 * np.abs(blocks).max()]
        low, high = np.quantile(signal, [0.005, 0.995]).tolist()
        if low < -0.2 * high:  # a z-score's background lies within its tissue's range
            blocks, high = np.where(np.abs(blocks) > 1e-3 * high, blocks - low, 0), high - low
        return cls((blocks / high).clip(0, 1).astype(np.float32), coarse)

    @property
    def centre(self) -> NDArray[np.float64]:
        return apply_affine(self.grid.affine, ndimage.center_of_mass(self.array > 0.1))


def _optimise(fixed: Scan, moving: Scan, start: NDArray[np.float64]) -> Any:
    """Maximise mutual information, from coarse to fine. One thread makes the result the same each time."""
    import SimpleITK

    transform = SimpleITK.Euler3DTransform(fixed.centre.tolist(), 0, 0, 0, start.tolist())
    for spacing, blur, points in LEVELS:
        images = []
        for scan in (fixed, moving):
            array, grid = coarsened(*scan, max(spacing / 2, WORKING_MM))
            images.append(to_itk(ndimage.gaussian_filter(array, blur / np.array(grid.spacing)), grid))
        method = SimpleITK.ImageRegistrationMethod()
        method.SetNumberOfThreads(1)
        method.SetNumberOfWorkUnits(1)
        method.SetMetricAsMattesMutualInformation(32)
        method.SetMetricSamplingStrategy(method.RANDOM)
        method.SetMetricSamplingPercentage(min(points / images[0].GetNumberOfPixels(), 1.0), seed=1)
        method.MetricUseFixedImageGradientFilterOff()
        method.MetricUseMovingImageGradientFilterOff()
        method.SetInterpolator(SimpleITK.sitkLinear)
        method.SetOptimizerAsRegularStepGradientDescent(spacing / 2, spacing / 100, 80, 0.6, 1e-9)
        method.SetOptimizerScales([70.0**2] * 3 + [1.0] * 3)  # a radian moves the brain's edge by about 70 mm
        method.SetInitialTransform(transform, inPlace=True)
        method.Execute(*images)
    return transform


def _agreement(fixed: Scan, moved: NDArray[np.float32], inside: NDArray[np.bool_]) -> float:
    """How parallel the two scans' edges are, whatever their contrast: 1 for all, 0 for no more than after a shift."""
    spacing = np.array(fixed.grid.spacing)
    ours, theirs = (np.array(np.gradient(array, *spacing)) for array in (fixed.array, moved))

    def parallel(other: NDArray[Any]) -> float:
        a, b = ours[:, inside], other[:, inside]
        lengths = np.linalg.norm(a, axis=0) * np.linalg.norm(b, axis=0) + 1e-9
        return float((np.square((a * b).sum(0)) / lengths).sum() / lengths.sum()) if inside.any() else 0.0

    steps = np.ceil(SHIFT_MM / spacing).astype(int).tolist()
    chance = np.mean([parallel(np.roll(theirs, step, axis + 1)) for axis, step in enumerate(steps)])
    return float((parallel(theirs) - chance) / (1 - chance))


def _attempt(fixed: Scan, moving: Scan, start: NDArray[np.float64]) -> Registration:
    try:
        transform = _optimise(fixed, moving, start)
    except RuntimeError:  # the scans do not overlap
        return Registration(moving.grid, 0.0, 0.0, 0.0, 0.0)
    rotation = np.reshape(transform.GetMatrix(), (3, 3))
    back = np.linalg.inv(from_matvec(rotation, transform.TransformPoint((0.0, 0.0, 0.0))))
    placed = Grid(moving.grid.shape, back @ moving.grid.affine)
    moved = resample(moving.array, placed, fixed.grid, fill=-1)
    head = np.array([ndimage.binary_fill_holes(plane) for plane in fixed.array > 0.1])
    window = 2 * np.ceil(RIM_MM / np.array(fixed.grid.spacing)).astype(int) + 1
    inside = ndimage.minimum_filter(head & (moved >= 0), window, mode="constant")  # any two outlines agree
    degrees = np.degrees(np.arccos(np.clip((np.trace(rotation) - 1) / 2, -1, 1)))
    shift, coverage = np.linalg.norm(transform.GetTranslation()), np.mean(moved[head] >= 0)
    return Registration(placed, float(shift), float(degrees), _agreement(fixed, moved, inside), float(coverage))


def register(fixed: Scan, moving: Scan, grid: Grid) -> Registration:
    """Start where the headers put the scans, and if that fails, centre on centre. `grid` is `moving`'s full one."""
    result = _attempt(fixed, moving, np.zeros(3))
    if result.agreement < GOOD_AGREEMENT:
        result = max(result, _attempt(fixed, moving, moving.centre - fixed.centre), key=lambda each: each.agreement)
    motion = result.grid.affine @ np.linalg.inv(moving.grid.affine)
    return result._replace(grid=Grid(grid.shape, motion @ grid.affine))
