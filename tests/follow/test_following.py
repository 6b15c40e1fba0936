import shutil

import nibabel as nib
import numpy as np
import pytest
from scipy import ndimage

import brainbundles
from brainbundles import BundleError
from brainbundles.core.outputs import ledger
from brainbundles.exams.metrics.lesion_sizes import Part
from brainbundles.follow.burden import target_diameters
from brainbundles.follow.response import Disease, respond
from tests.browser import Page, needs_chromium
from tests.lesions import motion, phantom, save_visit
from tests.support import save, save_exam, table, voxels

HERE, THERE = (30, 20, 10), (-30, -30, 10)
OEDEMA = HERE, 50, 2
HALVES = [((30, 20 + step, 10), 18, 3) for step in (-12, 12)]
# Each visit's lesions, and what follows by hand. A ball's product is its diameter squared.
COURSES = {
    "enhancing": [
        ([(HERE, 40, 3), (HERE, 24, 1)], "baseline", 1600, None),
        ([(HERE, 32, 3)], "stable", 1024, 0),  # 64%, and there is no minor response for enhancement
        (HALVES, "partial", 648, 0),
        ([(HERE, 30, 3)], "progression", 900, 0),  # far below the baseline, but 39% above the nadir
        ([OEDEMA], "complete", 0, 0),
        ([OEDEMA, (HERE, 8, 3)], "progression", 0, 1),
    ],
    "flair": [
        ([OEDEMA], "baseline", 2500, None),
        ([(HERE, 40, 2)], "minor", 1600, 0),
        ([(HERE, 30, 2), (THERE, 8, 2)], "progression", 900, 1),
        ([(HERE, 30, 2), (THERE, 8, 2)], "progression", 900, 0),
        ([], "complete", 0, 0),
    ],
}


@pytest.fixture(scope="module")
def followed(tmp_path_factory):
    folder, random = tmp_path_factory.mktemp("followed"), np.random.default_rng(0)
    lines = ["case,patient,date"]
    for patient, visits in COURSES.items():
        for number, (lesions, *_) in enumerate(visits):
            moved = motion(random.uniform(-8, 8, 3), random.uniform(-15, 15, 3))
            save_visit(folder / "in" / (case := f"{patient}{9 - number}"), *lesions, moved=moved)
            lines.append(f"{case},../<b>{patient},2031-0{number + 1}-01")
    (folder / "visits.csv").write_text("\n".join(lines))
    return brainbundles.follow(
        folder / "in", folder / "out", masks=folder / "in", visits=folder / "visits.csv"
    ), folder / "out"


def test_each_response_is_the_one_worked_out_by_hand(followed):
    (result, out), expected = followed, [visit for visits in COURSES.values() for visit in visits[1:]]
    assert [(row["response"], row["new_lesions"]) for row in result.changes] == [
        (each[1], each[3]) for each in expected
    ]
    assert [row["burden_mm2"] for row in result.changes] == pytest.approx([each[2] for each in expected], rel=0.16)
    assert [(row["basis"], row["day"]) for row in result.changes[4:6]] == [("enhancing", 151), ("flair", 31)]
    assert result.changes[5]["wt_change_percent"] == pytest.approx(100 * (0.8**3 - 1), abs=2)
    assert [(row["event"], row["earlier_lesions"]) for row in table(out / "matches.csv")] == [
        *[("matched", "1"), ("split", "1"), ("split", "1"), ("merged", "1 2"), ("matched", "1"), ("matched", "1")],
        *[("matched", "1"), ("matched", "1"), ("new", ""), ("matched", "1"), ("matched", "2")],
        *[("vanished", "1"), ("vanished", "2")],
    ]
    assert not any("2031-" in path.read_text() for pattern in ("*.csv", "*.html") for path in out.rglob(pattern))


@needs_chromium
def test_a_patients_page_shows_the_visits_side_by_side(followed):
    page = Page(followed[1] / "patients/_b_flair.html")
    assert all(words in page.text for words in ("../<b>flair", "Day 59", "Lesion 2, new at visit 3", "minor"))
    assert page.count("image") == 5 * (3 + 2) and page.count("circle") == 5 * 4 and not page.count("script")
    assert 'href="patients/_b_flair.html"' in (followed[1] / "index.html").read_text()


def test_what_cannot_be_compared_is_not_assessable(tmp_path):
    lesion = HERE, 30, 3
    for number in range(1, 7):
        save_visit(tmp_path / f"p/ses-{number}", lesion, spacing=4)
    stranger = (ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(40, 48, 38)), 1) + 2) * 300
    save(tmp_path / "p/ses-3/scan-t1c.nii", stranger * (phantom(0, 4)[0][0] > 0), phantom(0, 4)[2].affine)
    (tmp_path / "p/ses-2/scan-t1c.nii").write_text("damaged")
    save(tmp_path / "p/ses-4/scan_wt.nii", voxels(tmp_path / "p/ses-4/scan-seg.nii") // 3, phantom(0, 4)[2].affine)
    (tmp_path / "p/ses-4/scan-seg.nii").unlink()
    for path in (tmp_path / "p/ses-5").iterdir():
        nib.save(nib.load(path, mmap=False).slicer[:, :, :22], path)
    rows = brainbundles.follow("p", "out", masks="p").changes
    assert [row["response"] for row in rows] == ["not_assessable"] * 4 + ["stable"]
    causes = "is failed", "fits the baseline poorly", "does not mark enhancing", "does not cover"
    assert all(cause in row["message"] for cause, row in zip(causes, rows, strict=False))
    shutil.rmtree(tmp_path / "p/ses-1")
    assert {row["response"] for row in brainbundles.follow("p", "out", masks="p").changes} == {"not_assessable"}
    with pytest.raises(BundleError, match="no patient has two visits"):
        brainbundles.follow("p/ses-3", "other", masks="p/ses-3")


def test_a_moved_head_with_another_gain_is_stable_and_a_corrected_mask_is_used(trained, tmp_path):
    images, _, grid = phantom(0, 4)
    save_exam(tmp_path / "sub-1/ses-1", images, grid.affine)
    save_exam(tmp_path / "sub-1/ses-2", images * 3.5, motion((6, -4, 25), (60, -90, 7)) @ grid.affine)
    (row,) = brainbundles.follow("sub-1", "out", bundle=trained.bundle, runtime="torch").changes
    assert (row["patient"], row["response"], row["new_lesions"]) == ("sub-1", "stable", 0) and row["agreement"] > 0.9
    mask = nib.load(path := tmp_path / "out/masks/ses-2_mask.nii.gz")
    nib.save(nib.Nifti1Image(voxels(path).clip(0, 2), mask.affine), path)  # without the header's note
    (row,) = brainbundles.follow("sub-1", "out", bundle=trained.bundle, runtime="torch").changes
    assert (row["response"], row["et_change_percent"]) == ("complete", -100)


@pytest.mark.parametrize(
    ("burdens", "minor", "response"),
    [
        ((400, 499), False, "stable"),
        ((400, 500), False, "progression"),
        ((400, 201), False, "stable"),
        ((400, 200), False, "partial"),
        ((400, 300), True, "minor"),
        ((400, 301), True, "stable"),
        ((400, 100, 125), False, "progression"),
        ((400, 0), False, "partial"),
        ((0, 0), False, "stable"),
        ((0, 100), False, "progression"),
    ],
)
def test_the_limits_of_each_response(burdens, minor, response):
    *earlier, now = (Disease(burden, True) for burden in burdens)
    assert respond(earlier, now, minor=minor)[0] == response


def test_diameters_cross_necrosis_but_not_a_cavity():
    radius = np.hypot(*np.ix_(np.arange(-30, 31) * 0.8, np.arange(-25, 26)))[None]
    rim, spacing = Part((radius <= 20) & (radius > 17), (0, 0, 0)), (1, 0.8, 1)
    assert target_diameters(rim, radius <= 20, spacing)[:2] == pytest.approx((40, 40), abs=1.2)
    # The longest line within the rim is a tangent to the cavity.
    assert target_diameters(rim, rim.inside, spacing).long == pytest.approx(2 * (20**2 - 17**2) ** 0.5, abs=2)


@pytest.mark.parametrize(
    ("later", "responses"),
    [
        ([[(HERE, 30, 3), (THERE, 7, 2)]] * 2, ["not_assessable", "progression"]),
        ([[(HERE, 30, 3), (THERE, 7, 3)]], ["progression"]),
        ([[(HERE, 36, 3)]], ["progression"]),
        # Three balls of 21 mm have 47% more burden than one of 30 mm, and 3% more volume.
        ([[((30, 20 + step, 10), 21, 3) for step in (-24, 0, 24)]], ["not_assessable"]),
    ],
)
def test_predicted_masks_need_a_clear_sign_of_progression(later, responses, tmp_path):
    ledger.guard(tmp_path / "predicted", ["predictions.csv", "masks"])
    for number, lesions in enumerate([[(HERE, 30, 3)], *later], start=1):
        save_visit(folder := tmp_path / f"in/sub-01/ses-{number}", *lesions)
        path = tmp_path / f"predicted/masks/sub-01/ses-{number}_mask.nii.gz"
        path.parent.mkdir(parents=True, exist_ok=True)
        nib.save(nib.load(next(folder.glob("*seg*"))), path)
        ledger.adopt(path)
    shutil.copytree("predicted/masks", "checked")
    assert {row["response"] for row in brainbundles.follow("in", "given", masks="checked").changes} == {"progression"}
    changes = brainbundles.follow("in", "out", masks="predicted").changes
    assert [row["response"] for row in changes] == responses
    assert all(("Check them" in row["message"]) == (row["response"] != "progression") for row in changes)
