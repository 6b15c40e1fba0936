import numpy as np
import pytest

import brainbundles
from brainbundles.core.intervals import _times_drawn, estimate_median
from brainbundles.exams.metrics.agreement import agreement
from tests.support import save, table


def test_the_icc_is_that_of_a_two_way_analysis_of_variance_and_weights_repeat_cases():
    random = np.random.default_rng(0)
    true, weights = random.uniform(5, 90, 9), random.integers(0, 4, 9)
    predicted = 0.8 * true + random.normal(0, 6, 9)
    both = np.repeat(np.column_stack([true, predicted]), weights, axis=0)
    n, rows, columns = len(both), 2 * both.mean(1).var(ddof=1), len(both) * both.mean(0).var(ddof=1)
    error = (both.var() * 2 * n - rows * (n - 1) - columns) / (n - 1)
    found, differences = agreement(true, predicted, weights), both[:, 1] - both[:, 0]
    assert found["volume_icc"] == pytest.approx((rows - error) / (rows + error + 2 * (columns - error) / n))
    assert found["upper_limit_ml"] == pytest.approx(differences.mean() + 1.96 * differences.std(ddof=1))


def test_a_medians_interval_resamples_patients():
    values, owners = np.random.default_rng(0).normal(size=9), np.array([0, 0, 1, 2, 3, 3, 3, 4, 5])
    medians = [np.median(np.repeat(values, times[owners])) for times in _times_drawn(6)]
    expected = np.median(values), *np.quantile(medians, [0.025, 0.975]), 9, 6
    assert estimate_median(values.tolist(), list(map(str, owners))) == pytest.approx(expected)


def test_score_gives_volumes_their_agreement_and_medians(tmp_path):
    for case, sizes in {"a": (2, 1), "b": (4, 4), "c": (9, 6)}.items():
        for folder, size in zip(("truth", "ours"), sizes, strict=True):
            save(
                tmp_path / folder / f"{case}_wt.nii",
                np.tile(np.arange(12) < size, (5, 5, 1)).astype("u1"),
                np.diag([4, 5, 2, 1]),
            )
    scores = brainbundles.score("ours", "truth", "out")
    assert [(row["true_ml_wt"], row["error_ml_wt"]) for row in scores.cases] == [(2, -1), (4, 0), (9, -3)]
    rows = {row["metric"]: row for row in table(tmp_path / "out/summary.csv")}
    assert (rows["true_ml_wt"]["mean"], rows["true_ml_wt"]["median"], rows["dice_wt"]["median"]) == (
        "5.0",
        "4.0",
        "0.8",
    )
    assert float(rows["volume_icc_wt"]["mean"]) == pytest.approx(17 / 20.333, abs=1e-3)
    assert "Volume ICC" in str(scores) and "median" in str(scores)
