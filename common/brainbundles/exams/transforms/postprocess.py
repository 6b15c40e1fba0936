"""Turns the network's logits, in `pred`, into a `mask` on the input's grid."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from monai.transforms import Transform
from numpy.typing import NDArray
from scipy import ndimage, special

from brainbundles.engines.case import Doubt
from brainbundles.exams.grid import Box, Grid, bounding_box
from brainbundles.exams.reading.schemes import SCHEMES, Mask, named_scheme
from brainbundles.exams.task import BACKGROUND, ENHANCING, NECROSIS, OEDEMA, REGIONS
from brainbundles.exams.transforms.prepare import resize


def _uncrop(cropped: NDArray[Any], grid: Grid, box: Box) -> NDArray[Any]:
    whole = np.zeros((*grid.standard.shape, *cropped.shape[3:]), cropped.dtype)
    whole[box] = cropped
    return grid.from_standard(whole)


class RegionsToLabelsd(Transform):
    """Bring the logits back to the input's spacing, and threshold the nested regions into `labels`.

    Without T1c the compartments cannot be told apart, so only the whole tumour is kept.
    """

    def __call__(self, data: dict[str, Any]) -> dict[str, Any]:
        regions = data["pred"] if "t1c" in data["exam"].images else data["pred"][:1]
        logits = resize(regions, [side.stop - side.start for side in data["box"]]).cpu().numpy()
        inside = logits[0] > 0
        labels = inside * np.uint8(OEDEMA)
        for region, label in zip(logits[1:], (NECROSIS, ENHANCING), strict=False):
            inside &= region > 0
            labels[inside] = label
        return data | {"pred": logits, "labels": labels}


class DropSpecksd(Transform):
    """Remove the components of each region that are mostly false alarms. Sizeable, confident lesions all stay.

    A removed part of the core becomes oedema, and a removed enhancing part becomes non-enhancing core.

    Args:
        min_ml: for whole tumour, core and enhancing tumour, the volume below which a component is removed.
        min_confidence: so is one with a lower mean probability, unless it is the region's largest.
        min_confidence_t1: without T2 and FLAIR, healthy cortex can pass for oedema, so even the largest needs this.
    """

    def __init__(
        self, min_ml: Sequence[float] = (0, 0, 0), min_confidence: float = 0.0, min_confidence_t1: float = 0.0
    ) -> None:
        self.min_ml, self.min_confidence, self.min_confidence_t1 = min_ml, min_confidence, min_confidence_t1

    def __call__(self, data: dict[str, Any]) -> dict[str, Any]:
        box = bounding_box(data["labels"])
        labels = data["labels"][box]
        floor = self.min_confidence_t1 and self.min_confidence_t1 * data["exam"].images.keys().isdisjoint(
            ("t2", "flair")
        )
        regions = zip(REGIONS.values(), (BACKGROUND, OEDEMA, NECROSIS), self.min_ml, data["pred"], strict=False)
        for members, outside, min_ml, logits in regions:
            inside = np.isin(labels, members, kind="sort")
            if not inside.any():
                break
            numbers = ndimage.label(inside, np.ones((3, 3, 3)))[0][inside] - 1
            sizes = np.bincount(numbers)
            confidence = np.bincount(numbers, special.expit(logits[box][inside])) / sizes
            largest = (sizes == sizes.max()) & (confidence >= (floor if outside == BACKGROUND else 0))
            kept = ((confidence >= self.min_confidence) | largest) & (sizes * data["grid"].voxel_ml >= min_ml)
            if not (largest.any() or kept.any()):
                doubt = "no sure tumour, but without T2 or FLAIR one can be missed. Add either of them."
                data = data | {
                    "doubts": [*data.get("doubts", []), Doubt("unfamiliar", f"{data['exam'].source}: {doubt}")]
                }
            labels[inside] = np.where(kept[numbers], labels[inside], outside)
        return data


class RestoreGridd(Transform):
    """Put `labels` on the input's grid as `mask`, to be saved in `scheme`, and `probabilities` too if asked."""

    def __init__(self, scheme: str = "brats2023", probabilities: bool = False) -> None:
        self.scheme, self.probabilities = named_scheme(scheme) or SCHEMES["brats2023"], probabilities

    def __call__(self, data: dict[str, Any]) -> dict[str, Any]:
        data = dict(data)
        grid, box, logits = data["grid"], data["box"], data.pop("pred")
        scheme = self.scheme if len(logits) > 1 else SCHEMES["binary"]
        data["mask"] = Mask(_uncrop(data["labels"], grid, box), grid, scheme)
        if self.probabilities:
            data["probabilities"] = _uncrop(np.moveaxis(special.expit(logits), 0, -1), grid, box)
        return data
