from pathlib import Path

import numpy as np
import pytest
import torch

from brainbundles.exams.grid import Grid, bounding_box
from brainbundles.exams.reading.exam import Exam
from brainbundles.exams.task import GLIOMA
from brainbundles.exams.transforms.postprocess import DropSpecksd


def cleaned(*lesions):
    """Each lesion is a cube: its side in mm, its label and its logit. Returns the label that each ends with."""
    labels, logits = np.zeros((20 * len(lesions), 20, 20), np.uint8), np.full((3, 20 * len(lesions), 20, 20), -9.0)
    for number, (side, label, logit) in enumerate(lesions):
        box = np.s_[20 * number : 20 * number + side, :side, :side]
        labels[box], logits[:, *box] = label, logit
    drop = DropSpecksd(min_ml=(0.1, 0.15, 0.3), min_confidence=0.8)
    grid = Grid(labels.shape, np.eye(4)[[2, 1, 0, 3]])
    case = {"exam": Exam("p", Path()), "task": GLIOMA, "grid": grid, "box": bounding_box(np.ones_like(labels))}
    return drop(case | {"pred": torch.from_numpy(labels)[None], "logits": logits})["pred"][0, ::20, 0, 0].tolist()


@pytest.mark.parametrize(
    ("lesions", "expected"),
    [
        ([(15, 2, 5), (7, 3, 5), (5, 2, 5)], [2, 3, 2]),  # multifocal disease stays
        ([(15, 2, 5), (4, 2, 9), (10, 2, 0.5)], [2, 0, 0]),
        ([(11, 2, 0.3), (10, 2, 0.5), (4, 2, 9)], [2, 0, 0]),  # a faint tumour is not erased
        ([(15, 2, 5), (6, 3, 5), (5, 3, 5)], [2, 1, 2]),
        ([(4, 2, 9)], [0]),
        ([(0, 0, 0)], [0]),
    ],
)
def test_drop_specks(lesions, expected):
    assert cleaned(*lesions) == expected
