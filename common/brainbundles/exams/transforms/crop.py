"""Finds the brain in skull-stripped scans."""

from __future__ import annotations

import functools

import numpy as np
import torch
from monai.transforms import Transform
from numpy.typing import NDArray

from brainbundles.core.errors import BundleError
from brainbundles.core.types import Voxels
from brainbundles.engines.case import Doubt
from brainbundles.exams.case import ExamCase, doubted
from brainbundles.exams.grid import Grid, bounding_box, forwards
from brainbundles.exams.transforms.survey import Survey, surveys

MIN_BRAIN_ML = 500
MAX_EXTENT_MM = 320
EMPTY = "the image is empty, or holds a single value. Export it again."


class CropBraind(Transform):
    """Crop `scans` to the brain, and mark each one's `tissue`. Refuse empty images, and an unwanted skull."""

    def __call__(self, data: ExamCase) -> ExamCase:
        grid: Grid = data["grid"]
        found, skull_allowed = surveys(data), data["task"].keep_skull or "brain" in data
        del data["surveys"]
        flips = forwards(next(iter(found.values())).tissue)
        brain = functools.reduce(np.logical_or, (survey.tissue[flips] for survey in found.values()))[flips].copy()
        box = bounding_box(brain)
        if data.get("with_prepared"):
            data["prepared"] = dict(data["scans"]), brain
        # Taking each scan out frees its uncropped voxels before the next is copied.
        scans = {sequence: data["scans"].pop(sequence)[box].copy(order="C") for sequence in found}
        tissue = {sequence: brain[box] & (scans[sequence] != survey.background) for sequence, survey in found.items()}
        problems = [
            f"{data['exam'].path(sequence)}: {problem}"
            for sequence, survey in found.items()
            if (problem := self._problem(scans[sequence], tissue[sequence], survey, skull_allowed))
        ]
        if problems:
            raise BundleError(*dict.fromkeys(problems))
        source = data["exam"].source
        extent = max(np.multiply(brain[box].shape, grid.standard.spacing))
        if extent > MAX_EXTENT_MM:
            raise BundleError(
                f"{source}: spans {extent:.0f} mm, past the limit of {MAX_EXTENT_MM}. Check the header's spacing."
            )
        data = data | {"scans": scans, "tissue": tissue, "box": box}
        if (brain_ml := np.count_nonzero(brain) * grid.voxel_ml) < MIN_BRAIN_ML:
            advice = "Check that the scan covers it and that the header's spacing is right."
            data = doubted(data, Doubt("unfamiliar", f"{source}: the brain measures only {brain_ml:.0f} ml. {advice}"))
        if data["truth"] is not None:
            data["label"] = torch.from_numpy(grid.to_standard(data["truth"])[box].copy())[None]
        return data

    @staticmethod
    def _problem(scan: Voxels, tissue: NDArray[np.bool_], survey: Survey, skull_allowed: bool) -> str | None:
        if not (tissue.size and (tissue & (scan != scan.flat[tissue.argmax()])).any()):
            return EMPTY
        if survey.skull and not skull_allowed:
            return f"seems to include the skull, since {survey.skull}. Strip it first, or use the bundle sasnet."
        return None
