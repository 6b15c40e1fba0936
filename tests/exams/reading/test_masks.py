"""What a mask's values are taken to mean."""

import nibabel as nib
import numpy as np
import pytest
import SimpleITK

import brainbundles
from brainbundles import BundleError
from brainbundles.exams.grid import Grid
from brainbundles.exams.reading.masks import Mask, MaskFile, read_corrected, write_mask
from brainbundles.exams.reading.schemes import SCHEMES, scheme_of_names
from brainbundles.exams.task import ENHANCING, GLIOMA, NECROSIS, OEDEMA
from tests.support import save


def save_segments(path, affine, segments, layered=False):
    """Write named segments as Slicer does: numbered in their order, or each in a layer of its own."""
    layers = np.stack([inside for _, inside in segments], -1).astype(np.uint8)
    image = SimpleITK.ReadImage(
        save(path.with_name("grid.nii"), layers @ np.arange(1, len(segments) + 1, dtype=np.uint8), affine)
    )
    path.with_name("grid.nii").unlink()
    if layered:
        grid, image = image, SimpleITK.GetImageFromArray(layers.transpose(2, 1, 0, 3), isVector=True)
        image.CopyInformation(grid)
    image = image[2:, 3:-1, 1:]
    for number, (name, _) in enumerate(segments):
        fields = {"Name": name, "Layer": number * layered, "LabelValue": 1 if layered else number + 1}
        for key, value in fields.items():
            image.SetMetaData(f"Segment{number}_{key}", str(value))
    SimpleITK.WriteImage(image, path, useCompression=True)
    return path


@pytest.fixture
def truth(phantom, tmp_path):
    return save(tmp_path / "BraTS-GLI-00001-000-seg.nii.gz", phantom[0][4], phantom[1])


@pytest.mark.parametrize("name", ["p1_seg.nii.gz", "p1-seg.nii", "seg.nrrd"])
def test_a_name_that_is_no_releases_gives_no_scheme(phantom, truth, tmp_path, name):
    path = save(tmp_path / "plain.nii.gz", (phantom[0][4] > 0).astype(np.uint8), phantom[1])
    SimpleITK.WriteImage(SimpleITK.ReadImage(path), tmp_path / name)
    (row,) = brainbundles.score(truth, name).cases
    assert row["status"] == "failed" and "--label_scheme binary" in row["message"]
    (row,) = brainbundles.score(truth, name, label_scheme="binary").cases
    assert row["dice_wt"] == 1 and "dice_tc" not in row


@pytest.mark.parametrize("name", ["wt_mask", "p1_WT", "p1_whole_tumor_seg"])
def test_a_name_may_say_that_it_marks_the_whole_tumour(phantom, truth, tmp_path, name):
    path = save(tmp_path / f"{name}.nii.gz", (phantom[0][4] > 0).astype(np.uint8), phantom[1])
    assert {
        key: value for key, value in brainbundles.score(truth, path).cases[0].items() if key.startswith("dice")
    } == {"dice_wt": 1}


@pytest.mark.parametrize("layered", [False, True])
def test_slicers_segments_are_read_by_name(phantom, truth, tmp_path, layered):
    labels, affine = phantom[0][4], phantom[1]
    parts = [("Edema", labels == 2), ("necrosis", labels == 1), ("Enhancing tumor", labels == 3)]
    nested = [("ET", labels == 3), ("Whole tumour", labels > 0), ("tumor core", labels % 2 == 1)]
    path = save_segments(tmp_path / "p.seg.nrrd", affine, nested if layered else parts, layered)
    for pair in ((path, truth), (truth, path)):
        assert brainbundles.score(*pair, label_scheme="brats2023").cases[0]["dice_mean"] == 1
    unnamed = save_segments(tmp_path / "q.seg.nrrd", affine, [("Segment_1", labels > 0)])
    assert "nothing says" in brainbundles.score(unnamed, truth).cases[0]["message"]
    other = save_segments(tmp_path / "r.seg.nrrd", affine, [("ventricle", labels > 0)])
    assert "(ventricle) are not the true mask's" in brainbundles.score(other, truth).cases[0]["message"]


def test_paediatric_masks_have_their_own_scheme(phantom, truth, tmp_path):
    labels, affine = phantom[0][4], phantom[1]
    values = np.array([0, 2, 4, 1], np.uint8)[labels]
    values[: len(values) // 2][labels[: len(values) // 2] == 1] = 3  # a cyst is core too
    path = save(tmp_path / "BraTS-PED-00001-000-seg.nii.gz", values, affine)
    np.testing.assert_array_equal(MaskFile(path).read().for_task(GLIOMA, path).labels, labels)
    assert brainbundles.score(truth, path).cases[0]["dice_mean"] == 1

    with pytest.raises(BundleError, match="paediatric2024, or brats2023"):
        MaskFile(save(path, labels, affine)).read()
    for folder, enhancing in {"BraTS2023-PED-Challenge": 3, "BraTS-PEDs2024_Training": 1}.items():
        dated = save(tmp_path / folder / path.name, labels, affine)
        np.testing.assert_array_equal(MaskFile(dated).read().labels == 3, labels == enhancing)


@pytest.mark.parametrize(
    ("name", "task"),
    [("MEN-00004-000-seg", "meningioma"), ("MET-00002-000-seg", "metastases"), ("MEN-RT-0002-1_gtv", "meningioma_rt")],
)
def test_other_releases_name_their_task(tmp_path, name, task):
    assert MaskFile(tmp_path / f"BraTS-{name}.nii.gz").stated_scheme().task.name == task


@pytest.mark.parametrize(
    "name",
    ["non-enhancing", "Non - enhancing", "unenhanced", "not_enhancing", "no enhancement", "non-contrast-enhancing"],
)
def test_a_label_that_does_not_enhance_is_not_taken_for_the_enhancing_one(name, tmp_path):
    scheme = scheme_of_names({"contrast-enhancing": [1], name: [2], "oedema": [3]}, tmp_path)
    assert scheme.task == GLIOMA and scheme.values == {1: ENHANCING, 2: NECROSIS, 3: OEDEMA}


def test_a_declared_scheme_does_not_make_our_whole_tumour_a_core(tmp_path):
    labels = np.full((2, 2, 2), OEDEMA, np.uint8)
    write_mask(path := tmp_path / "a_wt.nii.gz", Mask(labels, Grid(labels.shape, np.eye(4)), SCHEMES["binary"]))
    mask = MaskFile(path, SCHEMES["brats2023"]).read()
    assert mask.scheme.regions == ("wt",) and np.array_equal(mask.labels, labels)


def test_a_corrected_mask_without_its_note_has_the_values_that_were_written(tmp_path):
    nib.save(nib.Nifti1Image(np.full((2, 2, 2), 3, np.uint8), np.eye(4)), path := tmp_path / "BraTS2021_1_mask.nii.gz")
    assert (read_corrected(path, SCHEMES["brats2023"], GLIOMA).labels == ENHANCING).all()
