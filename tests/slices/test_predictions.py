import json
import shutil

import numpy as np
import pytest
import torch
from PIL import Image

import brainbundles
from brainbundles import BundleError
from brainbundles.slices.phantoms import make_slice
from tests.support import run, save_in_every_form, save_slice, table


def test_bad_files_fail_by_name_and_the_rest_are_written(classifier, tmp_path):
    save_slice(tmp_path / "in/=cmd().png", make_slice("pituitary", 900)[0])
    save_slice(tmp_path / "in/blank.png", np.full((50, 60), 255, np.uint8))
    save_slice(tmp_path / "in/dot.png", np.ones((1, 1), np.uint8))
    save_slice(tmp_path / "in/noise.png", np.random.default_rng(0).integers(256, size=(99, 99), dtype=np.uint8))
    (tmp_path / "in/torn.jpg").write_bytes(b"\xff\xd8\xff")
    result = run("predict", "in", "--bundle", classifier.bundle, "--output_dir", "out")
    assert result.returncode == 1 and "Traceback" not in result.stderr
    rows = table(tmp_path / "out/predictions.csv")
    assert [(row["case"], row["status"], bool(row["label"]), bool(row["message"])) for row in rows] == [
        ("'=cmd()", "ok", True, False),
        *((name, "unfamiliar", True, True) for name in ("blank", "dot", "noise")),
        ("torn", "failed", False, True),
    ]
    assert rows[0]["label"] == "pituitary" and "torn.jpg" in rows[-1]["message"]
    assert json.loads((tmp_path / "out/run.json").read_text())["runtime"] == "openvino"


def test_an_unsure_answer_is_for_review_whatever_else_is_in_its_batch(classifier, tmp_path):
    bundle = shutil.copytree(classifier.bundle, tmp_path / "bundle")
    for seed in range(6):
        save_slice(tmp_path / f"in/{seed}.png", make_slice("glioma", 910 + seed)[0])
    alone = brainbundles.predict("in", bundle, runtime="torch", precision="float32", batch_size=1)
    chances = np.array([row["p_glioma"] for row in alone])
    head = torch.load(bundle / "models/head.pt")
    assert 0.5 <= head["sure"]["softmax"] < 1
    torch.save(head | {"sure": {"softmax": float(np.median(chances))}, "limit": np.inf}, bundle / "models/head.pt")
    rows = brainbundles.predict("in", bundle, runtime="torch", precision="float32")
    assert [row["p_glioma"] for row in rows] == pytest.approx(chances, abs=1e-5)
    assert [row["status"] for row in rows] == np.where(chances < np.median(chances), "review", "ok").tolist()
    assert all("unsure" in row["message"] and row["label"] == "glioma" for row in rows if row["status"] == "review")


def test_every_form_of_a_slice_gives_the_same_probabilities(classifier, tmp_path):
    save_in_every_form(tmp_path / "in", make_slice("glioma", 901)[0][:, 8:])
    assert np.ptp([row["p_glioma"] for row in brainbundles.predict("in", classifier.bundle)]) < 0.03


def test_gradcam_lies_on_the_tumour_at_the_slices_own_size(classifier, tmp_path):
    pixels, mask = (np.pad(plane, ((70, 0), (0, 30))) for plane in make_slice("glioma", 902))
    save_slice(tmp_path / "in/a.png", pixels)
    for _ in range(2):  # the first run's overlay is no input
        (row,) = brainbundles.predict("in", classifier.bundle, "in/out", save_gradcam=True)
    colour = np.ptp(np.asarray(Image.open(tmp_path / "in/out" / row["gradcam"])), axis=2)
    assert colour.shape == mask.shape and colour[mask].mean() > 3 * colour[~mask].mean()


def test_a_missing_or_foreign_calibration_is_an_error(classifier, slice_phantoms, tmp_path):
    bundle = shutil.copytree(classifier.bundle, tmp_path / "bundle")
    with pytest.raises(BundleError, match="does not fit this network and inferer"):
        brainbundles.predict(slice_phantoms, bundle, inferer={"_target_": "SimpleInferer"})
    with (bundle / "models/model.pt").open("ab") as file:
        file.write(b"\0")
    with pytest.raises(BundleError, match="belongs to other weights"):
        brainbundles.predict(slice_phantoms, bundle)
    (bundle / "models/head.pt").unlink()
    with pytest.raises(BundleError, match=r"head\.pt: missing"):
        brainbundles.predict(slice_phantoms, bundle)
