"""Several processes, and the disk cache."""

import shutil
from pathlib import Path

import pytest
import torch

import brainbundles
from brainbundles.core.catalog import shipped
from brainbundles.core.files import replacing, write_bytes
from brainbundles.exams.phantoms import write_phantoms
from brainbundles.exams.transforms.load import LoadExamd
from brainbundles.slices.transforms.prepare import LoadSliced
from tests.support import ON_LOOPBACK, SMALL, TINY, flags, run, table, weights

SHORT = {"epochs": 2, "steps_per_epoch": 3, "batch_size": 4, "val_interval": 1}
KEEP_WEIGHTS = "['$torch.save(@network.state_dict(), f\"{torch.distributed.get_rank()}.pt\")', '$@test_scores']"


def torchrun(name, settings):
    configs = [str(shipped()[name] / "configs" / file) for file in ("train.json", "multi_gpu_train.json")]
    words = ["--config_file", configs, *flags(settings), "--device", "cpu", "--finalize", KEEP_WEIGHTS]
    # Forks need not import PyTorch again. The manual's test starts the processes as users do.
    Path("launch.py").write_text("import runpy; runpy.run_module('monai.bundle', run_name='__main__', alter_sys=True)")
    launcher = ["--nproc_per_node", 2, *ON_LOOPBACK, "--start-method", "fork", "--run-path", "launch.py"]
    result = run(*launcher, "run", *words, module="torch.distributed.run", timeout=300)
    assert result.returncode == 0, result.stderr
    first, second = (torch.load(f"{rank}.pt", weights_only=True) for rank in (0, 1))
    assert all(torch.equal(first[key], second[key]) for key in first)
    return first


# The other slice bundles train through the same config and classes as these two.
@pytest.mark.parametrize("name", ["sasnet", "sasnet_2d", "pcnn_svm", "crf_resnet_xgb"])
def test_two_processes_end_alike_count_each_case_once_and_write_one_bundle(name, request, tmp_path):
    if name.startswith("sasnet"):  # three validation exams, or one, which leaves a process without any
        settings = TINY | {
            "patch_size": [16] * (2 if name == "sasnet_2d" else 3),
            "val_fraction": 0.4 if name == "sasnet" else 0.1,
        }
        data = request.getfixturevalue("phantoms")
    else:
        settings, data = {"size": 32, "val_fraction": 0.15}, request.getfixturevalue("slice_phantoms")
        settings |= {"heads": {}, "head": "softmax"} if name == "crf_resnet_xgb" else {}
    torchrun(name, settings | SHORT | {"dataset_dir": data, "epochs": 1})
    (folder,) = tmp_path.glob(f"runs/{name}/*")
    held_out = sum(row["split"] == "val" for row in table(folder / "split.csv"))
    assert [int(row["val_cases"]) for row in table(folder / "history.csv")] == [held_out]
    assert len(list(tmp_path.rglob("model.pt"))) == 1 and (folder / "test/scores.csv").exists()
    assert '"distributed": false' in (folder / "bundle/configs/train.json").read_text()


def test_two_processes_learn_as_one_with_twice_the_batch(phantoms):
    plain = {"optimizer": {"_target_": "torch.optim.SGD", "params": "$@network.parameters()", "lr": 0.5}}
    plain |= {"loss": {"_target_": "torch.nn.BCEWithLogitsLoss"}, "frozen_norms": 1.0, "precision": "float32"}
    settings = TINY | SHORT | plain | {"patch_size": [16] * 3, "val_fraction": 0.0, "test_fraction": 0.0}
    shared = torchrun("sasnet", settings | {"dataset_dir": phantoms})
    alone, half = (
        weights(brainbundles.train("sasnet", phantoms, device="cpu", **settings | {"batch_size": size}).output_dir)
        for size in (8, 4)
    )
    assert all(torch.allclose(shared[key], alone[key], atol=1e-5) for key in alone)
    assert not all(torch.allclose(shared[key], half[key], atol=1e-5) for key in alone)


def test_the_overlay_needs_torchrun(phantoms):
    with pytest.raises(brainbundles.BundleError, match="Start it with torchrun"):
        brainbundles.train("sasnet", phantoms, overlay="multi_gpu_train")


@pytest.fixture
def reads(monkeypatch):
    seen = []
    for step, key in ((LoadExamd, "exam"), (LoadSliced, "slice")):

        def counted(self, data, original=step.__call__, key=key):
            seen.extend([data[key].case] if data.get("with_truth") else [])
            return original(self, data)

        monkeypatch.setattr(step, "__call__", counted)
    return seen


def test_exams_are_prepared_again_only_if_a_file_or_a_transform_changed(tmp_path, reads):
    write_phantoms(tmp_path / "in", 3, spacing=4)

    def train(**changes):
        reads.clear()
        settings = TINY | SHORT | {"patch_size": [16] * 3, "test_fraction": 0.0, "cache_dir": "cache"}
        return weights(brainbundles.train("sasnet", "in", device="cpu", **settings | changes).output_dir), len(reads)

    (first, fresh), (second, cached) = train(), train()
    assert (fresh, cached) == (3, 0) and all(torch.equal(first[key], second[key]) for key in first)
    assert [train(**change)[1] for change in ({"learning_rate": 0.1}, {"normalization": "minmax"})] == [0, 3]
    assert train(**{"preprocessing#transforms#6#spacing": 5.0})[1] == 3
    shutil.copy("in/phantom_000/phantom_000-seg.nii.gz", "in/phantom_001/phantom_001-seg.nii.gz")
    assert train()[1] == 1


def test_slices_are_too(slice_phantoms, tmp_path, reads):
    shutil.copytree(slice_phantoms, "in")

    def train(**changes):
        reads.clear()
        settings = SMALL | SHORT | {"epochs": 1, "test_fraction": 0.0, "cache_dir": "cache"} | changes
        return weights(brainbundles.train("saetcn", "in", device="cpu", **settings).output_dir), len(reads)

    (first, fresh), (second, cached) = train(), train()
    assert (fresh, cached) == (120, 0) and all(torch.equal(first[key], second[key]) for key in first)
    assert train(size=48)[1] == 120
    shutil.copy("in/glioma/phantom_000.png", "in/glioma/phantom_001.png")
    assert train()[1] == 120


def test_a_write_that_is_interrupted_leaves_the_old_file_and_no_other(tmp_path):
    write_bytes(path := tmp_path / "cache" / "pixels", b"old")
    with pytest.raises(KeyboardInterrupt), replacing(path) as file:
        file.write(b"half")
        raise KeyboardInterrupt
    assert [each.read_bytes() for each in path.parent.iterdir()] == [b"old"]
