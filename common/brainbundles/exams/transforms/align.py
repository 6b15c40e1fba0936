"""Brings an exam's sequences onto one grid."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
import torch
from monai.transforms import Transform
from nibabel.affines import apply_affine
from numpy.typing import NDArray

from brainbundles.core.errors import BundleError
from brainbundles.core.threads import ahead
from brainbundles.core.types import Voxels
from brainbundles.engines.case import Doubt
from brainbundles.exams.case import ExamCase, doubted
from brainbundles.exams.grid import Grid, bounding_box
from brainbundles.exams.resampling import resample, resample_cubic
from brainbundles.exams.task import sequence_title
from brainbundles.exams.transforms.checks.edges import Edges
from brainbundles.exams.transforms.crop import EMPTY
from brainbundles.exams.transforms.registration import GOOD_AGREEMENT, MIN_AGREEMENT, Registration, Scan, register
from brainbundles.exams.transforms.survey import SAMPLE_MM, Survey, enclosed, every, surveys

MIN_COVERAGE = 0.6
AIR_HU, SOFT_TISSUE_HU = -900, (-150, 150)
# Stripped scans on one grid are registered only below this agreement.
PLAIN_AGREEMENT, GLANCE_POINTS = 0.15, 6_000
# They are then moved only by more than this. The networks have learnt on exams with smaller errors.
APART_MM = 5.0
# Points on the surface of a brain, from its centre.
SURFACE = 70.0 * np.vstack([np.eye(3), -np.eye(3)])


def _is_ct(scan: Voxels, background: float) -> bool:
    if background > AIR_HU or not (body := (sample := scan[::3, ::3, ::3])[sample > AIR_HU / 2]).size:
        return False
    return bool(np.mean((body > SOFT_TISSUE_HU[0]) & (body < SOFT_TISSUE_HU[1])) > 0.5)


def _suspects(scans: Mapping[str, Voxels], found: Mapping[str, Survey], grid: Grid, reference: str) -> list[str]:
    """Return those of some stripped scans on one grid that fit neither the reference nor a scan that does."""
    steps = every(grid.spacing, SAMPLE_MM)
    if len(scans) < 2 or not (shared := np.all([found[name].tissue[steps] for name in scans], axis=0)).any():
        return []
    box = bounding_box(shared)
    samples = {name: scan[steps][box].astype(np.float32, order="C") for name, scan in scans.items()}
    within = enclosed(shared[box])
    spacing = [side * each.step for side, each in zip(grid.spacing, steps, strict=True)]
    fitting, rest = [reference], [name for name in scans if name != reference]
    while fitting and rest:
        edges = Edges(samples[anchor := fitting.pop()], within, spacing, GLANCE_POINTS)
        if len(edges.places) < GLANCE_POINTS / 10:  # too little is there to judge, which later checks report
            return []
        needed = PLAIN_AGREEMENT if anchor == reference else GOOD_AGREEMENT
        fitting += [name for name in rest if edges.agreement(samples[name]) >= needed]
        rest = [name for name in rest if name not in fitting]
    return rest


def _errors(placed: Grid, grid: Grid, centre: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return by how many voxels along each axis the brain's surface moves, at most, from `grid` to `placed`."""
    before, after = (apply_affine(np.linalg.inv(each.affine), centre + SURFACE) for each in (grid, placed))
    return np.abs(after - before).max(0)


class AlignExamd(Transform):
    """Register `scans` rigidly to the reference, resample them onto its grid, and keep their `registrations`.

    Skull-stripped scans that share its grid are left as they are, unless their edges show that they lie apart. Those
    with a skull are always registered, since a scanner keeps its grid when the patient moves.
    """

    def __call__(self, data: ExamCase) -> ExamCase:
        data = data.copy()
        exam, scans, found = data["exam"], data["scans"], surveys(data)
        grids, target, raw = data.pop("grids"), data["grid"].standard, any(each.skull for each in found.values())
        for name in scans:
            if (grids or raw) and not found[name].tissue.any():
                raise BundleError(f"{exam.path(name)}: {EMPTY}")
            if _is_ct(scans[name], found[name].background):
                raise BundleError(f"{exam.path(name)}: a CT scan by its values, not MRI. Give a brain MRI.")
        on_grid = {name: scan for name, scan in scans.items() if name not in grids}
        suspects = [] if raw else _suspects(on_grid, found, target, exam.reference)
        if not (moving := [name for name in scans if name != exam.reference and (raw or name in (*grids, *suspects))]):
            return data
        fixed = Scan.of(scans[exam.reference], target, found[exam.reference].background)
        centre, reference = fixed.centre, sequence_title(exam.reference)

        def align(name: str) -> tuple[Registration, Voxels | None]:
            grid, (background, tissue, skull) = grids.get(name, target), found[name]
            result = register(fixed, Scan.of(scans[name], grid, background), grid)
            errors = _errors(result.grid, grid, centre)
            if name in suspects:
                if result.agreement < GOOD_AGREEMENT or np.max(errors * grid.spacing) < APART_MM:
                    return result, None
            else:
                self._check(result, f"{exam.path(name)}: the {sequence_title(name)}", reference)
                if name in on_grid and errors.max() < 0.5:  # each voxel is already the nearest to its place
                    return Registration(grid, 0.0, 0.0, result.agreement, result.coverage), scans[name]
            moved = resample_cubic(scans[name], result.grid, target, float(background))
            if not skull:  # a cubic ripples around a stripped brain
                moved[resample(tissue, result.grid, target) < 0.5] = background
            return result, moved

        results = dict(zip(moving, ahead(align, moving, min(torch.get_num_threads() * 2 - 1, 3)), strict=True))
        data["scans"] = scans | {name: moved for name, (_, moved) in results.items() if moved is not None}
        data["registrations"] = {name: result for name, (result, moved) in results.items() if moved is not None}
        for name, (result, moved) in results.items():
            scan = f"{exam.path(name)}: the {sequence_title(name)}"
            if result.agreement < GOOD_AGREEMENT:
                doubt = (
                    f"{scan} fits the {reference} poorly (agreement {result.agreement:.2f}). "
                    "Check in the report that both show one patient, the same way round."
                )
                data = doubted(data, Doubt("unfamiliar", doubt))
            elif name in suspects and moved is not None:
                doubt = (
                    f"{scan} shares the grid of the {reference}, but lay {result.shift_mm:.0f} mm and "
                    f"{result.degrees:.0f} degrees from it. It was registered, and the mask fits the {reference}."
                )
                data = doubted(data, Doubt("review", doubt))
        if not raw:
            del data["surveys"]
        return data

    @staticmethod
    def _check(result: Registration, scan: str, reference: str) -> None:
        if result.agreement < MIN_AGREEMENT:
            raise BundleError(
                f"{scan} cannot be registered to the {reference} (agreement {result.agreement:.2f}, under "
                f"{MIN_AGREEMENT}). Check that both show one head, and that their headers give the right orientation."
            )
        if result.coverage < MIN_COVERAGE:
            raise BundleError(
                f"{scan} covers only {result.coverage:.0%} of the head in the {reference}. "
                "Give a whole scan, or leave it out and pass --allow_missing."
            )
