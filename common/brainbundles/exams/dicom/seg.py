"""Writes a mask as a DICOM segmentation of the series that it lies on."""

from __future__ import annotations

import io
from pathlib import Path

import highdicom as hd
import numpy as np
from pydicom.sr.coding import Code

from brainbundles.core.catalog import VERSION
from brainbundles.core.errors import BundleError
from brainbundles.core.files import write_bytes
from brainbundles.exams.dicom.series import Series, keep_values_out_of_logs, read_dataset
from brainbundles.exams.reading.masks import Mask
from brainbundles.exams.task import ENHANCING, NECROSIS, OEDEMA

COMPARTMENTS = {
    NECROSIS: ("Necrotic or non-enhancing core", Code("6574001", "SCT", "Necrosis")),
    OEDEMA: ("Oedema", Code("79654002", "SCT", "Edema")),
    ENHANCING: ("Enhancing tumour", Code("C113842", "NCIt", "Enhancing Lesion")),
}
WHOLE = {1: ("Whole tumour", Code("108369006", "SCT", "Neoplasm"))}
CATEGORY, BRAIN = Code("49755003", "SCT", "Morphologically Abnormal Structure"), Code("12738006", "SCT", "Brain")
SERIES_NUMBER = 9000
# The standard lets these be empty, and anonymisers often drop them.
_EXPECTED = (
    "PatientID",
    "PatientName",
    "PatientBirthDate",
    "PatientSex",
    "AccessionNumber",
    "StudyID",
    "StudyDate",
    "StudyTime",
    "ReferringPhysicianName",
)


def _descriptions(mask: Mask) -> list[hd.seg.SegmentDescription]:
    algorithm = hd.AlgorithmIdentificationSequence(
        "brainbundles", Code("123110", "DCM", "Artificial Intelligence"), VERSION
    )
    return [
        hd.seg.SegmentDescription(number, name, CATEGORY, code, "AUTOMATIC", algorithm, anatomic_regions=[BRAIN])
        for number, (name, code) in (WHOLE if mask.scheme.whole_tumour_only else COMPARTMENTS).items()
    ]


def write_dicom_seg(path: Path, mask: Mask, series: Series) -> None:
    """The file names its patient and study as the series does, so that a viewer shows it with them."""
    keep_values_out_of_logs()
    frames = series.stack()
    sources = [read_dataset(file) for file in dict.fromkeys(frame.file for frame in frames)]
    shared = {"FrameOfReferenceUID": hd.UID(), "SliceThickness": round(mask.grid.spacing[2], 4)}
    for source in sources:
        for keyword, value in (dict.fromkeys(_EXPECTED, "") | shared).items():
            if source.get(keyword) in (None, ""):
                setattr(source, keyword, value)
    values = (mask.labels > 0).astype(np.uint8).T if mask.scheme.whole_tumour_only else mask.labels.T
    if len(sources) == 1:  # a multi-frame file keeps its own order, and may hold other stacks
        values, stack = np.zeros((int(sources[0].NumberOfFrames), *values.shape[1:]), np.uint8), values
        values[[frame.number for frame in frames]] = stack
    try:
        segmentation = hd.seg.Segmentation(
            sources,
            values,
            "BINARY",
            _descriptions(mask),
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
        segmentation.save_as(content := io.BytesIO())
    except (ValueError, TypeError, AttributeError) as error:  # the message may quote the patient's tags
        raise BundleError(
            f"{series.path.parent}: the tags of {series.title} do not allow a DICOM SEG ({type(error).__name__}). "
            "Export it again, or pass --save_dicom_seg false."
        ) from None
    write_bytes(path, content.getvalue())
