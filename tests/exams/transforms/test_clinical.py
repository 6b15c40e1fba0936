"""Registration, brain extraction and the check of the sequences."""

import itertools

import nibabel as nib
import numpy as np
import pytest
from nibabel.affines import apply_affine, from_matvec
from scipy import ndimage
from scipy.spatial.transform import Rotation

import brainbundles
from brainbundles.engines.pipeline import Pipeline
from brainbundles.exams.grid import Grid
from brainbundles.exams.phantoms import make_phantom
from brainbundles.exams.reading.layouts import find_exams
from brainbundles.exams.task import SEQUENCES
from brainbundles.exams.transforms.registration import GOOD_AGREEMENT, Scan, register
from brainbundles.exams.transforms.sequence_check import CheckSequencesd
from brainbundles.exams.transforms.survey import survey
from scripts.benchmarks.degrade import degrade
from tests.browser import Page, needs_chromium
from tests.support import SAMPLE, needs_sample, save, save_exam, voxels

EXAM = SAMPLE / "brats/val/Brats18_CBICA_APZ_1"


@pytest.mark.parametrize("seed", range(4))
def test_a_known_motion_is_undone(seed):
    images, _, grid = make_phantom(seed, spacing=2)
    random = np.random.default_rng(seed)
    turn = Rotation.from_euler("xyz", random.uniform(-10, 10, 3), degrees=True).as_matrix()
    wrong = Grid(grid.shape, from_matvec(turn, random.uniform(-12, 12, 3) + 400 * (seed == 3)) @ grid.affine)
    result = register(Scan.of(images[1], grid, 0), Scan.of(images[2], wrong, 0), wrong)
    points = np.argwhere(images[1])[::500]
    errors = apply_affine(result.grid.affine, points) - apply_affine(grid.affine, points)
    assert np.linalg.norm(errors, axis=1).max() < 1 and result.agreement > GOOD_AGREEMENT


def test_what_cannot_be_registered_or_is_no_brain_is_refused_and_the_rest_is_done(tmp_path):
    images, _, grid = make_phantom(0, spacing=2)
    noise = np.random.default_rng(0).integers(100, 900, grid.shape) * (images[0] > 0)
    for name, flair in {"noise": noise, "slab": images[3][..., 25:45], "moved": images[3]}.items():
        save_exam(tmp_path / "in" / name, images[:3], grid.affine)
        save(tmp_path / "in" / name / f"{name}-t2f.nii.gz", flair.astype(np.int16), grid.affine + np.eye(4, k=3) * 5)
    save_exam(tmp_path / "in/ct", [np.where(images[0], images[0] // 20, -1000).astype(np.int16)], grid.affine)
    rows = {row["case"]: row for row in brainbundles.predict("in", allow_missing=True)}
    assert rows["moved"]["status"] == "ok" and rows["moved"]["wt_ml"] > 30
    assert "cannot be registered to the T1c" in rows["noise"]["message"]
    assert rows["slab"]["status"] == "failed" and "a CT scan" in rows["ct"]["message"]


def test_a_limb_or_a_ball_is_no_brain(tmp_path):
    random = np.random.default_rng(0)
    x, y, z = np.indices((96, 96, 80)) - 48
    limb = np.select(
        [np.hypot(x, y + 5) < 7, np.hypot(x, y + 5) < 10, np.hypot(x, y) < 28, np.hypot(x, y) < 34],
        [900, 30, 350, 1000],
    )
    for name, shape in {"limb": limb, "ball": 600 * (x**2 + y**2 + (z + 8) ** 2 < 38**2)}.items():
        save(tmp_path / f"in/{name}/t1.nii", np.abs(shape + random.normal(0, 20, x.shape)), np.diag([2, 2, 2, 1]))
    messages = [row["message"] for row in brainbundles.predict("in", allow_missing=True)]
    assert len(messages) == 2 and all("not a scan of a whole brain" in message for message in messages)


@needs_sample
def test_no_other_order_of_the_sequences_passes():
    item = Pipeline("sasnet").preprocessing({"exam": find_exams(SAMPLE / "brats/train/BraTS2021_00002")[0]})
    assert not item["doubts"]
    for order in [*itertools.islice(itertools.permutations(range(4)), 1, None), (0, 0, 2, 3)]:
        assert (
            "mixed up" in CheckSequencesd()(item | {"normalized": item["normalized"][list(order)]})["doubts"][0].message
        ), order
    alone = item["image"][[2, 2, 2, 2]] * item["image"].new_tensor([1, 0, 0, 0]).view(4, 1, 1, 1)
    assert "its T1 looks like a T2" in CheckSequencesd()(item | {"normalized": alone.numpy()})["doubts"][0].message


@needs_sample
def test_thick_moved_slices_cost_little_and_can_be_trained_on(tmp_path):
    degrade(find_exams(EXAM)[0], tmp_path / "in/exam", seed=0)
    whole, thick = (brainbundles.evaluate("sasnet", path, split="val").summary for path in (EXAM, "in"))
    assert thick["dice_mean"].mean > whole["dice_mean"].mean - 0.06
    settings = {"epochs": 1, "steps_per_epoch": 1, "widths": [8, 8, 8], "patch_size": [16] * 3}
    assert np.isfinite(brainbundles.train("sasnet", "in", **settings).history[0]["loss"])


@needs_sample
@needs_chromium
def test_a_raw_exam_gives_a_mask_on_its_tumour_and_a_report(tmp_path):
    (row,) = brainbundles.predict(SAMPLE / "clinical", "sasnet", "out")
    assert (row["status"], row["lesions"]) == ("ok", 1) and 15 < row["wt_ml"] < 45
    t1c, mask = nib.load(next(SAMPLE.glob("clinical/*/*t1c.nii.gz"))), voxels(tmp_path / "out" / row["mask"])
    assert np.allclose(nib.load(tmp_path / "out" / row["mask"]).affine, t1c.affine) and mask.shape == t1c.shape
    scan, around = t1c.get_fdata(), ndimage.binary_dilation(mask, np.ones((9, 9, 1))) & (mask == 0)
    assert np.median(scan[mask == 3]) > 1.1 * np.median(scan[around])
    right, front, _ = apply_affine(t1c.affine, np.argwhere(mask).mean(0)) - apply_affine(
        t1c.affine, np.array(mask.shape) / 2
    )
    assert right > 20 and front > 10  # the right frontal lobe
    page = Page(tmp_path / "out" / row["report"])
    assert page.self_contained and page.count("image") == 4 + 2 * 6 + len(SEQUENCES) + 3 * 3 + 6
    assert all(
        words in page.text for words in ("1 lesion found", "right frontal", "Registration of the FLAIR", "Brain mask")
    )


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 0, 1)])
def test_a_small_head_with_blank_air_has_a_skull_and_a_brain_of_its_size_has_none(order):
    radius = np.linalg.norm(np.moveaxis(np.indices((96, 96, 96)) - 47.5, 0, -1) * 2, axis=-1)
    grid, slab = Grid((96, 96, 96), np.diag([2.0, 2, 2, 1])), (np.abs(np.arange(96) - 47.5) < 30)[:, None, None]
    head = np.select([radius < 70, radius < 77, radius < 83], [100, 20, 150]) * slab
    assert survey(head.transpose(order), grid).skull == "it shows bone under a scalp"
    assert survey((100 * (head > 0)).transpose(order), grid).skull is None
