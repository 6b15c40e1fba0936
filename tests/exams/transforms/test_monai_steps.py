"""MONAI's own transforms, added to the inference config."""

import json

import nibabel as nib
import numpy as np
import pytest
from nibabel.processing import resample_from_to
from scipy import ndimage

import brainbundles
from tests.support import AXIS_ORDERS, dice, save_exam, voxels

UNDO = {"_target_": "Invertd", "keys": "pred", "transform": "@preprocessing", "orig_keys": "image"}


@pytest.fixture
def predict(trained, phantom, tmp_path):
    """Predicts a turned exam that has two tumours, with steps inserted at these places, and returns its mask."""
    arrays, affine = phantom
    second = ndimage.binary_dilation(arrays[4][::-1] > 0) & (np.arange(38) % 38 < 21) & (arrays[0] > 0)
    images = [nib.Nifti1Image(np.where(second, a[::-1], a), affine).as_reoriented(AXIS_ORDERS[29]) for a in arrays[:4]]
    save_exam(tmp_path / "p", [image.dataobj for image in images], images[0].affine)
    config = json.loads((trained.bundle / "configs/inference.json").read_text())

    def call(**steps):
        settings = {"precision": "float32", "runtime": "torch"}
        for name, (place, step) in steps.items():
            before = config[name]["transforms"]
            settings[f"{name}#transforms"] = [*before[:place], step, *before[place:]]
        (row,) = brainbundles.predict(
            "p", trained.bundle, out := tmp_path / f"out{len(list(tmp_path.iterdir()))}", **settings
        )
        assert row["status"] != "failed", row["message"]
        mask = voxels(out / row["mask"])
        assert row["wt_ml"] == pytest.approx(np.count_nonzero(mask) * 0.064)
        return mask

    return call


def test_the_largest_component_is_kept_wherever_the_step_stands(predict):
    parts, count = ndimage.label(predict() > 0, np.ones((3, 3, 3)))
    largest = parts == np.bincount(parts[parts > 0]).argmax()
    step = {
        "_target_": "KeepLargestConnectedComponentd",
        "keys": "pred",
        "applied_labels": [1, 2, 3],
        "independent": False,
    }
    assert count > 1
    for place in (2, 99):
        np.testing.assert_array_equal(predict(postprocessing=(place, step)) > 0, largest)


def test_saved_images_lie_where_the_scans_do(predict, tmp_path):
    step = {"_target_": "SaveImaged", "keys": ["image", "pred"], "separate_folder": False, "print_log": False}
    mask = predict(
        preprocessing=(99, step | {"keys": "image", "output_dir": "image"}),
        postprocessing=(99, step | {"keys": "pred", "output_dir": "pred"}),
    )
    scan, image, pred = map(nib.load, ("p/p-t1n.nii.gz", "image/p_trans.nii.gz", "pred/p_trans.nii.gz"))
    np.testing.assert_array_equal(pred.dataobj, mask)
    np.testing.assert_allclose(pred.affine, scan.affine)
    back = resample_from_to(image.slicer[..., 0], scan, 0).get_fdata()
    brain = scan.get_fdata() > 0
    assert np.array_equal(back != 0, brain) and np.corrcoef(back[brain], scan.get_fdata()[brain])[0, 1] > 0.9999


@pytest.mark.parametrize(
    "step",
    [
        {"_target_": "Flipd", "spatial_axis": 2},
        {"_target_": "Rotate90d", "spatial_axes": [1, 2]},
        {"_target_": "BorderPadd", "spatial_border": [0, 4, 8, 0, 0, 0]},
    ],
    ids=lambda step: step["_target_"],
)
def test_a_change_of_geometry_is_undone_with_or_without_invertd(predict, step):
    plain, step = predict(), step | {"keys": "image"}
    by_affine = predict(preprocessing=(99, step))
    assert dice(by_affine > 0, plain > 0) > 0.85 > dice(by_affine[::-1] > 0, plain > 0)
    np.testing.assert_array_equal(predict(preprocessing=(99, step), postprocessing=(0, UNDO)), by_affine)
