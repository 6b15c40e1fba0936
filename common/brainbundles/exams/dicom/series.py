"""Sorts DICOM files into stacks of slices, and reads a stack as a volume."""

from __future__ import annotations

import logging
import re
import struct
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pydicom
from numpy.typing import NDArray
from pydicom.errors import BytesLengthException, InvalidDicomError

from brainbundles.core.errors import BundleError
from brainbundles.core.inputs.dicom_files import ZIP_DAMAGE, DicomFile
from brainbundles.exams.reading.volumes import Volume, checked_grid

logger = logging.getLogger(__name__)
DAMAGE = (
    *ZIP_DAMAGE,
    InvalidDicomError,
    BytesLengthException,
    struct.error,
    ValueError,
    TypeError,
    AttributeError,
    LookupError,
    StopIteration,
)
# A step between slices may differ from the usual one by this share of it.
SPACING_TOLERANCE = 0.15
_RESCALE = {"Slope": 1.0, "Intercept": 0.0}


class Tags(NamedTuple):
    """What a stack's slices share. Times are in milliseconds, and 0 where unknown."""

    study: str
    series: str
    number: str
    modality: str
    description: str
    body_part: str
    image_type: tuple[str, ...]
    scanning: tuple[str, ...]
    echo: float
    repetition: float
    inversion: float
    contrast: bool
    shape: tuple[int, int]


class Frame(NamedTuple):
    """One slice: the frame `number` of a file. `axes` holds a step along a row and along a column, in LPS mm."""

    file: DicomFile
    number: int
    instance: str
    position: tuple[float, ...]
    axes: tuple[float, ...]
    slope: float
    intercept: float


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


def _many(value: Any) -> list[Any]:
    return [] if value in (None, "") else [value] if isinstance(value, str | float | int) else list(value)


def _without_patient(text: str, dataset: pydicom.Dataset) -> str:
    words = re.split(r"[\W_]+", str(dataset.get("PatientName") or ""))
    words += [str(dataset.get(keyword) or "") for keyword in ("PatientID", "PatientBirthDate")]
    for word in sorted((word for word in words if len(word) > 2), key=len, reverse=True):
        text = re.sub(rf"(?<![^\W_]){re.escape(word)}(?![^\W_])", "*", text, flags=re.IGNORECASE)
    return text


def _frame(file: DicomFile, dataset: pydicom.Dataset, number: int) -> tuple[Tags, Frame]:
    per_frame = dataset.get("PerFrameFunctionalGroupsSequence")
    groups = [*([per_frame[number]] if per_frame else []), *dataset.get("SharedFunctionalGroupsSequence", [])]

    def values(keyword: str, sequence: str, enhanced: str = "") -> list[Any]:
        """Look in a multi-frame file's functional groups, and then where a single-frame file has it."""
        found = [item.get(enhanced or keyword) for group in groups for item in group.get(sequence, [])]
        return next(filter(None, map(_many, [*found, dataset.get(keyword)])), [])

    def first(keyword: str, sequence: str, enhanced: str = "", default: float = 0.0) -> float:
        return float([*values(keyword, sequence, enhanced), default][0])

    agent = str(dataset.get("ContrastBolusAgent") or "").strip().lower()
    tags = Tags(
        study=str(dataset.StudyInstanceUID),
        series=str(dataset.SeriesInstanceUID),
        number=str(dataset.get("SeriesNumber") or ""),
        modality=str(dataset.Modality),
        description=_without_patient(
            str(dataset.get("SeriesDescription") or dataset.get("ProtocolName") or ""), dataset
        ),
        body_part=str(dataset.get("BodyPartExamined") or "").upper(),
        image_type=tuple(map(str, values("ImageType", "MRImageFrameTypeSequence", "FrameType"))),
        scanning=tuple(map(str, _many(dataset.get("ScanningSequence")))),
        echo=round(first("EchoTime", "MREchoSequence", "EffectiveEchoTime"), 1),
        repetition=first("RepetitionTime", "MRTimingAndRelatedParametersSequence"),
        inversion=first("InversionTime", "MRModifierSequence", "InversionTimes"),
        contrast=agent not in ("", "no", "none", "n", "0") or bool(dataset.get("ContrastBolusAgentSequence")),
        shape=(int(dataset.Rows), int(dataset.Columns)),
    )
    cosines = np.array(values("ImageOrientationPatient", "PlaneOrientationSequence"), float)
    spacing = np.array(values("PixelSpacing", "PixelMeasuresSequence"), float)
    position = tuple(map(float, values("ImagePositionPatient", "PlanePositionSequence")))
    placed = (len(cosines), len(spacing), len(position)) == (6, 2, 3)
    axes = tuple((cosines * spacing[::-1].repeat(3)).tolist()) if placed else ()
    rescale = (first(f"Rescale{name}", "PixelValueTransformationSequence", "", at) for name, at in _RESCALE.items())
    return tags, Frame(file, number, str(dataset.SOPInstanceUID), position, axes, *rescale)


def read_frames(file: DicomFile, dataset: pydicom.Dataset) -> Iterator[tuple[Tags, Frame]]:
    """Yield the slices of a grey CT, MR or PET image, and nothing for a report, a segmentation or a screenshot."""
    if dataset.Modality in ("MR", "CT", "PT") and dataset.get("PhotometricInterpretation") == "MONOCHROME2":
        for number in range(int(dataset.get("NumberOfFrames") or 1)):
            yield _frame(file, dataset, number)
    elif (
        dataset.Modality == "MR" and "PhotometricInterpretation" not in dataset and "Image" in dataset.SOPClassUID.name
    ):
        raise EOFError


@dataclass(eq=False)
class Series:
    """The slices of one series that share an echo, an image type and a plane."""

    tags: Tags
    frames: list[Frame] = field(default_factory=list)

    @property
    def path(self) -> Path:
        return self.frames[0].file.path

    @property
    def title(self) -> str:
        return " ".join(
            filter(None, ["series", self.tags.number, self.tags.description and f"'{self.tags.description}'"])
        )

    def takes(self, tags: Tags, frame: Frame) -> bool:
        ours, axes = self.tags, self.frames[0].axes
        alike = (tags.echo, tags.image_type[:3], tags.shape) == (ours.echo, ours.image_type[:3], ours.shape)
        return alike and len(axes) == len(frame.axes) and np.allclose(axes, frame.axes, atol=2e-3)

    def _refusal(self, problem: str) -> BundleError:
        return BundleError(f"{self.path.parent}: {self.title} {problem}. Export it again.")

    def stack(self) -> list[Frame]:
        """Return the slices in order along their normal. A file that is there twice counts once."""
        if not self.frames[0].axes:
            raise self._refusal("does not say where its slices lie")
        normal = np.cross(*np.reshape(self.frames[0].axes, (2, 3)))
        normal /= np.linalg.norm(normal) or 1
        unique = {(frame.instance, frame.number, frame.position): frame for frame in self.frames}
        frames = sorted(unique.values(), key=lambda frame: normal @ frame.position)
        steps = np.diff([normal @ frame.position for frame in frames])
        if doubled := np.count_nonzero(steps < 0.01):
            raise self._refusal(f"has {doubled} doubled slice(s), with two images in one place")
        usual = np.quantile(steps, 0.25) if len(steps) else 1.0
        if (uneven := np.flatnonzero(np.abs(steps / usual - 1) > SPACING_TOLERANCE)).size:
            raise self._refusal(
                f"has {len(uneven)} gap(s): after slice {uneven[0] + 1} of {len(frames)} the step is "
                f"{steps[uneven[0]]:.3g} mm, not {usual:.3g}"
            )
        return frames

    def read(self) -> Volume:
        keep_values_out_of_logs()
        frames = self.stack()
        if copies := len(self.frames) - len(frames):
            logger.warning("%s: %s has %d slice(s) doubled by a copied file.", self.path.parent, self.title, copies)
        affine = np.eye(4)
        affine[:3, :2] = np.reshape(frames[0].axes, (2, 3)).T
        affine[:3, 2] = np.subtract(frames[-1].position, frames[0].position) / max(len(frames) - 1, 1)
        affine[:3, 3] = frames[0].position
        affine[:2] *= -1  # DICOM's world is LPS
        grid = checked_grid(self.path, (*self.tags.shape[::-1], len(frames)), affine)
        voxels = np.empty((len(frames), *self.tags.shape), np.float32)
        decoded: dict[DicomFile, NDArray[Any]] = {}
        for plane, frame in zip(voxels, frames, strict=True):
            if frame.file not in decoded:
                decoded = {frame.file: self._pixels(frame.file)}
            plane[:] = decoded[frame.file][frame.number] * frame.slope + frame.intercept
        return Volume(self.path, voxels.T, grid)

    def _pixels(self, file: DicomFile) -> NDArray[Any]:
        try:
            return read_dataset(file, pixels=True).pixel_array.reshape(-1, *self.tags.shape)
        except DAMAGE:
            raise BundleError(
                f"{file.path}: its pixels are truncated, damaged or in an unknown format. Export {self.title} again."
            ) from None
