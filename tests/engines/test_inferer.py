import os
import subprocess
import sys

import pytest
import torch
from monai.networks.nets import SegResNet, UNet
from torch import nn

from brainbundles.engines.runtimes.compiled import CompiledNetwork
from brainbundles.exams.inferer import ExamInferer
from brainbundles.networks.inflation import inflate
from brainbundles.networks.resnet import resnet_features
from brainbundles.networks.sasnet import SASNet
from brainbundles.slices.heads.fast_resnet import FastResNet
from tests.support import with_random_norms


@pytest.fixture(autouse=True)
def without_torchscript(monkeypatch):
    monkeypatch.delattr(torch.jit, "trace")
    monkeypatch.delattr(torch.jit, "script")


@pytest.mark.parametrize(
    "make",
    [
        lambda: SASNet(3, widths=[4, 4, 4], stride=2, crf=True),
        lambda: SegResNet(3, 8, 4, 3, blocks_down=(1, 1), blocks_up=(1,)),
        lambda: UNet(3, 4, 3, (4, 4), (2,), num_res_units=1),
    ],
    ids=["sasnet", "segresnet", "unet"],
)
def test_one_export_serves_any_size_and_batch(make):
    network = with_random_norms(make())
    plain, compiled = (ExamInferer(2, runtime=name, precision="float32") for name in ("plain", "auto"))
    for shape in [(1, 4, 12, 20, 28), (3, 4, 32, 6, 10)]:
        x = torch.randn(shape)
        torch.testing.assert_close(compiled(x, network), plain(x, network), atol=1e-3, rtol=1e-3)
    assert isinstance(compiled.model(network, x), CompiledNetwork)


def test_a_thin_slab_gives_the_plain_networks_logits():
    network = with_random_norms(SASNet(3, widths=[4, 4, 4, 4], stride=2))
    plain, fast = (ExamInferer(runtime=name, precision="float32") for name in ("plain", "auto"))
    for side in range(1, 21):
        x = torch.randn(1, 4, side, 20, 12)
        torch.testing.assert_close(fast(x, network), plain(x, network), atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("axes", [[], [0, 1, 2]])
@pytest.mark.parametrize("runtime", ["auto", "torch"])
def test_fast_runtimes_agree_with_the_plain_network_at_any_size(runtime, axes):
    torch.manual_seed(0)
    network = with_random_norms(SASNet(2 if axes else 3, widths=[8, 16], stride=2))
    plain, exact, reduced = (
        ExamInferer(slice_axes=axes, runtime=name, precision=precision)
        for name, precision in [("plain", "float32"), (runtime, "float32"), (runtime, "auto")]
    )
    for shape in [(9, 14, 12), (21, 8, 5)]:
        x = torch.randn(1, 4, *shape)
        expected = plain(x, network)
        assert expected.shape == (1, 3, *shape)
        torch.testing.assert_close(exact(x, network), expected, atol=1e-3, rtol=1e-3)
        torch.testing.assert_close(reduced(x, network), expected, atol=0.1, rtol=0.02)


@pytest.mark.parametrize("options", [{}, {"slice_axes": [1]}, {"slice_axes": [0, 1, 2]}])
def test_padding_and_slicing_keep_each_voxel_in_place(options):
    x = torch.randn(2, 3, 5, 10, 7)
    torch.testing.assert_close(ExamInferer(4, precision="float32", **options)(x, nn.Identity()), x)


def test_the_cache_follows_the_weights_and_survives_damage(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    network, x = SASNet(3, widths=[8, 8]).eval(), torch.randn(1, 4, 8, 8, 8)
    inferer = ExamInferer(precision="float32")
    before = inferer(x, network)
    network.output.bias.data += 1
    torch.testing.assert_close(inferer(x, network), before + 1)
    torch.testing.assert_close(ExamInferer(precision="float32")(x, network), before + 1)
    cached = list(tmp_path.rglob("*.model"))
    assert len(cached) == 2
    for path in cached:
        path.write_bytes(path.read_bytes()[:-100])
    torch.testing.assert_close(ExamInferer(precision="float32")(x, network), before + 1)


def test_the_cache_keeps_a_model_that_is_in_use(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr("brainbundles.engines.runtimes.compiled.CACHED_MODELS", 2)
    used, *others = (SASNet(3, widths=[8, 8]).eval() for _ in range(3))
    ExamInferer(precision="float32")(x := torch.randn(1, 4, 8, 8, 8), used)
    (first,) = tmp_path.rglob("*.model")
    for network in (others[0], used, others[1]):
        ExamInferer(precision="float32")(x, network)
    assert first.exists() and len(list(tmp_path.rglob("*.model"))) == 2


def test_prediction_loads_no_telemetry_and_opens_no_connection(trained, phantoms, tmp_path):
    script = f"""
import importlib.util, sys
def refuse(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo", "urllib.Request", "os.fork"):
        print("CALLED", event)
        raise OSError(event)
sys.addaudithook(refuse)
import brainbundles
assert brainbundles.predict({str(phantoms / "phantom_000")!r}, {str(trained.bundle)!r}, "out")[0]["status"] == "ok"
assert "openvino" in sys.modules and not any(name.startswith("openvino_telemetry") for name in sys.modules)
assert importlib.util.find_spec("openvino_telemetry")
"""
    home = {"PATH": os.environ["PATH"], "HOME": str(tmp_path), "CUDA_VISIBLE_DEVICES": ""}
    result = subprocess.run([sys.executable, "-c", script], env=home, capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (0, ""), result.stderr


@pytest.mark.usefixtures("imagenet")
def test_the_compiled_resnet_gives_pytorchs_features_for_any_batch_and_size():
    fast = FastResNet()("float32")
    for shape in ((3, 1, 32, 32), (5, 1, 32, 32), (3, 1, 48, 48)):
        views = torch.rand(shape)
        torch.testing.assert_close(fast(views), resnet_features()(views), atol=1e-3, rtol=1e-3)


def test_the_quick_import_of_monai_leaves_pytorch_whole():
    script = """
import sys
from brainbundles.core.imports import SLOW_IMPORTS, import_monai
import_monai(*SLOW_IMPORTS)
assert "ignite.engine" in sys.modules and "torch.distributed.fsdp" not in sys.modules
import sklearn, torch.distributed.optim
assert issubclass(torch.distributed.optim.ZeroRedundancyOptimizer, torch.optim.Optimizer)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_an_inflated_network_repeats_the_2d_one_on_flat_input():
    torch.manual_seed(0)
    flat, solid = with_random_norms(SASNet(2, widths=[8, 8], stride=2)), SASNet(3, widths=[8, 8], stride=2).eval()
    solid.load_state_dict(inflate(flat.state_dict()))
    x = torch.randn(1, 4, 1, 1).expand(1, 4, 96, 96)
    expected = flat(x)[..., 48:52, 48:52]
    assert (solid(x[:, :, None].expand(1, 4, 96, 96, 96))[:, :, 48, 48:52, 48:52] - expected).abs().max() < 0.05
