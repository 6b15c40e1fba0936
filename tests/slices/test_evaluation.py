import shutil

import numpy as np
import pytest
from PIL import Image, ImageColor

import brainbundles
from brainbundles import BundleError
from brainbundles.slices.phantoms import make_slice, write_slice_phantoms
from tests.browser import Page, needs_chromium
from tests.support import save_slice, table

MARKUP = '<img src=x onerror="alert(1)">{{7}}'


def test_seen_pictures_and_their_patients_are_left_out(classifier, slice_phantoms, tmp_path):
    seen = next(row["file"] for row in table(classifier.output_dir / "split.csv") if row["split"] == "train")
    save_slice(tmp_path / "copy.jpg", np.fliplr(Image.open(slice_phantoms / seen).resize((200, 200))))
    for number in range(4):
        save_slice(tmp_path / f"new{number}.png", make_slice("glioma", 700 + number)[0])
    lines = ["copy.jpg,glioma,ann", "new0.png,glioma,ann", "new1.png,glioma,bo", "new2.png,yes,bo", "new3.png,cyst,cy"]
    (tmp_path / "labels.csv").write_text("\n".join(["file,label,patient", *lines]))
    scores = brainbundles.evaluate(classifier.bundle, "labels.csv", output_dir="out")
    assert [row["status"] for row in scores.cases] == ["left_out", "left_out", "ok", "ok", "failed"]
    assert "Left out 2 slices" in str(scores) and "its label 'cyst'" in scores.cases[-1]["message"]
    accuracy = table(tmp_path / "out/summary.csv")[0]
    assert [accuracy[key] for key in ("metric", "mean", "cases", "groups")] == ["accuracy", "1.0", "2", "1"]
    assert accuracy["split"].endswith("copies and patients separated")


def test_only_the_test_slices_of_the_training_set_count(classifier, slice_phantoms):
    split = {row["file"][:-4]: row["split"] for row in table(classifier.output_dir / "split.csv")}
    for asked, expected in [(None, {"test"}), ("val", {"val", "test"})]:
        scores = brainbundles.evaluate(classifier.bundle, slice_phantoms, split=asked)
        assert {row["case"] for row in scores.scored} == {case for case, side in split.items() if side in expected}


def test_a_set_that_was_all_seen_is_refused(classifier, slice_phantoms, tmp_path):
    seen = next(row["file"] for row in table(classifier.output_dir / "split.csv") if row["split"] == "train")
    (tmp_path / "in/glioma").mkdir(parents=True)
    shutil.copy(slice_phantoms / seen, tmp_path / "in/glioma")
    with pytest.raises(BundleError, match="has seen a copy or the patient of every slice"):
        brainbundles.evaluate(classifier.bundle, "in")


@needs_chromium
def test_the_page_shows_curves_and_errors_and_keeps_names_as_text(classifier, tmp_path):
    write_slice_phantoms(tmp_path / "in", 4, seed=300)
    save_slice(tmp_path / f"in/notumor/{MARKUP}.png", make_slice("glioma", 800)[0])
    scores = brainbundles.evaluate(classifier.bundle, "in", output_dir="out")
    page, errors = Page(tmp_path / "out/report.html"), int((~scores.classification.right).sum())
    assert page.self_contained and MARKUP in page.text and "not a medical device" in page.text
    assert format(scores.summary["accuracy"], ".3f") in page.text
    assert (page.count("svg"), page.count("polyline"), page.count("img")) == (2, 5, 2 * errors)
    drawn = {colour for _, colour in Image.open(page.screenshot).convert("RGB").getcolors(2**24)}
    assert ImageColor.getrgb(next(attrs for tag, attrs in page.tags if tag == "polyline")["stroke"]) in drawn
    assert sum(int(value) for row in table(tmp_path / "out/confusion.csv") for value in list(row.values())[1:]) == 17
