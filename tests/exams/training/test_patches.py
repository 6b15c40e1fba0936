import numpy as np
import pytest
import torch

from brainbundles.exams.phantoms import make_phantom
from brainbundles.exams.task import GLIOMA
from brainbundles.exams.training import augment, lesions
from brainbundles.exams.training.exam_set import OPEN_EXAMS, LoadPreparedd
from brainbundles.exams.training.patches import RandPatchd, patch_centres
from brainbundles.exams.training.targets import LabelsToRegionsd


def glioma(**fields):
    return {"case": "p", "task": GLIOMA, "known": np.ones(3, bool), **fields}


def patch():
    images, labels, _ = make_phantom(0, 4)
    brain = images[0] > 0
    image = np.stack([(volume - volume[brain].mean()) / volume[brain].std() * brain for volume in images])
    return glioma(image=torch.from_numpy(image).float(), label=torch.from_numpy(labels)[None])


@pytest.mark.parametrize("size", [[16, 16, 16], [64, 24, 32], [32, 32], [64, 48]])
@pytest.mark.parametrize("warp", [0.0, 1.0])
def test_image_and_label_move_together(size, warp):
    label = patch()["label"].numpy()
    image = np.concatenate([label > 0, np.ones_like(label)]).astype(np.float16)
    exam = glioma() | {"image": image, "label": label, "centres": patch_centres(image, label)}
    cut = RandPatchd(size, axes=[0, 1, 2] if len(size) == 2 else [], tumour_prob=1, warp_prob=warp).set_random_state(0)
    for _ in range(20):
        result = cut(exam)
        assert (result["image"].shape, result["label"].shape) == ((2, *size), (1, *size))
        drawn, tumour = result["image"][0], result["label"][0] > 0
        assert tumour.any()
        assert drawn[tumour].min() >= 1 / 8 and drawn[~tumour].max() <= 7 / 8  # the nearest of 8 neighbours


@pytest.mark.parametrize("kind", [augment.RandCoilBiasd, augment.RandContrastd])
def test_intensity_changes_leave_background_and_label_alone(kind):
    before, after = patch(), kind(prob=1).set_random_state(0)(patch())
    assert torch.equal(after["image"] == 0, before["image"] == 0)
    assert torch.equal(after["label"], before["label"])
    assert 0.03 < (after["image"] - before["image"]).std() < 0.6


@pytest.mark.parametrize("seed", range(5))
def test_thick_slices_blur_without_shifting(seed):
    ramp = sum(torch.meshgrid(*[torch.arange(30.0)] * 2, indexing="ij")).repeat(4, 1, 1)
    label = torch.zeros(1, 30, 30)
    blurred = augment.RandThickSlicesd(1).set_random_state(seed)({"image": ramp.clone(), "label": label})["image"]
    torch.testing.assert_close(blurred[:, 9:-9, 9:-9], ramp[:, 9:-9, 9:-9])
    noise = torch.randn(4, 30, 30, generator=torch.Generator().manual_seed(seed))
    assert augment.RandThickSlicesd(1).set_random_state(seed)({"image": noise, "label": label})["image"].std() < 0.93


def test_misalignment_is_slight_and_spares_the_t1c():
    image = torch.zeros(4, 9, 9)
    image[:, 4, 4] = 1
    augment.RandMisalignd(1).set_random_state(0)(glioma(image=image, label=torch.zeros(1, 9, 9)))
    shifts = image.sum(2) @ torch.arange(-4.0, 5)
    assert image[1, 4, 4] == 1
    assert all(0 < abs(shift) <= 1.5 for shift in shifts[[0, 2, 3]])


def test_every_incomplete_exam_occurs_and_none_without_t1c_teaches_a_core():
    drop, seen = augment.RandDropSequencesd(1).set_random_state(0), set()
    for _ in range(300):
        result = LabelsToRegionsd()(
            drop(glioma(image=torch.ones(4, 4), label=torch.arange(4, dtype=torch.uint8)[None]))
        )
        kept = tuple(result["image"][:, 0].tolist())
        seen.add(kept)
        assert result["label"].tolist() == [[0, 1, 1, 1], [0, 1, 0, 1], [0, 0, 0, 1]]
        assert result["known"].tolist() == [True, bool(kept[1]), bool(kept[1])]
    assert len(seen) == 14 and (0, 0, 0, 0) not in seen


def test_unenhancing_darkens_the_rim_and_keeps_the_core():
    before, after = patch(), augment.RandUnenhanced(1)(patch())
    rim = before["label"][0] == 3
    assert before["image"][1][rim].mean() > 1 > 0 > after["image"][1][rim].mean()
    assert torch.equal(after["label"], torch.where(rim, 1, before["label"]))


@pytest.mark.parametrize("axis", range(3))
def test_a_warped_slice_is_turned_and_zoomed_within_its_plane(axis):
    image = np.indices((60, 60, 60)).astype(np.float32)
    exam = glioma() | {"image": image, "label": np.ones_like(image[:1], np.uint8), "centres": {1: [np.full(3, 30)]}}
    cut = RandPatchd([8, 12], axes=[axis], flip_prob=0, warp_prob=1).set_random_state(axis)
    for _ in range(10):
        places = cut(exam)["image"]
        steps = torch.stack([places.diff(dim=side).mean((1, 2)) for side in (1, 2)])
        zoom = steps[0].norm()
        torch.testing.assert_close(steps @ steps.T, torch.eye(2) * zoom**2, atol=1e-3, rtol=0)
        assert places[axis].std() < 1e-4 and 1 / 1.35 <= zoom <= 1.35
        assert (steps[:, np.delete(range(3), axis)].diagonal() / zoom > np.cos(np.radians(25))).all()


@pytest.mark.parametrize("next_step", [RandPatchd([8, 8, 8]), None])
def test_exams_stay_open_up_to_a_limit_and_only_for_a_step_that_leaves_them_alone(tmp_path, next_step):
    load, exams = LoadPreparedd(next_step), []
    for number in range(OPEN_EXAMS + 1):
        np.save(path := tmp_path / f"{number}.npy", [number])
        exams.append({"image": path, "label": path})
    first, second = ([load(exam)["image"] for exam in exams] for _ in range(2))
    assert [int(array[0]) for array in second] == list(range(len(exams)))
    assert sum(a is b for a, b in zip(first, second, strict=True)) == (OPEN_EXAMS if next_step else 0)


def bright_tumour(sides):
    """An even brain whose tumour is 5 in every sequence, in one corner."""
    image, label = torch.ones(4, *sides), torch.zeros(1, *sides, dtype=torch.uint8)
    corner = (slice(None), *[slice(0, 24)] * len(sides))
    image[corner], label[corner] = 5, 3
    return glioma(image=image, label=label)


@pytest.mark.parametrize("sides", [(56, 56, 56), (96, 96)])
@pytest.mark.parametrize("seed", range(3))
def test_a_satellite_is_labelled_where_it_is_painted_and_a_plaque_is_not(sides, seed):
    before = bright_tumour(sides)
    after = lesions.RandSatellited(1).set_random_state(seed)(bright_tumour(sides))
    assert torch.equal(after["image"][0] > 3, after["label"][0] == 3)
    assert 8 ** len(sides) <= (after["label"] != before["label"]).sum() <= 20 ** len(sides)
    after = lesions.RandPlaquesd(1).set_random_state(seed)(bright_tumour(sides))
    change = after["image"] - before["image"]
    assert torch.equal(after["label"], before["label"]) and not change[:, before["label"][0] > 0].any()
    assert change[3].max() > 1 and change[0].max() == 0 > change[0].min()
