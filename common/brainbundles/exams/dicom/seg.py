"""Writes a mask as a DICOM segmentation of the series that it lies on."""

from __future__ import annotations

import contextlib
import io
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import highdicom as hd
import numpy as np
from numpy.typing import ArrayLike, NDArray
from pydicom import Dataset, uid
from pydicom.sr.coding import Code
from pydicom.valuerep import DA, TM, format_number_as_ds

from brainbundles.core.catalog import VERSION
from brainbundles.core.errors import BundleError
from brainbundles.core.files import write_bytes
from brainbundles.core.inputs.dicom_datasets import keep_values_out_of_logs, read_dataset, text
from brainbundles.core.inputs.dicom_files import DicomFile
from brainbundles.exams.dicom.series import Series
from brainbundles.exams.dicom.tags import Frame
from brainbundles.exams.reading.masks import Mask
from brainbundles.exams.task import BACKGROUND, Label, Region

CATEGORY, BRAIN = Code("49755003", "SCT", "Morphologically Abnormal Structure"), Code("12738006", "SCT", "Brain")
SERIES_NUMBER = 9000
# The texts that are copied, with the lengths that the standard allows.
_TEXTS = {"PatientID": 64, "PatientName": 64, "ReferringPhysicianName": 64, "AccessionNumber": 16, "StudyID": 16}
_OPTIONAL_TEXTS = {"IssuerOfPatientID": 64, "StudyDescription": 64}


def _item(**tags: object) -> Dataset:
    dataset = Dataset()
    for keyword, value in tags.items():
        setattr(dataset, keyword, value)
    return dataset


def _fitting(value: str, length: int) -> str:
    return re.sub(r"[\\\x00-\x1f]", " ", value).encode(errors="replace")[:length].decode(errors="ignore")


def _uid(value: str, *instead: object) -> str:
    """Return a UID as it is, or where an anonymiser has spoilt it, one that is always the same."""
    valid = len(value) <= 64 and re.fullmatch(r"\d+(\.\d+)+", value)
    return value if valid else uid.generate_uid(entropy_srcs=[value or str(instead)])


def _patient_and_study(source: Dataset, series: Series) -> dict[str, str]:
    """Return the source's tags that file the SEG with it. One that the standard does not allow is left empty."""
    tags: dict[str, str] = {keyword: _fitting(text(source, keyword), length) for keyword, length in _TEXTS.items()}
    tags |= {key: _fitting(text(source, key), length) for key, length in _OPTIONAL_TEXTS.items() if text(source, key)}
    for keyword, kind, form in (("PatientBirthDate", DA, "%Y%m%d"), ("StudyDate", DA, "%Y%m%d"), ("StudyTime", TM, "")):
        tags[keyword], value = "", re.sub(r"[-:]", "", text(source, keyword))
        with contextlib.suppress(ValueError):
            tags[keyword] = parsed.strftime(form).zfill(8) if (parsed := kind(value)) and form else value
    sex = text(source, "PatientSex").upper()
    return tags | {
        "PatientSex": sex[0] if sex in ("M", "F", "O", "MALE", "FEMALE") else "",
        "SpecificCharacterSet": "ISO_IR 192",
        "StudyInstanceUID": _uid(series.tags.visit.study, series.path),
        "FrameOfReferenceUID": _uid(series.tags.space, series.tags.series, series.path),
    }


def _stand_ins(mask: Mask, shared: Mapping[str, str]) -> list[Dataset]:
    """Return a plain image for each slice of the mask. Real files have too many faults and forms to be passed on."""
    affine = np.diag([-1.0, -1.0, 1.0, 1.0]) @ mask.grid.affine
    left, _, right = np.linalg.svd(affine[:3, :2] / mask.grid.spacing[:2], full_matrices=False)
    cosines = (left @ right).T  # the nearest that are exactly perpendicular
    step = abs(np.cross(*cosines) @ affine[:3, 2])

    def numbers(values: ArrayLike) -> list[str]:
        return [format_number_as_ds(float(value)) for value in np.round(np.asarray(values, float), 9).ravel()]

    tags = {
        **shared,
        "SOPClassUID": uid.MRImageStorage,
        "SeriesInstanceUID": uid.generate_uid(),
        "Modality": "MR",
        "Rows": mask.grid.shape[1],
        "Columns": mask.grid.shape[0],
        "ImageOrientationPatient": numbers(cosines),
        "PixelSpacing": numbers(mask.grid.spacing[1::-1]),
        **dict.fromkeys(("SliceThickness", "SpacingBetweenSlices"), numbers(step)[0]),
    }
    return [
        _item(SOPInstanceUID=uid.generate_uid(), ImagePositionPatient=numbers(affine[:3] @ [0, 0, k, 1]), **tags)
        for k in range(mask.grid.shape[2])
    ]


def _refer_to_sources(segmentation: Dataset, frames: Mapping[str, Frame], sources: Mapping[DicomFile, Dataset]) -> None:
    """Point every reference to a stand-in, whose UID is a key of `frames`, at the real image."""

    def image(file: DicomFile) -> dict[str, str]:
        return {
            "ReferencedSOPClassUID": _uid(text(sources[file], "SOPClassUID") or uid.MRImageStorage),
            "ReferencedSOPInstanceUID": _uid(text(sources[file], "SOPInstanceUID"), file),
        }

    groups = segmentation.PerFrameFunctionalGroupsSequence
    references = [group.DerivationImageSequence[0].SourceImageSequence[0] for group in groups]  # segments share them
    for reference, frame in [(each, frames[each.ReferencedSOPInstanceUID]) for each in references]:
        reference.update(image(frame.file))
        if "PerFrameFunctionalGroupsSequence" in sources[frame.file]:
            reference.ReferencedFrameNumber = frame.number + 1
    series: dict[str, list[Dataset]] = {}
    for file, source in sources.items():
        series.setdefault(_uid(text(source, "SeriesInstanceUID"), file.path.parent), []).append(_item(**image(file)))
    segmentation.SourceImageSequence = [_item(**image(file)) for file in sources]
    segmentation.ReferencedSeriesSequence = [
        _item(SeriesInstanceUID=key, ReferencedInstanceSequence=images) for key, images in series.items()
    ]


def _segments(mask: Mask) -> tuple[Sequence[Label | Region], NDArray[np.uint8]]:
    """Return what the mask marks, and its voxels as numbers of those, from 1."""
    if mask.scheme.whole_tumour_only:
        return mask.task.regions[:1], (mask.labels > 0).astype(np.uint8)
    numbers, table = sorted(set(mask.scheme.values.values()) - {BACKGROUND}), np.zeros(256, np.uint8)
    table[numbers] = range(1, len(numbers) + 1)
    return [mask.task.labels[number - 1] for number in numbers], table[mask.labels]


def _segmentation(mask: Mask, series: Series) -> Dataset:
    frames = series.stack()
    sources = {file: read_dataset(file) for file in dict.fromkeys(frame.file for frame in frames)}
    stand_ins = _stand_ins(mask, _patient_and_study(sources[frames[0].file], series))
    segments, values = _segments(mask)
    algorithm = hd.AlgorithmIdentificationSequence(
        "brainbundles", Code("123110", "DCM", "Artificial Intelligence"), VERSION
    )
    descriptions = [
        hd.seg.SegmentDescription(
            number,
            _fitting(each.title, 64),
            CATEGORY,
            Code(*each.code),
            "AUTOMATIC",
            algorithm,
            anatomic_regions=[BRAIN],
        )
        for number, each in enumerate(segments, start=1)
    ]
    segmentation = hd.seg.Segmentation(
        stand_ins,
        values.T,
        "BINARY",
        descriptions,
        series_instance_uid=hd.UID(),
        series_number=SERIES_NUMBER,
        sop_instance_uid=hd.UID(),
        instance_number=1,
        manufacturer="brainbundles",
        manufacturer_model_name="brainbundles",
        software_versions=VERSION,
        device_serial_number="none",
        series_description="Tumour segmentation, for research",
    )
    keys = (each.SOPInstanceUID for each in stand_ins)
    _refer_to_sources(segmentation, dict(zip(keys, frames, strict=True)), sources)
    return segmentation


def write_dicom_seg(path: Path, mask: Mask, series: Series) -> None:
    """The file names its patient and study as the series does, so that a viewer shows it with them."""
    keep_values_out_of_logs()
    grid = series.grid()
    if (labels := mask.on(grid)) is None:
        raise BundleError(
            f"{series.path.parent}: the mask does not lie on {series.title}. Save it on that scan's grid."
        )
    try:
        _segmentation(Mask(labels, grid, mask.scheme), series).save_as(content := io.BytesIO())
    except Exception as error:  # the message may quote the patient's tags
        raise BundleError(
            f"{series.path.parent}: the tags of {series.title} do not allow a DICOM SEG ({type(error).__name__}). "
            "Export it again, or pass --save_dicom_seg false."
        ) from None
    write_bytes(path, content.getvalue())
