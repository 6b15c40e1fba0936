import numpy as np
import pytest
from sklearn import metrics

from brainbundles.core.intervals import estimate_all
from brainbundles.slices.metrics.classification import Classification

CLASSES = ["glioma", "meningioma", "notumor", "pituitary"]


@pytest.mark.parametrize("seed", range(10))
def test_weighted_scores_equal_scikit_learns_on_repeated_cases(seed):
    random = np.random.default_rng(seed)
    truth, weights = random.integers(4, size=120), random.integers(0, 4, 120)
    counts = random.integers(1, 6, (120, 4)) + 3 * np.eye(4)[truth]  # few values, so that scores tie
    chances = counts / counts.sum(1, keepdims=True)
    found = Classification(CLASSES, chances, np.eye(4, dtype=bool)[truth], ["ok"] * 120)
    scores = found.scores(weights.astype(float))
    truth, chances = truth.repeat(weights), chances.repeat(weights, axis=0)
    called = chances.argmax(1)
    expected = {
        "accuracy": metrics.accuracy_score(truth, called),
        "r2": metrics.r2_score(truth, called),
        "auc_ovo": metrics.roc_auc_score(truth, chances, multi_class="ovo"),
        "auc_micro": metrics.roc_auc_score(truth, chances, multi_class="ovr", average="micro"),
        "recall[notumor]": metrics.recall_score(truth == 2, called == 2),
    }
    for average in ("macro", "micro"):
        values = metrics.precision_recall_fscore_support(truth, called, average=average)
        expected |= {f"{name}_{average}": values[index] for index, name in enumerate(("precision", "recall", "f1"))}
    assert {name: scores[name] for name in expected} == pytest.approx(expected)
    assert (found.confusion(weights) == metrics.confusion_matrix(truth, called)).all()
    curve = metrics.roc_curve(truth == 1, chances[:, 1], drop_intermediate=False)[:2]
    ours = found.ranking(1, range(4)).curve(weights.astype(float))
    assert np.unique(ours, axis=1) == pytest.approx(np.unique(curve, axis=1))


def test_partial_labels_calibration_and_screening_by_hand():
    chances = np.array([[0.95, 0.05, 0], [0.91, 0.09, 0], [0.2, 0.55, 0.25], [0, 0.8, 0.2], [0, 0.7, 0.3], [0, 0, 1]])
    fitting = np.array([[1, 0, 0], [0, 1, 0], [0, 1, 0], [1, 0, 1], [1, 0, 1], [1, 0, 1]], bool)
    statuses = ["ok", "ok", "ok", "ok", "unfamiliar", "review"]
    scores = Classification(["glioma", "notumor", "pituitary"], chances, fitting, statuses).scores(np.ones(6))
    expected = {
        "accuracy": 3 / 6,
        "calibration_error": (abs(0.95 + 0.91 - 1) + abs(0.55 - 1)) / 3,
        "tumours_cleared": 1 / 4,
        "tumours_unfamiliar": 1 / 4,
        "tumours_flagged": 2 / 4,
        "flagged": 2 / 6,
        "accuracy_when_ok": 2 / 4,
        "healthy_called_tumour": 1 / 2,
        "recall_macro": (1 + 0.5) / 2,
    }
    assert {name: scores[name] for name in expected} == pytest.approx(expected)
    assert np.isnan(scores["recall[pituitary]"])
    doubted = Classification(["glioma", "notumor", "pituitary"], chances, fitting, ["review"] * 6).scores(np.ones(6))
    assert doubted["tumours_cleared"] == doubted["healthy_called_tumour"] == doubted["unfamiliar"] == 0


def test_copies_do_not_narrow_an_interval():
    def interval(copies):
        right, groups = np.repeat(np.arange(100) < 80, copies), np.repeat(np.arange(100), copies).astype(str)
        return estimate_all(lambda weights: {"share": weights @ right / weights.sum()}, groups)["share"]

    assert interval(1)[:3] == pytest.approx((0.8, 0.8 - 1.96 * 0.04, 0.8 + 1.96 * 0.04), abs=0.012)
    assert interval(20)[:3] == pytest.approx(interval(1)[:3])
