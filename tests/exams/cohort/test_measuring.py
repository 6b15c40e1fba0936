import nibabel as nib
import numpy as np
import pytest

import brainbundles
from brainbundles import BundleError
from brainbundles.engines.case import Doubt
from brainbundles.exams.case import doubted
from brainbundles.exams.reading.masks import Mask, write_mask
from brainbundles.exams.reading.schemes import task_scheme
from brainbundles.exams.task import own_task
from brainbundles.exams.transforms.postprocess import RestoreGridd
from tests.lesions import balls, phantom, save_visit
from tests.support import AXIS_ORDERS, save, save_exam, table, voxels

MODELS_OWN = ("mask", "expected_dice", "confidence")


def measured(path):
    return [{name: cell for name, cell in row.items() if name not in MODELS_OWN} for row in table(path)]


def test_predicted_masks_measure_as_they_did_and_shards_fill_one_table(trained, phantoms, tmp_path):
    for shard in (1, 0):
        brainbundles.predict(phantoms, trained.bundle, "out", shard=shard, shards=2, runtime="torch")
        assert ("4 to come" in (tmp_path / "out/index.html").read_text()) == bool(shard)
    brainbundles.measure(phantoms, "again", masks="out")
    for name in ("lesions.csv", "predictions.csv"):
        assert measured(tmp_path / "again" / name) == measured(tmp_path / "out" / name)
    lesions = table(tmp_path / "out/lesions.csv")
    assert len({row["case"] for row in lesions}) == 8 and all(0.5 < float(row["confidence"]) <= 1 for row in lesions)
    brainbundles.predict(phantoms, trained.bundle, "out", runtime="torch")
    assert table(tmp_path / "out/lesions.csv") == lesions


def test_a_predicted_mask_stays_doubtful_until_it_is_corrected(trained, tmp_path, monkeypatch):
    save_exam(tmp_path / "p", phantom(0, 4)[0], phantom(0, 4)[2].affine)
    restore, doubt = RestoreGridd.__call__, Doubt("review", "Unsure.")
    monkeypatch.setattr(RestoreGridd, "__call__", lambda self, case: doubted(restore(self, case), doubt))
    (row,) = brainbundles.predict("p", trained.bundle, "out", runtime="torch")
    assert brainbundles.measure("p", "again", masks="out/masks")[0]["message"] == row["message"] == "Unsure."
    mask = nib.load(path := tmp_path / "out" / row["mask"])
    nib.save(nib.Nifti1Image(voxels(path).clip(0, 2), mask.affine, mask.header), path)
    assert brainbundles.measure("p", "again", masks="out/masks")[0]["status"] == "ok"


def test_balls_have_their_sizes_and_places_even_outside_the_brain(tmp_path):
    save_visit(tmp_path / "p", ((30, 40, 20), 40, 2), ((30, 40, 20), 20, 3), ((-70, 0, 0), 12, 1))
    (row,) = brainbundles.measure("p", "out")
    large, small = table(tmp_path / "out/lesions.csv")
    expected = {"wt_ml": 33.5, "et_ml": 4.2, "long_mm": 40, "et_short_mm": 20, "x_mm": 30, "y_mm": 40, "z_mm": 20}
    assert {name: float(large[name]) for name in expected} == pytest.approx(expected, abs=2)  # a voxel
    assert (large["side"], large["lobe"], small["side"], small["et_long_mm"]) == ("right", "frontal", "left", "")
    assert float(small["tc_ml"]) == (voxels("p/scan-seg.nii") == 1).sum() / 125
    assert (row["status"], row["lesions"]) == ("ok", 2)
    assert row["brain_ml"] == pytest.approx(np.count_nonzero(phantom(0, 2)[0][0]) * 0.008, rel=0.01)


def test_a_mask_keeps_its_own_task_and_may_lie_on_any_scan(tmp_path):
    (images, _, grid), fine = phantom(0, 4), phantom(0, 2)
    task = own_task({name: [value] for value, name in enumerate(["<i>a", "b", "c", "d", "e"], start=1)})[0]
    for case in ("own", "other_grid", "off_grid", "none"):
        save_exam(tmp_path / "in" / case, images[1:2], grid.affine, ["-t1c"])
    write_mask(
        tmp_path / "masks/own.nii.gz",
        Mask(balls(grid, ((30, 0, 0), 30, 5), ((30, 0, 0), 16, 1)), grid, task_scheme(task)),
    )
    save(tmp_path / "in/other_grid/flair.nii", fine[0][3], fine[2].affine)
    turned = nib.Nifti1Image(balls(fine[2], ((-30, 0, 0), 30, 1)), fine[2].affine).as_reoriented(AXIS_ORDERS[13])
    for case in ("other_grid", "off_grid"):
        save(tmp_path / f"masks/{case}_wt.nii.gz", turned.dataobj, turned.affine)
    none, off, other, own = brainbundles.measure("in", "out", masks="masks")
    assert "has no mask in" in none["message"] and "none of the scans" in off["message"]
    assert other["wt_ml"] == pytest.approx(14.1, rel=0.05) and other["et_ml"] is own["wt_ml"] is None
    assert own["i_a_ml"] + own["e_ml"] == pytest.approx(14.1, rel=0.1) and own["b_ml"] == 0
    assert [row["side"] for row in table(tmp_path / "out/lesions.csv")] == ["left", "right"]
    (tmp_path / "out" / own["report"]).write_text("my notes")
    with pytest.raises(BundleError, match="changed since"):
        brainbundles.measure("in", "out", masks="masks")
