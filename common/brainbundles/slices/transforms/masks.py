"""From a network's map of the tumour to a mask on the slice. `region` lies on the network's input, from 0 to 1."""

from __future__ import annotations

import cv2
import numpy as np
from monai.transforms import Transform
from scipy import ndimage, special

from brainbundles.core.errors import BundleError
from brainbundles.slices.case import SliceCase, best_class
from brainbundles.slices.classes import HEALTHY
from brainbundles.slices.reading.framing import eight_bit

# A picture does not state its scale. Figshare's are 512 pixels of 0.49 mm.
FIELD_MM = 250


class MapToRegiond(Transform):
    """Scale `map` up to `region`. Its peak becomes 1, so that a slice that is called a tumour has one marked.

    What lies above the share `level` of the peak comes to lie above 0.5, and so in the mask.
    """

    def __init__(self, level: float = 0.5) -> None:
        self.level = level

    def __call__(self, data: SliceCase) -> SliceCase:
        if "map" not in data:
            raise BundleError("this network gives no map of the tumour. Train with --locate true, or change --masking.")
        chances = special.expit(cv2.resize(data["map"][0], data["image"].shape[:0:-1]))
        return data | {"region": np.minimum(chances / max(2 * self.level * chances.max(), 1e-12), 1)}


class MorphologyRegiond(Transform):
    """The MTDS paper's rule: a dilation less an erosion, above Otsu's threshold. It finds edges, not tumours."""

    def __init__(self, dilation_mm: float = 3, erosion_mm: float = 2) -> None:
        self.radii = dilation_mm, erosion_mm

    def __call__(self, data: SliceCase) -> SliceCase:
        grey = eight_bit(np.asarray(data["image"][0]))
        sides = (2 * round(mm * len(grey) / FIELD_MM) + 1 for mm in self.radii)
        wide, narrow = (cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (side, side)) for side in sides)
        edges = cv2.subtract(cv2.dilate(grey, wide), cv2.erode(grey, narrow))
        return data | {"region": cv2.threshold(edges, 0, 1, cv2.THRESH_OTSU)[1].astype(np.float32)}


class LargestRegiond(Transform):
    """Keep the largest connected part of `region`, unless it has fewer than `min_pixels`."""

    def __init__(self, min_pixels: int = 0) -> None:
        self.min_pixels = min_pixels

    def __call__(self, data: SliceCase) -> SliceCase:
        parts, count = ndimage.label(data["region"] > 0.5, np.ones((3, 3)))
        sizes = np.bincount(parts.ravel())[1:]
        largest = sizes.argmax() + 1 if count and sizes.max() >= self.min_pixels else 0
        return data | {"region": np.where((parts == 0) | (parts == largest), data["region"], np.float32(0))}


class PasteMaskd(Transform):
    """Put `region` back on the slice, as `pred_mask`. A slice that is called healthy gets an empty one."""

    def __call__(self, data: SliceCase) -> SliceCase:
        mask = data["frame"].paste(data["region"], data["shape"]) > 0.5
        return data | {"pred_mask": mask & (best_class(data) != HEALTHY)}
