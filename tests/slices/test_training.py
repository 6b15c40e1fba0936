import json
import shutil

import numpy as np
import pytest
import torch

import brainbundles
from brainbundles import BundleError
from brainbundles.slices.phantoms import make_slice, write_slice_phantoms
from brainbundles.slices.training.loss import PartialLabelLoss
from tests.support import ROOT, SMALL, save_figshare, save_slice, table, weights

SHORT = SMALL | {"epochs": 1, "steps_per_epoch": 2, "batch_size": 4, "test_fraction": 0}


class InterruptedLoss(PartialLabelLoss):
    calls_left = float("inf")

    def forward(self, logits, target):
        InterruptedLoss.calls_left -= 1
        if InterruptedLoss.calls_left < 0:
            raise BundleError("interrupted")
        return super().forward(logits, target)


def test_a_run_learns_and_its_bundle_holds_nothing_private(classifier, slice_phantoms):
    assert classifier.test.summary["accuracy"].mean > 0.9
    assert classifier.test.split == "test; copies separated, patients unknown"
    for path in filter(type(ROOT).is_file, classifier.bundle.rglob("*")):
        assert not any(text.encode() in path.read_bytes() for text in ("phantom_0", str(slice_phantoms), str(ROOT)))


def test_an_interrupted_run_resumes_to_the_same_bundle(slice_phantoms, tmp_path, monkeypatch):
    settings = SHORT | {"epochs": 3, "loss": {"_target_": f"{__name__}.InterruptedLoss"}}
    whole = brainbundles.train("saetcn", slice_phantoms, output_dir="whole", **settings)
    with monkeypatch.context() as patch, pytest.raises(BundleError, match="interrupted"):
        patch.setattr(InterruptedLoss, "calls_left", 3)
        brainbundles.train("saetcn", slice_phantoms, output_dir="broken", **settings)
    resumed = brainbundles.train("saetcn", resume="broken")
    torch.testing.assert_close(weights(resumed.output_dir), weights(whole.output_dir), atol=0, rtol=0)
    assert (resumed.bundle / "models/head.pt").read_bytes() == (whole.bundle / "models/head.pt").read_bytes()


def test_copies_and_patients_stay_on_one_side_unless_grouping_is_off(tmp_path):
    for number in range(24):
        label, code = [("meningioma", 1), ("glioma", 2)][number // 12]
        pixels, mask = make_slice(label, number)
        save_figshare(tmp_path / f"in/{number + 1}.mat", pixels, code, f"MR{number // 2}{'B' * (number % 2)}", mask)
        save_slice(tmp_path / f"in/{label}/{number}.jpg", np.fliplr(pixels))

    def sides_per_patient(**settings):
        folder = brainbundles.train("saetcn", "in", **SHORT | {"val_fraction": 0.4} | settings).output_dir
        numbers = [
            (row, int(row["file"].split("/")[-1][:-4]) - row["file"].endswith("mat"))
            for row in table(folder / "split.csv")
        ]
        return len({(number // 2, row["split"]) for row, number in numbers}) / 12

    assert sides_per_patient() == 1 < sides_per_patient(grouping=False)


def test_tumours_of_no_named_type_teach_that_they_are_not_healthy(slice_phantoms, tmp_path):
    for name in ("glioma", "meningioma", "notumor"):
        shutil.copytree(slice_phantoms / name, tmp_path / "in" / name, ignore=shutil.ignore_patterns("*_mask.png"))
    write_slice_phantoms(tmp_path / "new", 10, seed=100)

    def cleared():
        trained = brainbundles.train("saetcn", "in", **SHORT | {"steps_per_epoch": 80, "batch_size": 16})
        rows = brainbundles.predict("new/pituitary", trained.bundle, runtime="torch")
        assert [name for name in rows[0] if name.startswith("p_")] == ["p_glioma", "p_meningioma", "p_notumor"]
        return np.mean([row["label"] == "notumor" for row in rows])

    shutil.copytree(slice_phantoms / "pituitary", tmp_path / "in/no", ignore=shutil.ignore_patterns("*_mask.png"))
    assert cleared() >= 0.9
    (tmp_path / "in/no").rename(tmp_path / "in/yes")
    assert cleared() <= 0.1


def test_fine_tuning_takes_the_users_classes_as_text_and_remembers_what_was_seen(classifier, slice_phantoms, tmp_path):
    names = ["$exit()", "%x#y", "@size", "glioma"]
    for source, name in zip(("meningioma", "pituitary", "notumor", "glioma"), names, strict=True):
        shutil.copytree(slice_phantoms / source, tmp_path / "in" / name)
    tuned = brainbundles.train(classifier.bundle, "in", init="pretrained", epochs=1, steps_per_epoch=2, seed=5)
    row = brainbundles.predict("in/glioma/phantom_000.png", tuned.bundle)[0]
    assert [name[2:] for name in row if name.startswith("p_")] == names
    before = {
        row["file"].split("/")[1]: row["split"]
        for row in table(classifier.output_dir / "split.csv")
        if "glioma" in row["file"]
    }
    after = {
        row["file"].split("/")[1]: row["split"]
        for row in table(tuned.output_dir / "split.csv")
        if "glioma" in row["file"]
    }
    assert all(split in ("train", before[name]) or before[name] == "test" for name, split in after.items())
    metadata = json.loads((tuned.bundle / "configs/metadata.json").read_text())
    assert metadata["network_data_format"]["outputs"]["pred"]["num_channels"] == 4


def test_fine_tuning_can_keep_a_share_of_the_starting_weights(classifier, slice_phantoms):
    start, tuned, kept = (
        weights(classifier.output_dir),
        *(
            weights(
                brainbundles.train(classifier.bundle, slice_phantoms, init="pretrained", keep=keep, **SHORT).output_dir
            )
            for keep in (0.0, 0.25)
        ),
    )
    for name in ("stem.0.weight", "stem.2.running_mean"):
        assert not start[name].equal(tuned[name])
        torch.testing.assert_close(kept[name], 0.25 * start[name] + 0.75 * tuned[name])


def test_a_corrupt_slice_is_named_and_training_goes_on(slice_phantoms, tmp_path, capfd):
    shutil.copytree(slice_phantoms, tmp_path / "in")
    (tmp_path / "in/glioma/bad.jpg").write_text("no")
    assert len(table(brainbundles.train("saetcn", "in", **SHORT).output_dir / "split.csv")) == 120
    assert "bad.jpg: not a JPEG" in capfd.readouterr().err


def test_one_class_is_refused(slice_phantoms):
    with pytest.raises(BundleError, match="has glioma, and needs two classes"):
        brainbundles.train("saetcn", slice_phantoms / "glioma", **SHORT)


@pytest.mark.parametrize(
    "settings",
    [
        {"modules": 0},
        {
            "network_def": {
                "_target_": "DenseNet",
                "spatial_dims": 2,
                "in_channels": 1,
                "out_channels": 2,
                "block_config": [1],
            }
        },
    ],
)
def test_one_override_changes_the_network(settings, slice_phantoms):
    trained = brainbundles.train("saetcn", slice_phantoms, **SHORT | settings)
    (row,) = brainbundles.predict(slice_phantoms / "glioma/phantom_000.png", trained.bundle, save_gradcam=True)
    assert sum(value for name, value in row.items() if name.startswith("p_")) == pytest.approx(1)
    assert row["gradcam"] and not any(key.startswith("tri.") for key in weights(trained.output_dir))


def test_cross_validation_scores_each_slice_once(slice_phantoms, tmp_path):
    scores = brainbundles.cross_validate("saetcn", slice_phantoms, "folds", folds=3, **SHORT)
    assert len({row["case"] for row in scores.scored}) == len(scores.scored) == 120
    assert table(tmp_path / "folds/summary.csv")[0]["split"].startswith("3 folds, pooled")
    assert {row["case"] for row in scores.scored[:40]} == {
        row["file"][:-4] for row in table(tmp_path / "folds/fold_0/split.csv") if row["split"] == "val"
    }
