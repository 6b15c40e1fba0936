"""The MONAI Label app."""

import sys
from types import ModuleType
from typing import NoReturn

from brainbundles.core.errors import BundleError


def _unavailable(*args: object, **kwargs: object) -> NoReturn:
    raise BundleError("this server takes and gives NIfTI and NRRD. For DICOM SEG, use brainbundles predict.")


# MONAI Label's converters serve its DICOMweb store alone, and import a library that needs NumPy 1 and pydicom 2.
_converters = sys.modules["monailabel.datastore.utils.convert"] = ModuleType("monailabel.datastore.utils.convert")
vars(_converters).update(dict.fromkeys(("binary_to_image", "dicom_to_nifti", "nifti_to_dicom_seg"), _unavailable))
