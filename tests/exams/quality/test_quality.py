import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy import special

import brainbundles
from brainbundles import BundleError
from brainbundles.exams.grid import Grid, bounding_box
from brainbundles.exams.phantoms import write_phantoms
from brainbundles.exams.quality.calibration import Calibration, read_calibration
from brainbundles.exams.quality.careful import CarefulInferer
from brainbundles.exams.quality.cores import usual_least_core
from brainbundles.exams.quality.expectation import PRIOR, expected_dices, fit_weights, signs
from brainbundles.exams.quality.fitting import FILTERS, Trial, choose_filter
from brainbundles.exams.reading.exam import Exam
from brainbundles.exams.task import GLIOMA, SEQUENCES, WHOLE_TUMOUR
from brainbundles.exams.transforms.checks.holes import CheckHolesd
from brainbundles.exams.transforms.postprocess import DropSpecksd, RegionsToLabelsd, regions_to_labels


def cubes(*parts, regions=3):
    """Each is a side in mm, a logit, and how many of the regions it fills."""
    logits = np.full((regions, 20 * len(parts), 20, 20), -9, np.float32)
    for number, (side, logit, depth) in enumerate(parts):
        logits[:depth, 20 * number : 20 * number + side, :side, :side] = logit
    return logits


def case_with(logits):
    exam, grid = Exam("p", Path("p"), {name: [] for name in SEQUENCES}), np.eye(4)[[2, 1, 0, 3]]
    case = {"exam": exam, "task": GLIOMA, "grid": Grid(logits.shape[1:], grid), "pred": torch.from_numpy(logits)}
    return case | {"box": bounding_box(np.ones(logits.shape[1:]))}


@pytest.mark.parametrize(
    ("part", "ml"),
    [
        ((9, 2, 1), 0.729),
        ((9, 1, 1), 0),
        ((18, 1, 1), 5.832),
        ((6, 1, 3), 0.216),
        ((6, 1, 1), 0),
        ((4, 1, 3), 0),
        ((9, 4, 1), 0),
    ],
)
def test_a_removed_part_that_may_be_a_lesion_asks_for_a_review(part, ml):
    result = DropSpecksd([0.1], 0.9, review=True)(RegionsToLabelsd()(case_with(cubes((19, 5, 3), part))))
    assert np.count_nonzero(result.get("dropped", [])) / 1000 == ml
    assert [doubt.status for doubt in result.get("doubts", [])] == (["review"] if ml else [])


@pytest.mark.parametrize(("start", "side", "ml"), [(25, 4, 0.064), (25, 3, 0), (18, 4, 0)])
def test_enhancement_apart_from_any_tumour_asks_for_a_review(start, side, ml):
    logits = cubes((19, 5, 3), (0, 0, 0))
    logits[2, start : start + side, :side, :side] = 5
    result = DropSpecksd([0.1], 0.9, review=True)(RegionsToLabelsd()(case_with(logits)))
    assert np.count_nonzero(result["pred"]) == 19**3
    assert (np.count_nonzero(result.get("dropped", [])) / 1000, len(result.get("doubts", []))) == (ml, bool(ml))


@pytest.mark.parametrize(
    ("gap", "ml"), [(np.s_[5:14, 2:17], 3), (np.s_[:, 4:14, 4:14], 2), (np.s_[:, 8:11, 8:11], 0), (np.s_[:, :9, :9], 0)]
)
def test_a_mask_that_is_a_shell_asks_for_a_review(gap, ml):
    """Of a cube of 19 mm, a wide tunnel is missing along one axis or another, a narrow one, or an edge."""
    logits = cubes((19, 5, 3))
    logits[:, *gap] = -9
    doubts = CheckHolesd()(RegionsToLabelsd()(case_with(logits))).get("doubts", [])
    assert [f"surrounds {ml} ml" in doubt.message for doubt in doubts] == [True] * bool(ml)


@pytest.mark.parametrize(
    ("first", "second", "doubted"),
    [((19, 5, 3), (10, 1.7, 1), True), ((19, 5, 3), (10, 3, 1), False), ((19, 1.7, 3), (10, 3, 1), False)],
)
def test_a_faint_second_lesion_stays_in_the_mask_and_asks_for_a_review(first, second, doubted):
    result = DropSpecksd([0.1], 0.8, review=True)(RegionsToLabelsd()(case_with(cubes(first, second))))
    assert np.count_nonzero(result["pred"]) == 19**3 + 10**3
    assert ["1.0 ml of the mask may" in each.message for each in result.get("doubts", [])] == [True] * doubted


@pytest.mark.parametrize(
    ("seen", "enhancing", "planes", "doubted"), [(0, 0, 4, True), (3, 0, 4, False), (6, 0, 6, False), (1, 10, 1, False)]
)
def test_a_glioma_without_enhancement_gets_its_likeliest_voxels_as_a_core(seen, enhancing, planes, doubted):
    """The network marks the first `seen` of ten planes as core, and `enhancing` voxels of them."""
    logits = cubes((10, 5, 1), (8, 5, 1))
    logits[1, :10, :10, :10] = (seen - 0.5 - np.arange(10))[:, None, None]
    logits[2, 0, 0, :enhancing] = 5
    result = RegionsToLabelsd(least_core=0.4)(case_with(logits))
    expected = np.zeros(logits.shape[1:], bool)
    expected[:planes, :10, :10] = True
    np.testing.assert_array_equal(np.isin(result["pred"][0], (1, 3)), expected)
    np.testing.assert_array_equal(result["logits"][1] > 0, expected)
    assert ["core is an estimate" in each.message for each in result.get("doubts", [])] == [True] * doubted


def test_no_tumour_gets_no_core():
    result = RegionsToLabelsd(least_core=0.4)(case_with(cubes((0, 0, 0))))
    assert not result["pred"].any() and not result.get("doubts")


def test_the_least_core_comes_from_the_labels_of_tumours_without_enhancement():
    faint, others = [(1000, core, 1) for core in (200, 400, 500, 600, 900)], [(1000, 20, 20), (0, 0, 0)]
    assert usual_least_core(faint + others, GLIOMA) == 0.4
    assert usual_least_core(faint[:2] + others, GLIOMA) == usual_least_core([(1000,)] * 5, WHOLE_TUMOUR) == 0


def test_the_signs_hold_the_dice_that_the_probabilities_predict():
    logits = cubes((10, special.logit(0.8), 1), (10, special.logit(0.3), 1))
    rows = signs(regions_to_labels(logits, GLIOMA), logits, GLIOMA, SEQUENCES, 0.001)
    whole, core, _ = (dict(zip(PRIOR, row, strict=True)) for row in rows)
    assert special.expit(whole["own_dice"]) == pytest.approx((2 * 0.8 + 0.05) / (0.8 + 0.3 + 1 + 0.05))
    assert (whole["empty"], core["empty"], whole["inner"], core["inner"]) == (0, 1, 0, 1)


def test_a_fit_follows_many_masks_and_stays_near_its_prior_for_a_few():
    random = np.random.default_rng(0)
    rows, true = random.normal(size=(600, len(PRIOR))), dict(zip(PRIOR, random.normal(0, 0.5, len(PRIOR)), strict=True))
    dices = expected_dices(rows, true) + random.normal(0, 0.05, 600)
    assert fit_weights(rows, dices) == pytest.approx(true, abs=0.05)
    assert fit_weights(rows[:1] / 100, dices[:1]) == pytest.approx(PRIOR, abs=0.05)


@pytest.mark.parametrize("real", [False, True])
def test_the_filter_keeps_small_faint_parts_only_where_they_are_real(real):
    logits = cubes((12, 5, 1), (4, 1, 1), regions=1)
    truth = (logits[0] > (0 if real else 2)).astype(np.uint8)
    chosen = choose_filter([Trial(logits, truth, np.ones(1, bool), SEQUENCES)] * 3, WHOLE_TUMOUR, 0.001)
    np.testing.assert_array_equal(
        chosen(regions_to_labels(logits, WHOLE_TUMOUR), logits, WHOLE_TUMOUR, 0.001).labels, truth
    )
    assert (chosen is FILTERS[0]) != real


def test_a_users_bundle_is_calibrated_and_its_limit_decides_the_status(trained, tmp_path):
    write_phantoms(tmp_path / "in", 8, spacing=4, seed=80)
    settings = {"epochs": 1, "steps_per_epoch": 2, "val_fraction": 0.5, "test_fraction": 0.3, "learning_rate": 1e-4}
    run = brainbundles.train(trained.bundle, "in", init="pretrained", **settings)
    assert read_calibration(run.bundle).exams == 4
    assert all(row["expected_dice"] == pytest.approx(row["dice_mean"], abs=0.1) for row in run.test.cases)
    assert brainbundles.predict("in/phantom_080", trained.bundle, runtime="torch")[0]["expected_dice"] is None

    bundle = shutil.copytree(run.bundle, tmp_path / "strict")
    for limit, status in ((1.0, "review"), (0.01, "ok")):
        Calibration(min_confidence=0, weights=read_calibration(bundle).weights, limit=limit).write(bundle)
        (row,) = brainbundles.predict("in/phantom_080", bundle, runtime="torch")
        assert row["status"] == status and ("expected Dice" in (row["message"] or "")) == (status == "review")
    assert json.loads((bundle / "configs/inference.json").read_text())["partner"] is None
    shutil.copy(trained.bundle / "models/model.pt", bundle / "models")
    with pytest.raises(BundleError, match="belongs to other weights"):
        brainbundles.predict("in", bundle)


def test_careful_averages_mirror_images_and_both_bundles():
    settings = {"divisor": 1, "runtime": "plain", "precision": "float32"}
    network, x = torch.nn.Conv3d(4, 3, 3, padding=1), torch.randn(1, 4, 16, 16, 16)
    mirrored = (network(x) + network(x.flip(4)).flip(4)).detach() / 2
    torch.testing.assert_close(CarefulInferer(**settings)(x, network), network(x).detach())
    torch.testing.assert_close(CarefulInferer(careful=True, **settings)(x, network), mirrored)
    other = brainbundles.load(
        "sasnet_2d", careful=True, partner=None, runtime="plain", precision="float32"
    )._pipeline.evaluator
    expected = (mirrored + other.inferer(x, other.network.eval())) / 2
    torch.testing.assert_close(
        CarefulInferer(careful=True, partner="sasnet_2d", **settings)(x, network), expected, atol=1e-4, rtol=0
    )


def test_an_empty_mask_is_only_as_sure_as_the_network():
    sure, unsure = (cubes((15, logit, 1)) for logit in (-9, -0.5))
    rows = [signs(np.zeros(each.shape[1:], np.uint8), each, GLIOMA, SEQUENCES, 0.001) for each in (sure, unsure)]
    assert expected_dices(rows[0], PRIOR)[0] > 0.9 and expected_dices(rows[1], PRIOR)[0] < 0.05
