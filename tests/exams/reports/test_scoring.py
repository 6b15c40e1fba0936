import shutil

import nibabel as nib
import numpy as np
import pytest

import brainbundles
from brainbundles import BundleError
from tests.support import save, table


def test_evaluate_leaves_out_seen_patients_under_any_name(trained, phantoms, tmp_path):
    split = table(trained.output_dir / "split.csv")
    for number, row in enumerate(split):
        shutil.copytree(phantoms / row["case"], tmp_path / f"data/new{number}")
    shutil.copytree(phantoms / trained.test.cases[0]["case"], tmp_path / "data/twin")
    scores = brainbundles.evaluate(trained.bundle, "data", output_dir="out")
    assert [row["status"] == "ok" for row in scores.cases] == [row["split"] == "test" for row in split] + [True]
    assert scores.summary["dice_mean"] == (trained.test.summary["dice_mean"].mean, None, None, 2, 1)
    assert "Left out 7 cases" in str(scores)
    assert "copies separated, patients unknown" in table(tmp_path / "out/summary.csv")[0]["split"]


def test_the_validation_split_is_scored_only_when_asked_for(trained, phantoms):
    split_file = trained.output_dir / "split.csv"
    (case,) = (row["case"] for row in table(split_file) if row["split"] == "val")
    with pytest.raises(BundleError, match="has seen every patient"):
        brainbundles.evaluate(trained.bundle, phantoms / case)
    scores = brainbundles.evaluate(trained.bundle, phantoms, split_file=split_file, split="val")
    assert [(row["case"], row["status"]) for row in scores.cases] == [(case, "ok")]


def test_score_of_predicted_masks_equals_evaluate(trained, phantoms):
    brainbundles.predict(phantoms, trained.bundle, "out")
    scores = brainbundles.score("out", phantoms, "scores")
    assert scores.summary["dice_mean"].patients == 8
    (evaluated,) = trained.test.cases
    (scored,) = (row for row in scores.cases if row["case"] == evaluated["case"])
    assert scored == {name: evaluated[name] for name in scored}


def test_score_matches_names_schemes_and_axes(phantom, tmp_path):
    labels, affine = phantom[0][4], phantom[1]
    old = np.take(np.array([0, 1, 2, 4], np.uint8), labels)
    for case in ("BraTS2021_00001", "BraTS2021_00002", "BraTS2021_00003", "BraTS2021_00004"):
        save(tmp_path / f"truth/{case}/{case}_seg.nii.gz", old, affine)
    save(tmp_path / "tool/BraTS2021_00001.nrrd", labels.T, affine[:, [2, 1, 0, 3]])
    save(tmp_path / "tool/BraTS2021_00002_pred.nii", labels * 0, affine)
    save(tmp_path / "tool/BraTS2021_00003.nii", labels[1:], affine)
    assert "--predicted_scheme" in brainbundles.score("tool", "truth").cases[0]["message"]
    scores = brainbundles.score("tool", "truth", "out", predicted_scheme="brats2023")
    same, empty, shifted, absent = scores.cases
    assert (same["dice_mean"], same["hd95_wt"], empty["dice_mean"], empty["hd95_wt"]) == (1, 0, 0, 374)
    assert "its grid" in shifted["message"] and "found none" in absent["message"]
    summary = {row["metric"]: row for row in table(tmp_path / "out/summary.csv")}
    assert (summary["dice_et"]["mean"], summary["dice_et"]["empty_masks"]) == ("0.5", "1")
    assert "2 cases failed" in str(scores)


def test_no_mask_is_scored_against_itself(trained, phantoms, tmp_path):
    shutil.copytree(phantoms / "phantom_000", "data/phantom_000")
    truth = nib.load(path := tmp_path / "data/phantom_000/phantom_000-seg.nii.gz")
    nib.save(nib.Nifti1Image(np.roll(truth.dataobj, 2, 0), truth.affine, truth.header), path)
    brainbundles.predict("data", trained.bundle, "data/out")
    (expected,) = brainbundles.score("data/out", "data/phantom_000").cases
    shutil.copytree("data/out/masks", "data/tool")  # another tool's masks, inside the dataset
    assert expected["dice_mean"] < 0.99
    assert brainbundles.score("data/tool", "data").cases == [expected]
    shutil.rmtree("data/tool")
    assert brainbundles.score("data/out", "data").cases == [expected]
    for same in ("data", "data/out", "data/out/masks/phantom_000_mask.nii.gz"):
        with pytest.raises(BundleError, match="against itself"):
            brainbundles.score(same, same)
    (tmp_path / "linked").mkdir()
    (tmp_path / "linked/phantom_000-seg.nii.gz").symlink_to(path)
    assert "the true mask itself" in brainbundles.score("linked", "data").cases[0]["message"]


def test_namesakes_are_told_apart_by_their_folders(phantom, tmp_path):
    labels, affine = phantom[0][4], phantom[1]
    for site, array in [("a", labels), ("b", labels[::-1])]:
        save(tmp_path / f"truth/{site}/p1/p1-seg.nii", array, affine)
        save(tmp_path / f"tool/run/{site}/p1-seg.nii", array, affine)
    assert [row["dice_mean"] for row in brainbundles.score("tool", "truth").cases] == [1, 1]
    shutil.rmtree(tmp_path / "tool/run/a")
    assert [row["status"] for row in brainbundles.score("tool", "truth").cases] == ["failed", "ok"]


def test_a_split_files_absent_test_cases_fail_and_its_other_rows_need_not_exist(trained, phantoms, tmp_path):
    case = trained.test.cases[0]["case"]
    (tmp_path / "split.csv").write_text(f"case,split\nelsewhere,train\n{case},test\ntypo,test\n")
    scores = brainbundles.evaluate(trained.bundle, phantoms, split_file="split.csv")
    assert [(row["case"], row["status"]) for row in scores.cases] == [(case, "ok"), ("typo", "failed")]
