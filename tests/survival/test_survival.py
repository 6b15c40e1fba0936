import json

import numpy as np
import pytest
from scipy import stats

import brainbundles
from brainbundles import BundleError
from brainbundles.exams.grid import Grid
from brainbundles.survival.model import SurvivalModel
from brainbundles.survival.scores import SurvivalScores
from brainbundles.survival.shape import shape_features
from brainbundles.survival.table import read_outcomes
from tests.support import SAMPLE, needs_sample, run, save, table


def ball(radii, spacing, side=60):
    places = np.ogrid[tuple(slice(-side / 2, side / 2, step) for step in spacing)]
    return sum((place / radius) ** 2 for place, radius in zip(places, radii, strict=True)) < 1


@pytest.fixture(scope="module")
def cohort(tmp_path_factory):
    """Forty patients who live shorter the larger their tumour is, and one mask and two rows that cannot be used."""
    folder, random = tmp_path_factory.mktemp("cohort"), np.random.default_rng(0)
    lines = ["Brats20ID,Age,Survival_days,Extent_of_Resection"]
    for number in range(42):
        radius = random.uniform(8, 26)
        labels = 2 * ball([radius] * 3, [2] * 3) + 2 * ball([radius / 2] * 3, [2] * 3)
        save(folder / f"masks/BraTS20_Training_{number:03d}_seg.nii.gz", labels.astype(np.uint8), np.diag([2, 2, 2, 1]))
        days = round(6000 / radius * random.lognormal(0, 0.05))
        outcome = {0: f"ALIVE ({days // 2} days later)", 40: "NA"}.get(number, days)
        lines.append(f"BraTS20_Training_{number if number < 41 else 99:03d},{random.uniform(40, 80):.3f},{outcome},GTR")
    (folder / "table.csv").write_text("\n".join(lines))
    return folder


def test_the_model_is_scored_beside_age_and_applies_to_new_patients(cohort, tmp_path):
    result = run("survival", cohort / "masks", cohort / "table.csv", "--output_dir", "out")
    assert result.returncode == 0, result.stderr
    for text in ("40 patients, 1 of them censored", "no survival time: BraTS20_Training_040", "Age alone"):
        assert text in result.stdout
    assert "no mask: BraTS20_Training_099" in result.stdout and "no row: BraTS20_Training_041" in result.stdout
    scores = {(row["model"], row["metric"]): float(row["mean"]) for row in table(tmp_path / "out/summary.csv")}
    assert scores["model", "concordance"] > 0.85 and scores["age_alone", "concordance"] < 0.65
    assert "Training" not in (tmp_path / "out/model.json").read_text()
    (tmp_path / "new.csv").write_text("id;age\nBraTS20_Training_041;61,5\n")
    (new,) = (
        row for row in brainbundles.survival(cohort / "masks", "new.csv", model="out").cases if row["status"] == "ok"
    )
    assert new["predicted_days"] == pytest.approx(6000 / (new["wt_ml"] * 750 / np.pi) ** (1 / 3), rel=0.2)


def test_a_stored_model_keeps_its_meaning(tmp_path):
    stored = {"format": 1, "kind": "survival", "features": ["age", "wt_ml"], "weights": [-0.02, -0.5], "bias": 9}
    (tmp_path / "model.json").write_text(json.dumps(stored))
    days = SurvivalModel.read(tmp_path / "model.json").days([{"age": 50, "wt_ml": 99}])
    assert days == pytest.approx([np.exp(8) / 10])


def test_censoring_does_not_shorten_the_estimate():
    random = np.random.default_rng(0)
    ages, last_seen = random.uniform(30, 80, 2000), random.uniform(50, 900, 2000)
    days = np.exp(7.5 - 0.03 * ages + random.normal(0, 0.6, 2000))
    rows = [
        {"age": a, "days": min(d, seen), "died": d <= seen} for a, d, seen in zip(ages, days, last_seen, strict=True)
    ]
    assert SurvivalModel.fit(rows, ["age"]).days([{"age": 40}, {"age": 70}]) == pytest.approx(
        np.exp([6.3, 5.4]), rel=0.06
    )


def test_scores_by_hand():
    predicted, days = np.array([100.0, 500, 400, 600, 200]), np.array([150.0, 320, 700, 500, 100])
    scores = SurvivalScores(predicted, days, np.array([1, 1, 1, 0, 0], bool))(np.ones(5))
    assert scores == pytest.approx(
        {
            "accuracy": 2 / 4,
            "concordance": 4 / 5,
            "spearman": stats.spearmanr(predicted[:3], days[:3]).statistic,
            "median_error_days": 180,
            "mean_squared_error": (50**2 + 180**2 + 300**2) / 3,
        }
    )


@pytest.mark.parametrize("spacing", [(1, 1, 1), (0.5, 1, 2)])
def test_shapes_of_known_solids(spacing):
    labels = (2 * ball([20, 20, 20], spacing) + ball([16, 8, 8], spacing)).astype(np.uint8)
    features = shape_features(labels, Grid(labels.shape, np.diag([*spacing, 1])))
    expected = {"wt_ml": 33.51, "wt_sphericity": 1, "wt_elongation": 1, "et_ml": 4.289, "et_elongation": 2}
    assert {name: features[name] for name in expected} == pytest.approx(expected, rel=0.05)
    labels[:6, :6, :6], labels[-1, -1, -1] = 2, 2
    features = shape_features(labels, Grid(labels.shape, np.diag([*spacing, 1])))
    assert (features["wt_parts"], features["et_parts"]) == (2, 1)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("p,old,300,1", "the age 'old'"),
        ("p,21900,300,1", "not in years"),
        ('p,60,"1,029",1', "not a plain number"),
        ("p,60,0,1", "above 0"),
        ("p,60,300,lost", "the event 'lost'"),
        ("p,60,300,1\nP,60,301,1", "listed twice"),
    ],
)
def test_a_doubtful_row_is_named(tmp_path, row, message):
    (tmp_path / "t.csv").write_text(f"patient,age,days,event\n{row}\n")
    with pytest.raises(BundleError, match=f"row [23]: .*{message}"):
        read_outcomes(tmp_path / "t.csv", with_days=True)


@needs_sample
def test_each_releases_table_finds_the_same_patients(cohort):
    brainbundles.survival(cohort / "masks", cohort / "table.csv", "out")
    found = [
        {
            row["case"]
            for row in brainbundles.survival(SAMPLE / "brats", path, model="out").cases
            if row["status"] == "ok"
        }
        for path in (SAMPLE / "tables/BraTS2019/survival_data.csv", SAMPLE / "tables/BraTS2020/survival_info.csv")
    ]
    assert found[1] and found[1] <= found[0]
