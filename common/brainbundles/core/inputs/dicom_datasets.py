"""Opens DICOM files through pydicom, which the clinical extra brings."""

from __future__ import annotations

import logging
import warnings

import pydicom

from brainbundles.core.inputs.dicom_files import DicomFile

# The modalities of files that hold no scan.
NO_IMAGES = ("SEG", "RTDOSE", "RTSTRUCT", "RTPLAN", "SR", "PR", "KO", "REG", "DOC")


def keep_values_out_of_logs() -> None:
    """These libraries' warnings quote the values that they find odd, and patients' names are often odd."""
    for library in ("pydicom", "highdicom"):
        warnings.filterwarnings("ignore", module=library)
        logging.getLogger(library).setLevel(logging.CRITICAL)


def read_dataset(file: DicomFile, *, pixels: bool = False) -> pydicom.Dataset:
    with file.open() as stream:
        dataset = pydicom.dcmread(stream, stop_before_pixels=not pixels, force=True)
    if "TransferSyntaxUID" not in dataset.file_meta:  # the default of the standard, for files without a preamble
        dataset.file_meta.TransferSyntaxUID = pydicom.uid.ImplicitVRLittleEndian
    return dataset


def tag_values(dataset: pydicom.Dataset, keyword: str) -> list[object]:
    try:
        value = dataset.get(keyword)
    except (ValueError, OverflowError):  # an anonymiser's word in the place of a number
        return []
    if value in (None, ""):
        return []
    return list(value) if isinstance(value, pydicom.multival.ConstrainedList | list) else [value]


def text(dataset: pydicom.Dataset, keyword: str) -> str:
    return " ".join(map(str, tag_values(dataset, keyword))).strip()
