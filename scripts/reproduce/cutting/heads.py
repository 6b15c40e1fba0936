"""Cuts slices out of unprocessed heads, at every level, so that tumours and healthy slices share their source."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

import cv2
import nibabel as nib
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from brainbundles.slices.classes import HEALTHY
from brainbundles.slices.reading.framing import eight_bit

AXIAL = 2
# The millimetres between the slices that are taken: axial ones, and those of the other two planes.
SPACINGS = {"t1c": (0, 5), "flair": (10, 24), "t1": (13, 24), "t2": (6, 12)}
# Thicker slices give too coarse a picture in the other planes.
THIN_MM = 4.5
# A tumour-free slice is at least two of the scan's own slices from the mask, and this far.
CLEARANCE_MM = 4
# A slice through the tumour's middle has this share of its largest section.
MIDDLE = 0.5
MIN_HEAD_MM2 = 1500


def _read(path: Path) -> tuple[NDArray[np.float32], NDArray[np.float64]]:
    image = nib.as_closest_canonical(nib.Nifti1Image.from_filename(path))
    return image.get_fdata(dtype=np.float32), nib.affines.voxel_sizes(image.affine)


def slice_labels(areas: NDArray[np.integer], spacing: float) -> list[str]:
    """Label each slice by the mask's `areas`. One at or near the tumour's edge gets none."""
    marked = np.flatnonzero(areas)
    gaps = np.abs(np.arange(len(areas))[:, None] - marked).min(1, initial=len(areas))
    clear = (gaps >= 2) & (gaps * spacing >= CLEARANCE_MM)
    return np.select([clear, areas >= MIDDLE * areas.max()], [HEALTHY, "glioma"], "").tolist()


def _upright(volume: NDArray[np.float32], sizes: NDArray[np.float64], axis: int, index: int) -> NDArray[np.float32]:
    """Return a slice as a viewer shows it, with square pixels."""
    plane, sides = np.rot90(volume.take(index, axis))[:, ::-1], np.delete(sizes, axis)
    across, down = sides / sides.min()
    return np.asarray(cv2.resize(plane, None, fx=across, fy=down, interpolation=cv2.INTER_CUBIC).clip(0), np.float32)


def cut_head(exam: Path, folder: Path, *, sequence: str, only_axial: bool = False) -> Iterator[dict[str, str]]:
    """Write one sequence's slices as PNG, and yield a table's row for each. Without a mask, all are healthy."""
    scan, sizes = _read(exam / f"{sequence}.nii.gz")
    mask = (_read(path)[0] > 0 if (path := exam / "wt_mask.nii.gz").exists() else 0 * scan).astype(np.float32)
    head = scan > 0.1 * np.quantile(scan[::2, ::2], 0.995)
    folder.mkdir(parents=True, exist_ok=True)
    for axis in [AXIAL] if only_axial or sizes[AXIAL] > THIN_MM else range(3):
        others = tuple({0, 1, 2} - {axis})
        labels = slice_labels(np.count_nonzero(mask, others), sizes[axis])
        shown = np.flatnonzero(head.sum(others) * sizes[list(others)].prod() >= MIN_HEAD_MM2)
        step = max(round(SPACINGS[sequence][axis != AXIAL] / sizes[axis]), 1)
        for index in shown[step // 2 :: step]:
            row = {"label": labels[index], "file": str(folder / f"{sequence}_{axis}_{index}.png")}
            Image.fromarray(eight_bit(_upright(scan, sizes, axis, index))).save(row["file"], compress_level=1)
            if labels[index] == "glioma":
                row["mask"] = row["file"].replace(".png", "_mask.png")
                Image.fromarray(_upright(mask, sizes, axis, index) > 0.5).save(row["mask"])
            yield row
