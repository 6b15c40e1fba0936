"""Turns the network's logits, in `pred`, into labels on the input's grid."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch
from monai.transforms import Transform
from numpy.typing import NDArray
from scipy import special

from brainbundles.core.errors import BundleError
from brainbundles.engines.case import Doubt
from brainbundles.exams.case import ExamCase, box_grid, doubted
from brainbundles.exams.grid import Box, Grid
from brainbundles.exams.quality.calibration import Calibration
from brainbundles.exams.quality.cores import with_least_core
from brainbundles.exams.quality.expectation import expected_dices, signs, t1_alone, weakest
from brainbundles.exams.quality.specks import SpeckFilter, with_strays
from brainbundles.exams.reading.schemes import SCHEMES, TASKS_OWN, Scheme, named_scheme, task_scheme
from brainbundles.exams.task import Task
from brainbundles.exams.tensors import located, placed, predicted_labels

OUTSIDE_LOGIT = -30.0


def _uncrop[T: np.generic](cropped: NDArray[T], grid: Grid, box: Box) -> NDArray[T]:
    whole = np.zeros((*grid.shape, *cropped.shape[3:]), cropped.dtype, order="F")
    grid.to_standard(whole)[box] = cropped
    return whole


def regions_to_labels(logits: NDArray[np.float32], task: Task) -> NDArray[np.uint8]:
    """Label each voxel by its innermost region. A region counts only inside the one around it, and of several that
    lie side by side, the likeliest does. `logits` may hold just the task's first regions."""
    labels = np.zeros(logits.shape[1:], np.uint8)
    inside: dict[int | None, NDArray[np.bool_] | bool] = {None: True}
    for index, parent in enumerate(task.parents[: len(logits)]):
        must_be_filled = parent is not None and not task.own_labels[parent]
        found = inside[parent] & (logits[index] > (-np.inf if must_be_filled else 0))
        for other in range(len(logits)):
            if other != index and task.parents[other] == parent:
                found &= logits[index] >= logits[other]
        inside[index] = found
        labels[found] = task.label_of(task.region_names[index])
    return labels


class RegionsToLabelsd(Transform):
    """Bring `pred` back to the input's voxels by its affine, keep it as `logits`, and replace it by labels.

    That also undoes any flip, turn or crop that a transform of MONAI's has made of `image`.

    Args:
        least_core: the share of a glioma without enhancement that is marked as its core in any case.
    """

    def __init__(self, least_core: float = 0.0) -> None:
        self.least_core = least_core

    def __call__(self, data: ExamCase) -> ExamCase:
        task, exam, grid = data["task"], data["exam"], box_grid(data)
        if len(data["pred"]) != len(task.regions):
            raise BundleError(
                f"the network gives {len(data['pred'])} channels for the task's {len(task.regions)} regions. "
                "Set its out_channels to match."
            )
        logits = placed(data["pred"], grid, fill=OUTSIDE_LOGIT)[: len(task.reportable(exam.images))].numpy()
        logits, estimated = with_least_core(logits, self.least_core)
        if estimated:
            doubt = "the tumour does not enhance, and its core is an estimate from the usual share. Check the core."
            data = doubted(data, Doubt("review", f"{exam.source}: {doubt}"))
        labels = torch.from_numpy(regions_to_labels(logits, task))
        return data | {"logits": logits, "pred": located(labels[None], grid, exam.case)}


class DropSpecksd(Transform):
    """Remove the components of each region that are mostly false alarms. Sizeable, confident lesions all stay.

    Args:
        min_ml: for each region, the volume below which a component is removed. The last holds for any further ones.
        min_confidence: so is one with a lower mean probability, unless it is the region's largest.
        min_confidence_t1: without T2 and FLAIR, healthy cortex can pass for oedema, so even the largest needs this.
        review: whether a removed part that may be a real lesion is kept as `dropped`, and makes the case `review`.
            So does a further lesion that stays in the mask, but is not sure.
    """

    def __init__(
        self,
        min_ml: Sequence[float] = (0,),
        min_confidence: float = 0.0,
        min_confidence_t1: float = 0.0,
        review: bool = False,
    ) -> None:
        self.filter, self.min_confidence_t1, self.review = (
            SpeckFilter(min_ml, min_confidence),
            min_confidence_t1,
            review,
        )

    def __call__(self, data: ExamCase) -> ExamCase:
        task, exam, grid = data["task"], data["exam"], box_grid(data)
        floor = self.min_confidence_t1 if t1_alone(task, exam.images) else 0
        found = predicted_labels(data), data["logits"], task, grid.voxel_ml
        labels, _, unsure, faint_ml = cleaned = self.filter(*found, floor)
        if unsure:
            doubt = "no sure tumour, but without T2 or FLAIR one can be missed. Add either of them."
            data = doubted(data, Doubt("unfamiliar", f"{exam.source}: {doubt}"))
        if self.review and (dropped := with_strays(cleaned, *found)).any():
            ml = np.count_nonzero(dropped) * grid.voxel_ml
            doubt = f"{ml:.1f} ml that may be a lesion was too doubtful for the mask. Look at it in the report."
            data = doubted(data | {"dropped": dropped}, Doubt("review", f"{exam.source}: {doubt}"))
        if self.review and faint_ml:
            doubt = f"{faint_ml:.1f} ml of the mask may be a lesion of its own, but is faint. Check its outline."
            data = doubted(data, Doubt("review", f"{exam.source}: {doubt}"))
        return data | {"pred": located(torch.from_numpy(labels)[None], grid, exam.case)}


class ExpectDiced(Transform):
    """Add the `expected_dice`, if the bundle is calibrated, and make the case `review` if that is below its limit."""

    def __init__(self, calibration: Calibration) -> None:
        self.weights, self.limit = calibration.weights, calibration.limit

    def __call__(self, data: ExamCase) -> ExamCase:
        if self.weights is None:
            return data
        task, exam, labels = data["task"], data["exam"], predicted_labels(data)
        dices = expected_dices(signs(labels, data["logits"], task, exam.images, data["grid"].voxel_ml), self.weights)
        data = data | {"expected_dice": round(float(dices.mean()), 3)}
        if weakest(dices) >= self.limit:
            return data
        region = task.regions[int(dices.argmin())].title
        doubt = f"the model is unsure, most of all of '{region}' (expected Dice {dices.min():.2f}). Check the mask."
        if not labels.any():
            doubt = "the mask is empty, but the model is not sure that there is no tumour. Look at the scans."
        return doubted(data, Doubt("review", f"{exam.source}: {doubt}"))


class RestoreGridd(Transform):
    """Put `pred` on the input's grid, and `probabilities` too if asked. Its file gets the values of `scheme`, or
    without one the task's own."""

    def __init__(self, scheme: str | None = None, probabilities: bool = False) -> None:
        self.scheme, self.probabilities = named_scheme(scheme), probabilities

    def _scheme(self, task: Task, regions: int) -> Scheme:
        scheme = self.scheme if regions == len(task.regions) else SCHEMES["binary"]
        if scheme is None or scheme is TASKS_OWN:
            return task_scheme(task)
        if scheme.name != "binary" and scheme.task.regions != task.regions:
            raise BundleError(f"the scheme {scheme.name} is for other labels than this bundle's. Leave it out.")
        return scheme.for_task(task, "--output_scheme")

    def __call__(self, data: ExamCase) -> ExamCase:
        data = data.copy()
        grid, box, logits = data["grid"], data["box"], data["logits"]
        labels = _uncrop(predicted_labels(data), grid, box)
        data["pred"] = located(torch.from_numpy(labels)[None], grid, data["exam"].case)
        data["scheme"] = self._scheme(data["task"], len(logits))
        if self.probabilities:
            data["probabilities"] = _uncrop(np.moveaxis(special.expit(logits), 0, -1), grid, box)
        return data
