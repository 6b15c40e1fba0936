"""Training on other labels and sequences than glioma's."""

import json
import shutil
import zipfile

import nibabel as nib
import numpy as np
import pytest
import torch

import brainbundles
from brainbundles import BundleError
from brainbundles.exams.bundle_task import bundle_task
from brainbundles.exams.phantoms import make_phantom
from brainbundles.exams.task import PAEDIATRIC, TASKS
from brainbundles.exams.training.start import starting_weights
from brainbundles.networks.sasnet import SASNet
from tests.support import (
    SAMPLE,
    TINY,
    needs_sample,
    save,
    save_exam,
    save_nnunet,
    small_phantoms,
    table,
    voxels,
    weights,
)

SHORT = TINY | {"patch_size": [16, 16, 16], "epochs": 1, "steps_per_epoch": 2, "test_fraction": 0}


def test_one_label_on_a_flair_keeps_its_name_everywhere(trained, tmp_path):
    exams, affine = small_phantoms(7, seed=30)
    data = save_nnunet(
        tmp_path / "set", ["FLAIR"], {"background": 0, "GTV": 1}, [(a[3], b > 0) for a, b in exams], affine
    )
    run = brainbundles.train(trained.bundle, data, init="pretrained", epochs=1, steps_per_epoch=60, learning_rate=0.005)
    assert run.test.summary["dice_gtv"].mean > 0.6 and "GTV" in str(run.test)
    assert f"For the starting weights it was {run.before:.3f}" in (run.bundle / "docs/README.md").read_text()

    row, *_ = brainbundles.predict(data, run.bundle, "out")
    assert row["gtv_ml"] == pytest.approx(voxels(f"out/{row['mask']}").sum() * 0.064) and "wt_ml" not in row
    assert "<th>GTV</th>" in (tmp_path / "out" / row["report"]).read_text()
    scored = {each["case"]: each["dice_gtv"] for each in brainbundles.score("out", data).cases}
    assert scored[run.test.cases[0]["case"]] == pytest.approx(run.test.cases[0]["dice_gtv"])
    with zipfile.ZipFile(brainbundles.pack(run.bundle)) as archive:
        formats = json.loads(archive.read("sasnet/configs/metadata.json"))["network_data_format"]
    assert (formats["inputs"]["image"]["channel_def"], formats["outputs"]["pred"]["channel_def"]) == (
        {"0": "flair"},
        {"0": "gtv"},
    )
    assert "(GTV) are not the task's" in brainbundles.evaluate("sasnet", data, allow_missing=True).cases[0]["message"]


@needs_sample
def test_six_real_flairs_fine_tune_the_shipped_weights_for_a_seventh(tmp_path):
    data = save_nnunet(tmp_path / "set", ["FLAIR"], {"background": 0, "GTV": 1}, [], None)
    six = [*sorted(SAMPLE.glob("brats/train/*")), *sorted(SAMPLE.glob("brats/val/*"))][:6]
    for number, exam in enumerate([*six, SAMPLE / "brats/test/BraTS2021_00000"]):
        part, mask = "Ts" if number == 6 else "Tr", nib.load(next(exam.glob("*seg*")))
        save(data / f"labels{part}/c{number}.nii.gz", (mask.get_fdata() > 0).astype(np.uint8), mask.affine)
        (data / f"images{part}").mkdir(exist_ok=True)
        shutil.copy(
            next(p for p in exam.iterdir() if "flair" in p.name or "t2f" in p.name),
            data / f"images{part}/c{number}_0000.nii.gz",
        )
    settings = {"epochs": 1, "steps_per_epoch": 60, "batch_size": 2, "patch_size": [40, 40, 40], "val_fraction": 0}
    run = brainbundles.train("sasnet", data, init="pretrained", **settings)
    assert [row["case"] for row in run.test.cases] == ["imagesTs/c6"] and run.test.summary["dice_gtv"].mean > 0.6
    assert "> The weights are for **non-commercial research**" in (run.bundle / "docs/README.md").read_text()


def test_two_sequences_and_five_labels_are_learnt_from_scratch(tmp_path):
    random, exams = np.random.default_rng(0), []
    contrasts = {1: (3, 1), 2: (1, 3), 4: (3, 3), 7: (0.2, 3), 9: (3, 0.2)}
    made, affine = small_phantoms(6)
    for images, _ in made:
        brain, mask = images[0] > 0, np.zeros(images[0].shape)
        scans = [brain * random.normal(100, 8, brain.shape) + images[0] / 50 for _ in range(2)]
        for (value, gains), (x, y) in zip(
            contrasts.items(), random.permutation([(9, 14), (9, 27), (17, 20), (25, 14), (25, 27)]), strict=True
        ):
            box = np.s_[x : x + 6, y : y + 6, 15:22]
            mask[box] = value
            for scan, gain in zip(scans, gains, strict=True):
                scan[box] *= gain
        exams.append((*(scan.astype(np.float32) for scan in scans), mask))
    names = dict(zip(("necrosis", "edema", "enhancing", "cavity", "Cyst wall"), contrasts, strict=True))
    data = save_nnunet(tmp_path / "set", ["DWI", "ADC map"], names, exams, affine)
    settings = {
        "steps_per_epoch": 150,
        "learning_rate": 0.02,
        "test_fraction": 0.1,
        "augmentation": {"_target_": "Compose"},
    }
    run = brainbundles.train("sasnet", data, **SHORT | settings)
    assert bundle_task(run.bundle).sequences == ("dwi", "adc_map")
    assert all(
        run.test.summary[f"dice_{name}"].mean > 0.7
        for name in ("necrosis", "edema", "enhancing", "cavity", "cyst_wall")
    )
    save_exam(tmp_path / "new", exams[0][:2], affine, ["_DWI", "_adc-map"])
    (row,) = brainbundles.predict("new", run.bundle, "out")
    assert np.unique(voxels(f"out/{row['mask']}")).tolist() == [0, *contrasts]


def test_fine_tuning_keeps_each_channel_that_both_tasks_have(trained):
    old, task = weights(trained.output_dir), PAEDIATRIC.with_sequences(["t1c", "flair", "adc"])
    before = SASNet(3, widths=TINY["widths"]).eval()
    before.load_state_dict(old)
    after = starting_weights(SASNet(3, 3, 4, TINY["widths"]), trained.bundle, task).eval()
    x = torch.randn(1, 3, 8, 8, 8)
    padded = torch.cat([0 * x[:, :1], x[:, :1], 0 * x[:, :1], x[:, 1:2]], dim=1)
    torch.testing.assert_close(after(x)[:, :3], before(padded), atol=1e-4, rtol=1e-4)


@pytest.fixture
def sets(tmp_path):
    """Two whole exams, two FLAIRs with a whole-tumour mask, and a FLAIR and T2 without a tumour."""
    exams, affine = small_phantoms(5, seed=50)
    for number, (images, labels) in enumerate(exams):
        if number < 2:
            save_exam(tmp_path / f"full/p{number}", [*images, labels], affine)
        elif number < 4:
            save_exam(
                tmp_path / f"flair/p{number}", [images[3], (labels > 0).astype(np.uint8)], affine, ["_flair", "_wt"]
            )
        else:
            save_exam(tmp_path / "notumour/p4", images[2:], affine, ["_t2", "_flair"])
    return [tmp_path / name for name in ("full", "flair", "notumour")]


def test_a_whole_tumour_mask_trains_that_region_alone(trained, sets):
    settings = {"init": "pretrained", "task": "pretrained", "allow_missing": True, "optimizer#weight_decay": 0}
    settings |= {"epochs": 1, "steps_per_epoch": 3, "val_fraction": 0, "test_fraction": 0}
    for data, learning in [(sets[1], [True, False, False]), (sets[0], [True] * 3)]:
        tuned = brainbundles.train(trained.bundle, data, **settings)
        assert (
            weights(tuned.output_dir)["output.bias"] != weights(trained.output_dir)["output.bias"]
        ).tolist() == learning


def test_a_tumour_free_exam_is_scored_on_all_regions(trained, phantom, tmp_path):
    save_exam(tmp_path / "no_tumor/p", make_phantom(70, 4)[0], phantom[1])  # in truth it has one, so it scores 0
    (row,) = brainbundles.evaluate(trained.bundle, tmp_path / "no_tumor").cases
    assert [(row[f"dice_{name}"], row[f"empty_{name}"]) for name in ("wt", "tc", "et")] == [(0, "truth")] * 3


def test_sets_mix_from_folders_or_from_a_table(sets, tmp_path):
    run = brainbundles.train("sasnet", sets, **SHORT | {"test_fraction": 0.2, "val_fraction": 0})
    cases = ["full/p0", "full/p1", "flair/p2", "flair/p3", "notumour/p4"]
    assert [row["case"] for row in table(run.output_dir / "split.csv")] == cases
    assert bundle_task(run.bundle).name == "glioma" and run.test.cases[0]["status"] != "failed"

    (tmp_path / "exams.csv").write_text(
        "case;Patient ID;split;exam;FLAIR;mask\n"
        "a;1;train;full/p0;;\nb;1;train;;flair\\p2\\p2_flair.nii.gz;flair/p2/p2_wt.nii.gz\n"
        "c;2;val;notumour/p4;;none\nd;3;test;flair/p3;;\n"
    )
    run = brainbundles.train("sasnet", "exams.csv", **SHORT)
    assert [list(row.values()) for row in table(run.output_dir / "split.csv")] == [
        ["a", "1", "train"],
        ["b", "1", "train"],
        ["c", "2", "val"],
        ["d", "3", "test"],
    ]
    assert "dice_wt" in run.test.summary and "dice_tc" not in run.test.summary


def test_a_flair_with_a_binary_mask_needs_no_flags(sets):
    run = brainbundles.train("sasnet", sets[1], **SHORT)
    (row,) = brainbundles.predict(sets[0] / "p0", run.bundle)
    assert row["status"] != "failed" and [name for name in row if name.endswith("_ml")] == ["wt_ml", "brain_ml"]


def test_flags_state_a_task_that_keeps_the_skull(tmp_path):
    exams, affine = small_phantoms(2)
    for number, (images, labels) in enumerate(exams):
        head = images[1] + np.random.default_rng(number).integers(1, 20, labels.shape, dtype=np.int16)
        save_exam(tmp_path / f"in/p{number}", [head, (labels == 3) * np.uint8(5)], affine, ["_SWI", "_label"])
    flags = {"sequences": "SWI", "labels": {"Bleed": 5}, "keep_skull": True}
    run = brainbundles.train("sasnet", "in", **SHORT | flags)
    task = bundle_task(run.bundle)
    assert (task.sequences, task.labels[0][:3], task.keep_skull) == (("swi",), ("bleed", "Bleed", 5), True)
    row, _ = brainbundles.predict("in", run.bundle, "out")
    assert "The skull was kept" in (tmp_path / "out" / row["report"]).read_text()
    with pytest.raises(BundleError, match="Did you mean 'meningioma'"):
        brainbundles.train("sasnet", "in", task="meningeoma")


def test_a_release_for_radiotherapy_brings_its_task(tmp_path):
    exams, affine = small_phantoms(2)
    for number, (images, labels) in enumerate(exams):
        save_exam(tmp_path / f"in/BraTS-MEN-RT-000{number}-1", [images[1], labels // 3], affine, ["_t1c", "_gtv"])
    assert bundle_task(brainbundles.train("sasnet", "in", **SHORT).bundle) == TASKS["meningioma_rt"]
