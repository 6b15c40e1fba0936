"""Whether every scan covers the brain, and above all the tumour."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import numpy as np
from monai.transforms import Transform
from numpy.typing import NDArray
from scipy import ndimage

from brainbundles.engines.case import Doubt
from brainbundles.exams.case import ExamCase, box_grid, doubted
from brainbundles.exams.task import sequence_title
from brainbundles.exams.tensors import predicted_labels
from brainbundles.exams.transforms.survey import SAMPLE_MM, enclosed, every

# The share of the brain that a scan may lack, away from the tumour.
MAX_GAP = 0.15
# How much of the tumour may lie in or beside a gap, and on a cut through all scans.
MAX_UNSEEN_ML, MAX_CUT_MM2 = 0.5, 150
# A last slice with this share of the largest one's tissue is a cut, and not the brain's own end.
BLUNT = 0.3


def gaps(tissues: Mapping[str, NDArray[np.bool_]]) -> dict[str, NDArray[np.bool_]]:
    """Return where each scan ends before the others do. Rims that differ by a voxel or two are no gaps."""
    brain = np.any(list(tissues.values()), axis=0)
    found = {}
    for name, tissue in tissues.items():
        gap = brain & ~tissue
        if gap.any():
            gap = ndimage.maximum_filter(ndimage.minimum_filter(gap & ~enclosed(tissue), 3, mode="constant"), 3)
        found[name] = gap
    return found


def _cut_through(tumour: NDArray[np.bool_], brain: NDArray[np.bool_], spacing: NDArray[np.float64]) -> bool:
    for axis in range(3):
        tumours, brains = (np.moveaxis(each, axis, 0).sum((1, 2)) for each in (tumour, brain))
        for end in np.flatnonzero(brains)[[0, -1]]:
            if brains[end] > BLUNT * brains.max() and tumours[end] * spacing.prod() / spacing[axis] > MAX_CUT_MM2:
                return True
    return False


class CheckCoveraged(Transform):
    """Make the case `review` if the labels in `pred` reach the end of a scan, since the tumour may go on beyond it."""

    def __call__(self, data: ExamCase) -> ExamCase:
        return doubted(data, *(Doubt("review", message) for message in self._problems(data)))

    @staticmethod
    def _problems(data: ExamCase) -> Iterator[str]:
        exam, grid = data["exam"], box_grid(data)
        steps = every(grid.spacing, SAMPLE_MM)
        spacing = np.multiply(grid.spacing, [each.step for each in steps])
        if not (tumour := predicted_labels(data)[steps] > 0).any():
            return
        channels = zip(data["task"].sequences, data["normalized"], strict=True)
        tissues = {name: channel[steps] != 0 for name, channel in channels if name in exam.images}
        advice = "so a part of it may be missed. Give a scan of the whole brain."
        if _cut_through(tumour, np.any(list(tissues.values()), axis=0), spacing):
            yield f"{exam.path(exam.reference)}: the scan ends within the tumour, {advice}"
        near = ndimage.maximum_filter(tumour, 3)
        for name, gap in gaps(tissues).items():
            if np.count_nonzero(gap & near) * spacing.prod() / 1000 > MAX_UNSEEN_ML:
                yield f"{exam.path(name)}: the {sequence_title(name)} does not cover the tumour, {advice}"
