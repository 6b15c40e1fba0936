import nibabel as nib
import numpy as np
import pytest
import SimpleITK
from PIL import Image

import brainbundles
from brainbundles import BundleError
from tests.support import AXIS_ORDERS, ENDINGS_2023, save_exam, table

NAMES = ("t1", "T1ce", "t2", "FLAIR")


@pytest.fixture(scope="module")
def model(trained):
    return brainbundles.load(trained.output_dir)


@pytest.mark.parametrize("read", [nib.load, SimpleITK.ReadImage])
def test_it_gives_the_mask_and_row_of_the_command_and_writes_nothing(model, trained, phantom, tmp_path, read):
    turned = [nib.Nifti1Image(array, phantom[1]).as_reoriented(AXIS_ORDERS[21]) for array in phantom[0][:4]]
    folder = save_exam(tmp_path / "p", [image.dataobj for image in turned], turned[0].affine)
    images = {name: read(folder / f"p{ending}.nii.gz") for name, ending in zip(NAMES, ENDINGS_2023, strict=False)}
    result = model.predict(images, "p")
    assert list(tmp_path.iterdir()) == [folder]
    (row,) = brainbundles.predict(folder, trained.bundle, "out")
    expected = nib.load(tmp_path / "out" / row["mask"])
    np.testing.assert_array_equal(result.mask.dataobj, expected.dataobj)
    np.testing.assert_allclose(result.mask.affine, expected.affine, atol=1e-4)
    assert list(result.row) == list(row) and row["et_ml"] > 1
    same = ("case", "status", "message", "wt_ml", "tc_ml", "et_ml", "lesions", "expected_dice", "patient", "brain_ml")
    assert [result.row[key] for key in same] == [row[key] for key in same]
    written = table(tmp_path / "out/lesions.csv")
    assert [{key: "" if v is None else str(v) for key, v in each.items()} for each in result.lesions] == written


def test_the_callers_arrays_stay_as_they_are(model, phantom):
    arrays = [array.astype(np.float32) for array in phantom[0][:4]]
    model.predict({name: nib.Nifti1Image(array, phantom[1]) for name, array in zip(NAMES, arrays, strict=True)})
    np.testing.assert_array_equal(arrays, phantom[0][:4])


def test_refusals_name_the_cause(model, phantom):
    image = nib.Nifti1Image(phantom[0][0], phantom[1])
    for images, cause in [
        ({"t1": image}, "--allow_missing"),
        ({"flare": image}, "Did you mean 'flair'"),
        ({"t1": phantom[0][0]}, "not a grey nibabel or SimpleITK image"),
        ({"t1": nib.Nifti1Image(phantom[0][0], None)}, "no affine"),
    ]:
        with pytest.raises(BundleError, match=cause):
            model.predict(images)


def test_a_slice_gets_the_probabilities_of_the_command(classifier, slice_phantoms):
    path = slice_phantoms / "glioma/phantom_000.png"
    (row,) = brainbundles.predict(path, classifier.bundle)
    found = brainbundles.load(classifier.bundle).predict(Image.open(path), "phantom_000").row
    assert found == {key: row[key] for key in found} and "p_glioma" in found
