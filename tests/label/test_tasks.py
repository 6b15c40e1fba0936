"""The app itself, without its server: other tasks, partial labels, and what version 1 saved."""

import shutil
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest

import brainbundles
from brainbundles import BundleError
from brainbundles.exams.bundle_task import bundle_task
from brainbundles.exams.phantoms import make_phantom
from brainbundles.exams.reading.masks import MaskFile
from brainbundles.exams.reading.volumes import write_volume
from brainbundles.exams.task import GLIOMA, PAEDIATRIC
from brainbundles.label.main import BrainApp
from brainbundles.label.models import Segmenter
from brainbundles.label.workspace import Workspace
from tests.support import TINY, save, table, voxels

BRIEF = {"max_epochs": 1, "steps_per_epoch": 2}


def app_for(studies, bundle):
    conf = {"bundle": bundle, "output_dir": "saved", "view": None, "choices": {}, "settings": {"runtime": "torch"}}
    return BrainApp(".", str(studies), conf)


def named(*names):
    return {"label_info": [{"name": name, "idx": place} for place, name in enumerate(names, start=1)]}


def test_a_bundle_of_one_label_serves_saves_and_tunes_it(tmp_path):
    for seed in range(2):
        images, labels, grid = make_phantom(seed, spacing=4)
        save(tmp_path / f"data/p{seed}/flair.nii.gz", images[3], grid.affine)
        save(tmp_path / f"data/p{seed}/seg.nii.gz", (labels > 0).astype(np.uint8), grid.affine)
    settings = TINY | {"patch_size": [16] * 3, "epochs": 1, "steps_per_epoch": 2, "val_fraction": 0.0}
    bundle = brainbundles.train("sasnet", "data", output_dir="gtv", labels="GTV", **settings).bundle
    app = app_for(tmp_path / "data", bundle)
    info = app.info()
    assert (
        info["labels"] == ["GTV"] and info["models"]["gtv"]["labels"] == {"GTV": 1} and "sasnet" not in info["models"]
    )
    answer = app.infer({"model": "gtv", "image": "p0", "result_extension": ".nrrd"})["params"]
    assert answer["label_names"] == {"GTV": 1} and "gtv_ml" in answer
    with pytest.raises(BundleError, match="'oedema' is none of GTV"):
        app.store.save_label("p0", "data/p0/seg.nii.gz", "final", named("oedema"))
    app.store.save_label("p0", "data/p0/seg.nii.gz", "final", named("GTV"))
    mask = MaskFile(Path("saved/labels/p0/seg-0001.nii.gz")).read()
    assert mask.task.region_names == ("gtv",) and np.array_equal(mask.labels, voxels("data/p0/seg.nii.gz"))
    app.train(BRIEF)
    assert bundle_task("saved/runs/tuned_001/bundle") == bundle_task(bundle)
    assert app.info()["models"]["tuned_001"]["labels"] == {"GTV": 1}


def test_segments_are_saved_in_the_tasks_own_values(phantoms):
    workspace = Workspace(phantoms, Path("saved"), {}, PAEDIATRIC)
    drawn = phantoms / "phantom_000/phantom_000-seg.nii.gz"
    workspace.save("phantom_000", drawn, {1: "Cyst", 2: "oedema", 3: "enhancing"})
    assert np.array_equal(voxels(workspace.versions("phantom_000")[0]), np.take([0, 3, 4, 1], voxels(drawn)))


def test_what_version_1_saved_trains_with_its_whole_tumour_label(trained, phantoms, tmp_path):
    studies = shutil.copytree(phantoms / "phantom_000", tmp_path / "studies/a").parent
    images, labels, grid = make_phantom(30, spacing=4)
    write_volume(tmp_path / "saved/uploads/AX FLAIR.nii.gz", images[3], grid)
    whole = nib.Nifti1Image((labels > 0).astype(np.uint8), grid.affine)
    whole.header["descrip"] = "brainbundles labels: binary"
    (tmp_path / "saved/labels/AX FLAIR").mkdir(parents=True)
    nib.save(whole, tmp_path / "saved/labels/AX FLAIR/seg-0001.nii.gz")
    app = app_for(studies, trained.bundle)
    assert app.store.get_labeled_images() == ["AX FLAIR"]
    assert app.store.add_image("AX FLAIR", "saved/uploads/AX FLAIR.nii.gz", {}) == "AX FLAIR"
    app.train(BRIEF)
    assert [row["case"] for row in table(tmp_path / "saved/runs/tuned_001/split.csv")] == ["AX FLAIR"]
    assert bundle_task("saved/runs/tuned_001/bundle") == GLIOMA


def test_a_name_still_means_its_upload_after_a_restart(trained, phantoms):
    user = {"client_id": "user-xyz"}
    for case in ("phantom_000", "phantom_001"):
        app_for(phantoms, trained.bundle).store.add_image("T2", phantoms / case / f"{case}-t2w.nii.gz", user)
    store, label = app_for(phantoms, trained.bundle).store, phantoms / case / f"{case}-seg.nii.gz"
    assert store.save_label("T2", label, "final", user) == "T2 (2)"


def test_the_lowest_expected_dice_comes_first(trained, phantoms, monkeypatch):
    expected = {f"phantom_00{number}": 0.9 - 0.1 * (number * 3 % 8) for number in range(8)}
    monkeypatch.setattr(Segmenter, "segment", lambda self, exam: {"expected_dice": expected[exam.case]})
    app = app_for(phantoms, trained.bundle)
    assert [app.next_sample({"strategy": "uncertain"})["id"] for _ in expected] == sorted(expected, key=expected.get)
