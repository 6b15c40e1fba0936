"""Single DICOM images as slices. No text from a file's tags leaves this module, in a message or otherwise."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from brainbundles.core.digests import digest
from brainbundles.core.errors import BundleError
from brainbundles.core.imports import require
from brainbundles.core.inputs.dicom_files import DicomFile

if TYPE_CHECKING:
    from pydicom import Dataset

# This many images of one series are a volume. Fewer are slices that someone has picked from it.
VOLUME = 5
# Viewers save a picked slice as "other" or as a secondary capture.
_MAY_BE_MR = ("MR", "OT", "SC", "")


def _open(path: Path, *, pixels: bool) -> Dataset:
    require("clinical", f"{path}: reading DICOM")
    from brainbundles.core.inputs import dicom_datasets

    dicom_datasets.keep_values_out_of_logs()
    return dicom_datasets.read_dataset(DicomFile(path), pixels=pixels)


def _text(dataset: Dataset, keyword: str) -> str:
    from brainbundles.core.inputs.dicom_datasets import text

    return text(dataset, keyword).upper()


def _is_image(dataset: Dataset) -> bool:
    from brainbundles.core.inputs.dicom_datasets import NO_IMAGES

    return _text(dataset, "Modality") not in NO_IMAGES


def _is_volume(dataset: Dataset) -> bool:
    return int(_text(dataset, "NumberOfFrames") or 1) > 1 or "MOSAIC" in _text(dataset, "ImageType")


def single_images(files: Sequence[DicomFile]) -> list[Path] | None:
    """Return the images among `files`, or None if any of them make a volume or lie in a zip."""
    images: list[Path] = []
    sizes: Counter[tuple[object, ...]] = Counter()
    for file in files:
        if file.member:
            return None
        try:
            dataset = _open(file.path, pixels=False)
            if not _is_image(dataset):
                continue
            if _is_volume(dataset):
                return None
        except BundleError:
            raise
        except Exception:  # it fails by name when it is read
            images.append(file.path)
            continue
        images.append(file.path)
        # Some anonymisers give each file a series UID of its own.
        keys: list[tuple[object, ...]] = [
            (file.path.parent, _text(dataset, "StudyInstanceUID"), _text(dataset, "SeriesNumber"))
        ]
        keys += [(series,)] if (series := _text(dataset, "SeriesInstanceUID")) else []
        sizes.update(keys)
        if any(sizes[key] >= VOLUME for key in keys):
            return None
    return images


def _pseudonym(dataset: Dataset) -> str | None:
    """Name the patient by a hash. An ID such as ANON or 0000 is everyone's, so the study then stands for them."""
    person = [_text(dataset, keyword) for keyword in ("PatientID", "PatientName", "PatientBirthDate")]
    key = person if re.search("[1-9]", person[0]) else _text(dataset, "StudyInstanceUID")
    return f"dicom-{digest(key)[:12]}" if key else None


def _grey(dataset: Dataset) -> NDArray[np.float32]:
    """Slices are framed by their own grey levels, so neither the rescaling nor the window matters."""
    from pydicom.pixels import apply_color_lut

    pixels, photometric = dataset.pixel_array, _text(dataset, "PhotometricInterpretation")
    pixels = apply_color_lut(pixels, dataset) if photometric == "PALETTE COLOR" else pixels
    grey = np.asarray(pixels[..., :3].mean(-1) if pixels.ndim == 3 else pixels, np.float32)
    # MONOCHROME1 only says how to show the values. They are a negative where the air in the corners is high.
    if photometric == "MONOCHROME1" and np.median(grey[[0, -1]][:, [0, -1]]) > grey.mean():
        grey = grey.max() - grey
    return grey.reshape(dataset.Rows, dataset.Columns)


def read_dicom(path: Path, max_side: int) -> tuple[NDArray[np.float32], str | None]:
    """Return an image's grey levels, in the rows and columns in which they are stored, and a name for its patient."""
    try:
        dataset = _open(path, pixels=True)
        if _text(dataset, "Modality") not in _MAY_BE_MR:
            raise BundleError(f"{path}: its modality is not MR, and this reads MRI slices. Remove it.")
        if _is_volume(dataset):
            raise BundleError(f"{path}: an MRI volume, and this reads 2D slices. For exams, use the bundle sasnet.")
        if max(dataset.Rows, dataset.Columns) > max_side:
            raise BundleError(f"{path}: too large (the limit is {max_side} pixels a side). Scale it down.")
        return _grey(dataset), _pseudonym(dataset)
    except (BundleError, PermissionError, FileNotFoundError):
        raise
    except Exception:  # decoders raise errors of every kind, which may quote the tags
        raise BundleError(f"{path}: truncated, damaged or in an unknown DICOM format. Export it again.") from None
