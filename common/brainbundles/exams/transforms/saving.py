"""Writes the registered, stripped scans, the brain mask and the transforms, for other tools."""

from __future__ import annotations

import functools
from collections.abc import Callable
from pathlib import Path

import numpy as np
from monai.transforms import Transform
from numpy.typing import NDArray

from brainbundles.core.files import write_bytes
from brainbundles.core.types import Voxels
from brainbundles.exams.case import ExamCase
from brainbundles.exams.reading.volumes import write_volume
from brainbundles.exams.task import Task

PREPARED = "prepared"
BRAIN = "brain_mask.nii.gz"
_RAS_TO_LPS = np.diag([-1.0, -1, 1, 1])


class AskForPreparedd(Transform):
    """If `wanted`, have `CropBraind` keep the whole scans as `prepared`. They take too much memory to keep always."""

    def __init__(self, wanted: bool) -> None:
        self.wanted = wanted

    def __call__(self, data: ExamCase) -> ExamCase:
        return data | {"with_prepared": self.wanted}


def prepared_patterns(task: Task) -> dict[str, str]:
    names = [BRAIN, *(name + suffix for name in task.sequences for suffix in (".nii.gz", ".tfm"))]
    return {name: f"{PREPARED}/{{}}/{name}" for name in names}


def _write_transform(path: Path, motion: NDArray[np.float64]) -> None:
    """ITK's transforms take a point of the fixed image to the moving one, in LPS millimetres."""
    matrix = _RAS_TO_LPS @ np.linalg.inv(motion) @ _RAS_TO_LPS
    numbers = " ".join(map(str, [*matrix[:3, :3].ravel().tolist(), *matrix[:3, 3].tolist()]))
    lines = ["#Insight Transform File V1.0", "#Transform 0", "Transform: AffineTransform_double_3_3"]
    write_bytes(path, "\n".join([*lines, f"Parameters: {numbers}", "FixedParameters: 0 0 0", ""]).encode())


def prepared_writers(case: ExamCase) -> dict[str, Callable[[Path], None]]:
    """Return what writes each of `prepared_patterns` that the case has."""
    if "prepared" not in case:
        return {}
    (scans, tissue), grid, registrations = case["prepared"], case["grid"], case.get("registrations", {})

    def write(path: Path, array: Voxels) -> None:
        write_volume(path, grid.from_standard(array * case["brain"] if "brain" in case else array), grid)

    writers: dict[str, Callable[[Path], None]] = {}
    if not case["task"].keep_skull:
        writers[BRAIN] = functools.partial(write, array=case.get("brain", tissue).astype(np.uint8))
    for name, scan in scans.items():
        motion = registrations[name].motion if name in registrations else np.eye(4)
        writers[f"{name}.nii.gz"] = functools.partial(write, array=scan)
        writers[f"{name}.tfm"] = functools.partial(_write_transform, motion=motion)
    return writers
