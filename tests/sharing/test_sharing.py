"""Packed bundles, and the package as a wheel and from git."""

import functools
import http.server
import json
import shutil
import subprocess
import sys
import sysconfig
import threading
import venv
import zipfile

import monai.bundle
import numpy as np
import onnx
import pytest
import torch
from monai.bundle import ConfigParser

import brainbundles
from brainbundles.core.catalog import shipped
from brainbundles.engines.runtimes.library import import_openvino
from tests.support import ROOT, table, voxels


def environment(folder):
    """Make one that has our requirements but not brainbundles, since a path file's own path files are not read."""
    venv.create(folder)
    (next(folder.glob("lib/*/site-packages")) / "requirements.pth").write_text(sysconfig.get_path("purelib"))
    assert subprocess.run([folder / "bin/python", "-c", "import brainbundles.api"], capture_output=True).returncode
    return folder / "bin/python"


def call(*words):
    result = subprocess.run(list(map(str, words)), capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


def unpacked(bundle, folder, **options):
    with zipfile.ZipFile(brainbundles.pack(bundle, folder, **options)) as archive:
        archive.extractall(folder)
        return folder / archive.namelist()[0].partition("/")[0]


@pytest.fixture
def zoo(tmp_path):
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.parametrize("name", shipped())
def test_a_packed_bundle_downloads_loads_and_exports(name, zoo, tmp_path):
    monai.bundle.download(name, url=f"{zoo}/{brainbundles.pack(name).name}", bundle_dir="zoo", progress=False)
    network, folder = monai.bundle.load(name, bundle_dir="zoo", device="cpu").eval(), tmp_path / "zoo" / name
    trained = torch.load(shipped()[name] / "models/model.pt", weights_only=True)
    assert type(network).__module__.startswith(f"brainbundles_{name}_")
    assert all(torch.equal(tensor, trained[key]) for key, tensor in network.state_dict().items())

    files = {"meta_file": f"{folder}/configs/metadata.json", "config_file": f"{folder}/configs/inference.json"}
    files |= {"net_id": "network_def", "bundle_root": str(folder)}
    monai.bundle.verify_net_in_out(**files, device="cpu")
    image = json.loads((folder / "configs/metadata.json").read_text())["network_data_format"]["inputs"]["image"]
    sides = {"sasnet": [40, 64, 48], "sasnet_2d": [240, 240]}.get(name, image["spatial_shape"])
    inputs, weights = torch.rand(1, image["num_channels"], *sides), f"{folder}/models/model.pt"
    monai.bundle.ckpt_export(filepath="model.ts", ckpt_file=weights, **files)
    monai.bundle.onnx_export(filepath="model.onnx", ckpt_file=weights, input_shape=list(inputs.shape), **files)
    onnx.checker.check_model("model.onnx")
    runtime = import_openvino().Core().compile_model("model.onnx", "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    with torch.no_grad():
        expected = network(inputs)
        assert torch.allclose(torch.jit.load("model.ts")(inputs), expected, atol=1e-3)
    assert np.allclose(runtime(inputs.numpy())[0], expected, atol=1e-2)


def test_two_unzipped_bundles_run_in_one_process_without_brainbundles(
    trained, classifier, phantoms, slice_phantoms, tmp_path
):
    python = environment(tmp_path / "env")
    exams, slices = unpacked(trained.output_dir, tmp_path, name="ours"), unpacked(classifier.bundle, tmp_path)
    (expected,) = brainbundles.predict(phantoms / "phantom_000", trained.bundle, "expected")
    words = ["--config_file", exams / "configs/inference.json", "--dataset_dir", phantoms / "phantom_000"]
    call(python, "-m", "monai.bundle", "run", *words, "--output_dir", "alone")
    jobs = [(exams, phantoms / "phantom_000", "first"), (slices, slice_phantoms, "second")]
    runs = (f"run(config_file='{a}/configs/inference.json', dataset_dir='{b}', output_dir='{c}')" for a, b, c in jobs)
    call(python, "-c", f"from monai.bundle import run; {'; '.join(runs)}")
    assert all(
        np.array_equal(voxels(f"{out}/{expected['mask']}"), voxels(f"expected/{expected['mask']}"))
        for out in ("alone", "first")
    )
    labels = [row["label"] for row in brainbundles.predict(slice_phantoms, classifier.bundle)]
    assert [row["label"] for row in table(tmp_path / "second/predictions.csv")] == labels

    words = ["--config_file", exams / "configs/train.json", "--dataset_dir", phantoms, "--output_dir", "tuned"]
    call(python, "-m", "monai.bundle", "run", *words, "--epochs", 1, "--steps_per_epoch", 1, "--init", "pretrained")
    shutil.rmtree(exams)
    words = ["--config_file", "tuned/bundle/configs/inference.json", "--dataset_dir", phantoms / "phantom_000"]
    call(python, "-m", "monai.bundle", "run", *words)
    with pytest.raises(brainbundles.BundleError, match="no such file"):
        brainbundles.predict("absent", "tuned")


def test_a_zip_holds_no_path_name_or_stray_file(trained, phantoms, tmp_path):
    bundle = shutil.copytree(trained.bundle, tmp_path / "bundle")
    shutil.copy(next(phantoms.glob("*/*")), bundle / "docs")
    with zipfile.ZipFile(brainbundles.pack(bundle)) as archive:
        own = {name: archive.read(name) for name in archive.namelist()}
    assert not any(name.endswith(".gz") for name in own)
    words = [b"phantom_00", *(str(path).encode() for path in (phantoms.parent, ROOT))]
    assert not any(word in content for content in own.values() for word in words)
    with pytest.raises(brainbundles.BundleError, match="already there"):
        brainbundles.pack("sasnet")
    config = ConfigParser.load_config_file(bundle / "configs/train.json") | {"note": "$open('/home/ann/scans')"}
    (bundle / "configs/train.json").write_text(json.dumps(config))
    with pytest.raises(brainbundles.BundleError, match="holds the path"):
        brainbundles.pack(bundle, "other")


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_it_works_installed_outside_the_checkout(source, slice_phantoms, tmp_path):
    for name in ("common", "bundles"):
        shutil.copytree(ROOT / name, tmp_path / "clone" / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, tmp_path / "clone")
    python, alone = environment(tmp_path / "env"), ["--quiet", "--no-deps", "--no-build-isolation", "--no-index"]
    if source == "git":
        git = ["git", "-C", "clone", "-c", "user.name=test", "-c", "user.email=test@example.org"]
        for words in (["init"], ["add", "."], ["commit", "-m", "all"]):
            call(*git, *words)
        target = f"git+{(tmp_path / 'clone').as_uri()}"
    else:
        call(sys.executable, "-m", "pip", "wheel", *alone, "./clone")
        (target,) = tmp_path.glob("*.whl")
    call(python, "-m", "pip", "install", "--ignore-installed", *alone, target)
    shutil.rmtree(tmp_path / "clone")
    command = python.with_name("brainbundles")
    assert "Mean Dice against the phantom's true mask: 0." in call(command, "demo")
    call(command, "predict", slice_phantoms / "glioma", "--bundle", "pcnn_svm", "--output_dir", "out")
    assert str(tmp_path / "env") in json.loads((tmp_path / "out/run.json").read_text())["bundle"]
    assert len(table(tmp_path / "out/predictions.csv")) == 30
