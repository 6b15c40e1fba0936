"""Reads one slice, from an image file, a DICOM image or one of Figshare's MATLAB files, as grey levels."""

from __future__ import annotations

import re
import warnings
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from brainbundles.core.errors import BundleError
from brainbundles.core.inputs.dicom_files import DicomFile, find_dicom
from brainbundles.slices.reading.dicom import read_dicom

FORMATS = ("JPEG", "PNG", "BMP", "TIFF", "GIF", "WEBP")
MAX_SIDE = 6000
FIGSHARE_CLASSES = {1: "meningioma", 2: "glioma", 3: "pituitary"}
# Grey levels in whatever type the file has them.
Pixels = NDArray[np.integer | np.floating]


@dataclass(frozen=True)
class Picture:
    """Grey levels on the file's own scale, shaped (height, width), and what the file says about them."""

    pixels: Pixels
    label: str | None = None
    patient: str | None = None
    mask: NDArray[np.bool_] | None = None


def read_picture(path: Path) -> Picture:
    """Read by content, whatever the suffix says."""
    try:
        with path.open("rb") as file:
            start = file.read(132)
        if start.startswith(b"MATLAB"):
            picture = _figshare(path)
        elif start[128:] == b"DICM" or DicomFile(path) in find_dicom(path)[0]:
            pixels, patient = read_dicom(path, MAX_SIDE)
            picture = Picture(pixels, patient=patient)
        else:
            picture = Picture(_grey(path))
    except BundleError:
        raise
    except Image.UnidentifiedImageError as error:
        raise BundleError(
            f"{path}: not a JPEG, PNG, BMP, TIFF, DICOM or Figshare file. Replace or remove it."
        ) from error
    except Image.DecompressionBombError as error:
        raise _too_large(path, "far more") from error
    except Exception as error:  # the decoders raise many kinds
        cause = getattr(error, "strerror", None) or " ".join(str(error).split())
        raise BundleError(f"{path}: cannot be read ({cause}). Copy or download it again.") from error
    if picture.pixels.dtype.kind == "f" and not np.isfinite(picture.pixels).all():
        raise BundleError(f"{path}: has NaN or infinite pixels. Save it again without them.")
    return picture


def _too_large(path: Path, size: str) -> BundleError:
    return BundleError(f"{path}: too large ({size} pixels; the limit is {MAX_SIDE} a side). Scale it down.")


def _grey(path: Path) -> Pixels:
    warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)  # the limit here is lower
    with Image.open(path, formats=FORMATS) as image:
        if max(image.size) > MAX_SIDE:
            raise _too_large(path, f"{image.width}x{image.height}")
        if image.format == "TIFF" and getattr(image, "n_frames", 1) > 1:
            raise BundleError(f"{path}: a stack of several pages. Save each slice as its own file.")
        deep_colour = len(image.getbands()) > 1 and re.search(r";16[BLN]", str(image.tile))
        image.load()
        if deep_colour:  # Pillow would keep only the upper byte, and a scanner's 12 bits lie mostly in the lower
            return np.asarray(cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_ANYDEPTH))
        ImageOps.exif_transpose(image, in_place=True)
        if image.mode.startswith(("I", "F")):
            return np.asarray(image, np.float32)
        if image.has_transparency_data:
            return np.asarray(
                Image.alpha_composite(Image.new("RGBA", image.size, "black"), image.convert("RGBA")).convert("L")
            )
        return np.asarray(image.convert("L"))


def read_matlab(path: Path, variable: str) -> object:
    from pymatreader import read_mat

    return read_mat(path, variable_names=[variable]).get(variable)


def _figshare(path: Path) -> Picture:
    fields = read_matlab(path, "cjdata")
    if not isinstance(fields, dict) or np.ndim(fields.get("image", 0)) != 2:
        raise BundleError(f"{path}: holds no cjdata.image, as Figshare's files do. Save the slice as PNG.")
    pixels, mask = np.ascontiguousarray(fields["image"], np.float32), fields.get("tumorMask")
    if max(pixels.shape) > MAX_SIDE:
        raise _too_large(path, f"{pixels.shape[1]}x{pixels.shape[0]}")
    if "label" in fields and fields["label"] not in FIGSHARE_CLASSES:
        raise BundleError(f"{path}: its label is {fields['label']}, and Figshare's are 1, 2 and 3. Correct it.")
    if mask is not None and np.shape(mask) != pixels.shape:
        raise BundleError(f"{path}: its tumorMask is not the size of its image. Correct or remove the mask.")
    # MR040240 and MR040240B are two visits of one person.
    patient = re.sub(r"(?<=\d)[A-Za-z]$", "", str(fields.get("PID", "")).strip())
    return Picture(
        pixels,
        FIGSHARE_CLASSES.get(fields.get("label", 0)),
        patient or None,
        None if mask is None else np.ascontiguousarray(mask) > 0,
    )
