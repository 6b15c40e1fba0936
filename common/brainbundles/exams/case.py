"""One exam on its way from files to a mask."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from brainbundles.core.types import Voxels
from brainbundles.engines.case import Case, Doubt
from brainbundles.exams.grid import Box, Grid
from brainbundles.exams.reading.exam import Exam
from brainbundles.exams.reading.masks import Mask
from brainbundles.exams.reading.schemes import Scheme
from brainbundles.exams.task import Task

if TYPE_CHECKING:
    from torch import Tensor

    from brainbundles.exams.patients import Fingerprint
    from brainbundles.exams.transforms.registration import Registration
    from brainbundles.exams.transforms.survey import Survey


class ExamCase(Case, total=False):
    """Each step adds fields, and takes out the voxels that no later one needs.

    Standard axes run to superior, anterior and right. `image` and `pred` are MONAI's `MetaTensor`s, whose affines
    are true at every step.
    """

    exam: Exam
    """The files. It is the one field that must be given."""
    patient: str
    """Whose exam it is, when it is being scored."""
    with_prepared: bool
    """Whether `prepared` is to be kept."""

    task: Task
    """From `LoadExamd`: the sequences to read and the regions to mark."""
    grid: Grid
    """The reference scan's, on which the mask will lie."""
    scans: dict[str, Voxels]
    """Each sequence in standard axes, on its file's scale, until it is normalised."""
    grids: dict[str, Grid]
    """The standard grid of each scan that does not lie on `grid`, until it is registered."""
    truth: NDArray[np.uint8] | None
    """The true labels on `grid`, if they were asked for."""
    marked: tuple[str, ...]
    """The regions that `truth` marks. It says nothing of the others."""
    surveys: dict[str, Survey]
    """Each scan's background and tissue, while `scans` is unchanged."""

    registrations: dict[str, Registration]
    """From `AlignExamd`: how each scan was moved."""
    head: Voxels
    """From `StripSkulld`: the scan in which the brain was found."""
    brain: NDArray[np.bool_]
    """That brain, uncropped in standard axes."""
    box: Box
    """From `CropBraind`: the brain's place on `grid`, in standard axes."""
    tissue: dict[str, NDArray[np.bool_]]
    """Where each cropped scan is not background, until it is normalised."""
    prepared: tuple[dict[str, Voxels], NDArray[np.bool_]]
    """If asked for: the scans before they were cropped, and where any of them has tissue."""
    normalized: NDArray[np.float32]
    """From `NormalizeExamd`: a channel for each of the task's sequences within `box`, for checks and pictures."""
    image: Tensor
    """The network's input, shaped (sequences, *spatial). It is zero outside the brain, and for a missing sequence."""
    label: Tensor
    """The true labels beside `image`, shaped (1, *spatial). For validation, a channel for each region."""
    fingerprint: Fingerprint
    """What recognises the patient."""

    pred: Tensor
    """A logit for each region beside `image`. `RegionsToLabelsd` makes it one channel of labels within `box`, and
    `RestoreGridd` puts that on `grid`. Whatever it is after the last step becomes the mask."""
    logits: NDArray[np.float32]
    """From `RegionsToLabelsd`: those of the regions that this exam's sequences can show, within `box`."""
    expected_dice: float
    """The mean Dice that the mask is expected to have, if the bundle is calibrated."""
    dropped: NDArray[np.bool_]
    """From `DropSpecksd` and `CheckNodulesd`: what the mask lacks that may be a lesion, within `box`, if anything."""
    probabilities: NDArray[np.float32]
    """From `RestoreGridd`, if asked for: shaped (*grid, regions)."""
    scheme: Scheme
    """From `RestoreGridd`: the values that the mask's file gets."""
    mask: Mask
    """From the evaluator: the result, on `grid`."""
    labels: NDArray[np.uint8]
    """The same within `box`, in standard axes."""
    as_predicted: bool
    """For a mask from a file: whether that is still as a model made it, and where that put it."""


def doubted(case: ExamCase, *doubts: Doubt) -> ExamCase:
    return case | {"doubts": [*case.get("doubts", []), *doubts]}


def box_grid(case: ExamCase) -> Grid:
    """Return the grid of `box`, in standard axes."""
    return case["grid"].standard.cropped(case["box"])
