import hashlib
import json
import shutil

import numpy as np
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import brainbundles
from brainbundles import BundleError
from brainbundles.core.catalog import find_bundle
from brainbundles.engines.training.muon import Muon, orthogonalise
from brainbundles.exams.training.loss import DiceBCELoss
from tests.forking import started
from tests.support import ROOT, TINY, flags, run, save, table, voxels, weights

SHORT = TINY | {"patch_size": [16, 16, 16], "epochs": 1, "steps_per_epoch": 2, "test_fraction": 0}
# Dropout makes the run depend on PyTorch's random state too.
UNET = {
    "_target_": "UNet",
    "spatial_dims": 3,
    "in_channels": 4,
    "out_channels": 3,
    "channels": [8, 8],
    "strides": [2],
    "dropout": 0.2,
}


def digest(folder):
    return {path: hashlib.sha256(path.read_bytes()).digest() for path in folder.rglob("*") if path.is_file()}


class FailingLoss(DiceBCELoss):
    def __init__(self, good_steps):
        super().__init__()
        self.good_steps = good_steps

    def forward(self, logits, target):
        self.good_steps -= 1
        return super().forward(logits, target) * (1 if self.good_steps >= 0 else torch.nan)


def test_a_run_learns_and_reports_beside_its_bundle(trained):
    assert trained.test.summary["dice_wt"].mean > 0.7
    assert trained.history[1]["loss"] < trained.history[0]["loss"]
    assert sorted(path.name for path in trained.output_dir.iterdir()) == [
        ".brainbundles",
        *("bundle", "checkpoint.pt", "config.json", "history.csv", "split.csv", "tensorboard", "test"),
    ]
    assert sorted(row["split"] for row in table(trained.output_dir / "split.csv")) == ["test", *["train"] * 6, "val"]
    events = EventAccumulator(str(trained.output_dir / "tensorboard")).Reload()
    assert [event.step for event in events.Scalars("val/dice_mean")] == [60, 120]
    assert {tag.split("/")[0] for tag in events.Tags()["images"]} == {"train", "val"}


def test_the_new_bundle_holds_its_settings_and_nothing_private(trained, phantoms):
    for name in ("train", "evaluate", "inference"):
        config = json.loads((trained.bundle / f"configs/{name}.json").read_text())
        assert (config["widths"], config["spacing"]) == (TINY["widths"], TINY["spacing"])
    for path in digest(trained.bundle):
        assert not any(text.encode() in path.read_bytes() for text in ("phantom_0", str(phantoms.parent), str(ROOT)))


@pytest.mark.parametrize(("bundle", "patch"), [("sasnet", [16, 16, 16]), ("sasnet_2d", [32, 32])])
def test_monai_trains_and_predicts_with_the_same_configs(bundle, patch, phantoms, tmp_path):
    settings = TINY | {"patch_size": patch, "epochs": 1, "steps_per_epoch": 120, "learning_rate": 0.02}
    config = find_bundle(bundle) / "configs/train.json"
    result = run("run", *flags({"config_file": config, "dataset_dir": phantoms} | settings), module="monai.bundle")
    assert result.returncode == 0, result.stderr
    (folder,) = (tmp_path / "runs" / bundle).iterdir()
    assert {row["metric"]: float(row["mean"]) for row in table(folder / "test/summary.csv")}["dice_wt"] > 0.7

    exam, config = phantoms / "phantom_000", folder / "bundle/configs/inference.json"
    result = run(
        "run", "--config_file", config, "--dataset_dir", exam, "--output_dir", tmp_path / "a#1", module="monai.bundle"
    )
    assert result.returncode == 0, result.stderr
    (row,) = brainbundles.predict(exam, folder, "b")
    np.testing.assert_array_equal(voxels(tmp_path / "a#1" / row["mask"]), voxels(tmp_path / "b" / row["mask"]))


@pytest.mark.parametrize(("bundle", "patch"), [("sasnet", [16, 16, 16]), ("sasnet_2d", [32, 32])])
def test_the_papers_recipe_runs_at_full_width(bundle, patch, phantoms):
    settings = {"spacing": [8.0] * 3, "patch_size": patch, "batch_size": 2, "epochs": 2, "steps_per_epoch": 1}
    result = brainbundles.train(bundle, phantoms, paper=True, **settings)
    config = json.loads((result.bundle / "configs/inference.json").read_text())
    assert (config["widths"][-1], config["stride"], config["normalization"]) == (1024, 1, "minmax")
    assert sorted(row["split"] for row in table(result.output_dir / "split.csv")) == ["test"] * 2 + ["train"] * 6
    assert result.test.summary["dice_wt"].cases == 2
    shutil.rmtree(result.output_dir)


@pytest.mark.parametrize("network", [{}, {"network_def": UNET, "workers": 2}], ids=["sasnet", "dropout"])
def test_a_killed_run_resumes_to_the_same_weights(phantoms, tmp_path, network):
    words = ["train", "sasnet", "--dataset_dir", phantoms]
    settings = SHORT | network | {"epochs": 5, "steps_per_epoch": 15}
    assert run(*words, *flags(settings | {"workers": 0}), "--output_dir", "whole").returncode == 0
    with started(*words, *flags(settings), "--output_dir", "killed") as process:
        while not (tmp_path / "killed/checkpoint.pt").exists():
            assert process.wait(0.01) is None
        process.kill()
    assert torch.load(tmp_path / "killed/checkpoint.pt")["trainer"]["epoch"] < 5
    with pytest.raises(BundleError, match="this run has epochs = 5"):
        brainbundles.train("sasnet", resume="killed", epochs=6)
    brainbundles.train("sasnet", resume="killed")
    torch.testing.assert_close(weights(tmp_path / "killed"), weights(tmp_path / "whole"), atol=0, rtol=0)
    last = [torch.load(tmp_path / name / "checkpoint.pt")["trainer"]["network"] for name in ("killed", "whole")]
    torch.testing.assert_close(*last, atol=0, rtol=0)


def test_a_non_finite_loss_names_the_cases_and_keeps_the_checkpoint(phantoms, tmp_path):
    loss = {"_target_": f"{__name__}.FailingLoss", "good_steps": 3}
    with pytest.raises(BundleError, match=r"loss is nan at step 4, on phantom_00\d, phantom_00\d"):
        brainbundles.train("sasnet", phantoms, output_dir="run", loss=loss, **SHORT | {"epochs": 3})
    saved = torch.load(tmp_path / "run/checkpoint.pt")["trainer"]
    assert saved["epoch"] == 1
    assert all(tensor.isfinite().all() for tensor in saved["network"].values())


@pytest.mark.parametrize(
    ("device", "precision"),
    [
        ("cpu", "bfloat16"),
        ("cpu", "float32"),
        *(
            pytest.param("cuda", precision, marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU"))
            for precision in ("bfloat16", "float16")
        ),
    ],
)
def test_mixed_precision_is_on_and_the_loss_is_float32(phantoms, device, precision):
    convolutions, losses = set(), set()

    def record(module, inputs, output):
        if isinstance(module, torch.nn.Conv3d) and module.training:
            convolutions.add(output.dtype)
        elif isinstance(module, DiceBCELoss):
            losses.add((inputs[0].dtype, output.dtype, torch.is_autocast_enabled(device)))

    with torch.nn.modules.module.register_module_forward_hook(record):
        brainbundles.train("sasnet", phantoms, device=device, precision=precision, **SHORT)
    assert convolutions == {getattr(torch, precision)}
    assert losses == {(torch.float32, torch.float32, False)}


def test_the_check_lists_every_problem_and_leaves_nothing(phantoms, tmp_path):
    data = shutil.copytree(phantoms, tmp_path / "data")
    (data / "phantom_001/phantom_001-t2f.nii.gz").unlink()
    (data / "phantom_002/phantom_002-seg.nii.gz").unlink()
    for ending in ("t1n", "t2w"):
        (data / f"phantom_003/phantom_003-{ending}.nii.gz").write_bytes(b"\x1f\x8b")
    save(data / "phantom_004/phantom_004-seg.nii.gz", np.full((4, 4, 4), 7, np.uint8), np.eye(4))
    shutil.copytree(data / "phantom_005", data / "train/copy")
    shutil.copytree(data / "phantom_005", data / "test/other_name")
    with pytest.raises(BundleError) as error:
        brainbundles.train("sasnet", data, output_dir="run", **SHORT)
    expected = ["no FLAIR", "no mask", "t1n.nii.gz: truncated", "t2w.nii.gz: truncated", "label 7", "are one patient"]
    assert all(part in line for part, line in zip(expected, error.value.args, strict=True))
    assert not (tmp_path / "run").exists()


def test_an_earlier_run_is_never_touched(trained, phantoms):
    before = digest(trained.output_dir)
    with pytest.raises(BundleError, match="not empty"):
        brainbundles.train("sasnet", phantoms, output_dir=trained.output_dir, **SHORT)
    assert digest(trained.output_dir) == before


def test_fine_tuning_starts_from_the_weights_and_remembers_their_patients(trained, phantoms):
    settings = {"epochs": 1, "steps_per_epoch": 2, "learning_rate": 1e-5, "seed": 3, "test_fraction": 0.5}
    tuned = brainbundles.train(trained.output_dir, phantoms, init="pretrained", **settings)
    torch.testing.assert_close(
        weights(tuned.output_dir)["output.weight"], weights(trained.output_dir)["output.weight"], atol=1e-3, rtol=0
    )
    before, after = ({row["case"]: row["split"] for row in table(r.output_dir / "split.csv")} for r in (trained, tuned))
    assert all(after[case] == "train" for case in before if before[case] == "train")
    with pytest.raises(BundleError, match="do not fit"):
        brainbundles.train(trained.bundle, phantoms, init="pretrained", widths=[8, 8])


def test_a_split_file_is_followed(phantoms, tmp_path):
    (tmp_path / "split.csv").write_text("case,split\nphantom_000,test\nphantom_001,train\nphantom_002,val\n")
    result = brainbundles.train("sasnet", phantoms, split_file="split.csv", **SHORT)
    assert [row["split"] for row in table(result.output_dir / "split.csv")] == ["test", "train", "val"]
    assert [row["case"] for row in result.test.cases] == ["phantom_000"]


def test_muon_orthogonalises_and_fits_a_convolution():
    torch.manual_seed(0)
    matrix = torch.randn(12, 40)
    left, _, right = torch.linalg.svd(matrix, full_matrices=False)
    torch.testing.assert_close(left.T @ orthogonalise(matrix[None])[0] @ right.T, torch.eye(12), atol=0.35, rtol=0)
    student, teacher, x = torch.nn.Conv2d(2, 4, 3), torch.nn.Conv2d(2, 4, 3), torch.randn(8, 2, 8, 8)
    optimizer = Muon(student.parameters(), lr=0.01)
    for _ in range(200):
        optimizer.zero_grad()
        torch.nn.functional.mse_loss(student(x), teacher(x).detach()).backward()
        optimizer.step()
    torch.testing.assert_close(student.state_dict(), teacher.state_dict(), atol=0.02, rtol=0)
