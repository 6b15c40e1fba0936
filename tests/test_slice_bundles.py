"""Every slice bundle and overlay, trained on phantoms, and the shipped weights."""

import json

import numpy as np
import pytest
from PIL import Image
from skimage import data as photographs

import brainbundles
from brainbundles import BundleError
from brainbundles.core.catalog import find_bundle
from brainbundles.slices.classes import TUMOURS
from brainbundles.slices.phantoms import write_slice_phantoms
from scripts.configs.slice_recipes import RECIPES
from scripts.reproduce.record_outputs import outputs
from tests.recorded import SHIPPED, assert_as_recorded
from tests.support import (
    ROOT,
    SAMPLE,
    SMALL,
    dice,
    flags,
    needs_sample,
    run,
    save_in_every_form,
    save_slice,
    table,
    weights,
)

OVERLAYS = [(name, overlay) for name, recipe in RECIPES.items() for overlay in recipe.overlays]
FEW_TREES = {"heads#xgboost#trees": 20, "heads#xgboost#view": 32}
DECISIVE = "postprocessing#transforms#1#decisive"


@pytest.mark.parametrize("name", RECIPES)
def test_monai_trains_it_and_it_has_learnt(name, tmp_path, request):
    settings = (SMALL if name == "saetcn" else {"size": 64}) | {"epochs": 1, "steps_per_epoch": 150, "batch_size": 12}
    if name == "crf_resnet_xgb":
        request.getfixturevalue("imagenet")
        settings |= FEW_TREES
    config = find_bundle(name) / "configs/train.json"
    result = run("run", "--config_file", config, "--output_dir", "run", *flags(settings), module="monai.bundle")
    assert result.returncode == 0 and "short training on phantoms" in result.stderr, result.stderr
    write_slice_phantoms(tmp_path / "new", 5, size=150, seed=500)
    rows = brainbundles.predict("new", "run", "out")
    known = [row for row in rows if row["case"].split("/")[0] in RECIPES[name].classes]
    assert np.mean([row["case"].startswith(row["label"]) for row in known]) >= 0.85
    assert all(bool(row["mask"]) == RECIPES[name].masks for row in rows)
    assert not any(row["note"] for row in rows)
    if RECIPES[name].masks:
        masks = {row["case"]: np.asarray(Image.open(tmp_path / "out" / row["mask"])) > 0 for row in known}
        assert not any(masks[row["case"]].any() for row in known if row["label"] == "notumor")
        truths = {case: np.asarray(Image.open(f"new/{case}_mask.png")) for case in masks if "notumor" not in case}
        overlap = np.mean([dice(masks[case], truth) for case, truth in truths.items()])
        assert overlap > 0.6
        assert brainbundles.evaluate("run", "new").summary["dice"].mean == pytest.approx(overlap, abs=0.01)


@pytest.mark.parametrize(("name", "overlay"), OVERLAYS)
def test_an_overlay_trains_and_its_bundle_predicts(name, overlay, tmp_path, request, monkeypatch):
    monkeypatch.setattr("brainbundles.slices.heads.head.DECOYS", (8, 8))
    write_slice_phantoms(tmp_path / "in", 5)
    settings = {"epochs": 1, "steps_per_epoch": 1, "batch_size": 2, "size": 32 if name != "btcnn" else 40}
    settings |= {"size": 80} if overlay == "inception" else {}
    if name == "crf_resnet_xgb":
        request.getfixturevalue("imagenet")
        settings |= FEW_TREES
    trained = brainbundles.train(name, "in", overlay=overlay, **settings)
    (row,) = brainbundles.predict("in/glioma/phantom_000.png", trained.bundle, runtime="torch", save_gradcam=True)
    chances = {key[2:]: value for key, value in row.items() if key.startswith("p_")}
    expected = {"ivgg": ["glioma", "notumor"]}.get(name, RECIPES[name].classes)
    expected = list(TUMOURS) if (name, overlay) == ("crf_resnet_xgb", "paper") else expected
    assert ("assumes that a tumour" in (row["note"] or "")) == (expected == list(TUMOURS))
    assert list(chances) == (["notumor", "tumor"] if overlay == "two_classes" else expected)
    assert sum(chances.values()) == pytest.approx(1) and bool(row["mask"]) == RECIPES[name].masks
    stored = json.loads((trained.bundle / "configs/inference.json").read_text())
    assert all(
        stored[key] == value
        for key, value in RECIPES[name].overlays[overlay].items()
        if key in stored.keys() - settings.keys() - {"batch_size"}
    )
    if (name, overlay) == ("saetcn", "paper"):
        assert weights(trained.output_dir)["dense.0.weight"].shape == (2048, 2048)
        assert "by file" in trained.test.split


def test_one_override_chooses_the_head_and_no_head_is_a_pickle(slice_phantoms, tmp_path):
    bundle = brainbundles.train("pcnn_svm", slice_phantoms, size=48, epochs=1, steps_per_epoch=80, batch_size=12).bundle
    write_slice_phantoms(tmp_path / "new", 3, seed=500)
    words = ["--config_file", bundle / "configs/inference.json", "--dataset_dir", "new", "--output_dir", "out"]
    assert run("run", *words, "--head", "knn", module="monai.bundle").returncode == 0
    answers = {head: brainbundles.predict("new", bundle, head=head) for head in ("softmax", "knn", "svm")}
    chances = {head: [row["p_glioma"] for row in rows] for head, rows in answers.items()}
    assert chances["knn"] == pytest.approx(
        [float(row["p_glioma"]) for row in table(tmp_path / "out/predictions.csv")], abs=1e-5
    )
    assert chances["softmax"] != chances["knn"] != chances["svm"]
    assert all(sum(row["case"].startswith(row["label"]) for row in rows) >= 10 for rows in answers.values())
    gallery = np.load(bundle / "models/knn.npz", allow_pickle=False)
    assert {name: array.shape for name, array in gallery.items()} == {"gallery": (96, 96), "labels": (96, 4)}
    with pytest.raises(BundleError, match="Did you mean 'svm'"):
        brainbundles.predict("new", bundle, head="svn")
    level = np.median(tops := [row[f"p_{row['label']}"] for row in answers["softmax"]])
    joint, staged = (
        [row["p_glioma"] for row in brainbundles.predict("new", bundle, head="knn+softmax", **{DECISIVE: each})]
        for each in (1.0, float(level))
    )
    assert staged == pytest.approx(np.where(tops > level, chances["softmax"], joint), abs=1e-5)
    assert joint != staged != chances["softmax"]
    (bundle / "models/svm.npz").write_bytes(b"")
    with pytest.raises(BundleError, match=r"svm\.npz: missing, or not fitted with these weights"):
        brainbundles.predict("new", bundle)


@pytest.fixture(params=RECIPES)
def shipped(request):
    if request.param == "crf_resnet_xgb":
        request.getfixturevalue("imagenet")
    return request.param


def test_shipped_weights_find_noise_blanks_and_photographs_unfamiliar(shipped, tmp_path):
    random = np.random.default_rng(0)
    pictures = {name: getattr(photographs, name)() for name in ("astronaut", "camera", "chelsea", "coffee", "page")}
    pictures |= {"black": np.zeros((200, 200)), "white": np.full((200, 200), 255)}
    pictures |= {"uniform": random.uniform(0, 255, (256, 256)), "normal": random.normal(128, 20, (512, 512))}
    for name, pixels in pictures.items():
        save_slice(tmp_path / f"in/{name}.png", pixels.astype(np.uint8))
    assert {row["case"]: row["status"] for row in brainbundles.predict("in", shipped)} == dict.fromkeys(
        pictures, "unfamiliar"
    )


@needs_sample
def test_shipped_weights_are_right_on_real_slices_and_leave_out_those_seen(shipped):
    split = {row["file"]: row["split"] for row in table(ROOT / "docs/slices-split.csv")}
    scores = brainbundles.evaluate(shipped, SAMPLE / "figshare")
    assert {row["case"] for row in scores.scored} == {
        row["case"] for row in scores.cases if split[f"figshare/{row['case']}.mat"] == "test"
    }
    assert_as_recorded(outputs(shipped, SAMPLE / "figshare"), SHIPPED[shipped]["real"])
    assert not RECIPES[shipped].masks or scores.summary["dice"].mean > 0.4


@needs_sample
def test_a_real_slice_gives_the_same_probabilities_in_every_form(tmp_path):
    for path in SAMPLE.glob("kaggle/Testing/*/*0.jpg"):
        save_in_every_form(tmp_path / "in" / path.stem, np.asarray(Image.open(path).convert("L")))
    rows = sorted(brainbundles.predict("in", "saetcn"), key=lambda row: row["case"])
    chances = [[row[f"p_{name}"] for name in RECIPES["saetcn"].classes] for row in rows]
    assert rows and np.ptp(np.reshape(chances, (len(list(tmp_path.glob("in/*"))), -1, 4)), axis=1).max() < 0.03
