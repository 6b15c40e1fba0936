"""Turns the network's logits, in `pred`, into a `mask` on the input's grid."""

from __future__ import annotations

from typing import Any

import numpy as np
from monai.transforms import Transform
from numpy.typing import NDArray
from scipy import ndimage, special

from brainbundles.data.grid import Box, Grid, bounding_box
from brainbundles.data.labels import BACKGROUND, ENHANCING, NECROSIS, OEDEMA
from brainbundles.data.schemes import SCHEMES, Mask, named_scheme
from brainbundles.transforms.prepare import resize


def _uncrop(cropped: NDArray[Any], grid: Grid, box: Box) -> NDArray[Any]:
    whole = np.zeros((*grid.standard.shape, *cropped.shape[3:]), cropped.dtype)
    whole[box] = cropped
    return grid.from_standard(whole)


def _components(mask: NDArray[np.bool_]) -> tuple[NDArray[np.int32], NDArray[np.int64]]:
    """Return the component number of each voxel in `mask`, counted from 0, and each component's size."""
    numbers = ndimage.label(mask, np.ones((3, 3, 3)))[0][mask] - 1
    return numbers, np.bincount(numbers)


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
    """Remove the parts of `labels` that are mostly false alarms. Sizeable, confident lesions all stay.

    Args:
        min_ml: smaller lesions are removed.
        min_confidence: so are those with a lower mean probability, unless they are the most confident one.
        min_enhancing_ml: if the exam has less enhancing tumour than this, it counts as non-enhancing core.
    """

    def __init__(self, min_ml: float = 0.0, min_confidence: float = 0.0, min_enhancing_ml: float = 0.0) -> None:
        self.min_ml, self.min_confidence, self.min_enhancing_ml = min_ml, min_confidence, min_enhancing_ml

    def __call__(self, data: dict[str, Any]) -> dict[str, Any]:
        box = bounding_box(data["labels"])
        labels, voxel_ml = data["labels"][box], data["grid"].voxel_ml
        if not labels.size:
            return data
        tumour = labels != BACKGROUND
        numbers, sizes = _components(tumour)
        confidence = np.bincount(numbers, special.expit(data["pred"][0][box][tumour])) / sizes
        confidence[sizes * voxel_ml < self.min_ml] = -1
        labels[tumour] *= (confidence >= np.clip(confidence.max(), 0, self.min_confidence))[numbers]
        enhancing = labels == ENHANCING
        if np.count_nonzero(enhancing) * voxel_ml < self.min_enhancing_ml:
            labels[enhancing] = NECROSIS
        return data


class RestoreGridd(Transform):
    """Put `labels` on the input's grid as `mask`, to be saved in `scheme`, and `probabilities` too if asked."""

    def __init__(self, scheme: str = "brats2023", probabilities: bool = False) -> None:
        self.scheme, self.probabilities = named_scheme(scheme) or SCHEMES["brats2023"], probabilities

    def __call__(self, data: dict[str, Any]) -> dict[str, Any]:
        grid, box, logits = data["grid"], data["box"], data["pred"]
        scheme = self.scheme if len(logits) > 1 else SCHEMES["binary"]
        data = data | {"mask": Mask(_uncrop(data["labels"], grid, box), grid, scheme)}
        if self.probabilities:
            data["probabilities"] = _uncrop(np.moveaxis(special.expit(logits), 0, -1), grid, box)
        return data
