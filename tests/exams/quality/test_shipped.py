"""Inputs on which the shipped weights cannot be right must not be `ok`."""

import nibabel as nib
import numpy as np
import pytest

import brainbundles
from tests.support import SAMPLE, needs_sample

pytestmark = needs_sample
EXAM = SAMPLE / "brats/test/BraTS2021_00000"


@pytest.fixture(scope="module")
def model():
    return brainbundles.load("sasnet", allow_missing=True)


def scan(ending):
    return nib.load(EXAM / f"{EXAM.name}_{ending}.nii.gz")


@pytest.mark.parametrize("ending", ["t1", "t1ce"])
def test_a_lone_coarse_t1_is_right_or_not_ok(model, ending):
    row = model.predict({ending: scan(ending).slicer[::2, ::2, ::4]}).row
    assert row["status"] != "ok" or row["wt_ml"] == pytest.approx(np.count_nonzero(scan("seg").dataobj) / 1000, rel=0.3)


def test_a_lone_t1c_with_skull_is_not_ok(model):
    (path,) = SAMPLE.glob("clinical/*/*[tT]1[cC]*")
    assert model.predict({"t1c": nib.load(path)}).row["status"] != "ok"


def test_a_small_enhancing_sphere_is_in_the_mask_or_asks_for_a_review(model):
    truth = scan("seg").get_fdata()
    centre = np.array([150, 160, 90])  # in frontal white matter
    sphere = np.linalg.norm(np.indices(truth.shape, np.float32).T - centre.astype(np.float32), axis=-1).T <= 4
    images = {}
    for ending in ("t1", "t1ce", "t2", "flair"):
        voxels = scan(ending).get_fdata(dtype=np.float32)
        assert voxels[sphere].all() and not truth[sphere].any()
        voxels[sphere] = np.median(voxels[truth == 4])
        images[ending] = nib.Nifti1Image(voxels, scan(ending).affine)
    result = model.predict(images)
    assert np.asarray(result.mask.dataobj)[sphere].mean() > 1 or "may be a lesion" in result.row["message"]
