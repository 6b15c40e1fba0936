"""Writes volumes as a scanner would."""
# mypy: ignore-errors

import locale
import subprocess
import sys
from pathlib import Path

import nibabel as nib
import numpy as np
import pydicom
import SimpleITK
from nibabel.processing import resample_from_to
from pydicom import uid
from pydicom.dataset import Dataset, FileMetaDataset

PATIENT = {"PatientName": "Quillfeather^Zebedee", "PatientID": "MRN884213", "PatientBirthDate": "19570203"}
PROTOCOL = {
    "t1": {"SeriesDescription": "AX T1 SE", "EchoTime": 12, "RepetitionTime": 500},
    "t1c": {"SeriesDescription": "AX T1 SE +C", "EchoTime": 12, "RepetitionTime": 500},
    "t2": {"SeriesDescription": "t2_tse_tra", "EchoTime": 100, "RepetitionTime": 4000},
    "flair": {"SeriesDescription": "t2_tirm_tra_dark-fluid", "EchoTime": 110, "RepetitionTime": 9000},
}


def item(**tags):
    dataset = Dataset()
    dataset.update(tags)
    return dataset


def _numbers(values):
    return [f"{value:.10g}"[:16] for value in np.round(values, 7)]


def _save(dataset, pixels, path, syntax):
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    dataset.set_pixel_data(np.ascontiguousarray(pixels, np.uint16), "MONOCHROME2", 16)
    if syntax in (uid.RLELossless, uid.JPEGLSLossless, uid.JPEG2000Lossless):
        dataset.compress(syntax)
    dataset.save_as(path, enforce_file_format=True)
    if syntax == uid.JPEGLosslessSV1:  # pydicom cannot write this, the commonest kind
        other, before = str(path.with_name("gdcm.dcm")), locale.setlocale(locale.LC_ALL)
        SimpleITK.WriteImage(SimpleITK.ReadImage(path, imageIO="GDCMImageIO"), other, True, compressor="JPEG")
        locale.setlocale(locale.LC_ALL, before)  # GDCM leaves it at "C"
        compressed = pydicom.dcmread(other)
        dataset.file_meta.TransferSyntaxUID = compressed.file_meta.TransferSyntaxUID
        dataset["PixelData"] = compressed["PixelData"]
        dataset.save_as(path, enforce_file_format=True)
        path.with_name("gdcm.dcm").unlink()
    return path


def save_series(folder, array, affine, study="1.2.3", syntax=None, enhanced=False, seed=0, **tags):
    """Write (i, j, k) voxels under names, and in an order, that say nothing of their places."""
    folder.mkdir(parents=True, exist_ok=True)
    lps, series = np.diag([-1, -1, 1, 1]) @ affine, uid.generate_uid()
    spacing = np.linalg.norm(lps[:3, :3], axis=0)
    measures = {"PixelSpacing": _numbers(spacing[1::-1]), "SliceThickness": _numbers(spacing[2:])[0]}
    orientation = {"ImageOrientationPatient": _numbers((lps[:3, :2] / spacing[:2]).T.ravel())}
    shared = {"Modality": "MR", "ImageType": ["ORIGINAL", "PRIMARY", "M"], "SeriesNumber": 1, **PATIENT, **tags}
    shared |= {"StudyInstanceUID": study, "SeriesInstanceUID": series, "FrameOfReferenceUID": f"{study}.1"}
    order = np.random.default_rng(seed).permutation(array.shape[2])
    places = [{"ImagePositionPatient": _numbers((lps @ [0, 0, k, 1])[:3])} for k in order]
    if enhanced:
        groups = item(PixelMeasuresSequence=[item(**measures)], PlaneOrientationSequence=[item(**orientation)])
        frames = [item(PlanePositionSequence=[item(**place)]) for place in places]
        dataset = item(SharedFunctionalGroupsSequence=[groups], PerFrameFunctionalGroupsSequence=frames, **shared)
        dataset.SOPClassUID = uid.EnhancedMRImageStorage
        return [_save(dataset, array.T[order], folder / series[-12:], syntax)]
    return [
        _save(
            item(SOPClassUID=uid.MRImageStorage, InstanceNumber=number, **place, **measures, **orientation, **shared),
            array[..., k].T,
            folder / f"{series[-12:]}{number:04d}",
            syntax,
        )
        for number, (k, place) in enumerate(zip(order, places, strict=True))
    ]


def save_study(folder, arrays, affine, **options):
    """Write T1, T1c, T2 and FLAIR as series 2 to 5, and return each one's files."""
    return {
        name: save_series(folder, array, affine, SeriesNumber=number, seed=number, **tags | options)
        for number, ((name, tags), array) in enumerate(zip(PROTOCOL.items(), arrays, strict=False), start=2)
    }


def rewrite(paths, change=None, **tags):
    """Change the files' tags as an anonymiser would, valid or not. None removes one, and a function makes each anew."""
    for path in paths:
        dataset = pydicom.dcmread(path)
        for keyword, value in tags.items():
            dataset.pop(keyword, None)
            if value is not None:
                tag, given = pydicom.tag.Tag(keyword), value() if callable(value) else value
                content = str(given).encode().ljust((len(str(given).encode()) + 1) // 2 * 2)
                kind = pydicom.datadict.dictionary_VR(tag)
                dataset[tag] = pydicom.dataelem.RawDataElement(tag, kind, len(content), content, 0, False, True)
        if change:
            change(dataset)
        dataset.save_as(path)


def read_back(seg, folder, like):
    """Return the voxels that dcmqi reads from a SEG, on the grid of the NIfTI image `like`."""
    folder.mkdir(parents=True, exist_ok=True)
    words = ["--inputDICOM", seg, "--outputDirectory", folder, "-t", "nifti", "--mergeSegments"]
    subprocess.run([Path(sys.executable).with_name("segimage2itkimage"), *words], check=True, capture_output=True)
    return np.asarray(resample_from_to(nib.load(folder / "1.nii.gz"), like, 0, "grid-constant").dataobj)
