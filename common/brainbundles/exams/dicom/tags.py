"""Reads a DICOM file's header, classic or enhanced, into one record for each slice."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pydicom
from pydicom.uid import UID
from pydicom.valuerep import DA, TM

from brainbundles.core.inputs.dicom_datasets import NO_IMAGES, read_dataset, tag_values, text
from brainbundles.core.inputs.dicom_files import DicomFile
from brainbundles.exams.choosing.clues import Acquisition
from brainbundles.exams.choosing.descriptions import names_an_agent

_RESCALE = {"Slope": 1.0, "Intercept": 0.0}
# How an enhanced file says what a classic one has in Scanning Sequence.
_PULSES = {
    ("EchoPulseSequence", "SPIN"): "SE",
    ("EchoPulseSequence", "GRADIENT"): "GR",
    ("EchoPlanarPulseSequence", "YES"): "EP",
}


class Visit(NamedTuple):
    """`person` holds the patient's ID and name, which only serve to compare studies and to blank the name."""

    study: str
    person: tuple[str, str]
    date: str
    clock: float | None


class Tags(NamedTuple):
    """What a stack's slices share. `space` is their frame of reference. No text in here may be shown."""

    visit: Visit
    series: str
    space: str
    modality: str
    body_part: str
    shape: tuple[int, int]
    inverted: bool
    acquisition: Acquisition


class Frame(NamedTuple):
    """One slice: the frame `number` of a file. `axes` holds a step along a row and along a column, in LPS mm."""

    file: DicomFile
    number: int
    instance: str
    position: tuple[float, ...]
    axes: tuple[float, ...]
    slope: float
    intercept: float


def _number(values: list[object], default: float = 0.0) -> float:
    with contextlib.suppress(ValueError, TypeError, IndexError):
        if np.isfinite(number := float(str(values[0]))):
            return number
    return default


def _clock(date: str, time: str) -> float | None:
    """Return a moment in seconds, or None where the time is missing or a placeholder."""
    days = 0
    with contextlib.suppress(ValueError):
        days = day.toordinal() if (day := DA(date)) else 0
    with contextlib.suppress(ValueError):
        if (moment := TM(time.replace(":", ""))) and (
            seconds := moment.hour * 3600 + moment.minute * 60 + moment.second
        ):
            return days * 86400.0 + seconds
    return None


def _acquired(dataset: pydicom.Dataset) -> float | None:
    both = text(dataset, "AcquisitionDateTime")
    moments = [(text(dataset, f"{kind}Date"), text(dataset, f"{kind}Time")) for kind in ("Acquisition", "Series")]
    moments.insert(1, (both[:8], both[8:14]))
    return next(filter(None, (_clock(date or text(dataset, "StudyDate"), time) for date, time in moments)), None)


def _file_tags(dataset: pydicom.Dataset, modality: str) -> Tags:
    date, photometric = text(dataset, "StudyDate"), text(dataset, "PhotometricInterpretation")
    scanning = {*tag_values(dataset, "ScanningSequence"), *tag_values(dataset, "SequenceVariant")}
    scanning |= {pulse for (keyword, value), pulse in _PULSES.items() if text(dataset, keyword) == value}
    number = _number(tag_values(dataset, "SeriesNumber"), -1)
    person = text(dataset, "PatientID"), text(dataset, "PatientName")
    return Tags(
        Visit(text(dataset, "StudyInstanceUID"), person, date, _clock(date, text(dataset, "StudyTime"))),
        series=text(dataset, "SeriesInstanceUID"),
        space=text(dataset, "FrameOfReferenceUID"),
        modality=modality,
        body_part=text(dataset, "BodyPartExamined").upper(),
        shape=(int(dataset.Rows), int(dataset.Columns)),
        inverted=photometric == "MONOCHROME1",
        acquisition=Acquisition(
            description=text(dataset, "SeriesDescription") or text(dataset, "ProtocolName"),
            image_type=() if photometric.startswith("MONOCHROME") else ("COLOUR",),
            scanning=frozenset(map(str, scanning)),
            agent=names_an_agent(text(dataset, "ContrastBolusAgent"))
            or bool(dataset.get("ContrastBolusAgentSequence")),
            number=int(number) if number >= 0 else None,
            clock=_acquired(dataset),
        ),
    )


def _frame(file: DicomFile, dataset: pydicom.Dataset, tags: Tags, number: int) -> tuple[Tags, Frame]:
    per_frame = dataset.get("PerFrameFunctionalGroupsSequence")
    groups = [*([per_frame[number]] if per_frame else []), *dataset.get("SharedFunctionalGroupsSequence", [])]

    def values(keyword: str, sequence: str, enhanced: str = "") -> list[object]:
        """Look in a multi-frame file's functional groups, and then where a single-frame file has it."""
        found = (tag_values(item, enhanced or keyword) for group in groups for item in group.get(sequence) or [])
        return next(filter(None, found), None) or tag_values(dataset, keyword)

    kind, timing, scan = "MRImageFrameTypeSequence", "MRTimingAndRelatedParametersSequence", tags.acquisition
    image_type = values("ImageType", kind, "FrameType")
    image_type += [""] * (2 - len(image_type))
    image_type += [*values("ComplexImageComponent", kind), *values("AcquisitionContrast", kind), *scan.image_type]
    image_type += ["DIFFUSION"] * (_number(values("DiffusionBValue", "MRDiffusionSequence")) > 50)
    scan = scan._replace(
        image_type=tuple(str(value).upper() for value in image_type),
        echo=round(_number(values("EchoTime", "MREchoSequence", "EffectiveEchoTime")), 1),
        repetition=_number(values("RepetitionTime", timing)),
        inversion=max(_number(values("InversionTime", "MRModifierSequence", "InversionTimes")), 0),
        flip=_number(values("FlipAngle", timing)),
        agent=scan.agent and values("ContrastBolusAgentAdministered", "ContrastBolusUsageSequence") != ["NO"],
    )
    cosines = np.array(values("ImageOrientationPatient", "PlaneOrientationSequence"), float)
    spacing = np.array(values("PixelSpacing", "PixelMeasuresSequence"), float)
    position = tuple(float(str(each)) for each in values("ImagePositionPatient", "PlanePositionSequence"))
    placed = (len(cosines), len(spacing), len(position)) == (6, 2, 3)
    axes = tuple((cosines * spacing[::-1].repeat(3)).tolist()) if placed else ()
    rescale = (
        _number(values(f"Rescale{name}", "PixelValueTransformationSequence"), at) for name, at in _RESCALE.items()
    )
    frame = Frame(file, number, text(dataset, "SOPInstanceUID"), position, axes, *rescale)
    return tags._replace(acquisition=scan), frame


def read_frames(file: DicomFile) -> Iterator[tuple[Tags, Frame]]:
    """Yield the slices of an image, and nothing for a report, a segmentation, a spectrum or a vendor's own data."""
    dataset = read_dataset(file)
    modality, kind = text(dataset, "Modality").upper(), UID(text(dataset, "SOPClassUID")).name
    if modality in NO_IMAGES or kind == "Media Storage Directory Storage" or "DirectoryRecordSequence" in dataset:
        return
    if not all(keyword in dataset for keyword in ("Rows", "Columns", "PhotometricInterpretation", "BitsAllocated")):
        if "Image" in kind or not modality:
            raise EOFError
        return
    tags = _file_tags(dataset, "MR" if "MR Image" in kind and modality in ("", "OT") else modality)
    count = int(dataset.get("NumberOfFrames") or 1)
    for number in range(count if "PerFrameFunctionalGroupsSequence" in dataset else min(count, 2**12)):
        yield _frame(file, dataset, tags, number)
