"""Turns the network's logits, in `pred`, into labels on the input's grid."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch
from monai.transforms import Transform
from numpy.typing import NDArray
from scipy import ndimage, special

from brainbundles.core.errors import BundleError
from brainbundles.engines.case import Doubt
from brainbundles.exams.case import ExamCase, doubted
from brainbundles.exams.grid import Box, Grid, bounding_box
from brainbundles.exams.reading.schemes import SCHEMES, TASKS_OWN, Scheme, named_scheme, task_scheme
from brainbundles.exams.task import BACKGROUND, Task
from brainbundles.exams.tensors import located, placed

OUTSIDE_LOGIT = -30.0


def _uncrop[T: np.generic](cropped: NDArray[T], grid: Grid, box: Box) -> NDArray[T]:
    whole = np.zeros((*grid.shape, *cropped.shape[3:]), cropped.dtype, order="F")
    grid.to_standard(whole)[box] = cropped
    return whole


def _box_grid(case: ExamCase) -> Grid:
    return case["grid"].standard.cropped(case["box"])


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
    """

    def __call__(self, data: ExamCase) -> ExamCase:
        task, exam, grid = data["task"], data["exam"], _box_grid(data)
        if len(data["pred"]) != len(task.regions):
            raise BundleError(
                f"the network gives {len(data['pred'])} channels for the task's {len(task.regions)} regions. "
                "Set its out_channels to match."
            )
        logits = placed(data["pred"], grid, fill=OUTSIDE_LOGIT)[: len(task.reportable(exam.images))].numpy()
        labels = torch.from_numpy(regions_to_labels(logits, task))
        return data | {"logits": logits, "pred": located(labels[None], grid, exam.case)}


class DropSpecksd(Transform):
    """Remove the components of each region that are mostly false alarms. Sizeable, confident lesions all stay.

    What is removed from a region gets the label of the region around it.

    Args:
        min_ml: for each region, the volume below which a component is removed. The last holds for any further ones.
        min_confidence: so is one with a lower mean probability, unless it is the region's largest.
        min_confidence_t1: without T2 and FLAIR, healthy cortex can pass for oedema, so even the largest needs this.
    """

    def __init__(
        self, min_ml: Sequence[float] = (0,), min_confidence: float = 0.0, min_confidence_t1: float = 0.0
    ) -> None:
        self.min_ml, self.min_confidence, self.min_confidence_t1 = min_ml, min_confidence, min_confidence_t1

    def __call__(self, data: ExamCase) -> ExamCase:
        task, exam, grid = data["task"], data["exam"], _box_grid(data)
        whole = np.array(placed(data["pred"], grid, labels=True)[0].numpy(), np.uint8)
        labels = whole[box := bounding_box(whole)]
        t1_alone = {"t2", "flair"} & set(task.sequences) and exam.images.keys() <= {"t1", "t1c"}
        for index, logits in enumerate(data["logits"]):
            inside, parent = np.isin(labels, task.regions[index].labels, kind="sort"), task.parents[index]
            if not inside.any():
                continue
            numbers = ndimage.label(inside, np.ones((3, 3, 3)))[0][inside] - 1
            sizes = np.bincount(numbers)
            confidence = np.bincount(numbers, special.expit(logits[box][inside])) / sizes
            floor = self.min_confidence_t1 if t1_alone and parent is None else 0
            largest = (sizes == sizes.max()) & (confidence >= floor)
            large = sizes * grid.voxel_ml >= self.min_ml[min(index, len(self.min_ml) - 1)]
            kept = ((confidence >= self.min_confidence) | largest) & large
            if not (largest.any() or kept.any()):
                doubt = "no sure tumour, but without T2 or FLAIR one can be missed. Add either of them."
                data = doubted(data, Doubt("unfamiliar", f"{exam.source}: {doubt}"))
            outside = BACKGROUND if parent is None else task.own_labels[parent]
            labels[inside] = np.where(kept[numbers], labels[inside], outside)
        return data | {"pred": located(torch.from_numpy(whole)[None], grid, exam.case)}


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
        grid, box, logits = data["grid"], data["box"], data.pop("logits")
        labels = _uncrop(np.asarray(placed(data["pred"], _box_grid(data), labels=True)[0], np.uint8), grid, box)
        data["pred"] = located(torch.from_numpy(labels)[None], grid, data["exam"].case)
        data["scheme"] = self._scheme(data["task"], len(logits))
        if self.probabilities:
            data["probabilities"] = _uncrop(np.moveaxis(special.expit(logits), 0, -1), grid, box)
        return data
