import numpy as np
import pytest
import surface_distance
from scipy import ndimage
from sklearn import metrics

from brainbundles.core.intervals import estimate
from brainbundles.exams.metrics.cases import score_case
from brainbundles.exams.metrics.lesions import lesion_scores
from brainbundles.exams.metrics.surface import surface_scores

MM = (1.0, 1.0, 1.0)


def random_masks(seed):
    random = np.random.default_rng(seed)
    shared, own = ndimage.gaussian_filter(random.normal(size=(2, 24, 28, 20)), (0, 2, 2, 2))
    return [
        np.array([0, 2, 1, 3], np.uint8)[np.digitize(field, [0.03, 0.06, 0.09])] for field in (shared + own / 2, shared)
    ]


def boxes(*corners):
    mask = np.zeros((60, 20, 20), bool)
    for start, side in corners:
        mask[start : start + side, 5 : 5 + side, 5 : 5 + side] = True
    return mask


@pytest.mark.parametrize("seed", range(8))
def test_surface_scores_match_deepminds_library(seed):
    predicted, truth = (mask > 0 for mask in random_masks(seed))
    spacing = tuple(np.random.default_rng(seed).uniform(0.5, 3, 3)) if seed % 2 else MM
    distances = surface_distance.compute_surface_distances(truth, predicted, spacing)
    recall, precision = surface_distance.compute_surface_overlap_at_tolerance(distances, 2)
    scores = surface_scores(predicted, truth, spacing)
    assert scores.hd95 == pytest.approx(surface_distance.compute_robust_hausdorff(distances, 95))
    assert scores.boundary_f1 == pytest.approx(2 * precision * recall / (precision + recall))


@pytest.mark.parametrize("seed", range(4))
def test_voxel_scores_match_scikit_learn(seed):
    predicted, truth = random_masks(seed)
    scores = score_case(predicted, truth, MM)
    predicted, truth = predicted.ravel(), truth.ravel()
    assert scores["pixel_accuracy"] == pytest.approx(metrics.accuracy_score(truth, predicted))
    for region, labels in {"wt": [1, 2, 3], "tc": [1, 3], "et": [3]}.items():
        expected = metrics.f1_score(np.isin(truth, labels), np.isin(predicted, labels))
        assert scores[f"dice_{region}"] == pytest.approx(expected)
    peers = {
        "dice": metrics.f1_score,
        "iou": metrics.jaccard_score,
        "precision": metrics.precision_score,
        "recall": metrics.recall_score,
        "mcc": metrics.matthews_corrcoef,
        "specificity": lambda true, found: metrics.recall_score(~true, ~found),
    }
    for label, name in enumerate(["background", "necrosis", "oedema", "enhancing"]):
        for metric, peer in peers.items():
            assert scores[f"{metric}_{name}"] == pytest.approx(peer(truth == label, predicted == label))


def test_the_empty_mask_rule():
    oedema, core = boxes((5, 6)) * np.uint8(2), boxes((5, 6)) * np.uint8(1)
    for predicted, truth, lacking in [(oedema, core, "predicted"), (core, oedema, "truth")]:
        scores = score_case(predicted, truth, MM)
        for region, expected in {"wt": (1, 0, None), "tc": (0, 374, lacking), "et": (1, 0, "both")}.items():
            assert tuple(scores[f"{name}_{region}"] for name in ("dice", "hd95", "empty")) == expected
            assert (scores[f"lesion_dice_{region}"], scores[f"lesion_hd95_{region}"]) == expected[:2]
    assert score_case(oedema * 0, oedema * 0, MM)["dice_mean"] == 1


@pytest.mark.parametrize(
    ("predicted", "truth", "dice", "counts"),
    [
        ([(5, 5), (40, 1)], [(5, 5)], 1 / 2, (1, 0, 1)),  # one false voxel counts in full
        ([(5, 5)], [(5, 5), (40, 5)], 1 / 2, (1, 1, 0)),
        ([(5, 5), (40, 3)], [(5, 5), (40, 3)], 1, (1, 0, 0)),  # 27 mm3 is not scored, nor its match
        ([(5, 5)], [(5, 5), (16, 5)], 2 / 3, (1, 0, 0)),  # six voxels apart: one lesion
        ([(5, 5)], [(5, 5), (17, 5)], 1 / 2, (1, 1, 0)),  # seven apart: two
        ([(5, 5), (12, 1)], [(5, 5)], 250 / 251, (1, 0, 0)),  # within the dilation: part of the match
        ([(5, 5), (13, 1)], [(5, 5)], 1 / 2, (1, 0, 1)),
        ([(5, 5), (10, 5), (15, 5), (20, 5)], [(5, 5), (20, 5)], 250 / 625, (2, 0, 0)),  # one component, two lesions
    ],
)
def test_lesion_rules(predicted, truth, dice, counts):
    scores = lesion_scores(boxes(*predicted), boxes(*truth), MM)
    assert scores["lesion_dice"] == pytest.approx(dice)
    assert (scores["lesions_found"], scores["lesions_missed"], scores["lesions_false"]) == counts


def test_lesion_size_is_in_cubic_millimetres_and_a_miss_costs_374():
    scores = lesion_scores(boxes((5, 5)), boxes((5, 5), (40, 3)), (1.0, 1.0, 2.0))
    assert (scores["lesion_dice"], scores["lesion_hd95"]) == (0.5, 187)


def test_intervals_are_over_patients():
    values = np.random.default_rng(0).normal(0.8, 0.1, 100)
    names = list(map(str, range(100)))
    single, repeated = estimate(values, names), estimate(np.tile(values, 5), names * 5)
    assert single.high - single.low == pytest.approx(2 * 1.96 * values.std() / 10, rel=0.1)
    assert repeated[:3] == pytest.approx(single[:3])
    assert (repeated.cases, repeated.patients) == (500, 100)
    assert estimate([0.5, 0.7], ["a", "a"])[:3] == (0.6, None, None)
