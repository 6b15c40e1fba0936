from pathlib import Path

import numpy as np
import pytest
import torch
from monai.transforms import Flipd
from scipy import ndimage

from brainbundles.exams.grid import Grid, bounding_box
from brainbundles.exams.reading.exam import Exam
from brainbundles.exams.task import GLIOMA, SEQUENCES, WHOLE_TUMOUR
from brainbundles.exams.tensors import located
from brainbundles.exams.transforms.checks.nodules import CheckNodulesd

SHAPE, PLACE = (61, 70, 80), np.array([25, 31, 50])
OFFSETS = np.moveaxis(np.indices(SHAPE), 0, -1) - PLACE
NODULE = np.linalg.norm(OFFSETS, axis=-1) <= 4
VESSEL = np.linalg.norm(np.cross(OFFSETS, [0.48, 0.6, 0.64]), axis=-1) <= 3


def case_with(bright, *, on_t1=False, mask=None, sequences=SEQUENCES):
    """Tissue that looks alike on the T1 and the T1c, in which `bright` enhances."""
    random, grid = np.random.default_rng(0), Grid(SHAPE, np.eye(4)[[2, 1, 0, 3]])
    tissue = ndimage.gaussian_filter(random.normal(size=SHAPE), 3)
    image = (tissue / tissue.std() + random.normal(0, 0.2, (4, *SHAPE))).astype(np.float32)
    image[SEQUENCES.index("t1c"), bright] = 4
    image[SEQUENCES.index("t1"), bright] = 4 if on_t1 else -0.3
    labels = torch.from_numpy(np.zeros(SHAPE, bool) if mask is None else mask).byte()
    return {
        "exam": Exam("p", Path("p"), {name: [] for name in sequences}),
        "task": GLIOMA,
        "grid": grid,
        "box": bounding_box(np.ones(SHAPE)),
        "image": located(torch.from_numpy(image), grid, "p"),
        "pred": located(labels[None], grid, "p"),
    }


def assert_shows_the_nodule(result):
    assert [doubt.status for doubt in result["doubts"]] == ["review"]
    assert 2 * (result["dropped"] & NODULE).sum() / (result["dropped"].sum() + NODULE.sum()) > 0.75


def test_a_nodule_that_the_mask_lacks_is_outlined_for_review():
    result = CheckNodulesd()(case_with(NODULE))
    assert_shows_the_nodule(result)
    assert not result["pred"].any()


def test_the_scale_of_the_scans_does_not_matter():
    case = case_with(NODULE)
    assert_shows_the_nodule(CheckNodulesd()(case | {"image": case["image"] / 20 + 0.4}))


def test_the_outline_lies_right_after_monai_has_flipped_the_image():
    assert_shows_the_nodule(CheckNodulesd()(Flipd("image", 2)(case_with(NODULE))))


def test_what_was_already_left_out_stays_shown():
    earlier = np.roll(NODULE, -30, 2)
    result = CheckNodulesd()(case_with(NODULE) | {"dropped": earlier})
    assert result["dropped"][earlier].all() and result["dropped"][*PLACE]


@pytest.mark.parametrize(
    "case",
    [
        lambda: case_with(np.zeros(SHAPE, bool)),
        lambda: case_with(VESSEL),
        lambda: case_with(NODULE, on_t1=True),
        lambda: case_with(NODULE, mask=NODULE),
        lambda: case_with(NODULE, sequences=("t1c", "flair")),
        lambda: case_with(NODULE) | {"task": WHOLE_TUMOUR},
        lambda: case_with(NODULE) | {"image": torch.zeros(4, *SHAPE)},
    ],
    ids=["nothing", "vessel", "bright without contrast", "in the mask", "no T1", "another task", "blank"],
)
def test_nothing_else_asks_for_a_review(case):
    assert not {"doubts", "dropped"} & CheckNodulesd()(case()).keys()
