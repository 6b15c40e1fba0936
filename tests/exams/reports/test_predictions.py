import errno
import json
import shutil
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
import torch
from PIL import Image
from scipy import ndimage

import brainbundles
from brainbundles import BundleError
from brainbundles.exams.phantoms import make_phantom
from tests.support import AXIS_ORDERS, dice, save, save_exam, table, voxels


def files_in(folder):
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file())


def test_masks_volumes_and_records(trained, phantoms, tmp_path):
    out = tmp_path / "out"
    rows = brainbundles.predict(phantoms, trained.output_dir, out, save_probabilities=True)
    assert [row["case"] for row in table(out / "predictions.csv")] == [f"phantom_00{i}" for i in range(8)]
    for row, written in zip(rows, table(out / "predictions.csv"), strict=True):
        mask, t1c = nib.load(out / row["mask"]), nib.load(Path(row["source"], f"{row['case']}-t1c.nii.gz"))
        assert (row["status"], mask.get_data_dtype(), mask.shape) == ("ok", np.uint8, t1c.shape)
        np.testing.assert_array_equal(mask.affine, t1c.affine)
        for column, labels in {"wt_ml": [1, 2, 3], "tc_ml": [1, 3], "et_ml": [3]}.items():
            assert row[column] == float(written[column]) == pytest.approx(np.isin(mask.dataobj, labels).sum() * 0.064)
        probabilities = voxels(out / f"probabilities/{row['case']}_probabilities.nii.gz")
        assert probabilities.shape == (*mask.shape, 3)
        assert dice(probabilities[..., 0] > 0.5, np.asarray(mask.dataobj) > 0) > 0.9
        assert Image.open(out / row["preview"]).width == 864
    record = json.loads((out / "run.json").read_text())
    assert record.keys() >= {"versions", "bundle_weights_sha256", "seed", "device", "precision"}


def test_all_48_axis_orders_give_one_mask(trained, phantom, tmp_path):
    arrays, affine = phantom
    affine = affine @ np.diag([0.9, 1.0, 1.2, 1.0])
    for number, order in enumerate(AXIS_ORDERS):
        turned = [nib.Nifti1Image(array, affine).as_reoriented(order) for array in arrays[:4]]
        save_exam(tmp_path / f"in/{number:02d}", [image.dataobj for image in turned], turned[0].affine, suffix=".nii")
    rows = brainbundles.predict("in", trained.bundle, "out")
    lesions = [list(row.values())[1:] for row in table(tmp_path / "out/lesions.csv") if row["lesion"] == "1"]
    side = "right" if nib.affines.apply_affine(affine, np.argwhere(arrays[4]).mean(0))[0] > 0 else "left"
    assert lesions == [lesions[0]] * 48 and lesions[0][-2] == side
    first = nib.load(tmp_path / "out" / rows[0]["mask"])
    assert dice(np.asarray(first.dataobj) > 0, arrays[4] > 0) > 0.7
    for row, order in zip(rows, AXIS_ORDERS, strict=True):
        mask, expected = nib.load(tmp_path / "out" / row["mask"]), first.as_reoriented(order)
        np.testing.assert_allclose(mask.affine, expected.affine, atol=1e-4)
        np.testing.assert_array_equal(mask.dataobj, expected.dataobj)


def test_intensity_scale_spacing_and_format_do_not_matter(trained, phantom, tmp_path):
    arrays, affine = phantom
    save_exam(tmp_path / "in/a", arrays[:4], affine)
    scales = [(1e-7, 0), (1e6, 0), (0.01, -3), (3, 500)]
    rescaled = [array.astype(np.float32) * gain + offset for array, (gain, offset) in zip(arrays, scales, strict=False)]
    save_exam(tmp_path / "in/b", rescaled, affine)
    save_exam(tmp_path / "in/c", arrays[:4], affine, suffix=".nrrd")
    save_exam(tmp_path / "in/d", [array.repeat(2, 0) for array in arrays[:4]], affine @ np.diag([0.5, 1, 1, 1]))
    rows = brainbundles.predict("in", trained.bundle, "out", precision="float32")
    plain, scaled, nrrd, finer = (voxels(tmp_path / "out" / row["mask"]) for row in rows)
    assert dice(scaled > 0, plain > 0) > 0.995
    np.testing.assert_array_equal(nrrd, plain)
    assert dice(finer > 0, plain.repeat(2, 0) > 0) > 0.93
    shift = np.subtract(ndimage.center_of_mass(finer > 0), ndimage.center_of_mass(plain.repeat(2, 0) > 0))
    assert np.abs(shift).max() < 0.25


def test_without_t1c_the_mask_is_a_whole_tumour_on_the_flair(trained, phantom, tmp_path):
    arrays, affine = phantom
    flair = save(tmp_path / "p/p_flair.nii.gz", arrays[3].T, affine[:, [2, 1, 0, 3]])
    save(tmp_path / "p/p_t1.nii.gz", arrays[0], affine)
    assert "--allow_missing" in brainbundles.predict("p", trained.bundle, "out")[0]["message"]
    (row,) = brainbundles.predict("p", trained.bundle, "out", allow_missing=True)
    assert (row["mask"], row["tc_ml"], row["et_ml"]) == ("masks/p_wt.nii.gz", None, None)
    mask = voxels(tmp_path / "out" / row["mask"])
    assert set(np.unique(mask)) == {0, 1}
    assert dice(mask > 0, arrays[4].T > 0) > 0.5
    assert brainbundles.predict(flair, trained.bundle, "one", allow_missing=True)[0]["case"] == "p_flair"
    for folder in ("out", "one"):
        truth = save(tmp_path / "truth/p-seg.nii.gz", arrays[4], affine).parent
        assert {name for name in brainbundles.score(folder, truth).summary if "dice" in name} == {
            "dice_wt",
            "lesion_dice_wt",
        }


@pytest.mark.parametrize(("scheme", "values"), [("brats2021", [0, 1, 2, 4]), ("decathlon", [0, 2, 1, 3])])
def test_other_output_schemes_score_the_same(trained, phantoms, tmp_path, scheme, values):
    exam = phantoms / "phantom_000"
    (row,) = brainbundles.predict(exam, trained.bundle, "plain")
    brainbundles.predict(exam, trained.bundle, "other", output_scheme=scheme)
    plain = voxels(tmp_path / "plain" / row["mask"])
    assert set(np.unique(plain)) == {0, 1, 2, 3}
    np.testing.assert_array_equal(voxels(tmp_path / "other" / row["mask"]), np.take(values, plain))
    assert brainbundles.score("other", exam).summary == brainbundles.score("plain", exam).summary


def test_each_bad_exam_gets_one_line_and_the_rest_are_written(trained, phantom, tmp_path):
    arrays, affine = phantom
    t1, rest = arrays[0], arrays[1:4]
    exams = {
        "empty": ([t1 * 0, *rest], "the image is empty"),
        "good": (arrays, None),
        "nan": ([np.where(t1 > 700, np.nan, t1), *rest], "NaN"),
        "outline": ([(t1 > 0).astype(np.uint8), *rest], "single value"),
    }
    for name, (images, _) in exams.items():
        save_exam(tmp_path / "in" / name, images, affine)
    for row, (name, (_, cause)) in zip(brainbundles.predict("in", trained.bundle, "out"), exams.items(), strict=True):
        assert row["status"] == ("failed" if cause else "ok")
        if cause:
            assert row["message"].startswith(f"{tmp_path}/in/{name}/{name}-t1n.nii.gz: ")
            assert cause in row["message"] and "\n" not in row["message"]
    written = ["index.html", "lesions.csv", "masks/good_mask.nii.gz", "predictions.csv", "previews/good.png"]
    written += ["reports/good.html", "run.json"]
    assert [name for name in files_in(tmp_path / "out") if not name.startswith(".brainbundles")] == written


def test_a_brain_of_the_wrong_size_is_unfamiliar(trained, tmp_path):
    save_exam(tmp_path / "p", make_phantom(0, 4)[0], np.eye(4))
    (row,) = brainbundles.predict("p", trained.bundle, "out")
    assert (row["status"], row["mask"]) == ("unfamiliar", "masks/p_mask.nii.gz")
    assert "spacing" in row["message"]


def test_a_full_disk_costs_only_the_file_that_it_hits(trained, phantoms, tmp_path, monkeypatch):
    replace = Path.replace

    def fill_up(self, target):
        if target.name in ("phantom_001.png", "phantom_002_mask.nii.gz"):
            raise OSError(errno.ENOSPC, "No space left on device")
        return replace(self, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", fill_up)
        rows = brainbundles.predict(phantoms, trained.bundle, "out")
    assert [row["status"] for row in rows] == ["ok", "review", "failed", *["ok"] * 5]
    assert "phantom_001.png: cannot be written (No space left on device). Free some space" in rows[1]["message"]
    assert rows[1]["preview"] is None and rows[1]["wt_ml"] > 0
    left = [name for name in files_in(tmp_path / "out") if "_001" in name or "_002" in name or "part" in name]
    assert left == [rows[1]["mask"], rows[1]["report"]]
    assert {row["status"] for row in brainbundles.predict(phantoms, trained.bundle, "out")} == {"ok"}


def test_a_folder_of_other_results_is_refused(trained, phantoms, tmp_path):
    exam = phantoms / "phantom_000"
    for _ in range(2):
        brainbundles.predict(exam, trained.bundle, "out")
    with pytest.raises(BundleError, match="another input"):
        brainbundles.predict(phantoms, trained.bundle, "out")
    with pytest.raises(BundleError, match="another bundle"):
        brainbundles.predict(exam, "sasnet", "out")
    (tmp_path / "mine/masks").mkdir(parents=True)
    with pytest.raises(BundleError, match="not from brainbundles"):
        brainbundles.predict(exam, trained.bundle, "mine")
    assert (tmp_path / "out/predictions.csv").exists()


def test_results_inside_the_input_are_not_read_as_exams(trained, phantom, tmp_path):
    save_exam(tmp_path / "in/t1", *phantom)
    for _ in range(2):
        assert [
            row["status"] for row in brainbundles.predict("in", trained.bundle, "in/out", save_probabilities=True)
        ] == ["ok"]


@pytest.mark.parametrize("fault", ["missing", "truncated", "wrapped", "partial", "object"])
def test_bad_weights_are_an_error(trained, phantoms, tmp_path, fault):
    path = shutil.copytree(trained.bundle, tmp_path / "bundle") / "models/model.pt"
    weights = torch.load(path)
    if fault == "missing":
        path.unlink()
    elif fault == "truncated":
        path.write_bytes(path.read_bytes()[:5000])
    else:
        contents = {
            "wrapped": {"model": weights},
            "partial": dict(list(weights.items())[1:]),
            "object": torch.nn.ReLU(),
        }
        torch.save(contents[fault], path)
    with pytest.raises(BundleError, match=r"model\.pt: "):
        brainbundles.predict(phantoms, "bundle", "out")
    assert not (tmp_path / "out").exists()
