"""Rigid registration of one scan to another of the same head, and a measure of its success."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from nibabel.affines import apply_affine, from_matvec
from numpy.typing import NDArray
from scipy import ndimage

from brainbundles.core.types import Voxels
from brainbundles.exams.grid import Grid, bounding_box
from brainbundles.exams.resampling import coarsened, resample, to_itk
from brainbundles.exams.transforms.checks.edges import Edges
from brainbundles.exams.transforms.survey import enclosed

if TYPE_CHECKING:
    import SimpleITK

WORKING_MM, SIGNAL = 2.0, 0.1
# Each level's spacing in mm, its blur in mm, the points that it samples, and the share of its step that the optimiser
# keeps when it turns back.
LEVELS = ((8, 4.0, 2_000, 0.75), (4, 1.5, 4_000, 0.7), (2, 0.0, 12_000, 0.5))
# The optimiser's steps, as shares of a level's spacing.
FIRST_STEP, LAST_STEP = 0.35, 0.03
# It can stop short in a narrow valley, so the finest level starts anew until it moves by less than this.
SETTLED_MM, MAX_STARTS = 0.5, 5
# About how far the head's points move for a unit of each parameter: three angles in radians, and three shifts.
LEVER_MM = np.array([45.0, 45, 45, 1, 1, 1])
# On validation exams in 5 mm slices, two sequences of one head reach 0.23 or more, and two heads 0.15 at most.
MIN_AGREEMENT, GOOD_AGREEMENT = 0.09, 0.19
EDGE_POINTS = 20_000


class Registration(NamedTuple):
    """`grid` is the moving scan's, put where it fits the fixed one by `motion`, an affine in RAS millimetres.

    `coverage` is the share of the fixed head within it.
    """

    grid: Grid
    shift_mm: float
    degrees: float
    agreement: float
    coverage: float
    motion: NDArray[np.float64] = np.eye(4)


class Scan(NamedTuple):
    """A coarse copy, from 0 in the background to 1 in bright tissue."""

    array: NDArray[np.float32]
    grid: Grid

    @classmethod
    def of(cls, array: Voxels, grid: Grid, background: float) -> Scan:
        blocks, coarse = coarsened(array, grid, WORKING_MM)
        blocks -= background
        signal = blocks[np.abs(blocks) > 1e-3 * np.abs(blocks).max()]
        low, high = np.quantile(signal, [0.005, 0.995]).tolist()
        if low < -0.2 * high:  # a z-score's background lies within its tissue's range
            blocks, high = np.where(np.abs(blocks) > 1e-3 * high, blocks - low, 0), high - low
        return cls((blocks / high).clip(0, 1).astype(np.float32), coarse)

    @property
    def centre(self) -> NDArray[np.float64]:
        signal = self.array > SIGNAL
        counts = (signal.sum(others) for others in ((1, 2), (0, 2), (0, 1)))
        return apply_affine(self.grid.affine, [np.average(np.arange(len(each)), weights=each) for each in counts])

    @property
    def cropped(self) -> Scan:
        """Without the air around the head, in which samples would be wasted."""
        box = bounding_box(self.array > SIGNAL, margin=3)
        return Scan(self.array[box], self.grid.cropped(box))


def _optimise(fixed: Scan, moving: Scan, start: NDArray[np.float64]) -> SimpleITK.Euler3DTransform:
    """Maximise mutual information, from coarse to fine. One thread makes the result the same each time."""
    import SimpleITK

    transform = SimpleITK.Euler3DTransform(fixed.centre.tolist(), 0, 0, 0, start.tolist())
    for spacing, blur, points, relaxation in LEVELS:
        images = []
        for array, grid in (fixed.cropped, moving):
            array, grid = coarsened(array, grid, max(spacing / 2, WORKING_MM))
            images.append(to_itk(ndimage.gaussian_filter(array, blur / np.array(grid.spacing), truncate=2.5), grid))
        method = SimpleITK.ImageRegistrationMethod()
        method.SetNumberOfThreads(1)
        method.SetNumberOfWorkUnits(1)
        method.SetMetricAsMattesMutualInformation(32)
        method.SetMetricSamplingStrategy(method.RANDOM)
        method.SetMetricSamplingPercentage(min(points / images[0].GetNumberOfPixels(), 1.0), seed=1)
        method.MetricUseFixedImageGradientFilterOff()
        method.MetricUseMovingImageGradientFilterOff()
        method.SetInterpolator(SimpleITK.sitkLinear)
        method.SetOptimizerAsRegularStepGradientDescent(spacing * FIRST_STEP, spacing * LAST_STEP, 80, relaxation, 1e-9)
        method.SetOptimizerScales(np.square(LEVER_MM).tolist())
        for _ in range(MAX_STARTS if spacing == WORKING_MM else 1):
            before = transform.GetParameters()
            method.SetInitialTransform(transform, inPlace=True)
            method.Execute(*images)
            if np.linalg.norm(np.subtract(transform.GetParameters(), before) * LEVER_MM) < SETTLED_MM:
                break
    return transform


def _attempt(fixed: Scan, moving: Scan, start: NDArray[np.float64]) -> Registration:
    try:
        transform = _optimise(fixed, moving, start)
    except RuntimeError:  # the scans do not overlap
        return Registration(moving.grid, 0.0, 0.0, 0.0, 0.0)
    rotation = np.reshape(transform.GetMatrix(), (3, 3))
    back = np.linalg.inv(from_matvec(rotation, transform.TransformPoint((0.0, 0.0, 0.0))))
    placed = Grid(moving.grid.shape, back @ moving.grid.affine)
    moved = resample(moving.array, placed, fixed.grid, fill=-1)
    head = enclosed(fixed.array > SIGNAL, (1, 2))
    agreement = Edges(fixed.array, head & (moved >= 0), fixed.grid.spacing, EDGE_POINTS).agreement(moved)
    degrees = np.degrees(np.arccos(np.clip((np.trace(rotation) - 1) / 2, -1, 1)))
    shift, coverage = np.linalg.norm(transform.GetTranslation()), np.mean(moved[head] >= 0)
    return Registration(placed, float(shift), float(degrees), agreement, float(coverage), back)


def register(fixed: Scan, moving: Scan, grid: Grid) -> Registration:
    """Start where the headers put the scans, and if that fails, centre on centre. `grid` is `moving`'s full one."""
    result = _attempt(fixed, moving, np.zeros(3))
    if result.agreement < GOOD_AGREEMENT:
        result = max(result, _attempt(fixed, moving, moving.centre - fixed.centre), key=lambda each: each.agreement)
    return result._replace(grid=Grid(grid.shape, result.motion @ grid.affine))
