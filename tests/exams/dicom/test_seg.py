import nibabel as nib
import numpy as np
import pydicom
import pytest
from nibabel.affines import from_matvec
from pydicom import uid
from scipy.spatial.transform import Rotation

from brainbundles.exams.dicom.seg import write_dicom_seg
from brainbundles.exams.reading.layouts import find_exams
from brainbundles.exams.reading.masks import Mask
from brainbundles.exams.reading.schemes import task_scheme
from brainbundles.exams.task import GLIOMA, PAEDIATRIC, own_task
from tests.dicom import PATIENT, PROTOCOL, read_back, rewrite, save_series

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
LABELS = np.random.default_rng(0).integers(0, 4, (13, 11, 9), np.uint8)
AFFINE = from_matvec(Rotation.from_euler("xyz", [11, 7, 4], degrees=True).as_matrix() * [0.9, 1.1, 3], [5, -9, 20])


def _per_frame(dataset):
    shared = dataset.SharedFunctionalGroupsSequence[0]
    for group in dataset.PerFrameFunctionalGroupsSequence:
        group.update(shared)
    shared.clear()


def _jitter(dataset):
    turn = 1e-6 * int(dataset.InstanceNumber)
    dataset.ImageOrientationPatient = [f"{value + turn:.7f}" for value in dataset.ImageOrientationPatient]


def _rounded(dataset):
    dataset.ImageOrientationPatient = [f"{value:.3f}" for value in dataset.ImageOrientationPatient]
    dataset.ImagePositionPatient = [f"{value:.2f}" for value in dataset.ImagePositionPatient]


FAULTS = {
    "measures in each frame": {"enhanced": True, "change": _per_frame},
    "a private class": {"SOPClassUID": "1.2.3.4567890"},
    "placeholders": {"PatientBirthDate": "00000000", "PatientSex": "U", "StudyDate": "***", "StudyTime": "999999"},
    "words for values": {"SeriesNumber": "none", "EchoTime": "n/a", "AccessionNumber": "x" * 40, "PatientAge": "old"},
    "old forms": {"PatientBirthDate": "1957.02.03", "StudyTime": "10:30:00", "PatientSex": "female"},
    "jitter": {"change": _jitter},
    "rounding": {"change": _rounded},
    "dropped tags": dict.fromkeys([*PATIENT, "FrameOfReferenceUID", "SliceThickness", "StudyInstanceUID"]),
    "new UIDs for each file": dict.fromkeys(["SeriesInstanceUID", "FrameOfReferenceUID"], uid.generate_uid),
    "hashes for UIDs": {"StudyInstanceUID": "ab12cd", "SeriesInstanceUID": "ef34", "SpacingBetweenSlices": "-1"},
}


def written(folder, task=GLIOMA, labels=LABELS):
    series = find_exams(folder)[0].images["t1c"][0].series
    volume = series.read()  # its voxels are the labels, in the reader's own order
    assert sorted(volume.array.ravel()) == sorted(labels.ravel())
    write_dicom_seg(folder / "seg.dcm", Mask(volume.array.astype(np.uint8), volume.grid, task_scheme(task)), series)
    return pydicom.dcmread(folder / "seg.dcm")


@pytest.mark.parametrize("fault", FAULTS)
def test_the_seg_is_valid_whatever_the_tags_hold(tmp_path, monkeypatch, fault):
    tags = dict(FAULTS[fault])
    files = save_series(tmp_path, LABELS, AFFINE, enhanced=tags.pop("enhanced", False), **PROTOCOL["t1c"])
    rewrite(files, **tags)
    seg = written(tmp_path)
    assert np.array_equal(read_back(tmp_path / "seg.dcm", tmp_path / "back", nib.Nifti1Image(LABELS, AFFINE)), LABELS)
    sources = {(source := pydicom.dcmread(path)).SOPInstanceUID: source for path in files}
    for group in seg.PerFrameFunctionalGroupsSequence:
        reference = group.DerivationImageSequence[0].SourceImageSequence[0]
        source = sources[reference.ReferencedSOPInstanceUID]
        assert reference.ReferencedSOPClassUID == source.SOPClassUID
        if number := reference.get("ReferencedFrameNumber"):
            source = source.PerFrameFunctionalGroupsSequence[number - 1].PlanePositionSequence[0]
        place = group.PlanePositionSequence[0].ImagePositionPatient
        np.testing.assert_allclose(place, source.ImagePositionPatient, atol=0.02)
    assert seg.PatientSex in ("", "F") and seg.PatientBirthDate in ("", PATIENT["PatientBirthDate"])
    assert seg.PatientName == ("" if fault == "dropped tags" else PATIENT["PatientName"])
    monkeypatch.setattr(pydicom.config.settings, "reading_validation_mode", pydicom.config.RAISE)
    assert all(element.VR for element in pydicom.dcmread(tmp_path / "seg.dcm").iterall())


@pytest.mark.parametrize("task", [PAEDIATRIC, own_task({"Läsion " * 12: [5], "Cavity": [9]})[0]])
def test_the_segments_are_the_tasks(tmp_path, task):
    labels = np.arange(LABELS.size).reshape(LABELS.shape) % (len(task.labels) + 1)
    save_series(tmp_path, labels, AFFINE, **PROTOCOL["t1c"])
    segments = written(tmp_path, task, labels).SegmentSequence
    for segment, label in zip(segments, task.labels, strict=True):
        assert label.title.startswith(segment.SegmentLabel) and len(segment.SegmentLabel) >= 4
        assert segment.SegmentedPropertyTypeCodeSequence[0].CodeValue == label.code.value
    assert np.array_equal(read_back(tmp_path / "seg.dcm", tmp_path / "back", nib.Nifti1Image(LABELS, AFFINE)), labels)
