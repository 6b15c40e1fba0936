"""Make a small copy of the data, to carry to a machine with a GPU.

    python scripts/compact_data.py DATA SMALL

BraTS is cropped to the brain and rounded to 8 bits. Kaggle's slices become grey JPEGs of at most 192 pixels a side.
"""

from __future__ import annotations

from pathlib import Path

import fire
import nibabel as nib
import numpy as np
from PIL import Image

from brainbundles.data.grid import bounding_box
from brainbundles.data.layouts import find_exams
from brainbundles.data.slices import find_slices

SIDE, QUALITY, MARGIN = 192, 85, 4


def main(data: str, small: str) -> None:
    for entry in find_slices(Path(data, "kaggle")):
        (path := Path(small, "kaggle", entry.file)).parent.mkdir(parents=True, exist_ok=True)
        picture = Image.open(entry.source).convert("L")
        picture.thumbnail((SIDE, SIDE), Image.Resampling.LANCZOS)
        picture.save(path, "JPEG", quality=QUALITY, optimize=True)
    for exam in find_exams(Path(data, "brats")):
        scans = exam.read(with_truth=True)
        box, affine = (
            bounding_box(np.any(list(scans.images.values()), axis=0), MARGIN),
            scans.grid.standard.affine.copy(),
        )
        affine[:, 3] = affine @ [*(side.start for side in box), 1]
        volumes = {"x-seg": scans.grid.to_standard(np.asarray(scans.truth))[box]}
        for name, scan in scans.images.items():
            levels = np.rint(scan[box] / np.quantile(scan[scan != 0], 0.9999) * 255).clip(1, 255)
            volumes[f"x-{name}"] = (levels * (scan[box] != 0)).astype(np.uint8)
        (folder := Path(small, "brats", exam.case)).mkdir(parents=True, exist_ok=True)
        for name, volume in volumes.items():
            nib.save(nib.Nifti1Image(volume, affine), folder / f"{name}.nii")


if __name__ == "__main__":
    fire.Fire(main)
