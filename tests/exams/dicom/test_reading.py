import shutil
import zipfile

import numpy as np
import pydicom
import pytest
from nibabel.affines import from_matvec
from pydicom import uid
from scipy.spatial.transform import Rotation

from brainbundles import BundleError
from brainbundles.exams.reading.layouts import find_exams
from brainbundles.exams.reading.names import parse_name
from brainbundles.exams.training.unseen import list_labelled
from tests.dicom import PROTOCOL, save_series, save_study
from tests.support import save

ARRAYS = np.random.default_rng(0).integers(0, 4000, (4, 36, 34, 12))
AFFINE = np.diag([-1.0, -1.0, 2.0, 1.0])


def problem(folder, **options):
    with pytest.raises(BundleError) as caught:
        find_exams(folder)[0].choose(options).read()
    return str(caught.value)


@pytest.mark.parametrize("seed", range(8))
def test_every_voxel_keeps_its_place_at_any_angle(tmp_path, seed):
    random = np.random.default_rng(seed)
    axes = Rotation.random(rng=random).as_matrix() * random.uniform(0.5, 4, 3) * [1, 1, random.choice([-1, 1])]
    affine = from_matvec(axes, random.uniform(-90, 90, 3))
    save_series(tmp_path, ARRAYS[0], affine, enhanced=seed % 2, seed=seed, **PROTOCOL["t1"])
    volume = find_exams(tmp_path)[0].images["t1"][0].series.read()
    places = (
        np.linalg.inv(affine) @ volume.grid.affine @ np.vstack([np.indices((36, 34, 12)).reshape(3, -1), [1] * 14688])
    )
    assert np.abs(places - places.round()).max() < 1e-3
    assert np.array_equal(ARRAYS[0][tuple(places[:3].round().astype(int))], volume.array.ravel())


@pytest.mark.parametrize("syntax", [uid.RLELossless, uid.JPEGLSLossless, uid.JPEG2000Lossless, uid.JPEGLosslessSV1])
def test_compressed_files_give_the_same_voxels(tmp_path, syntax):
    first, *_ = save_series(tmp_path, ARRAYS[0], AFFINE, syntax=syntax, **PROTOCOL["t2"])
    assert pydicom.dcmread(first).file_meta.TransferSyntaxUID == syntax
    assert np.array_equal(find_exams(tmp_path)[0].images["t2"][0].series.read().array, ARRAYS[0])


def test_each_slice_has_its_own_scale_and_a_file_needs_no_preamble(tmp_path):
    for slope, path in enumerate(save_series(tmp_path, np.ones((9, 9, 9)), AFFINE, **PROTOCOL["t2"]), start=1):
        dataset = pydicom.dcmread(path)
        dataset.RescaleSlope, dataset.RescaleIntercept, dataset.preamble = slope, -5, None
        dataset.file_meta.clear()
        pydicom.dcmwrite(path.with_suffix(".dcm"), dataset, implicit_vr=True, little_endian=True, force_encoding=True)
        path.unlink()
    volume = find_exams(tmp_path)[0].images["t2"][0].series.read()
    assert sorted(volume.array[0, 0]) == list(range(-4, 5))


def test_mixed_patients_are_sorted_and_never_named_by_their_tags(tmp_path):
    for study, date, patient in [("1.3", "20200101", "A77"), ("1.1", "20210101", "B88"), ("1.2", "20220101", "A77")]:
        save_study(tmp_path / "heap", ARRAYS + int(study[-1]), AFFINE, study=study, StudyDate=date, PatientID=patient)
    exams = find_exams(shutil.make_archive(tmp_path / "export", "zip", tmp_path / "heap"))
    assert [exam.case for exam in exams] == [f"export/study_{number}" for number in (1, 2, 3)]
    assert [exam.read().images["flair"].max() - ARRAYS[3].max() for exam in exams] == [3, 1, 2]
    assert [exam.patient for exam in exams] == ["export/study_1", None, "export/study_1"]


def test_two_visits_are_one_patient_and_take_the_masks_in_their_folders(tmp_path):
    for number, folder in enumerate(("first", "second")):
        save_study(tmp_path / folder, ARRAYS, AFFINE, study=f"1.{number}")
        save(tmp_path / folder / "x-seg.nii.gz", (ARRAYS[0] > 3000).astype(np.uint8), AFFINE)
    items = list_labelled(tmp_path, None, None, None)
    assert [item["patient"] for item in items] == ["first", "first"]
    assert np.array_equal(items[1]["exam"].read(with_truth=True).truth, ARRAYS[0] > 3000)


@pytest.mark.parametrize(
    ("tags", "sequence"),
    [
        ({"SeriesDescription": "t1_mprage_sag_p2_iso"}, "t1"),
        ({"SeriesDescription": "Ax FSPGR BRAVO"}, "t1"),
        ({"SeriesDescription": "Ax T1 FLAIR"}, "t1"),
        ({"SeriesDescription": "AX T1 PRE GAD", "ContrastBolusAgent": "Dotarem"}, "t1"),
        ({"SeriesDescription": "T1 w/o contrast"}, "t1"),
        ({"SeriesDescription": "POST AX T1"}, "t1c"),
        ({"SeriesDescription": "t1_se_tra_KM"}, "t1c"),
        ({"SeriesDescription": "sT1W_3D_TFE", "ContrastBolusAgent": "Gadovist"}, "t1c"),
        ({"SeriesDescription": "AX FLAIR T2 +C"}, "flair"),
        ({"SeriesDescription": "t2_tirm_tra", "EchoTime": 100, "InversionTime": 2500}, "flair"),
        ({"EchoTime": 95, "RepetitionTime": 5000}, "t2"),
        ({"EchoTime": 3, "RepetitionTime": 2300, "InversionTime": 900}, "t1"),
        ({"SeriesDescription": "PD+T2 TSE", "EchoTime": 14, "RepetitionTime": 3000}, None),
        ({"EchoTime": 90, "RepetitionTime": 6000, "ScanningSequence": "EP"}, None),
        ({"EchoTime": 20, "RepetitionTime": 28, "ScanningSequence": "GR"}, None),
        ({"SeriesDescription": "Ax T2* GRE"}, None),
        ({"SeriesDescription": "t2_swi_tra"}, None),
        ({"SeriesDescription": "localizer_t1"}, None),
        ({"SeriesDescription": "t1_post_SUB"}, None),
        ({"SeriesDescription": "t1", "ImageType": ["ORIGINAL", "PRIMARY", "LOCALIZER"]}, None),
        ({"SeriesDescription": "field map", "EchoTime": 2.3, "RepetitionTime": 20}, None),
        ({"SeriesDescription": "x", "EchoTime": 2.2, "RepetitionTime": 5, "FlipAngle": 55}, None),
        ({"SeriesDescription": "T2", "EchoTime": 60, "RepetitionTime": 700, "ScanningSequence": "GR"}, None),
        ({"SeriesDescription": "x", "EchoTime": 30, "RepetitionTime": 500, "EchoPlanarPulseSequence": "YES"}, None),
        ({"SeriesDescription": "Ax FLAIR", "EchoTime": 9, "RepetitionTime": 2000, "InversionTime": 860}, "t1"),
        ({"SeriesDescription": "AXIAL FSE", "EchoTime": 102, "RepetitionTime": 4000}, "t2"),
        ({"SeriesDescription": "T1", "ContrastBolusAgent": "keine"}, "t1"),
        ({"SeriesDescription": "T1", "ImageType": ["DERIVED", "PRIMARY", "DIXON", "FAT"]}, None),
        ({"SeriesDescription": "T2", "BodyPartExamined": "HIPPOCAMPUS"}, "t2"),
        ({"SeriesDescription": "T2", "BodyPartExamined": "BRAIN_CSPINE"}, "t2"),
        ({"SeriesDescription": "T2", "BodyPartExamined": "CSPINE"}, None),
        ({"SeriesDescription": "anat-T1w", "ImageType": ["DERIVED", "SECONDARY"]}, "t1"),
    ],
)
def test_a_series_is_recognised(tmp_path, tags, sequence):
    save_series(tmp_path, ARRAYS[0, :4, :4, :8], AFFINE, **tags)
    assert list(find_exams(tmp_path)[0].images) == ([sequence] if sequence else [])


def test_reformats_give_way_and_the_user_may_name_any_series(tmp_path):
    save_study(tmp_path, ARRAYS, AFFINE)
    derived = {"ImageType": ["DERIVED", "PRIMARY", "MPR"], "SeriesNumber": 101}
    save_series(tmp_path, ARRAYS[0], AFFINE, **PROTOCOL["t1c"] | derived)
    assert find_exams(tmp_path)[0].read().images["t1c"].sum(dtype=float) == ARRAYS[1].sum()
    save_series(tmp_path, ARRAYS[2], AFFINE, SeriesNumber=13, SeriesDescription="COR T1 POST Quillfeather")
    assert "series 3 'AX T1 SE +C', series 13 'COR T1 POST', " in problem(tmp_path, t1c=1)
    for choice, expected in [(3, 1), ("13", 2), ("cor", 2), (101, 0)]:
        assert (
            find_exams(tmp_path)[0].choose({"t1c": choice}).read().images["t1c"].sum(dtype=float)
            == ARRAYS[expected].sum()
        )
    assert all(
        "must fit one scan" in problem(tmp_path, **each) for each in ({"t1c": "SE"}, {"t1c": 1}, {"t1c": 3, "t2": 3})
    )


def test_the_names_of_dcm2niix_and_bids(tmp_path):
    names = ["localizer", "t1_mprage_sag", "POST_t1_mprage_sag", "t2_tse_tra", "t2_tirm_dark-fluid", "ep2d_diff_ADC"]
    for time in ("20200101093000", "20210101093000"):
        for number, name in enumerate(names, start=1):
            save(tmp_path / f"export_{name}_{time}_{number}.nii.gz", ARRAYS[0].astype(np.int16), AFFINE)
    exams = find_exams(tmp_path)
    assert [{name: exam.path(name).name[-8] for name in exam.images} for exam in exams] == [
        {"t1": "2", "t1c": "3", "t2": "4", "flair": "5"}
    ] * 2
    assert parse_name("patient_mprage").role is None and parse_name("scout_3").role is None  # either may be a mask
    assert exams[0].choose({"t2": 6}).path("t2").name.endswith("093000_6.nii.gz")
    bids = ["sub-01_T1w", "sub-01_ce-gad_run-1_T1w", "sub-01_T2w", "sub-01_FLAIR", "sub-01_T2starw", "sub-01_dwi"]
    assert [parse_name(name).role for name in bids][:4] == ["t1", "t1c", "t2", "flair"]
    assert not {parse_name(name).role for name in bids[4:]} & set(PROTOCOL)


def test_gaps_doubles_and_damage_are_named(tmp_path):
    files = save_study(tmp_path, ARRAYS, AFFINE)["t2"]
    middle = next(path for path in files if pydicom.dcmread(path).ImagePositionPatient[2] == 10)
    content, copy = middle.read_bytes(), tmp_path / "copy.dcm"
    copy.write_bytes(content)
    assert find_exams(tmp_path)[0].read().images["t2"].sum(dtype=float) == ARRAYS[2].sum()
    other = pydicom.dcmread(middle)
    other.SOPInstanceUID = "1.9"
    other.save_as(copy)
    assert "series 4 't2_tse_tra' has 1 doubled slice(s)" in problem(tmp_path)
    copy.unlink()
    for length in (150, 400, 700, 900, len(content) - 100):
        middle.write_bytes(content[:length])
        assert f"{middle.name}: its" in problem(tmp_path) and "truncated" in problem(tmp_path)
    middle.unlink()
    assert "1 gap(s): after slice 5 of 11 the step is 4 mm, not 2" in problem(tmp_path)


def test_bad_input_is_refused_by_name_and_the_rest_is_found(tmp_path, monkeypatch):
    monkeypatch.setattr("brainbundles.core.inputs.dicom_files.MAX_ZIP_GB", 0.001)
    save_study(tmp_path / "in/good", ARRAYS, AFFINE)
    save_series(tmp_path / "in/ct", ARRAYS[0], AFFINE, study="1.5", Modality="CT")
    save_study(tmp_path / "in/knee", ARRAYS, AFFINE, study="1.6", BodyPartExamined="KNEE")
    for name, member, size in [
        ("escape", "../x.dcm", 1),
        ("root", "/x.dcm", 1),
        ("big", "x", 2**21),
        ("notes", "a.csv", 2**21),
    ]:
        with zipfile.ZipFile(tmp_path / f"in/{name}.zip", "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr(member, bytes(size))
    (tmp_path / "in/cut.zip").write_bytes(b"PK")
    found = {exam.case: " ".join(exam.problems) for exam in find_exams(tmp_path / "in")}
    expected = {"ct": "a CT scan", "knee": "not a brain scan", "big": "too large", "cut": "damaged"}
    expected |= dict.fromkeys(("escape", "root"), "leaves its folder")
    assert found.pop("good") == "" and found.keys() == expected.keys()
    assert all(expected[case] in message for case, message in found.items())


def test_a_missing_extra_is_named_with_its_command(tmp_path, monkeypatch):
    save_study(tmp_path, ARRAYS, AFFINE)
    monkeypatch.setattr("brainbundles.core.imports.find_spec", lambda name: None)
    assert "needs the clinical extra" in problem(tmp_path) and 'pip install ".[clinical]"' in problem(tmp_path)
