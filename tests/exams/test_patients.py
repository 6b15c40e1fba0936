import numpy as np
import pytest
from scipy import ndimage

from brainbundles.exams.patients import Fingerprint, SeenPatients, group_patients
from brainbundles.exams.phantoms import make_phantom
from brainbundles.exams.reading.layouts import find_exams
from brainbundles.exams.transforms.crop import CropBraind
from brainbundles.exams.transforms.load import LoadExamd
from brainbundles.exams.transforms.prepare import NormalizeExamd
from tests.support import SAMPLE, needs_sample


def prepared(folder):
    return NormalizeExamd()(CropBraind()(LoadExamd()({"exam": find_exams(folder)[0]})))["image"].numpy()


def test_copies_are_grouped_and_strangers_are_not():
    images = [make_phantom(seed, 2)[0].astype(np.float32) for seed in range(4)]
    padded = np.pad(images[0] * 7.5, [(0, 0), (9, 0), (0, 4), (2, 2)])
    coarser = images[1][..., ::2]
    flair_alone = images[2] * np.reshape([0, 0, 0, 1], (4, 1, 1, 1))
    fingerprints = [Fingerprint.of(image, "") for image in (*images, padded, coarser, flair_alone)]
    assert group_patients(list("abcdefg"), fingerprints) == list("abcdabc")


def test_names_and_fingerprints_chain():
    first, second = (Fingerprint.of(make_phantom(seed, 4)[0], "") for seed in range(2))
    assert group_patients(["a", "a", "b", "c"], [first, second, second, None]) == ["a", "a", "a", "c"]


def test_stored_fingerprints_hold_no_name_and_match_a_later_visit(tmp_path):
    first, second = (make_phantom(seed, 4)[0] for seed in range(2))
    SeenPatients(val=(Fingerprint.of(first, "BraTS2021_00042"),)).write(tmp_path / "seen.json")
    assert "00042" not in (tmp_path / "seen.json").read_text()
    seen = SeenPatients.read(tmp_path / "seen.json")
    assert seen.role(Fingerprint.of(first, "renamed")) == "val"
    assert seen.role(Fingerprint.of(second, "BraTS-GLI-00042-001")) == "val"
    assert seen.role(Fingerprint.of(second, "BraTS-GLI-00043-000")) is None


@needs_sample
@pytest.mark.parametrize("change", ["release", "registration", "thickness"])
def test_a_real_patient_is_recognised(change):
    image = prepared(SAMPLE / "brats/test/BraTS2021_00009")
    if change == "release":
        copy = prepared(SAMPLE / "releases/BraTS2023-GLI")
    elif change == "registration":
        copy = np.stack([ndimage.rotate(volume, 2, order=0) for volume in image])
    else:
        copy = image[:, ::5]
    other = prepared(SAMPLE / "brats/test/BraTS2021_00000")
    assert group_patients(list("abc"), [Fingerprint.of(each, "") for each in (image, copy, other)]) == list("aac")
