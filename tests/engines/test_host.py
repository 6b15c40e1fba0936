"""The library within someone else's program."""

import ctypes
import logging
import multiprocessing
import os
import pickle
import random
import subprocess
import sys
import warnings

import numpy as np
import pytest
import torch
from monai.utils import get_seed

import brainbundles
from brainbundles.engines import hardware, host
from brainbundles.engines.training.workers import Parcel
from tests.dicom import save_study
from tests.support import SMALL, TINY, weights

BRIEF = {"epochs": 1, "steps_per_epoch": 3, "test_fraction": 0.0}


def process_state():
    return {
        "hook": sys.excepthook,
        "path": list(sys.path),
        "random": pickle.dumps((random.getstate(), np.random.get_state(), torch.get_rng_state().tolist())),
        "determinism": (get_seed(), torch.backends.cudnn.deterministic, torch.backends.cudnn.benchmark),
        "filters": list(warnings.filters),
        "levels": [logging.getLogger(name).level for name in ("", "pydicom", "highdicom", "monai.bundle.workflows")],
        "start": multiprocessing.get_start_method(allow_none=True),
        "environment": dict(os.environ),
    }


def test_calls_leave_the_process_as_it_was(trained, phantoms, phantom, slice_phantoms, tmp_path, monkeypatch):
    (*images, _), affine = phantom
    save_study(tmp_path / "export", images, affine)
    monkeypatch.setattr(host, "is_command", lambda: False)  # other tests call the command in this process
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", True)
    monkeypatch.setattr(hardware, "ctypes", None)  # tuning the allocator would fail
    for name in ("pydicom", "highdicom", "monai.bundle.workflows"):
        logging.getLogger(name).setLevel(logging.WARNING)
    before = process_state()
    assert brainbundles.predict("export", trained.bundle, runtime="plain")[0]["wt_ml"] > 0
    brainbundles.train("sasnet", phantoms, **TINY | BRIEF | {"patch_size": [16, 16, 16]})
    brainbundles.audit(slice_phantoms / "glioma")
    brainbundles.pack(trained.bundle)
    brainbundles.load(trained.bundle)
    with pytest.raises(brainbundles.BundleError):
        brainbundles.predict("absent", trained.bundle)
    assert process_state() == before


def test_a_command_tunes_the_allocator(monkeypatch):
    options = {}
    monkeypatch.setattr(host, "is_command", lambda: True)
    monkeypatch.setattr(hardware.platform, "libc_ver", lambda: ("glibc", "2"))
    monkeypatch.setattr(ctypes, "CDLL", lambda name: type("Library", (), {"mallopt": options.__setitem__}))
    hardware.keep_freed_memory()
    assert options[-4] == 0


def test_a_worker_maps_the_pixels_and_gets_no_copy(tmp_path):
    pixels = np.random.default_rng(0).random((50, 2, 64, 64)).astype(np.float16)
    np.save(tmp_path / "pixels.npy", pixels)
    mapped = np.asarray(np.load(tmp_path / "pixels.npy", mmap_mode="r"))
    parcel = Parcel([{"image": layers[:-1], "odd": layers[1, ::-2].T, "own": np.arange(3)} for layers in mapped])
    assert len(parcel.content) < pixels.nbytes / 50
    for index, layers in enumerate(pixels):
        np.testing.assert_equal(parcel[index], {"image": layers[:-1], "odd": layers[1, ::-2].T, "own": np.arange(3)})


def test_workers_serve_a_script_without_a_guard_and_its_own_transform(slice_phantoms, tmp_path):
    (tmp_path / "script.py").write_text(f"""
import multiprocessing
import brainbundles
print("started")

class Dimmed:
    def __call__(self, data):
        return data | {{"image": data["image"] * 0.5}}

for workers in (0, 1):
    own = {{"augmentation#transforms#1": {{"_target_": "__main__.Dimmed"}}}} | {SMALL | BRIEF}
    brainbundles.train("saetcn", {str(slice_phantoms)!r}, workers=workers, output_dir=str(workers), **own)
print(multiprocessing.active_children(), multiprocessing.get_start_method(allow_none=True))
""")
    result = subprocess.run([sys.executable, "script.py"], capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (0, "started\n[] None\n"), result.stderr
    assert result.stderr.splitlines()[-1].startswith("The new bundle is")
    torch.testing.assert_close(weights(tmp_path / "0"), weights(tmp_path / "1"), atol=0, rtol=0)
