"""From a slice's file to the network's input."""

from __future__ import annotations

from dataclasses import replace

import cv2
import numpy as np
from monai.transforms import Transform

from brainbundles.core.errors import BundleError, unknown
from brainbundles.slices.audit.groups import Identity
from brainbundles.slices.case import SliceCase
from brainbundles.slices.reading.framing import Frame, eight_bit

FRAMES = {"head": Frame.around_head, "whole": Frame.whole, "contour": Frame.around_contour}
# Lettering burnt into a dim scan can be many times as bright as any tissue.
BRIGHTEST = 2.0


class LoadSliced(Transform):
    """Read `slice` into `picture`, unless that is given. With `with_truth`, demand a label and add `identity`."""

    def __call__(self, data: SliceCase) -> SliceCase:
        entry = data["slice"]
        picture = data.get("picture") or entry.read(with_mask=data.get("with_mask", False))
        if not data.get("with_truth"):
            return data | {"picture": picture}
        if picture.label is None:
            raise BundleError(f"{entry.source}: no label. Put it in its class's folder, or give it one in a table.")
        return data | {"picture": picture, "identity": Identity.of(entry, picture)}


class EqualizeSliced(Transform):
    """The BT-CNN paper's section 5.2: a 3x3 Gaussian and CLAHE, on `picture`'s grey levels stretched over 8 bits."""

    def __init__(self, clip: float = 2.0, tiles: int = 8) -> None:
        self.clip, self.tiles = clip, tiles

    def __call__(self, data: SliceCase) -> SliceCase:
        grey = cv2.GaussianBlur(eight_bit(data["picture"].pixels), (3, 3), 0)
        pixels = cv2.createCLAHE(self.clip, (self.tiles, self.tiles)).apply(grey)
        return data | {"picture": replace(data["picture"], pixels=pixels)}


class FrameSliced(Transform):
    """Cut `image`, shaped (1, size, size), and any `mask` out of `picture`, and keep the `frame` to undo that.

    Args:
        size: the side in pixels.
        frame: "head" takes a square around the head, with its brightest tissue at 1. "whole" stretches the whole
            picture over the square, and its grey levels over 0 to 1. "contour" does so with the head's bounding box.
    """

    def __init__(self, size: int, frame: str = "head") -> None:
        if frame not in FRAMES:
            raise unknown("frame", frame, FRAMES)
        self.size, self.frame = size, FRAMES[frame]

    def __call__(self, data: SliceCase) -> SliceCase:
        picture = data["picture"]
        frame = self.frame(picture.pixels)
        image = frame.view(picture.pixels, self.size).clip(0, BRIGHTEST)[None]
        data = data | {"frame": frame, "shape": picture.pixels.shape, "image": image}
        if picture.mask is not None and data.get("with_mask"):
            data["mask"] = frame.cut(picture.mask.astype(np.float32), self.size)[None]
            data["true_mask"] = picture.mask
        return data
