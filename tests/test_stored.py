"""What an earlier release stored must still open. The fixture is never written again."""

import inspect
import json
import shutil
import subprocess
from pydoc import locate

import numpy as np
import pytest
from scipy import ndimage

import brainbundles
from brainbundles.core.renames import renamed
from scripts.reproduce.record_outputs import EXAM, outputs, summary, write_inputs
from tests.recorded import VERSION_1, assert_as_recorded
from tests.support import ROOT, SAMPLE, run, save_exam, table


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


def test_every_name_and_argument_of_version_1_is_still_there():
    for name, arguments in json.loads((ROOT / "tests/stored/names1.json").read_text()).items():
        target = locate(renamed(name))
        assert callable(target), name
        inspect.signature(target).bind_partial(**dict.fromkeys(arguments))


@pytest.mark.parametrize("name", VERSION_1)
def test_a_bundle_of_version_1_predicts_as_it_did(name, tmp_path, request):
    bundle = ROOT / "tests/stored" / name / "bundle"
    if not bundle.exists():
        archive = subprocess.run(["git", "-C", ROOT, "archive", "a15f9ab", f"bundles/{name}"], capture_output=True)
        if archive.returncode:
            pytest.skip("this clone lacks the history")
        subprocess.run(["tar", "-x"], input=archive.stdout, check=True)
        bundle = tmp_path / "bundles" / name
    if name == "crf_resnet_xgb":
        request.getfixturevalue("imagenet")
    write_inputs(tmp_path)
    kind, real = ("exams", EXAM) if "flair" in VERSION_1[name] else ("slices", SAMPLE / "figshare")
    words = ["--config_file", bundle / "configs/inference.json", "--dataset_dir", kind, "--output_dir", "out"]
    result = run("run", *words, "--precision", "float32", module="monai.bundle")
    assert result.returncode == 0, result.stderr
    assert_as_recorded(summary(table(tmp_path / "out/predictions.csv"), tmp_path / "out"), VERSION_1[name]["phantoms"])
    assert_as_recorded(outputs(bundle, tmp_path / kind), VERSION_1[name]["phantoms"])
    if real.exists():
        assert_as_recorded(outputs(bundle, real), VERSION_1[name]["real"])
