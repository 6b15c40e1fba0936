"""The shipped bundles and weights."""

import json
import re

import nibabel as nib
import numpy as np
import pytest
import torch
from monai.bundle import ConfigParser, InferProperties, TrainProperties
from monai.inferers import Inferer

import brainbundles
from brainbundles.core.catalog import shipped
from scripts.configs.write import write_configs
from scripts.reproduce.record_outputs import EXAM, outputs, write_coarse
from tests.recorded import SHIPPED, assert_as_recorded
from tests.support import AXIS_ORDERS, ROOT, SAMPLE, dice, needs_sample, run, save, voxels

BUNDLES = list(shipped())
EXAM_BUNDLES = ["sasnet", "sasnet_2d"]


def test_the_committed_configs_are_current(tmp_path):
    write_configs(tmp_path)
    written = {path.relative_to(tmp_path): path.read_text() for path in tmp_path.glob("*/configs/*")}
    bundles = ROOT / "bundles"
    assert written == {path.relative_to(bundles): path.read_text() for path in bundles.glob("*/configs/*")}


@pytest.mark.parametrize("name", BUNDLES)
def test_a_bundle_is_whole_and_its_network_builds_from_the_config_alone(name):
    folder = shipped()[name]
    parser = ConfigParser()
    parser.read_config(folder / "configs/inference.json")
    network = parser.get_parsed_content("network_def")
    network.load_state_dict(torch.load(folder / "models/model.pt", weights_only=True), strict=True)
    assert isinstance(parser.get_parsed_content("inferer"), Inferer)
    assert "non-commercial" in (folder / "LICENSE").read_text()
    for config, properties in [("train.json", TrainProperties), ("inference.json", InferProperties)]:
        parser = ConfigParser(ConfigParser.load_config_file(folder / "configs" / config))
        assert [entry["id"] for entry in properties.values() if entry["required"] and entry["id"] not in parser] == []


@pytest.mark.parametrize("name", BUNDLES)
def test_readme_card_and_list_give_one_score(name):
    score = json.loads((shipped()[name] / "configs/metadata.json").read_text())["eval_metrics"]
    figure = f"{score.get('mean_dice') or score['accuracy']:.3f}"
    assert figure in (shipped()[name] / "docs/README.md").read_text()
    assert re.search(rf"`{name}`.*{figure}", (ROOT / "README.md").read_text())
    assert figure in run("list").stdout


def test_the_weights_stay_small():
    sizes = [path.stat().st_size for path in ROOT.glob("bundles/*/models/*")]
    assert max(sizes) < 25e6 and sum(sizes) < 50e6


def test_the_demo_finds_the_phantoms_tumour(tmp_path):
    result = run("demo")
    assert result.returncode == 0, result.stderr
    truth = voxels(tmp_path / "runs/demo/phantom/phantom_000/phantom_000-seg.nii.gz")
    mask = voxels(tmp_path / "runs/demo/masks/phantom_000_mask.nii.gz")
    assert dice(mask > 0, truth > 0) > 0.85 and dice(mask == 3, truth == 3) > 0.8


def test_the_train_config_alone_trains_on_phantoms_and_says_so(tmp_path):
    config = shipped()["sasnet"] / "configs/train.json"
    result = run("run", "--config_file", config, "--epochs", 1, "--steps_per_epoch", 2, module="monai.bundle")
    assert result.returncode == 0, result.stderr
    assert "short training on phantoms" in result.stderr
    assert len(list(tmp_path.glob("runs/sasnet/*/bundle/models/model.pt"))) == 1


@needs_sample
@pytest.mark.parametrize("name", EXAM_BUNDLES)
def test_real_exams_are_segmented_and_seen_patients_left_out(name):
    scores = brainbundles.evaluate(name, SAMPLE / "brats")
    assert [row["status"] for row in scores.cases] == ["ok", "ok", "review"] + ["left_out"] * 7
    assert "may be a lesion" in scores.cases[2]["message"]  # it has a faint second one
    assert scores.summary["dice_mean"].mean > 0.8


@needs_sample
def test_a_patients_copy_in_another_release_gives_the_same_volumes():
    (original,) = brainbundles.predict(SAMPLE / "brats/test/BraTS2021_00009")
    (copy,) = brainbundles.predict(SAMPLE / "releases/BraTS2023-GLI")
    for column in ("wt_ml", "tc_ml", "et_ml"):
        assert copy[column] == pytest.approx(original[column], rel=0.02)


@needs_sample
def test_a_real_exam_turned_or_rescaled_gives_the_same_tumour(tmp_path):
    for path in EXAM.iterdir():
        image = nib.load(path)
        array, turned = np.asarray(image.dataobj, np.float32), image.as_reoriented(AXIS_ORDERS[29])
        save(tmp_path / "in/a" / path.stem, array, image.affine)
        save(tmp_path / "in/b" / path.stem, np.asarray(turned.dataobj, np.float32) * 0.013 + 5, turned.affine)
    plain, turned = brainbundles.predict("in", "sasnet", "out")
    expected = np.asarray(nib.load(tmp_path / "out" / plain["mask"]).as_reoriented(AXIS_ORDERS[29]).dataobj)
    assert all(
        dice(voxels(tmp_path / "out" / turned["mask"]) == label, expected == label) > 0.99 for label in (1, 2, 3)
    )


@needs_sample
def test_a_real_exam_at_2_mm_and_its_flair_alone_give_the_recorded_masks(tmp_path):
    assert_as_recorded(outputs("sasnet", write_coarse(tmp_path / "coarse")), SHIPPED["sasnet"]["coarse"])
    flair = EXAM / f"{EXAM.name}_flair.nii.gz"
    assert_as_recorded(outputs("sasnet", flair, allow_missing=True), SHIPPED["sasnet"]["flair"])
