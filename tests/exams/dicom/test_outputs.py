import json
from pathlib import Path

import nibabel as nib
import numpy as np
import pydicom
import pytest
from nibabel.processing import resample_from_to

import brainbundles
from brainbundles.exams.phantoms import make_phantom
from tests.browser import Page, needs_chromium
from tests.dicom import PATIENT, read_back, save_study
from tests.support import AXIS_ORDERS, run, save_exam, table, voxels


@pytest.fixture(scope="module")
def turned():
    images, _, grid = make_phantom(3, spacing=4)
    volumes = [nib.Nifti1Image(image, grid.affine).as_reoriented(AXIS_ORDERS[14]) for image in images]
    return [np.asarray(volume.dataobj) for volume in volumes], volumes[0].affine


@pytest.mark.parametrize("enhanced", [False, True])
def test_dicom_gives_the_mask_of_nifti_and_dcmqi_reads_the_seg_back(trained, turned, tmp_path, enhanced):
    files = save_study(tmp_path / "in/dicom", *turned, enhanced=enhanced)
    save_exam(tmp_path / "in/nifti", *turned)
    dicom, nifti = brainbundles.predict("in", trained.bundle, "out")
    expected = nib.load(tmp_path / "out" / nifti["mask"])
    assert nifti["et_ml"] > 1 and nifti["dicom_seg"] is None and dicom["t1c"] == "series 3 'AX T1 SE +C'"
    assert np.array_equal(resample_from_to(nib.load(f"out/{dicom['mask']}"), expected, 0).dataobj, expected.dataobj)

    assert np.array_equal(read_back(f"out/{dicom['dicom_seg']}", tmp_path / "back", expected), expected.dataobj)
    (segments,) = json.loads((tmp_path / "back/meta.json").read_text())["segmentAttributes"]
    meanings = [each["SegmentedPropertyTypeCodeSequence"]["CodeMeaning"] for each in segments]
    assert meanings == ["Necrosis", "Edema", "Enhancing Lesion"]
    (series,) = pydicom.dcmread(f"out/{dicom['dicom_seg']}").ReferencedSeriesSequence
    sources = {pydicom.dcmread(path).SOPInstanceUID for path in files["t1c"]}
    assert {each.ReferencedSOPInstanceUID for each in series.ReferencedInstanceSequence} == sources


def test_an_empty_or_binary_mask_is_a_seg_too(trained, turned, tmp_path):
    for name, paths in save_study(tmp_path / "in", *turned).items():
        [path.unlink() for path in paths if name == "t1c"]
    for settings in ({}, {"postprocessing#transforms#1#min_ml": [1e6] * 3}):
        (row,) = brainbundles.predict("in", trained.bundle, "in/out", allow_missing=True, **settings)
        seg = pydicom.dcmread(f"in/out/{row['dicom_seg']}")
        assert [each.SegmentLabel for each in seg.SegmentSequence] == ["Whole tumour"]
        assert seg.pixel_array.sum() == voxels(f"in/out/{row['mask']}").sum() and bool(row["wt_ml"]) != bool(settings)


@needs_chromium
def test_no_name_id_or_birth_date_leaves_the_tags_and_text_stays_text(trained, turned, tmp_path):
    person = PATIENT | {"PatientName": "Quillfeather Zebedee"}  # without a caret, which libraries warn about
    save_study(tmp_path / "in/<b>x", *turned, **person)
    described = f"<script>T1 post</script> {PATIENT['PatientID']} zebedee Li Wu 03.02.1957"
    save_study(tmp_path / "in/doubled", *turned, study="1.7", SeriesDescription=described, **person)
    result = run("predict", "in", "--bundle", trained.bundle, "--output_dir", "out")
    good, bad = table(tmp_path / "out/predictions.csv")
    assert (good["status"], bad["status"], result.returncode) == ("ok", "failed", 1)
    assert "T1c is series 3 'AX T1 SE +C'" in result.stderr
    page = Page(tmp_path / "out" / good["report"])
    assert page.self_contained and "<b>x" in page.text and f"{float(good['wt_ml']):.1f}" in page.text
    texts = [path for pattern in ("*.csv", "*.json*", "*.html") for path in tmp_path.glob(f"out/**/{pattern}")]
    written = (result.stdout + result.stderr + "".join(map(Path.read_text, filter(Path.is_file, texts)))).lower()
    assert not any(word in written for word in ("quillfeather", "zebedee", "mrn884213", "19570203", "li wu", "02.1957"))
