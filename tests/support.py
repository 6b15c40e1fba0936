"""Helpers that several test files share."""

import csv
import itertools
import json
from pathlib import Path

import cv2
import h5py
import nibabel as nib
import numpy as np
import pytest
import SimpleITK
import torch
from PIL import Image
from scipy.io import savemat
from torch import nn

from brainbundles.exams.phantoms import make_phantom
from tests.forking import run as run

ROOT = Path(__file__).resolve().parents[1]
SAMPLE = ROOT.parent / "shared" / "data" / "sample"
needs_sample = pytest.mark.skipif(not SAMPLE.is_dir(), reason="the sample of real scans is not here")

ON_LOOPBACK = ["--rdzv_backend", "c10d", "--rdzv_endpoint", "127.0.0.1:0", "--local_addr", "127.0.0.1"]  # for torchrun
ENDINGS_2021 = ("_t1", "_t1ce", "_t2", "_flair", "_seg")
ENDINGS_2023 = ("-t1n", "-t1c", "-t2w", "-t2f", "-seg")
AXIS_ORDERS = [
    np.column_stack([axes, flips])
    for axes in itertools.permutations(range(3))
    for flips in itertools.product((1, -1), repeat=3)
]
# A network and a grid small enough to train in seconds.
TINY = {"spacing": [4.0, 4.0, 4.0], "widths": [16, 16, 16], "stride": 1, "batch_size": 4, "val_interval": 1}
SMALL = {
    "size": 64,
    "stem": 8,
    "widths": [16, 32, 32, 32],
    "depths": [1] * 4,
    "strides": [1, 2, 1, 1],
    "val_interval": 1,
}


def save(path, array, affine):
    """Write a volume with nibabel, and convert it with SimpleITK if the suffix asks for that.

    A NIfTI mask named `-seg` says in its header that it is in the scheme of BraTS 2023, unless it has a release's name.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    image = nib.Nifti1Image(np.asarray(array), affine)
    if "-seg." in path.name and "brats" not in path.name.lower():
        image.header["descrip"] = "brainbundles labels: brats2023"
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


def save_nnunet(folder, channels, labels, exams, affine):
    folder.mkdir()
    (folder / "dataset.json").write_text(json.dumps({"channel_names": dict(enumerate(channels)), "labels": labels}))
    for number, (*images, mask) in enumerate(exams):
        save_exam(folder / "imagesTr", images, affine, [f"_000{i}" for i in range(len(images))], name=f"c{number}")
        save(folder / f"labelsTr/c{number}.nii.gz", mask.astype(np.uint8), affine)
    return folder


def small_phantoms(count, seed=0):
    made = [make_phantom(seed + number, 4) for number in range(count)]
    return [(images, labels) for images, labels, _ in made], made[0][2].affine


def save_slice(path, pixels, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    (pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)).save(path, **options)
    return path


def save_figshare(path, pixels, label=2, patient="100360", mask=None, version="5"):
    """Write one of Cheng's files. Version 7.3 is HDF5, in which MATLAB stores arrays transposed and text as UTF-16."""
    path.parent.mkdir(parents=True, exist_ok=True)
    mask = np.zeros(pixels.shape, np.uint8) if mask is None else mask.astype(np.uint8)
    fields = {"label": np.array([[label]], float), "image": pixels.astype(np.int16), "tumorMask": mask}
    if version == "5":
        savemat(path, {"cjdata": fields | {"PID": patient}})
        return path
    with h5py.File(path, "w", userblock_size=512) as file:
        group = file.create_group("cjdata")
        group.attrs["MATLAB_class"] = np.bytes_("struct")
        fields["PID"] = np.array([[ord(letter) for letter in patient]], np.uint16)
        for (name, array), kind in zip(fields.items(), ("double", "int16", "logical", "char"), strict=True):
            group.create_dataset(name, data=array.T).attrs["MATLAB_class"] = np.bytes_(kind)
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")
    return path


def save_in_every_form(folder, pixels):
    """Save one 8-bit slice in each way that people have it."""
    grey, deep, exif = Image.fromarray(pixels), pixels.astype(np.uint16), Image.Exif()
    exif[0x0112] = 6  # to be turned clockwise
    forms = {
        "grey.png": (grey, {}),
        "grey.bmp": (grey, {}),
        "grey.tif": (grey, {"compression": "tiff_lzw"}),
        "rgb.png": (grey.convert("RGB"), {}),
        "rgba.png": (grey.convert("RGBA"), {}),
        "grey-alpha.png": (grey.convert("LA"), {}),
        "palette.png": (grey.convert("P").remap_palette(range(255, -1, -1)), {}),
        "16-bit.png": (deep * 257, {}),
        "12-bit.tiff": (deep * 16, {}),
        "float.tiff": (pixels / np.float32(255), {}),
        "turned.png": (np.rot90(pixels), {"exif": exif}),
        "turned.tif": (np.rot90(pixels), {"exif": exif}),
        "png-by-another-name.JPG": (grey, {"format": "PNG"}),
        "lossy.jpg": (grey, {"quality": 95}),
        "lossy-rgb.jpeg": (grey.convert("RGB"), {"quality": 95}),
        "lossy-turned.jpg": (np.rot90(pixels), {"quality": 95, "exif": exif}),
    }
    for name, (image, options) in forms.items():
        save_slice(folder / name, image, **options)
    cv2.imwrite(folder / "12-bit-rgb.png", np.dstack([deep * 16] * 3))
    for version in ("5", "7.3"):
        save_figshare(folder / f"v{version}.mat", deep * 40, version=version)
    return sorted(folder.iterdir())


def voxels(path):
    return np.asanyarray(nib.load(path).dataobj)


def dice(first, second):
    return 2 * np.count_nonzero(first & second) / (np.count_nonzero(first) + np.count_nonzero(second))


def flags(settings):
    return [word for name, value in settings.items() for word in (f"--{name}", str(value))]


def weights(run_folder):
    return torch.load(run_folder / "bundle/models/model.pt", weights_only=True)


def table(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def with_random_norms(network):
    for module in network.modules():
        if isinstance(module, nn.BatchNorm2d | nn.BatchNorm3d):
            for tensor in (module.weight, module.bias, module.running_mean):
                nn.init.normal_(tensor, std=0.7)
            nn.init.uniform_(module.running_var, 0.5, 2)
    return network.eval()
