import json

import numpy as np
import pytest

from brainbundles import BundleError
from brainbundles.exams.reading.layouts import find_exams
from tests.support import ENDINGS_2021, ENDINGS_2023, save, save_exam


def assert_reads_as(exam, arrays):
    """The phantom is stored in RAS order, so its standard form is its transpose."""
    scans = exam.read(with_truth=True)
    for sequence, array in zip(("t1", "t1c", "t2", "flair"), arrays, strict=False):
        np.testing.assert_array_equal(scans.images[sequence], array.T)
    np.testing.assert_array_equal(scans.truth, arrays[4])


def relabel(labels, necrosis, oedema, enhancing):
    return np.array([0, necrosis, oedema, enhancing], np.uint8)[labels]


def problems(folder, **options):
    (exam,) = find_exams(folder)
    with pytest.raises(BundleError) as error:
        exam.read(**options)
    return error.value.args


@pytest.mark.parametrize("suffix", [".nii.gz", ".nii", ".NII.GZ", ".nrrd", ".mha"])
def test_2018_layout_with_clutter(tmp_path, phantom, suffix):
    arrays, affine = phantom
    folder = tmp_path / "download" / "HGG" / "Brats18_TCIA01_1_1"
    endings = [ending.upper() for ending in ENDINGS_2021]
    save_exam(folder, [*arrays[:4], relabel(arrays[4], 1, 2, 4)], affine, endings, suffix)
    (folder / "._Brats18_TCIA01_1_1_t1.nii.gz").write_bytes(b"resource fork")
    (folder.parent / "survival_data.csv").write_text("id,age\n")
    (exam,) = find_exams(tmp_path)
    assert exam.case == "download/HGG/Brats18_TCIA01_1_1"
    assert_reads_as(exam, arrays)
    assert find_exams(folder)[0].case == "Brats18_TCIA01_1_1"


def test_kaggle_case_355_and_inexact_float_labels(tmp_path, phantom):
    arrays, affine = phantom
    folder = save_exam(tmp_path / "BraTS20_Training_355", arrays[:4], affine, ENDINGS_2021, ".nii")
    save(folder / "W39_1998.09.19_Segm.nii", relabel(arrays[4], 1, 2, 4).astype(np.float32) * 0.999, affine)
    assert_reads_as(find_exams(tmp_path)[0], arrays)


def test_resection_cavity_is_in_no_region_of_2024_and_an_error_in_2023(tmp_path, phantom):
    arrays, affine = phantom
    cavity = arrays[4].copy()
    cavity[:3, :3, :3] = 4
    assert_reads_as(find_exams(save_exam(tmp_path / "BraTS-GLI-02001-100", [*arrays[:4], cavity], affine))[0], arrays)
    folder = save_exam(tmp_path / "BraTS-GLI-00001-000", [*arrays[:4], cavity], affine)
    assert "label 4 is outside the scheme brats2023" in problems(folder, with_truth=True)[0]
    assert_reads_as(find_exams(folder, "brats2024")[0], arrays)


def test_an_undeclared_scheme_is_not_guessed(tmp_path, phantom):
    arrays, affine = phantom
    folder = save_exam(tmp_path / "p", arrays, affine, (*ENDINGS_2021[:4], "_label"))
    assert "--label_scheme" in problems(folder, with_truth=True)[0]
    assert_reads_as(find_exams(folder, "brats2023")[0], arrays)


@pytest.mark.parametrize("suffix", [".nii.gz", ".nrrd"])
def test_decathlon(tmp_path, phantom, suffix):
    (t1, t1c, t2, flair, labels), affine = phantom
    declared = {
        "modality": {"0": "FLAIR", "1": "T1w", "2": "t1gd", "3": "T2w"},
        "labels": {"0": "background", "1": "edema", "2": "non-enhancing tumor", "3": "enhancing tumour"},
    }
    (tmp_path / "dataset.json").write_text(json.dumps(declared))
    file = save(tmp_path / "imagesTr" / f"BRATS_001{suffix}", np.stack([flair, t1, t1c, t2], -1), affine)
    save(tmp_path / "labelsTr" / f"BRATS_001{suffix}", relabel(labels, 2, 1, 3), affine)
    for path, case in [(tmp_path, "imagesTr/BRATS_001"), (file.parent, "BRATS_001"), (file, "BRATS_001")]:
        (exam,) = find_exams(path)
        assert exam.case == case
        assert_reads_as(exam, phantom[0])
    (tmp_path / "dataset.json").unlink()
    assert "no dataset.json" in problems(tmp_path)[0]


@pytest.mark.parametrize(
    "labels",
    [
        {"background": 0, "enhancing": 1, "Oedema": 2, "necrotic core": 3},
        {"background": 0, "whole tumor": [1, 2, 3], "tumor core": [1, 3], "enhancing tumor": [1]},
    ],
)
def test_nnunet_follows_its_dataset_json(tmp_path, phantom, labels):
    (t1, t1c, t2, flair, truth), affine = phantom
    channels = {"0": "T2", "1": "Flair", "2": "T1", "3": "T1ce"}
    (tmp_path / "dataset.json").write_text(json.dumps({"channel_names": channels, "labels": labels}))
    save_exam(tmp_path / "imagesTr", [t2, flair, t1, t1c], affine, [f"_000{i}" for i in range(4)], name="g_0001")
    save(tmp_path / "labelsTr" / "g_0001.nii.gz", relabel(truth, 3, 2, 1), affine)
    (exam,) = find_exams(tmp_path)
    assert exam.case == "imagesTr/g_0001"
    assert_reads_as(exam, phantom[0])


def test_several_exams_in_one_folder(tmp_path, phantom):
    arrays, affine = phantom
    flipped = [array[::-1] for array in arrays]
    save_exam(tmp_path, arrays, affine, name="p1")
    save_exam(tmp_path, flipped, affine, name="p10")
    first, second = find_exams(tmp_path)
    assert (first.case, second.case) == ("p1", "p10")
    assert_reads_as(first, arrays)
    assert_reads_as(second, flipped)


@pytest.mark.parametrize("names", [("BraTS2021_00001", "BraTS2021_00002"), ("anna", "ben")])
def test_two_patients_halves_are_not_joined(tmp_path, phantom, names):
    arrays, affine = phantom
    save_exam(tmp_path, arrays[:2], affine, ENDINGS_2021[:2], name=names[0])
    save_exam(tmp_path, arrays[2:4], affine, ENDINGS_2021[2:4], name=names[1])
    assert [list(exam.images) for exam in find_exams(tmp_path)] == [["t1", "t1c"], ["flair", "t2"]]


def test_sequences_may_differ_in_axis_order(tmp_path, phantom):
    arrays, affine = phantom
    folder = save_exam(tmp_path / "p", arrays, affine)
    for index in (0, 4):
        save(folder / f"p{ENDINGS_2023[index]}.nii.gz", arrays[index].T, affine[:, [2, 1, 0, 3]])
    assert_reads_as(find_exams(folder)[0], arrays)


def test_every_problem_of_an_exam_is_listed(tmp_path, phantom):
    arrays, affine = phantom
    folder = save_exam(tmp_path / "p", [arrays[0], arrays[1], arrays[2][1:]], affine)
    missing, mask, grid = problems(folder, with_truth=True)
    assert "no FLAIR image (found t1, t1c, t2). Add it, or pass --allow_missing." in missing
    assert "no mask" in mask
    assert "p-t2w.nii.gz: its grid (39x48x38" in grid


def test_links_are_followed_but_not_in_circles(tmp_path, phantom):
    folder = save_exam(tmp_path / "p", *phantom)
    (folder / "loop").symlink_to(tmp_path)
    (tmp_path / "q").symlink_to(folder)
    assert [exam.case for exam in find_exams(tmp_path)] == ["p", "q"]


def test_another_patients_mask_is_not_taken(tmp_path, phantom):
    arrays, affine = phantom
    folder = save_exam(tmp_path / "BraTS-GLI-00001-000", arrays[:4], affine)
    save(folder / "BraTS-GLI-00002-000-seg.nii.gz", arrays[4], affine)
    assert "no mask" in problems(folder, with_truth=True)[0]


def test_nothing_to_read(tmp_path):
    (tmp_path / "notes.txt").write_bytes(b"")
    for path, cause in [(tmp_path, "no exams found"), (tmp_path / "notes.txt", "no exams"), ("gone", "no such file")]:
        with pytest.raises(BundleError, match=cause):
            find_exams(path)
