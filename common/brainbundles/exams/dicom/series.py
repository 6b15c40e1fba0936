"""A stack of DICOM slices, and the volume that they make."""

from __future__ import annotations

import logging
import re
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from brainbundles.core.errors import BundleError
from brainbundles.core.inputs.dicom_datasets import keep_values_out_of_logs, read_dataset
from brainbundles.core.inputs.dicom_files import DicomFile
from brainbundles.core.types import Voxels
from brainbundles.exams.choosing.descriptions import known_words
from brainbundles.exams.dicom.tags import Frame, Tags
from brainbundles.exams.grid import Grid
from brainbundles.exams.reading.volumes import Volume, checked_grid

logger = logging.getLogger(__name__)
# A step between slices may differ from the usual one by this share of it.
SPACING_TOLERANCE = 0.15


@dataclass(eq=False)
class Series:
    """The slices of one series that share an echo, an image type and a plane."""

    tags: Tags
    frames: list[Frame] = field(default_factory=list)

    @property
    def path(self) -> Path:
        return self.frames[0].file.path

    @property
    def title(self) -> str:
        """Its number, and those words of its description that are known to name no one."""
        said = self.tags.acquisition.description
        for name in re.findall(r"[^\W\d_]{2,}", self.tags.visit.person[1]):  # a patient may be called Post
            said = re.sub(rf"(?<![^\W\d_]){name}(?![^\W\d_])", "?", said, flags=re.IGNORECASE)
        number, words = self.tags.acquisition.number, known_words(said)
        return "series" + f" {number}" * (number is not None) + f" '{words}'" * bool(words)

    def is_parallel_to(self, frame: Frame) -> bool:
        axes = self.frames[0].axes
        return len(axes) == len(frame.axes) and all(abs(a - b) < 2e-3 for a, b in zip(axes, frame.axes, strict=True))

    def _refusal(self, problem: str) -> BundleError:
        return BundleError(f"{self.path.parent}: {self.title} {problem}. Export it again.")

    def stack(self) -> list[Frame]:
        """Return the slices in order along their normal. A file that is there twice counts once."""
        if not self.frames[0].axes:
            raise self._refusal("does not say where its slices lie")
        normal = np.cross(*np.reshape(self.frames[0].axes, (2, 3)))
        normal /= np.linalg.norm(normal) or 1
        unique = {(frame.instance or frame.file, frame.number, frame.position): frame for frame in self.frames}
        frames = sorted(unique.values(), key=lambda frame: normal @ frame.position)
        steps = np.diff([normal @ frame.position for frame in frames])
        if doubled := np.count_nonzero(steps < 0.01):
            raise self._refusal(f"has {doubled} doubled slice(s), with two images in one place")
        usual = np.quantile(steps, 0.25) if len(steps) else 1.0
        if (uneven := np.flatnonzero(np.abs(steps / usual - 1) > SPACING_TOLERANCE)).size:
            raise self._refusal(
                f"has {len(uneven)} gap(s): after slice {uneven[0] + 1} of {len(frames)} the step is "
                f"{steps[uneven[0]]:.3g} mm, not {usual:.3g}"
            )
        return frames

    def grid(self) -> Grid:
        frames = self.stack()
        affine = np.eye(4)
        affine[:3, :2] = np.reshape(frames[0].axes, (2, 3)).T
        affine[:3, 2] = np.subtract(frames[-1].position, frames[0].position) / max(len(frames) - 1, 1)
        affine[:3, 3] = frames[0].position
        affine[:2] *= -1  # DICOM's world is LPS
        return checked_grid(self.path, (*self.tags.shape[::-1], len(frames)), affine)

    def read(self) -> Volume:
        keep_values_out_of_logs()
        frames, grid = self.stack(), self.grid()
        if copies := len(self.frames) - len(frames):
            logger.warning("%s: %s has %d slice(s) doubled by a copied file.", self.path.parent, self.title, copies)
        voxels = np.empty((len(frames), *self.tags.shape), np.float32)
        decoded: dict[DicomFile, Voxels] = {}
        for plane, frame in zip(voxels, frames, strict=True):
            try:
                if frame.file not in decoded:
                    pixels = read_dataset(frame.file, pixels=True).pixel_array
                    decoded = {frame.file: pixels.reshape(-1, *self.tags.shape)}
                plane[:] = decoded[frame.file][frame.number] * frame.slope + frame.intercept
            except Exception:  # decoders raise errors of every kind, which may quote the tags
                raise BundleError(
                    f"{frame.file.path}: its pixels are truncated, damaged or in an unknown format. "
                    f"Export {self.title} again."
                ) from None
        # MONOCHROME1 only says how to show the values. They are a negative where the air in the corners is high.
        if self.tags.inverted and np.median(voxels[:, [0, -1]][:, :, [0, -1]]) > voxels.mean():
            voxels = voxels.max() - voxels
        return Volume(self.path, voxels.T, grid)
