import numpy as np
import pytest

from brainbundles.slices.heads.boosted import BoostedResNet
from brainbundles.slices.heads.calibration import Calibration, fit_temperature, probabilities, shared_out
from brainbundles.slices.heads.familiarity import Familiarity
from brainbundles.slices.heads.review import LOWEST, MAX_FLAGGED, fit_review_limit


@pytest.mark.parametrize("temperature", [0.5, 1, 3])
def test_the_true_temperature_is_recovered_from_partly_partial_labels(temperature):
    random = np.random.default_rng(0)
    logits = random.normal(0, 2, (6000, 4))
    fitting = random.multinomial(1, probabilities(logits)).astype(bool)
    fitting[:2000, 1:] = fitting[:2000, 1:].any(1, keepdims=True)
    assert fit_temperature(logits * temperature, fitting) == pytest.approx(temperature, rel=0.06)


def test_offsets_undo_a_lean_between_types_and_leave_health_alone():
    random = np.random.default_rng(0)
    logits = random.normal(0, 2, (6000, 4))
    fitting = random.multinomial(1, probabilities(logits)).astype(bool)
    leaning = Calibration(1, [0, 1, 3], [0.6, -0.6, 0])(logits)
    fitted = Calibration.fit(leaning, fitting, [0, 1, 3], np.ones(6000))
    assert fitted.offsets == pytest.approx([-0.6, 0.6, 0], abs=0.1)
    assert probabilities(fitted(leaning))[:, 2] == pytest.approx(probabilities(leaning, fitted.temperature)[:, 2])


def test_a_few_right_answers_do_not_make_a_model_certain():
    assert fit_temperature(2 * np.eye(4), np.eye(4, dtype=bool)) > 0.7


def test_new_scans_stay_familiar_and_other_pictures_do_not():
    random = np.random.default_rng(0)
    mixing = random.normal(size=(8, 30))

    def scans(count):
        return random.normal(size=(count, 8)) @ mixing + random.normal(0, 0.3, (count, 30))

    head = Familiarity.fit(scans(1000), random.normal(0, 2, (500, 30)), scans(300))
    assert np.mean(head.oddness(scans(1000)) > head.limit) < 0.02
    assert all(head.oddness(random.uniform(-4, 4, (200, 30))) > head.limit)


@pytest.mark.parametrize(("wrong", "flagged"), [(0, 0), (5, 4), (60, MAX_FLAGGED * 100)])
def test_the_limit_of_review_flags_just_enough_and_never_too_many(wrong, flagged):
    confidence = np.linspace(0.6, 0.99, 100)
    fitting = np.eye(2, dtype=bool)[(np.arange(100) < wrong).astype(int)]
    limit = fit_review_limit(np.column_stack([confidence, 1 - confidence])[::-1], fitting[::-1])
    assert np.sum(confidence < limit) == flagged and limit >= LOWEST


def test_a_head_for_types_leaves_the_chance_of_a_tumour_as_it_is():
    logits = shared_out(np.log([[0.1, 0.1, 0.6, 0.2]]), [0, 1, 3], np.log([[5.0, 3.0, 2.0]]))
    assert probabilities(logits)[0] == pytest.approx([0.2, 0.12, 0.6, 0.08])


@pytest.mark.parametrize(
    ("classes", "columns"), [(["a", "notumor", "z"], [0, 2]), (["notumor", "tumor"], [0, 1]), (["a", "b"], [0, 1])]
)
def test_a_head_keeps_to_the_types_only_where_there_are_several(classes, columns):
    assert BoostedResNet(types_only=True).columns(classes) == columns
    assert BoostedResNet().columns(classes) == list(range(len(classes)))
