"""Brings an exam's sequences onto one grid."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from monai.transforms import Transform
from numpy.typing import NDArray

from brainbundles.core.errors import BundleError
from brainbundles.core.threads import ahead
from brainbundles.engines.case import Doubt
from brainbundles.exams.case import ExamCase
from brainbundles.exams.resampling import resample
from brainbundles.exams.task import sequence_title
from brainbundles.exams.transforms.crop import EMPTY
from brainbundles.exams.transforms.registration import GOOD_AGREEMENT, MIN_AGREEMENT, Registration, Scan, register
from brainbundles.exams.transforms.survey import surveys

MIN_COVERAGE = 0.6
AIR_HU, SOFT_TISSUE_HU = -900, (-150, 150)


def _is_ct(scan: NDArray[Any], background: float) -> bool:
    if background > AIR_HU or not (body := (sample := scan[::3, ::3, ::3])[sample > AIR_HU / 2]).size:
        return False
    return bool(np.mean((body > SOFT_TISSUE_HU[0]) & (body < SOFT_TISSUE_HU[1])) > 0.5)


class AlignExamd(Transform):
    """Register `scans` rigidly to the reference, resample them onto its grid, and keep their `registrations`.

    Skull-stripped scans that share its grid are taken as registered. Those with a skull never are, since a scanner
    keeps its grid when the patient moves.
    """

    def __call__(self, data: ExamCase) -> ExamCase:
        data = data.copy()
        exam, scans, found = data["exam"], data["scans"], surveys(data)
        grids, target, raw = data.pop("grids"), data["grid"].standard, any(each.skull for each in found.values())
        for name in scans:
            if grids and not found[name].tissue.any():
                raise BundleError(f"{exam.path(name)}: {EMPTY}")
            if _is_ct(scans[name], found[name].background):
                raise BundleError(f"{exam.path(name)}: a CT scan by its values, not MRI. Give a brain MRI.")
        if not (moving := [name for name in scans if name != exam.reference and (raw or name in grids)]):
            return data
        fixed = Scan.of(scans[exam.reference], target, found[exam.reference].background)

        def align(name: str) -> tuple[Registration, NDArray[np.float32]]:
            grid, (background, tissue, skull) = grids.get(name, target), found[name]
            result = register(fixed, Scan.of(scans[name], grid, background), grid)
            self._check(result, f"{exam.path(name)}: the {sequence_title(name)}", sequence_title(exam.reference))
            moved = resample(scans[name], result.grid, target, "BSpline", float(background))
            if not skull:  # the spline ripples around a stripped brain
                moved[resample(tissue, result.grid, target) < 0.5] = background
            return result, moved

        results = dict(zip(moving, ahead(align, moving, min(torch.get_num_threads() * 2 - 1, 3)), strict=True))
        data["scans"] = scans | {name: moved for name, (_, moved) in results.items()}
        data["registrations"] = {name: result for name, (result, _) in results.items()}
        for name, result in data["registrations"].items():
            if result.agreement < GOOD_AGREEMENT:
                data["doubts"] = [
                    *data.get("doubts", []),
                    Doubt(
                        "unfamiliar",
                        f"{exam.path(name)}: the {sequence_title(name)} fits the {sequence_title(exam.reference)} "
                        "poorly (agreement "
                        f"{result.agreement:.2f}). Check the registration in the report, "
                        "and that both show one patient.",
                    ),
                ]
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
