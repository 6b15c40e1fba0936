"""Segments images that are already in memory, and writes nothing."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import nibabel as nib
import numpy as np
from nibabel.spatialimages import SpatialImage

from brainbundles.core.errors import BundleError, unknown
from brainbundles.core.types import Row
from brainbundles.engines.case import verdict
from brainbundles.engines.pipeline import Pipeline
from brainbundles.exams.bundle_task import bundle_task
from brainbundles.exams.case import ExamCase
from brainbundles.exams.cohort.visits import find_visits
from brainbundles.exams.reading.declaration import sequence_name
from brainbundles.exams.reading.exam import Exam, Source
from brainbundles.exams.reading.masks import mask_image
from brainbundles.exams.reading.volumes import Volume, checked_voxels, itk_grid, nifti_grid
from brainbundles.exams.reports.row import exam_columns, examine

if TYPE_CHECKING:
    import SimpleITK


@dataclass(frozen=True)
class Segmentation:
    """A `mask` on the reference scan's grid, the `row` that `predictions.csv` would have, without its paths, and the
    rows of its `lesions`."""

    mask: nib.Nifti1Image
    row: Row
    lesions: list[Row]


def _volume(image: SpatialImage | SimpleITK.Image, path: Path) -> Volume:
    if isinstance(image, SpatialImage):
        if image.affine is None:
            raise BundleError(f"{path}: has no affine, so its spacing and orientation are unknown. Give it one.")
        nifti = nib.funcs.squeeze_image(nib.Nifti1Image.from_image(image))
        nifti.update_header()
        return Volume(path, np.asanyarray(nifti.dataobj), nifti_grid(nifti, path))
    import SimpleITK

    if not isinstance(image, SimpleITK.Image) or image.GetNumberOfComponentsPerPixel() > 1:
        raise BundleError(
            f"{path}: not a grey nibabel or SimpleITK image. Give one, since it says where its voxels lie."
        )
    return Volume(path, SimpleITK.GetArrayFromImage(image).T, itk_grid(image, 1, path))


class ExamModel:
    """An exam bundle, loaded once. `overrides` are ids of its `inference.json`."""

    def __init__(self, bundle: Path, **overrides: object) -> None:
        self.task, self._pipeline = bundle_task(bundle), Pipeline(bundle, **overrides)

    def predict(self, images: Mapping[str, SpatialImage | SimpleITK.Image], case: str = "exam") -> Segmentation:
        """Segment one exam, given as a nibabel or SimpleITK image for each sequence. A refusal is a `BundleError`."""
        exam = Exam(case, Path(case))
        for name, image in images.items():
            if (sequence := sequence_name(name)) not in self.task.sequences:
                raise unknown("sequence", name, self.task.sequences)
            if sequence in exam.images:
                raise BundleError(f"{case}: two of the images are its {sequence}. Give one.")
            path = Path(case, name)
            exam.images[sequence] = [Source(path, volume=checked_voxels(_volume(image, path)))]
        (result,) = self._pipeline([ExamCase(exam=exam)])
        findings, visit = examine(result), find_visits([exam], Path(case))[case]
        found = findings.row | visit._asdict() | verdict(result["doubts"])
        mask = nib.Nifti1Image.from_bytes(mask_image(result["mask"]).to_bytes())  # just as its file would open
        return Segmentation(mask, dict.fromkeys(exam_columns(self.task)) | {"case": case} | found, findings.lesion_rows)
