"""An exam that is prepared for training, and a patch of it."""

from __future__ import annotations

from pathlib import Path
from typing import NotRequired, TypedDict

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from brainbundles.core.types import Voxels
from brainbundles.exams.patients import Fingerprint
from brainbundles.exams.reading.exam import Exam
from brainbundles.exams.task import Task


class _Prepared(TypedDict):
    exam: Exam
    case: str
    task: Task
    known: NDArray[np.bool_]
    """For each region, whether the label marks it and the exam's sequences can show it."""
    centres: dict[int, NDArray[np.int16]]
    """For each label, and for 0 in the healthy brain, voxels on which a patch may lie."""
    voxels: list[int]
    """How many voxels each region has."""
    fingerprint: Fingerprint


class StoredExam(_Prepared):
    """Its voxels wait on disk."""

    image: Path
    label: Path


class OpenExam(_Prepared):
    """Its voxels are mapped into memory."""

    image: Voxels
    label: NDArray[np.uint8]


class Patch(TypedDict):
    case: str
    image: Tensor
    """Shaped (sequences, *spatial), of about unit variance, with zero outside the brain and for a missing sequence."""
    label: Tensor
    """Shaped (1, *spatial), until `LabelsToRegionsd` gives it a channel for each region."""
    known: NDArray[np.bool_]
    """For each region, whether the loss counts it."""
    task: NotRequired[Task]
    """`LabelsToRegionsd` takes it out, since a batch cannot hold it."""
