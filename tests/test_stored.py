"""What an earlier release stored must still open. The fixture is never written again."""

import shutil

import numpy as np
import pytest
from scipy import ndimage

import brainbundles
from tests.support import ROOT, save_exam, table


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(ROOT / "tests/stored/format1", tmp_path / "run")


def test_a_stored_bundle_predicts_and_knows_its_patients(stored, phantoms):
    scores = brainbundles.evaluate(stored, phantoms)
    unseen = [row["case"] for row in table(stored / "split.csv") if row["split"] == "test"]
    assert [row["case"] for row in scores.cases if row["status"] == "ok"] == unseen
    assert scores.summary["dice_wt"].mean > 0.7
    assert brainbundles.predict(phantoms / unseen[0], stored)[0]["wt_ml"] > 20


def test_a_bundle_without_the_clinical_steps_refuses_raw_scans(stored, phantom, tmp_path):
    (t1, *rest), affine = phantom
    exams = {
        "grid": (t1[1:], "its grid"),
        "head": (np.where(ndimage.binary_dilation(t1 > 0, iterations=7), t1 + 300, 0), "include the skull"),
        "noisy_air": (t1 + np.random.default_rng(0).integers(9, size=t1.shape, dtype=np.int16), "air is not blank"),
    }
    for name, (scan, _) in exams.items():
        save_exam(tmp_path / "in" / name, [scan, *rest], affine)
    assert all(exams[row["case"]][1] in row["message"] for row in brainbundles.predict("in", stored))


def test_a_stored_run_resumes(stored, phantoms):
    result = brainbundles.train("sasnet", phantoms, resume=stored)
    assert [row["epoch"] for row in result.history] == [1, 2, 3]
    assert result.test.summary["dice_wt"].mean > 0.7


@pytest.fixture
def stored_classifier(tmp_path):
    return shutil.copytree(ROOT / "tests/stored/slices1", tmp_path / "run")


@pytest.mark.parametrize("head", ["softmax", "knn", "svm"])
def test_a_stored_classifier_predicts_and_knows_its_pictures(stored_classifier, slice_phantoms, head):
    scores = brainbundles.evaluate(stored_classifier, slice_phantoms, head=head)
    unseen = {row["file"][:-4] for row in table(stored_classifier / "split.csv") if row["split"] == "test"}
    assert {row["case"] for row in scores.scored} == unseen
    assert scores.summary["accuracy"].mean > 0.8 and scores.summary["unfamiliar"].mean < 0.2


def test_a_stored_classifiers_run_resumes(stored_classifier, slice_phantoms):
    result = brainbundles.train("pcnn_svm", slice_phantoms, resume=stored_classifier)
    assert [row["epoch"] for row in result.history] == [1, 2, 3]
    assert result.test.summary["accuracy"].mean > 0.8
