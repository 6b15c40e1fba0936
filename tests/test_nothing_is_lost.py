"""No command deletes or overwrites a user's file, and no case's fault costs another's result."""

import json
import shutil
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
from PIL import Image

import brainbundles
from brainbundles import BundleError
from brainbundles.core.digests import stamps
from brainbundles.core.outputs.ledger import PRIVATE
from brainbundles.engines import runs
from brainbundles.exams.inferer import ExamInferer
from brainbundles.exams.phantoms import make_phantom
from brainbundles.exams.reports import page, predictions
from brainbundles.exams.task import GLIOMA
from brainbundles.exams.transforms.crop import CropBraind
from brainbundles.exams.transforms.postprocess import RestoreGridd
from brainbundles.label.workspace import Workspace
from brainbundles.slices.phantoms import make_slice
from tests.support import ROOT, TINY, save_exam, save_slice, table, voxels

QUICK = {"runtime": "torch"}
# What the commands write, or once wrote, and what they would delete.
OUR_NAMES = """
    run.json predictions.csv masks/a_mask.nii.gz masks/a_mask.png previews/a.png reports/a.html gradcam/a.png
    lesions.csv index.html changes.csv matches.csv patients/p.html
    scores.csv summary.csv confusion.csv report.html groups.csv split.csv leaks.csv conflicts.csv audit.html
    survival.csv model.json compare.csv differences.csv cases.csv compare.html sasnet/result.json sasnet/scores.csv
    config.json checkpoint.pt history.csv bundle/models/model.pt tensorboard/events.out.tfevents.000001
    fold_0/config.json phantom/phantom_000/phantom_000-t1n.nii.gz labels/a/seg-0001.nii.gz uploads/a_t2.json
"""
HIDDEN_NAMES = (".cache/x", ".prepared/x", ".lock", ".progress/0.jsonl", ".progress/lock")


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def with_files(folder, names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text('{"mine": true}\n')
    return contents(folder)


@pytest.fixture
def exams(phantoms, tmp_path):
    for name, number in zip("abc", range(3), strict=True):
        shutil.copytree(phantoms / f"phantom_00{number}", tmp_path / "exams" / name)
    return tmp_path / "exams"


@pytest.fixture
def slices(tmp_path):
    for number, name in enumerate("abc"):
        save_slice(tmp_path / f"slices/{name}.png", make_slice("glioma", 900 + number)[0])
    return tmp_path / "slices"


def test_every_command_leaves_a_strangers_files_unchanged(trained, classifier, phantoms, exams, slices, tmp_path):
    (tmp_path / "ages.csv").write_text("id,age,days\n" + "".join(f"p{n},{40 + n},{900 - 50 * n}\n" for n in range(10)))
    brainbundles.predict(exams, trained.bundle, "predicted", **QUICK)
    (masks := tmp_path / "cohort").mkdir()
    for number in range(10):
        shutil.copy(f"predicted/masks/{'abc'[number % 3]}_mask.nii.gz", masks / f"p{number}_mask.nii.gz")
    short = TINY | {"patch_size": [16, 16, 16], "epochs": 1, "steps_per_epoch": 1}
    (tmp_path / "visits.csv").write_text("case,patient,visit\na,p,1\nb,p,2\n")
    zip_name = brainbundles.pack(trained.bundle, "packed").name
    commands = {
        "predict exams": lambda out: brainbundles.predict(exams, trained.bundle, out, **QUICK),
        "predict slices": lambda out: brainbundles.predict(slices, classifier.bundle, out, save_gradcam=True, **QUICK),
        "demo": lambda out: brainbundles.api.demo(out, trained.bundle),
        "evaluate": lambda out: brainbundles.evaluate(trained.bundle, phantoms, output_dir=out, **QUICK),
        "score": lambda out: brainbundles.score("predicted", exams, out),
        "measure": lambda out: brainbundles.measure(exams, out, masks="predicted"),
        "follow": lambda out: brainbundles.follow(exams, out, bundle=trained.bundle, visits="visits.csv", **QUICK),
        "audit": lambda out: brainbundles.audit(slices, out),
        "survival": lambda out: brainbundles.survival(masks, "ages.csv", out),
        "compare": lambda out: brainbundles.compare([trained.bundle, "sasnet"], phantoms, out),
        "train": lambda out: brainbundles.train("sasnet", exams, output_dir=out, **short),
        "resume": lambda out: brainbundles.train("sasnet", exams, resume=out),
        "folds": lambda out: runs.cross_validate("sasnet", exams, out, folds=2, **short),
        "pack": lambda out: brainbundles.pack(trained.bundle, out),
    }
    for name, command in commands.items():
        for omitted in ((), ("run.json",)):
            out = tmp_path / "taken" / f"{name} {len(omitted)}"
            before = with_files(out, {*OUR_NAMES.split(), *HIDDEN_NAMES, zip_name} - {*omitted})
            with pytest.raises(BundleError):
                command(out)
            assert contents(out).items() >= before.items(), name
    for name in (
        "predict exams",
        "predict slices",
        "score",
        "measure",
        "follow",
        "audit",
        "survival",
        "train",
        "folds",
        "pack",
    ):
        before = with_files(out := tmp_path / "shared" / name, HIDDEN_NAMES)
        commands[name](out)
        assert contents(out).items() > before.items(), name

    out = tmp_path / "labelling"
    studies = shutil.copytree(exams, out / "dataset")
    before = with_files(out, [*OUR_NAMES.split(), *HIDDEN_NAMES])
    workspace = Workspace(studies, out, {}, GLIOMA)
    workspace.save("a", next(studies.glob("a/*seg.nii.gz")), {})
    assert workspace.add("a_t2", next(studies.glob("a/*t2w.nii.gz"))) == "a_t2 (2)"
    for _ in range(2):
        assert workspace.write_dataset()[1] == 1
    assert contents(out).items() > before.items()
    with pytest.raises(BundleError, match="which the server writes"):
        Workspace(shutil.copytree(exams, out / "labels/more"), out, {}, GLIOMA)


def correct(path):
    image = nib.load(path)
    nib.save(nib.Nifti1Image(np.where(voxels(path) == 2, 0, voxels(path)), image.affine, image.header), path)
    return path.read_bytes()


def test_a_corrected_mask_is_kept_and_its_row_describes_it(trained, exams, tmp_path):
    first = brainbundles.predict(exams, trained.bundle, "out", **QUICK)
    corrected = correct(path := tmp_path / "out" / first[0]["mask"])
    for settings in ({}, {}, {"save_probabilities": True}):
        row, *others = brainbundles.predict(exams, trained.bundle, "out", **QUICK | settings)
        assert path.read_bytes() == corrected and others == first[1:]
        assert (row["status"], row["mask"], row["report"]) == ("review", first[0]["mask"], None)
        assert "is kept" in row["message"] and row["wt_ml"] == first[0]["tc_ml"] < first[0]["wt_ml"]
    assert not (tmp_path / "out/reports/a.html").exists()
    assert sum(
        float(each["wt_ml"]) for each in table(tmp_path / "out/lesions.csv") if each["case"] == "a"
    ) == pytest.approx(row["wt_ml"])
    assert json.loads((tmp_path / "out/run.json").read_text())["settings"] == QUICK | {"save_probabilities": True}
    (scan := next(exams.glob("a/*t1n.nii.gz"))).rename("aside")
    assert brainbundles.predict(exams, trained.bundle, "out", **QUICK)[0]["status"] == "failed"
    path.rename("mine.nii.gz")
    Path("aside").rename(scan)
    assert Path("mine.nii.gz").read_bytes() == corrected
    assert brainbundles.predict(exams, trained.bundle, "out", **QUICK) == first


@pytest.mark.parametrize("stacks", [False, True])
def test_a_slices_corrected_mask_is_kept(slices, tmp_path, stacks):
    first = brainbundles.predict(slices, "ivgg", "out", stacks=stacks, **QUICK)
    Image.new("RGB", (128, 128), "white").save(path := tmp_path / "out" / first[1]["mask"])
    corrected = path.read_bytes()
    rows = brainbundles.predict(slices, "ivgg", "out", stacks=stacks, **QUICK)
    assert path.read_bytes() == corrected and rows[1]["label"] == first[1]["label"]
    assert ["is kept" in (row["message"] or "") for row in rows] == [False, True, False]


def test_outputs_of_cases_that_have_left_are_set_aside(trained, exams, tmp_path):
    brainbundles.predict(exams, trained.bundle, "out", **QUICK)
    mask, corrected = (tmp_path / "out/masks/b_mask.nii.gz").read_bytes(), correct(tmp_path / "out/masks/c_mask.nii.gz")
    shutil.move(exams / "b", "b")
    shutil.rmtree(exams / "c")
    off = {"postprocessing#transforms#1#_disabled_": True}
    brainbundles.predict(exams, trained.bundle, "out", **off | QUICK)
    assert sorted(path.name for path in tmp_path.glob("out/*/[abc][._]*")) == [
        *("a.html", "a.png", "a_mask.nii.gz", "c_mask.nii.gz")
    ]
    assert (tmp_path / "out/earlier/masks/b_mask.nii.gz").read_bytes() == mask
    assert (tmp_path / "out/masks/c_mask.nii.gz").read_bytes() == corrected
    assert json.loads((tmp_path / "out/run.json").read_text())["settings"] == off | QUICK
    shutil.move("b", exams / "b")
    assert [row["status"] for row in brainbundles.score("out", exams).cases] == ["ok", "failed"]


def test_an_output_folder_of_version_1_is_taken_over(trained, exams, tmp_path):
    first, out = brainbundles.predict(exams, trained.bundle, "exams/out", **QUICK), exams / "out"
    shutil.rmtree(out / PRIVATE)
    (out / ".progress").mkdir()
    with (out / ".progress/0.jsonl").open("w") as journal:
        for row in first:
            files = stamps(out / row[column] for column in ("mask", "preview", "report"))
            print(json.dumps({"key": "0" * 32, "row": row, "files": files}), file=journal)
    assert [row["status"] for row in brainbundles.score(out, exams).cases] == ["ok"] * 3
    corrected = correct(out / first[0]["mask"])
    (out / "predictions.csv").write_text("with my notes")
    rows = brainbundles.predict(exams, trained.bundle, out, output_scheme="brats2021", **QUICK)
    assert [row["status"] for row in rows] == ["review", "ok", "ok"] and voxels(out / rows[1]["mask"]).max() == 4
    assert (out / rows[0]["mask"]).read_bytes() == corrected
    assert (out / "earlier/predictions.csv").read_text() == "with my notes"


def test_a_resumed_run_keeps_an_edited_model_card(trained, phantoms, tmp_path):
    run = shutil.copytree(trained.output_dir, tmp_path / "run")
    (run / "bundle/docs/README.md").write_text("my words")
    before = contents(run)
    with pytest.raises(BundleError, match=r"README\.md: changed since"):
        brainbundles.train("sasnet", phantoms, resume=run)
    assert contents(run).items() >= {path: data for path, data in before.items() if PRIVATE not in path.parts}.items()
    old = shutil.copytree(ROOT / "tests/stored/format1", tmp_path / "old")
    (old / "bundle/docs/README.md").write_text("my words")
    brainbundles.train("sasnet", phantoms, resume=old)
    assert (old / "earlier/bundle/docs/README.md").read_text() == "my words"


def failing(original, error, calls=(2,)):
    count = []

    def step(*arguments, **options):
        count.append(1)
        if len(count) in calls:
            raise error
        return original(*arguments, **options)

    return step


@pytest.mark.parametrize(
    ("owner", "name", "status"),
    [
        (CropBraind, "__call__", "failed"),
        (ExamInferer, "__call__", "failed"),
        (RestoreGridd, "__call__", "failed"),
        (predictions, "write_mask", "failed"),
        (page, "preview", "review"),
        (page, "write_page", "review"),
    ],
)
def test_any_exception_costs_its_case_alone(trained, exams, tmp_path, monkeypatch, owner, name, status):
    monkeypatch.setattr(owner, name, failing(getattr(owner, name), IndexError("out of\nrange")))
    brainbundles.predict(exams, trained.bundle, "out", **QUICK)
    rows = table(tmp_path / "out/predictions.csv")
    assert sorted(row["status"] for row in rows) == sorted(["ok", "ok", status])
    assert sum("IndexError: out of range" in row["message"] for row in rows) == 1
    assert len(list(tmp_path.glob("out/masks/*"))) == (2 if status == "failed" else 3)


def test_a_slice_fails_alone_in_its_batch(classifier, slices, monkeypatch):
    from brainbundles.slices.batches import BatchEvaluator

    finished = BatchEvaluator._finished

    def failing_on_a(self, cases):
        return 1 / 0 if any(case["slice"].case == "a" for case in cases) else finished(self, cases)

    monkeypatch.setattr(BatchEvaluator, "_finished", failing_on_a)
    rows = brainbundles.predict(slices, classifier.bundle, "out", **QUICK)
    assert [row["label"] for row in rows] == [None, "glioma", "glioma"] and "ZeroDivisionError" in rows[0]["message"]


def test_a_fault_of_the_settings_is_one_error(trained, exams, monkeypatch):
    misspelt = {"preprocessing#transforms#1": {"_target_": "Flipd", "keys": "imgae"}}
    with pytest.raises(BundleError, match=r"a transform asks for a key.*imgae"):
        brainbundles.predict(exams, trained.bundle, "out", **QUICK | misspelt)
    monkeypatch.setattr(RestoreGridd, "__call__", failing(None, KeyError("pread"), calls=range(9)))
    with pytest.raises(BundleError, match=r"all fail in the network or after it \(KeyError: 'pread'"):
        brainbundles.predict(exams, trained.bundle, "out", **QUICK)


def test_a_slab_beside_a_whole_exam_gets_a_row(trained, tmp_path):
    images, _, grid = make_phantom(0, spacing=2)
    save_exam(tmp_path / "in/whole", images, grid.affine)
    save_exam(tmp_path / "in/slab", images[..., 32:44], grid.affine)
    save_exam(tmp_path / "in/thin", images[..., 36:39], grid.affine)
    rows = brainbundles.predict("in", trained.bundle, "out", **QUICK)
    assert [row["case"] for row in rows] == ["slab", "thin", "whole"] and rows[2]["status"] == "ok"
    assert all("Error" not in (row["message"] or "") for row in rows) and rows[0]["mask"]
