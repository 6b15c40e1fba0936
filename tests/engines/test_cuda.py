"""The GPU's path. Only the tiles can be tested without one."""

import numpy as np
import pytest
import torch

import brainbundles
from brainbundles.core.catalog import shipped
from brainbundles.exams.inferer import ExamInferer
from brainbundles.exams.phantoms import make_phantom, write_phantoms
from brainbundles.exams.task import GLIOMA
from brainbundles.exams.training import augment
from brainbundles.exams.training.patches import RandPatchd, patch_centres
from tests.support import ON_LOOPBACK, SMALL, TINY, dice, flags, run, table, voxels

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")


class Cramped(torch.nn.Conv3d):
    limit = 0

    def forward(self, x):
        if x[0, 0].numel() > self.limit:
            raise torch.OutOfMemoryError
        return super().forward(x)


def test_tiles_stand_in_when_memory_runs_out():
    network, exam, inferer = (
        Cramped(4, 3, 1),
        torch.rand(1, 4, 100, 130, 70),
        ExamInferer(8, runtime="plain", precision="float32"),
    )
    network.limit = exam.numel()
    expected = inferer(exam, network)
    network.limit = 70**3
    assert torch.allclose(inferer(exam, network), expected, atol=1e-5)
    network.limit = 100
    with pytest.raises(brainbundles.BundleError, match="--device cpu"):
        inferer(exam, network)


@needs_cuda
@pytest.mark.parametrize("precision", ["float32", "bfloat16", "float16"])
@pytest.mark.parametrize("name", ["sasnet", "sasnet_2d"])
def test_a_gpu_gives_the_mask_of_the_cpu(name, precision, tmp_path):
    write_phantoms(tmp_path / "in", 1)
    (row,) = brainbundles.predict("in", name, "cpu", device="cpu", runtime="torch", precision="float32")
    brainbundles.predict("in", name, "gpu", precision=precision)
    assert '"cuda"' in (tmp_path / "gpu/run.json").read_text()
    assert all(dice(voxels(f"cpu/{row['mask']}") == n, voxels(f"gpu/{row['mask']}") == n) > 0.98 for n in (1, 2, 3))


@needs_cuda
@pytest.mark.parametrize("name", [name for name in shipped() if not name.startswith("sasnet")])
def test_a_gpu_gives_the_probabilities_of_the_cpu(name, slice_phantoms):
    settings = {"head": "softmax", "precision": "float32", "runtime": "torch", "save_gradcam": True}
    cpu, gpu = (
        brainbundles.predict(slice_phantoms / "glioma", name, device=each, **settings) for each in ("cpu", "cuda")
    )
    assert [row["p_glioma"] for row in gpu] == pytest.approx([row["p_glioma"] for row in cpu], abs=0.02)


@needs_cuda
def test_a_gpu_that_is_nearly_full_falls_back_on_tiles(tmp_path, capsys):
    write_phantoms(tmp_path / "in", 1)
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    (row,) = brainbundles.predict("in", "sasnet", "whole")
    needed = torch.cuda.max_memory_allocated()
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(0.6 * needed / torch.cuda.get_device_properties(0).total_memory)
    try:
        brainbundles.predict("in", "sasnet", "tiled")
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert "Trying tiles" in capsys.readouterr().err
    assert dice(voxels(f"whole/{row['mask']}") > 0, voxels(f"tiled/{row['mask']}") > 0) > 0.98


@needs_cuda
@pytest.mark.parametrize("seed", range(5))
def test_augmentation_on_the_device_is_that_of_the_cpu(seed):
    images, labels, _ = make_phantom(0, spacing=4)
    exam = {
        "case": "",
        "task": GLIOMA,
        "known": np.ones(3, bool),
        "image": (images / 500).astype(np.float16),
        "label": labels[None],
    }
    exam["centres"], results = patch_centres(images, labels[None]), []
    kinds = ("RandUnenhanced", "RandMisalignd", "RandThickSlicesd", "RandCoilBiasd", "RandDropSequencesd")
    for device in ("cpu", "cuda"):
        steps = [RandPatchd([24] * 3, warp_prob=seed % 2, device=device), augment.RandContrastd(1.0, noise=0.0)]
        patch = exam
        for step in [*steps, *(getattr(augment, kind)(1.0) for kind in kinds)]:
            patch = step.set_random_state(seed)(patch)
        results.append(patch)
    assert results[1]["image"].is_cuda
    assert all((results[0][key] - results[1][key].cpu()).float().abs().mean() < 0.01 for key in ("image", "label"))


@needs_cuda
@pytest.mark.parametrize("changes", [{"precision": "bfloat16"}, {"precision": "float16"}, {"augment_on_device": True}])
def test_it_learns_exams_and_the_cpu_can_use_the_result(phantoms, changes):
    settings = TINY | {"patch_size": [16] * 3, "epochs": 2, "steps_per_epoch": 60, "learning_rate": 0.02}
    trained = brainbundles.train("sasnet", phantoms, **settings | changes)
    on_cpu = brainbundles.evaluate(trained.bundle, phantoms, device="cpu", runtime="torch").summary["dice_wt"].mean
    assert on_cpu == pytest.approx(trained.test.summary["dice_wt"].mean, abs=0.02) and on_cpu > 0.7
    assert len(brainbundles.train("sasnet", resume=trained.output_dir).history) == 2


@needs_cuda
def test_it_learns_slices_under_torchrun_with_nccl(slice_phantoms, tmp_path):
    words = ["train", "saetcn", slice_phantoms, "--overlay", "multi_gpu_train", "--output_dir", "run"]
    launcher = ["--nproc_per_node", "gpu", *ON_LOOPBACK]
    settings = flags(SMALL | {"epochs": 2, "steps_per_epoch": 60})
    result = run(*launcher, "-m", "brainbundles", *words, *settings, module="torch.distributed.run")
    assert result.returncode == 0 and "Training on cuda:0" in result.stderr, result.stderr
    assert float(table(tmp_path / "run/history.csv")[-1]["val_accuracy"]) > 0.8
