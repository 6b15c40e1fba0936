"""Scans that do not belong together, and headers that are wrong, never pass as `ok`."""

import nibabel as nib
import numpy as np
import pytest
import torch
from monai.transforms import Compose
from scipy import ndimage

import brainbundles
from brainbundles.core.errors import BundleError, plain_errors
from brainbundles.exams.phantoms import make_phantom
from brainbundles.exams.reading.layouts import find_exams
from brainbundles.exams.task import GLIOMA, MENINGIOMA_RT, PAEDIATRIC
from brainbundles.exams.tensors import located
from brainbundles.exams.transforms.align import AlignExamd
from brainbundles.exams.transforms.checks.coverage import CheckCoveraged
from brainbundles.exams.transforms.crop import CropBraind
from brainbundles.exams.transforms.load import LoadExamd
from brainbundles.exams.transforms.prepare import NormalizeExamd
from brainbundles.exams.transforms.sequence_check import CheckSequencesd
from tests.support import SAMPLE, needs_sample, save_exam


@pytest.fixture(scope="module", params=["phantom", pytest.param("real", marks=needs_sample)])
def sound(request):
    """Four scans with axes to the right, front and top, their tumour, their affine, and another patient's T1c."""
    if request.param == "phantom":
        images, labels, grid = make_phantom(0, spacing=2)
        other = make_phantom(1, spacing=2)[0][1][..., ::-1]  # all phantoms have the same ventricles
        return list(images), labels > 0, grid.affine, other
    ours, theirs = (
        find_exams(SAMPLE / "brats/test" / name)[0].read(with_truth=True)
        for name in ("BraTS2021_00000", "BraTS2021_00009")
    )
    arrays = [
        *(ours.images[name] for name in GLIOMA.sequences),
        ours.grid.to_standard(ours.truth),
        theirs.images["t1c"],
    ]
    *images, truth, other = (array.T[::2, ::2, ::2] for array in arrays)
    return images, truth > 0, np.diag([2.0, 2, 2, 1]), other


def prepared(folder, task=GLIOMA):
    steps = [LoadExamd(True, True, task=task), AlignExamd(), CropBraind(), NormalizeExamd(), CheckSequencesd()]
    with plain_errors():
        return Compose(steps)({"exam": find_exams(folder)[0]})


def doubts(folder, images, affine, task=GLIOMA):
    return " ".join(each.message for each in prepared(save_exam(folder, images, affine, suffix=".nii"), task)["doubts"])


def test_a_sound_exam_is_left_as_it_is(sound, tmp_path):
    case = prepared(save_exam(tmp_path / "a", sound[0], sound[2]))
    assert not case["doubts"] and "registrations" not in case


def test_another_patients_scan_or_a_flipped_one_does_not_fit(sound, tmp_path):
    (t1, t1c, t2, flair), _, affine, other = sound
    assert "fits the T1c poorly" in doubts(tmp_path / "other", [t1, other, t2, flair], affine)
    assert "FLAIR fits the T1c poorly" in doubts(tmp_path / "flipped", [t1, t1c, t2, flair[:, ::-1]], affine)


def test_a_t1_with_noise_is_no_t1c(sound, tmp_path):
    (t1, _, t2, flair), _, affine, _ = sound
    noisy = t1 + np.random.default_rng(0).normal(0, 0.03 * t1[t1 > 0].mean(), t1.shape) * (t1 > 0)
    assert "shows no contrast agent" in doubts(tmp_path / "a", [t1, noisy, t2, flair], affine)


def test_scans_that_lie_apart_on_one_grid_are_registered(sound, tmp_path):
    (t1, t1c, t2, flair), _, affine, _ = sound
    right = prepared(save_exam(tmp_path / "right", np.roll(sound[0], 5, 1), affine))
    case = prepared(save_exam(tmp_path / "shifted", [t1, np.roll(t1c, 5, 0), t2, flair], affine))
    assert {each.status for each in case["doubts"]} == {"review"} and "registered" in case["doubts"][0].message
    assert [each.shift_mm for each in case["registrations"].values()] == pytest.approx([10] * 3, abs=1.5)
    common = tuple(
        slice(max(a.start, b.start), min(a.stop, b.stop)) for a, b in zip(case["box"], right["box"], strict=True)
    )
    mended, true = (
        each["normalized"][3][
            tuple(slice(c.start - b.start, c.stop - b.start) for c, b in zip(common, each["box"], strict=True))
        ]
        for each in (case, right)
    )
    inner = ndimage.binary_erosion(true != 0, iterations=3)
    assert np.corrcoef(mended[inner], true[inner])[0, 1] > 0.85


@pytest.mark.parametrize(
    ("short", "words"), [([], None), ([1], "T1c does not cover the tumour"), (range(4), "ends within the tumour")]
)
def test_a_scan_must_not_stop_in_the_tumour(sound, tmp_path, short, words):
    images, tumour, affine, _ = sound
    below = np.arange(tumour.shape[2]) < ndimage.center_of_mass(tumour)[2]
    case = prepared(save_exam(tmp_path / "a", [x * below if i in short else x for i, x in enumerate(images)], affine))
    assert ("T1c lacks" in str(case["doubts"])) == (short == [1])
    labels = torch.from_numpy(case["grid"].to_standard(tumour)[case["box"]].astype(np.uint8))
    pred = located(labels[None], case["grid"].standard.cropped(case["box"]), "a")
    found = CheckCoveraged()(case | {"pred": pred, "doubts": []})["doubts"]
    assert [words in each.message for each in found] == [True] * bool(words)


def test_a_wrong_spacing_gives_no_brains_shape(sound, tmp_path):
    images, _, affine, _ = sound
    assert "not a brain's shape" in doubts(tmp_path / "slices", [x[..., ::2] for x in images], affine)
    box = ndimage.find_objects((images[0] > 0).astype(int))[0]
    cubes = [ndimage.zoom(x[box], 64 / np.array(x[box].shape), order=0) for x in images]
    assert "not a brain's shape" in doubts(tmp_path / "cube", cubes, affine)


def test_a_child_may_have_a_smaller_brain(phantom, tmp_path):
    images, small = phantom[0][:4], phantom[1] @ np.diag([0.78, 0.78, 0.78, 1])
    assert "not a brain's shape" in doubts(tmp_path / "a", images, small)
    assert "not a brain's shape" not in doubts(tmp_path / "a", images, small, PAEDIATRIC)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (np.diag([1.2, 1.2, 1, 1]), "voxels of 4.8x4.8x4, and its qform of 4x4x4"),
        (np.diag([-1, 1, 1, 1]), "axes LAS, and its qform RAS"),
        (np.eye(4) + 9 * np.eye(4, k=3), None),
    ],
)
def test_a_header_must_not_contradict_itself(phantom, tmp_path, change, words):
    image = nib.Nifti1Image(phantom[0][3], None)
    image.set_qform(phantom[1], code=1)
    image.set_sform(change @ phantom[1], code=1)
    nib.save(image, tmp_path / "a_flair.nii")
    found = prepared(tmp_path)["doubts"]
    assert words in found[0].message if words else not found


@pytest.mark.parametrize("shading", [0, 400])
@pytest.mark.parametrize("task", [GLIOMA, MENINGIOMA_RT], ids=["stripped", "kept"])
def test_a_bottle_is_refused(tmp_path, task, shading):
    x, y, z = np.indices((80, 80, 90)) - 40
    water = 600 + shading * np.cos(np.sqrt(x**2 + y**2 + z**2) / 30) + np.random.default_rng(0).normal(0, 5, x.shape)
    save_exam(tmp_path / "a", [water * ((np.hypot(x, y) < 33) & (abs(z) < 36))], np.diag([2, 2, 2, 1]), ["_t1c"])
    with pytest.raises(BundleError, match="not a scan of a brain"):
        prepared(tmp_path / "a", task)


def test_the_bundle_sees_a_flair_that_ends_in_the_tumour(trained, phantom, tmp_path):
    (*images, flair, labels), affine = phantom
    below = np.arange(labels.shape[2]) < ndimage.center_of_mass(labels)[2] + 2
    (row,) = brainbundles.predict(save_exam(tmp_path / "a", [*images, flair * below], affine), trained.bundle)
    assert row["status"] != "ok" and "FLAIR does not cover the tumour" in row["message"]
