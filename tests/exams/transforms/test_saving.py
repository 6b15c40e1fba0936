"""`--save_prepared` writes what other tools can use."""

import numpy as np
import SimpleITK
from nibabel.affines import from_matvec
from scipy.spatial.transform import Rotation

import brainbundles
from tests.support import SAMPLE, dice, needs_sample, save, save_exam, voxels


def test_itk_moves_the_original_onto_the_prepared_scan(trained, phantom, tmp_path):
    (*images, flair, _), affine = phantom
    exam = save_exam(tmp_path / "in/a", images, affine)
    motion = from_matvec(Rotation.from_euler("xyz", [5, -7, 9], degrees=True).as_matrix(), [9, -6, 7])
    original = save(exam / "a-t2f.nii.gz", flair, motion @ affine)
    (row,) = brainbundles.predict("in", trained.bundle, "out", save_prepared=True)
    folder = tmp_path / "out/prepared/a"
    assert row["status"] != "failed" and np.array_equal(voxels(folder / "t1c.nii.gz"), images[1])
    assert dice(voxels(folder / "brain_mask.nii.gz") > 0, flair > 0) > 0.99
    ours = SimpleITK.ReadImage(folder / "flair.nii.gz")
    theirs = SimpleITK.Resample(SimpleITK.ReadImage(original), ours, SimpleITK.ReadTransform(folder / "flair.tfm"))
    for image in (ours, theirs):
        assert np.corrcoef(SimpleITK.GetArrayFromImage(image).T.ravel(), flair.ravel())[0, 1] > 0.99
    assert SimpleITK.ReadTransform(folder / "t1c.tfm").TransformPoint((1, 2, 3)) == (1, 2, 3)

    (folder / "t2.tfm").unlink()
    brainbundles.predict("in", trained.bundle, "out", save_prepared=True)
    assert len(list(folder.iterdir())) == 9
    brainbundles.predict("in", trained.bundle, "out")
    assert not list(folder.glob("*"))


@needs_sample
def test_a_prepared_raw_exam_gives_the_same_mask_again(trained, tmp_path):
    (first,) = brainbundles.predict(SAMPLE / "clinical", trained.bundle, "out", save_prepared=True)
    folder = tmp_path / "out/prepared" / first["case"]
    brain = voxels(folder / "brain_mask.nii.gz") > 0
    assert 0.1 < brain.mean() < 0.3 and not voxels(folder / "flair.nii.gz")[~brain].any()
    (second,) = brainbundles.predict(folder, trained.bundle, "again")
    assert dice(voxels(tmp_path / "out" / first["mask"]) > 0, voxels(tmp_path / "again" / second["mask"]) > 0) > 0.95
