import numpy as np
import pytest
import torch
from torch.nn import functional

import brainbundles
from brainbundles import BundleError
from brainbundles.core.tables import write_table
from brainbundles.slices.phantoms import write_slice_phantoms
from brainbundles.slices.training.loss import LocatingLoss
from brainbundles.slices.training.teacher import Teacher
from tests.support import SMALL, table

CLASSES = ["glioma", "meningioma", "notumor", "pituitary"]


def test_a_teacher_labels_unlabelled_slices_and_passes_on_what_it_has_seen(classifier, slice_phantoms, tmp_path):
    write_slice_phantoms(tmp_path / "new", 15, seed=700)
    files = [path for path in sorted(tmp_path.glob("new/*/*.png")) if "mask" not in path.name]
    # The four labels that name the classes are all wrong, so only the teacher knows better.
    labels = {index * 15: name for index, name in enumerate(reversed(CLASSES))}
    rows = [{"file": path, "label": labels.get(index), "split": "train"} for index, path in enumerate(files)]
    write_table(tmp_path / "slices.csv", ["file", "label", "split"], rows)
    settings = SMALL | {"epochs": 1, "steps_per_epoch": 70, "batch_size": 12, "val_fraction": 0, "test_fraction": 0}
    student = brainbundles.train("saetcn", "slices.csv", teacher=classifier.output_dir, **settings)
    scores = brainbundles.evaluate(student.bundle, slice_phantoms, runtime="torch")
    unseen = {row["file"][:-4] for row in table(classifier.output_dir / "split.csv") if row["split"] == "test"}
    assert {row["case"] for row in scores.scored} == unseen
    assert scores.summary["accuracy"].mean > 0.7
    assert str(classifier.output_dir) not in (student.bundle / "configs/train.json").read_text()


def test_a_teacher_can_keep_to_the_slices_without_a_class(classifier):
    teacher, images = Teacher(classifier.bundle, CLASSES, "head", everywhere=False), torch.rand(2, 1, 48, 48)
    logits, labels = torch.zeros(2, 4, requires_grad=True), torch.tensor([[1, 0, 0, 0], [1, 1, 0, 1]]).bool()
    teacher(images, logits, labels, "float32").backward()
    assert logits.grad.any(1).tolist() == [False, True]


@pytest.mark.parametrize(("classes", "frame"), [(CLASSES[:3], "head"), (CLASSES, "whole")])
def test_a_teacher_that_does_not_fit_is_refused(classifier, classes, frame):
    with pytest.raises(BundleError, match=r"same classes|in the frame 'whole'"):
        Teacher(classifier.bundle, classes, frame)


@pytest.mark.parametrize("cells", [(4, 8), (5, 7)])
def test_a_maps_target_is_the_share_of_each_cell_that_the_mask_covers(cells):
    mask = torch.tensor(np.random.default_rng(0).random((2, 1, 16, 24)), dtype=torch.float32)
    logits = functional.adaptive_avg_pool2d(mask, cells).logit().requires_grad_()
    LocatingLoss(full=1.0)(logits, mask).backward()
    assert logits.grad.abs().max() < 1e-6
