import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import brainbundles
from brainbundles.core.catalog import RANGES, WEIGHTS, find_bundle
from brainbundles.engines import hardware
from brainbundles.engines.pipeline import Pipeline
from brainbundles.engines.runtimes import int8
from brainbundles.engines.runtimes.library import compile_model
from brainbundles.engines.runtimes.measuring import measure
from brainbundles.engines.runtimes.ranges import ranges_of
from brainbundles.exams import quantising
from brainbundles.networks.sasnet import SASNet
from tests.support import dice, voxels, with_random_norms

on_x86 = pytest.mark.skipif(not hardware.is_quick_at_int8(), reason="int8 is not the default on this CPU")


def precision_of(folder):
    return json.loads(Path(folder, "run.json").read_text())["precision"]


@pytest.mark.parametrize(("dims", "stride"), [(2, 2), (3, 1), (3, 2)])
def test_int8_follows_the_network_up_to_its_borders(dims, stride):
    network = with_random_norms(SASNet(dims, widths=[16, 16, 16], stride=stride)).requires_grad_(False)
    network.output.bias.zero_()
    x = torch.randn(4, 4, *[10 * stride, 7 * stride, 9 * stride][:dims])
    ranges = measure(network, [x]).ranges
    found = compile_model(int8.IntegerGraph(network, ranges).build(), "int8")(x.numpy())[0]
    expected = network(x)
    errors = (torch.from_numpy(found) - expected) / expected.std()
    assert errors.std() < 0.05 and errors[:, :, 0].std() < 0.05


@pytest.mark.parametrize("side", [1, 2, 3])
def test_no_two_neighbouring_weights_overflow_16_bits(side):
    weight = torch.randn(200, 13, side, side) ** 3
    whole = (weight / int8.weight_steps(weight).view(-1, 1, 1, 1)).round()
    assert whole.abs().max() <= 127
    assert 255 * (whole[:, 1:] + whole[:, :-1]).abs().max() < 2**15


@on_x86
def test_a_cpu_without_vnni_gives_the_same_logits(tmp_path):
    network = with_random_norms(SASNet(3, widths=[16, 16], stride=2)).requires_grad_(False)
    for weight in network.parameters():
        weight.abs_()  # weights of one sign overflow first
    x = torch.randn(1, 4, 12, 12, 12).sign()
    model = int8.IntegerGraph(network, measure(network, [x]).ranges).build()
    sys.modules["openvino"].save_model(model, tmp_path / "model.xml", compress_to_fp16=False)
    x.numpy().tofile(tmp_path / "x")
    script = """
import sys; sys.modules["openvino_telemetry"] = None
import numpy, openvino
model = openvino.compile_model("model.xml", "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
model(numpy.fromfile("x", "f4").reshape(1, 4, 12, 12, 12))[0].tofile("y")
"""
    subprocess.run([sys.executable, "-c", script], env=os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2"}, check=True)
    own = torch.from_numpy(compile_model(model, "int8")(x.numpy())[0]).flatten()
    assert (torch.from_file("y", size=len(own)) - own).std() < 0.005 * own.std()


@on_x86
def test_a_trained_bundle_runs_in_int8_and_keeps_its_masks(trained, phantoms):
    (row,) = brainbundles.predict(phantoms / "phantom_000", trained.bundle, "auto")
    brainbundles.predict(phantoms / "phantom_000", trained.bundle, "exact", precision="float32")
    assert (precision_of("auto"), precision_of("exact")) == ("int8", "float32")
    assert dice(*(voxels(Path(folder, row["mask"])) > 0 for folder in ("auto", "exact"))) > 0.98


@on_x86
def test_ranges_count_only_for_their_own_weights_and_can_be_measured_again(trained, phantoms, monkeypatch):
    bundle, exam = Path(shutil.copytree(trained.bundle, "bundle")), phantoms / "phantom_000"
    weights = torch.load(bundle / WEIGHTS)
    torch.save(weights | {"output.bias": weights["output.bias"] + 0.1}, bundle / WEIGHTS)
    (bundle / "models/calibration.json").unlink(missing_ok=True)
    brainbundles.predict(exam, bundle, "stale")
    assert precision_of("stale") != "int8"
    with pytest.raises(brainbundles.BundleError, match="Leave out --precision"):
        brainbundles.predict(exam, bundle, "refused", precision="int8")
    assert quantising.quantise(bundle, phantoms)
    assert ranges_of(Pipeline(bundle).evaluator.network)
    monkeypatch.setattr(quantising, "MIN_AGREEMENT", 1.01)
    assert not quantising.quantise(bundle, exam) and not (bundle / RANGES).exists()


def test_ranges_of_a_later_format_are_refused(trained):
    bundle = Path(shutil.copytree(trained.bundle, "bundle"))
    (bundle / RANGES).write_text('{"format": 2}')
    with pytest.raises(brainbundles.BundleError, match="Upgrade"):
        brainbundles.load(bundle)


@pytest.mark.parametrize("name", ["sasnet", "sasnet_2d"])
def test_the_shipped_ranges_belong_to_the_shipped_weights(name):
    assert ranges_of(Pipeline(find_bundle(name)).evaluator.network)
