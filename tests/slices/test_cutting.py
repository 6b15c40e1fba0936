"""The slices that the shipped weights learn from get the right labels."""

import nibabel as nib
import numpy as np
from PIL import Image

from brainbundles.slices.reading.pictures import Picture
from scripts.reproduce.cutting.halves import mirror_halves
from scripts.reproduce.cutting.heads import cut_head, slice_labels


def test_only_slices_well_inside_or_well_outside_a_tumour_get_a_label():
    areas = np.array([0, 0, 0, 2, 10, 5, 0, 0])
    assert slice_labels(areas, 5) == ["notumor", "notumor", "", "", "glioma", "glioma", "", "notumor"]
    assert slice_labels(areas, 1.5) == ["notumor", "", "", "", "glioma", "glioma", "", ""]
    assert slice_labels(0 * areas, 5) == ["notumor"] * 8


def test_a_heads_masks_lie_on_its_tumour_in_every_plane(tmp_path):
    mask = np.zeros((40, 50, 20), np.uint8)
    mask[5:15, 30:44, 12:17] = 1
    for name, array in {"t1c": 100 + 100 * mask, "wt_mask": mask}.items():
        nib.save(nib.Nifti1Image(array, np.diag([-2, -2, 4, 1])), tmp_path / f"{name}.nii.gz")
    rows = [row for row in cut_head(tmp_path, tmp_path / "cut", sequence="t1c") if row["label"] == "glioma"]
    pairs = [[np.asarray(Image.open(row[column])) for column in ("file", "mask")] for row in rows]
    assert {image.shape for image, _ in pairs} == {(50, 40), (40, 40), (40, 50)}
    assert all(np.mean((image > 127) == marked) > 0.98 and marked.any() for image, marked in pairs)


def test_one_mirrored_half_has_no_tumour_and_the_other_has_two(tmp_path):
    y, x = np.mgrid[-64:64, -64:64] + 0.5
    mask = np.hypot(x - 25, y + 10) < 7
    pixels = (np.hypot(x / 48, y / 58) < 1) * (100 + 25 * np.cos(x / 3) * np.cos(y / 4)) + 150 * mask
    rows = list(mirror_halves(Picture(pixels, "glioma", mask=mask), tmp_path / "a"))
    marked = np.asarray(Image.open(rows[0]["mask"]))
    bright = {row["label"]: np.asarray(Image.open(row["file"]), float) for row in rows}
    contrast = {label: image[marked].mean() / np.median(image[image > 20]) for label, image in bright.items()}
    assert contrast["glioma"] > 2 and contrast["notumor"] < 1.3 and (marked == marked[:, ::-1]).all()
    assert not list(mirror_halves(Picture(pixels, "pituitary", mask=np.hypot(x, y) < 7), tmp_path / "b"))
