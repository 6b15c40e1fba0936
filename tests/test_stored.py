"""What an earlier release stored must still open. The fixture is never written again."""

import shutil

import pytest

import brainbundles
from tests.support import ROOT, table


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(ROOT / "tests/stored/format1", tmp_path / "run")


def test_a_stored_bundle_predicts_and_knows_its_patients(stored, phantoms):
    scores = brainbundles.evaluate(stored, phantoms)
    unseen = [row["case"] for row in table(stored / "split.csv") if row["split"] == "test"]
    assert [row["case"] for row in scores.cases if row["status"] == "ok"] == unseen
    assert scores.summary["dice_wt"].mean > 0.7
    assert brainbundles.predict(phantoms / unseen[0], stored)[0]["wt_ml"] > 20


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
