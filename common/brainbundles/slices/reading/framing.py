"""Brings slices of any size, margin and grey scale to one square view."""

from __future__ import annotations

from dataclasses import dataclass, replace

import cv2
import numpy as np
from numpy.typing import NDArray

from brainbundles.slices.reading.pictures import Pixels

SURVEY = 64
# The grey levels, as shares of the window, between which air gives way to tissue.
AIR, TISSUE = 0.06, 0.2
# A filled ellipse spans four standard deviations. The rest is margin.
SPREADS = 4.2


@dataclass(frozen=True)
class Frame:
    """A box in a picture, in pixels from its top left corner, and the grey levels that count as 0 and 1."""

    left: float
    top: float
    width: float
    height: float
    black: float
    white: float

    @classmethod
    def whole(cls, pixels: Pixels) -> Frame:
        return cls(0, 0, pixels.shape[1], pixels.shape[0], float(pixels.min()), float(pixels.max()))

    @classmethod
    def around_head(cls, pixels: Pixels, *, square: bool = True) -> Frame:
        """Frame the head by its centre and spread. Unlike a bounding box, those hardly move with noise or a caption."""
        height, width = pixels.shape
        survey = cv2.resize(pixels.astype(np.float32), (SURVEY, SURVEY), interpolation=cv2.INTER_AREA)
        levels = np.sort(survey, axis=None)
        black = float(levels[len(levels) // 50])
        # The mean of the brightest tissue, which unlike a quantile of the whole picture does not depend on its margins.
        bright = levels[levels > black + TISSUE * (levels[-len(levels) // 200] - black)]
        if not len(bright):
            return cls.whole(pixels)
        white = float(bright[-len(bright) // 20 :].mean())
        tissue = (((survey - black) / (white - black) - AIR) / (TISSUE - AIR)).clip(0, 1)
        centres, sides = [], []
        for profile, length in ((tissue.sum(0), width), (tissue.sum(1), height)):
            places, weights = (np.arange(SURVEY) + 0.5) * length / SURVEY, profile / profile.sum()
            centres.append(float(places @ weights))
            sides.append(max(SPREADS * float((places - centres[-1]) ** 2 @ weights) ** 0.5, length / 8))
        across, down = (max(sides),) * 2 if square else sides
        return cls(centres[0] - across / 2, centres[1] - down / 2, across, down, black, white)

    @classmethod
    def around_contour(cls, pixels: Pixels) -> Frame:
        """The BT-CNN paper's crop: the box around the largest outline above 45 of 255, after erosion and dilation."""
        head = cv2.morphologyEx((eight_bit(pixels) > 45).astype(np.uint8), cv2.MORPH_OPEN, np.ones((5, 5), np.uint8))
        outlines, _ = cv2.findContours(head, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
        if not outlines:
            return cls.whole(pixels)
        left, top, width, height = cv2.boundingRect(max(outlines, key=cv2.contourArea))
        return replace(cls.whole(pixels), left=left, top=top, width=width, height=height)

    def levels(self, pixels: Pixels) -> NDArray[np.float32]:
        return (pixels.astype(np.float32) - self.black) / ((self.white - self.black) or 1)

    def view(self, pixels: Pixels, size: int) -> NDArray[np.float32]:
        return self.cut(self.levels(pixels), size)

    def cut(self, values: NDArray[np.float32], size: int) -> NDArray[np.float32]:
        """Resample the box to `size` pixels a side, with zero beyond the picture."""
        steps = np.array([self.width, self.height]) / size
        if steps.max() > 1:
            # Blur away what the coarser grid cannot hold.
            across, down = 0.4 * np.sqrt((steps**2 - 1).clip(1e-4))
            values = np.asarray(cv2.GaussianBlur(values, (0, 0), sigmaX=across, sigmaY=down))
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        return np.asarray(cv2.warpAffine(values, self._to_picture(size), (size, size), flags=flags))

    def paste(self, values: NDArray[np.float32], shape: tuple[int, ...]) -> NDArray[np.float32]:
        """Undo `cut`, for a picture of this `shape`."""
        return np.asarray(cv2.warpAffine(values, self._to_picture(len(values)), (shape[1], shape[0])))

    def _to_picture(self, size: int) -> NDArray[np.float64]:
        across, down = self.width / size, self.height / size
        return np.array([[across, 0, self.left + (across - 1) / 2], [0, down, self.top + (down - 1) / 2]])


def eight_bit(pixels: Pixels) -> NDArray[np.uint8]:
    return (Frame.whole(pixels).levels(pixels) * 255).round().astype(np.uint8)
