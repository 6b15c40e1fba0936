"""Helpers that several test files share."""

import csv
import itertools
import subprocess
import sys
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
import SimpleITK
from torch import nn

ROOT = Path(__file__).resolve().parents[1]
SAMPLE = ROOT.parent / "shared" / "data" / "sample"
needs_sample = pytest.mark.skipif(not SAMPLE.is_dir(), reason="the sample of real scans is not here")

ENDINGS_2021 = ("_t1", "_t1ce", "_t2", "_flair", "_seg")
ENDINGS_2023 = ("-t1n", "-t1c", "-t2w", "-t2f", "-seg")
AXIS_ORDERS = [
    np.column_stack([axes, flips])
    for axes in itertools.permutations(range(3))
    for flips in itertools.product((1, -1), repeat=3)
]
# A network and a grid small enough to train in seconds.
TINY = {"spacing": [4.0, 4.0, 4.0], "widths": [16, 16, 16], "stride": 1, "batch_size": 4, "val_interval": 1}


def save(path, array, affine):
    """Write a volume with nibabel, and convert it with SimpleITK if the suffix asks for that."""
    path.parent.mkdir(parents=True, exist_ok=True)
    image = nib.Nifti1Image(np.asarray(array), affine)
    if ".nii" in path.name.lower():
        nib.save(image, path)
    else:
        plain = path.with_name("plain.nii")
        nib.save(image, plain)
        SimpleITK.WriteImage(SimpleITK.ReadImage(plain), path, useCompression=True)
        plain.unlink()
    return path


def save_exam(folder, arrays, affine, endings=ENDINGS_2023, suffix=".nii.gz", name=None):
    for ending, array in zip(endings, arrays, strict=False):
        save(folder / f"{name or folder.name}{ending}{suffix}", array, affine)
    return folder


def voxels(path):
    return np.asanyarray(nib.load(path).dataobj)


def dice(first, second):
    return 2 * np.count_nonzero(first & second) / (np.count_nonzero(first) + np.count_nonzero(second))


def table(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def run(*words, module="brainbundles", **options):
    return subprocess.run([sys.executable, "-m", module, *map(str, words)], capture_output=True, text=True, **options)


def with_random_norms(network):
    for module in network.modules():
        if isinstance(module, nn.BatchNorm2d | nn.BatchNorm3d):
            for tensor in (module.weight, module.bias, module.running_mean):
                nn.init.normal_(tensor, std=0.7)
            nn.init.uniform_(module.running_var, 0.5, 2)
    return network.eval()
