import pytest
import torch

from brainbundles.exams.training.validation import RegionDice


def exam(pred, label, known=(True, True, True)):
    return {"pred": torch.tensor([pred] * 3) - 0.5, "label": torch.tensor([label] * 3), "known": known}


def test_unknown_regions_and_tumour_free_exams_do_not_choose_the_checkpoint():
    metric = RegionDice()
    metric.update(exam([1, 0], [0, 0]))
    assert metric.compute()["dice_mean"] == 0
    metric.update(exam([1, 1], [1, 1]))
    metric.update(exam([1, 0], [1, 1], known=(True, False, False)))
    expected = {"dice_wt": 5 / 6, "dice_tc": 1, "dice_et": 1, "dice_mean": 5 / 6, "cases": 2}
    assert metric.compute() == pytest.approx(expected)
