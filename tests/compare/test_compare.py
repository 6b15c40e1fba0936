import os
import shutil

import numpy as np
import pytest

import brainbundles
from brainbundles import BundleError
from brainbundles.compare import contest, costs
from brainbundles.compare.comparison import Comparison
from brainbundles.exams.phantoms import write_phantoms
from tests.browser import Page, needs_chromium
from tests.support import TINY, flags, run, table, weights


def test_differences_are_paired_and_only_shared_cases_count():
    def rows(values):
        return [{"case": str(n), "patient": str(n // 2), "status": "ok", "dice_mean": v} for n, v in enumerate(values)]

    base = np.linspace(0.3, 0.9, 12)
    worse = rows(base - 0.02)
    worse[11] = {"case": "11", "status": "left_out"}
    comparison = Comparison({"worse": worse, "better": rows(base)}, {}, "test")
    assert comparison.ranked == ["better", "worse"] and "Left out 1 cases" in comparison.statements[1]
    score = comparison.score("dice_mean", "better")
    assert score.mean == pytest.approx(base[:11].mean()) and score.high - score.low > 0.2
    assert comparison.score("dice_mean", "better", "worse") == pytest.approx((0.02, 0.02, 0.02, 11, 6))


def test_a_users_own_regions_are_compared():
    rows = {
        name: [{"case": "a", "patient": "a", "status": "ok", "dice_gtv": dice, "empty_gtv": None}]
        for name, dice in {"worse": 0.5, "better": 0.75}.items()
    }
    comparison = Comparison(rows, {}, "test")
    assert comparison.ranked == ["better", "worse"] and comparison.titles[comparison.metric] == "Dice, gtv"


def test_exams_may_come_from_a_table(trained, tmp_path, monkeypatch):
    monkeypatch.setattr(contest, "measure_costs", costs._measure)
    (exam,) = write_phantoms(tmp_path / "in", 1, spacing=4, seed=90)
    (tmp_path / "exams.csv").write_text(f"case,exam\nnew,in/{exam.name}\n")
    comparison = brainbundles.compare([trained.bundle, trained.bundle], "exams.csv", "out", runtime="plain")
    assert list(comparison.patients) == ["new"] and comparison.costs["run"]["seconds"] > 0
    os.utime(next(exam.glob("*-seg*")), (0, 0))
    with pytest.raises(BundleError, match="another input"):
        brainbundles.compare([trained.bundle, trained.bundle], "exams.csv", "out", runtime="plain")


@needs_chromium
def test_bundles_are_scored_on_cases_that_none_has_seen(trained, phantoms, tmp_path):
    ours = shutil.copytree(trained.output_dir, tmp_path / "<i>ours")
    words = ["compare", ours, "sasnet", "--dataset_dir", phantoms, "--output_dir", "out"]
    result = run(*words)
    assert result.returncode == 0 and "Left out 7 cases" in result.stdout, result.stderr
    rows = {row["bundle"]: row for row in table(tmp_path / "out/compare.csv") if row["metric"] == "dice_mean"}
    own = rows["<i>ours"]
    assert float(own["mean"]) == pytest.approx(trained.test.summary["dice_mean"].mean, abs=1e-3)
    learnt = [tensor for name, tensor in weights(ours).items() if name.endswith(("weight", "bias"))]
    assert int(own["parameters"]) == sum(tensor.numel() for tensor in learnt)
    assert 0 < float(own["seconds"]) < float(rows["sasnet"]["seconds"]) and float(own["peak_gb"]) > 0.1
    page = Page(tmp_path / "out/compare.html")
    assert page.self_contained and "<i>ours" in page.text and not page.count("i")
    again = run(*words)
    assert again.stdout == result.stdout and again.stderr.count("Kept the earlier") == 2
    with pytest.raises(BundleError, match="another comparison"):
        brainbundles.compare([ours, "sasnet"], phantoms, "out", precision="float32")


def test_retraining_uses_the_same_folds_and_carries_on(slice_phantoms, tmp_path, monkeypatch):
    monkeypatch.setattr("brainbundles.slices.heads.head.DECOYS", (8, 8))
    monkeypatch.setattr(contest, "measure_costs", costs._measure)
    settings = {"size": 64, "epochs": 1, "steps_per_epoch": 20, "batch_size": 8, "folds": 2, "runtime": "torch"}
    names = ["saetcn", "btcnn+cnn_knn"]
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(contest, "measure_costs", lambda *_: (_ for _ in ()).throw(KeyboardInterrupt))
        brainbundles.compare(names, slice_phantoms, "out", **settings)
    before = (tmp_path / "out/saetcn/fold_1/checkpoint.pt").stat().st_mtime_ns
    comparison = brainbundles.compare(names, slice_phantoms, "out", **settings)
    assert (tmp_path / "out/saetcn/fold_1/checkpoint.pt").stat().st_mtime_ns == before
    for fold in ("fold_0", "fold_1"):
        first, second = (
            [row["split"] for row in table(tmp_path / "out" / name / fold / "split.csv")] for name in names
        )
        assert first == second and set(first) == {"train", "val"}
    right = [row["label"] == row["truth"] for row in table(tmp_path / "out/saetcn/scores.csv")]
    assert len(right) == 120 and comparison.score("accuracy", "saetcn").mean == pytest.approx(np.mean(right))


@pytest.mark.parametrize(
    ("bundles", "settings", "message"),
    [
        (["sasnet"], {}, "two bundles or more"),
        (["sasnet", "saetcn"], {}, "no cases in common"),
        (["sasnet", "sasnet+unet"], {}, "Pass --folds"),
        (["sasnet", "sasnet_2d"], {"folds": 2, "epoch": 1}, "Did you mean 'epochs'"),
    ],
)
def test_what_cannot_be_compared_is_refused(phantoms, bundles, settings, message):
    with pytest.raises(BundleError, match=message):
        brainbundles.compare(bundles, phantoms, **settings)


@pytest.mark.parametrize("overlay", ["segresnet", "unet"])
def test_an_exam_baseline_trains_and_is_scored(phantoms, overlay):
    settings = {"spacing": TINY["spacing"], "patch_size": [16] * 3, "epochs": 1, "steps_per_epoch": 2}
    result = run("train", "sasnet", phantoms, "--overlay", overlay, *flags(settings))
    assert result.returncode == 0 and "Scored 1 cases" in result.stdout, result.stderr
