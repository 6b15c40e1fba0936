"""Makes a prepared exam look like a clinical one: thick slices, and a patient who moved between the scans."""

from __future__ import annotations

from pathlib import Path

import numpy as np
from nibabel.affines import apply_affine, from_matvec
from scipy.spatial.transform import Rotation

from brainbundles.exams.grid import Grid
from brainbundles.exams.reading.exam import Exam
from brainbundles.exams.reading.masks import Mask, write_mask
from brainbundles.exams.reading.schemes import SCHEMES
from brainbundles.exams.reading.volumes import write_volume
from brainbundles.exams.resampling import coarsened, resample

MAX_DEGREES, MAX_SHIFT_MM = 8.0, 8.0


def _moved(grid: Grid, random: np.random.Generator) -> Grid:
    centre = apply_affine(grid.affine, np.array(grid.shape) / 2)
    turn = Rotation.from_euler("xyz", random.uniform(-MAX_DEGREES, MAX_DEGREES, 3), degrees=True).as_matrix()
    shift = centre - turn @ centre + random.uniform(-MAX_SHIFT_MM, MAX_SHIFT_MM, 3)
    return Grid(grid.shape, from_matvec(turn, shift) @ grid.affine)


def degrade(exam: Exam, folder: Path, seed: int, thickness: int = 5) -> Path:
    """Write `exam` in axial slices of `thickness` mm, with its mask at the middle of each of the T1c's.

    Each other sequence gets a shifted and rotated grid, and its header another such error, which only registration
    can find.
    """
    scans, random = exam.read(with_truth=True), np.random.default_rng(seed)
    grid = scans.grid.standard
    for name, scan in scans.images.items():
        own = grid if name == "t1c" else _moved(grid, random)
        slabs, thick = coarsened(scan if name == "t1c" else resample(scan, grid, own), own, (thickness, 1, 1))
        write_volume(folder / f"{name}.nii.gz", slabs, thick if name == "t1c" else _moved(thick, random))
        if name == "t1c":
            labels = resample(scans.grid.to_standard(np.asarray(scans.truth)), grid, thick, "NearestNeighbor")
            write_mask(folder / "seg.nii.gz", Mask(labels.astype(np.uint8), thick, SCHEMES["brats2023"]))
    return folder
