import shutil
import uuid

import numpy as np
import pydicom
import pytest
from pydicom import uid

import brainbundles
from brainbundles import BundleError
from brainbundles.slices.phantoms import make_slice
from brainbundles.slices.reading.layouts import find_slices
from brainbundles.slices.reading.pictures import read_picture
from tests.dicom import PATIENT, rewrite, save_series
from tests.support import save_slice, table

PIXELS = make_slice("glioma", 900)[0][:, 3:]
PRIVATE = (*PATIENT["PatientName"].split("^"), "884213", PATIENT["PatientBirthDate"])


def save_dicom(path, pixels=PIXELS, **options):
    (written,) = save_series(
        path.parent, pixels.T[..., None], np.eye(4), **{"study": f"2.25.{uuid.uuid4().int}"} | options
    )
    return written.rename(path)


def save_volume(folder, count=12, **options):
    return save_series(folder, np.dstack([PIXELS.T] * count), np.eye(4), **options)


def test_every_form_gives_the_same_pixels(tmp_path):
    for name in ("plain.dcm", "IM0001", "misnamed.png"):
        save_dicom(tmp_path / name)
    save_dicom(tmp_path / "packed.dcm", syntax=uid.JPEGLosslessSV1)
    save_dicom(tmp_path / "1.2.840.7", enhanced=True)
    rewrite([save_dicom(tmp_path / "negative.dcm", 4095 - PIXELS.astype(int))], PhotometricInterpretation="MONOCHROME1")
    colour = np.dstack([PIXELS] * 3)
    rewrite([save_dicom(tmp_path / "rgb.dcm", Modality="OT")], lambda each: each.set_pixel_data(colour, "RGB", 8))
    bare = pydicom.dcmread(tmp_path / "plain.dcm")
    bare.preamble, bare.file_meta = None, pydicom.dataset.FileMetaDataset()
    pydicom.dcmwrite(tmp_path / "bare", bare, implicit_vr=True, little_endian=True, force_encoding=True)
    found = find_slices(tmp_path)
    assert [each.case for each in found] == [
        "1.2.840.7",
        "IM0001",
        "bare",
        "misnamed",
        "negative",
        "packed",
        "plain",
        "rgb",
    ]
    for each in found:
        pixels = each.read().pixels
        np.testing.assert_array_equal(pixels - pixels.min(), PIXELS - PIXELS.min(), each.case)


def test_it_gets_the_answer_of_the_same_png_and_its_tags_stay_private(tmp_path, caplog, capsys):
    said = " ".join(PRIVATE)
    save_slice(tmp_path / "in/glioma/a.png", PIXELS)
    save_dicom(tmp_path / "in/glioma/b.dcm", SeriesDescription=said)
    rewrite([save_dicom(tmp_path / "in/glioma/c.dcm")], PhotometricInterpretation=said, SeriesNumber=said)
    rewrite([save_dicom(tmp_path / "in/glioma/d.dcm")], Modality=said)
    torn = save_dicom(tmp_path / "in/glioma/e.dcm")
    torn.write_bytes(torn.read_bytes()[:-999])
    rows = brainbundles.predict("in", "btcnn", "out", runtime="torch")
    assert [row["status"] == "failed" for row in rows] == [False, False, True, True, True]
    assert rows[1]["p_glioma"] == pytest.approx(rows[0]["p_glioma"], abs=1e-3)
    assert len(brainbundles.audit("in", "audit").failures) == 3
    assert len({row["group"] for row in table(tmp_path / "audit/groups.csv")}) == 1
    files = [path for name in ("out", "audit") for path in (tmp_path / name).rglob("*") if path.is_file()]
    everything = " ".join([caplog.text, *capsys.readouterr(), *(path.read_text("latin-1") for path in files)]).lower()
    assert not [word for word in PRIVATE if word.lower() in everything]


def test_a_patients_visits_are_one_patient_and_a_placeholder_joins_no_one(tmp_path):
    def patients(**tags):
        return {read_picture(save_dicom(tmp_path / f"{visit}.dcm", **tags)).patient for visit in range(2)}

    assert len(patients()) == 1 and len(patients(PatientID="ANON000")) == 2


@pytest.mark.parametrize("form", ["series", "series UID per file", "multi-frame", "zip"])
def test_volumes_are_sent_to_the_exam_bundles(tmp_path, form):
    files = save_volume(root := tmp_path / "in", enhanced=form == "multi-frame")
    save_dicom(root / "screenshot.dcm")
    if form == "series UID per file":
        rewrite(files, SeriesInstanceUID=uid.generate_uid)
    with pytest.raises(BundleError, match="sasnet"):
        find_slices(shutil.make_archive("export", "zip", root) if form == "zip" else root)
    if form == "multi-frame":
        with pytest.raises(BundleError, match="sasnet"):
            read_picture(files[0])
    else:
        assert find_slices(files[0])[0].read().pixels.shape == PIXELS.shape
    save_slice(root / "picture.png", PIXELS)
    assert [each.case for each in find_slices(root)] == ["picture"]
