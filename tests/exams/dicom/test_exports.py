"""Exports as archives and anonymisers leave them."""

import gzip

import numpy as np
import pydicom
import pytest
from pydicom import uid

from brainbundles.exams.reading.layouts import find_exams
from tests.dicom import PROTOCOL, item, rewrite, save_series, save_study

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
ARRAYS = np.random.default_rng(0).integers(1, 4000, (4, 6, 5, 8))
AFFINE = np.diag([-1.0, -1.0, 2.0, 1.0])


def assert_whole(exam, arrays=ARRAYS):
    scans = exam.read()
    for name, array in zip(PROTOCOL, arrays, strict=True):
        assert np.array_equal(scans.grid.from_standard(scans.images[name]), array)


def flat(files):
    return [path for paths in files.values() for path in paths]


def save_apart(folder, arrays=ARRAYS, **tags):
    for (name, protocol), array in zip(PROTOCOL.items(), arrays, strict=False):
        save_series(folder / name, array, AFFINE, study=uid.generate_uid(), **protocol | tags)


@pytest.mark.parametrize(
    "tags",
    [
        {"SeriesInstanceUID": uid.generate_uid},
        {"SeriesInstanceUID": uid.generate_uid, "StudyInstanceUID": uid.generate_uid, "SeriesNumber": None},
        {"SeriesInstanceUID": "1.2.3"},
        dict.fromkeys(("SeriesInstanceUID", "StudyInstanceUID", "Modality")),
        {"SOPClassUID": "1.2.3.4567890"},
        {"SOPInstanceUID": "1.2.3"},
        {"PhotometricInterpretation": "MONOCHROME1", "SOPClassUID": None},
    ],
)
def test_spoilt_uids_give_the_same_exam(tmp_path, tags):
    arrays = ARRAYS.copy()
    arrays[:, [0, -1]] = 0
    rewrite(flat(save_study(tmp_path / "p", arrays, AFFINE)), **tags)
    (exam,) = find_exams(tmp_path)
    assert_whole(exam, arrays)
    assert (exam.case, exam.doubts) == ("p", [])


def test_a_negative_is_turned_back(tmp_path):
    arrays = ARRAYS.copy()
    arrays[:, [0, -1]] = 0
    rewrite(flat(save_study(tmp_path, 4095 - arrays, AFFINE)), PhotometricInterpretation="MONOCHROME1")
    assert_whole(find_exams(tmp_path)[0], arrays)


@pytest.mark.parametrize("form", ["implicit", "explicit", "gzip"])
def test_files_without_a_preamble_and_a_suffix_or_gzipped(tmp_path, form):
    for path in flat(save_study(tmp_path, ARRAYS, AFFINE)):
        if form == "gzip":
            path.with_suffix(".dcm.gz").write_bytes(gzip.compress(path.read_bytes()))
            path.unlink()
            continue
        dataset = pydicom.dcmread(path)
        dataset.preamble = None
        dataset.file_meta.clear()
        pydicom.dcmwrite(path, dataset, implicit_vr=form == "implicit", little_endian=True, force_encoding=True)
    (tmp_path / "README").write_bytes(b"\x08\x00\x08\x00" * 200)
    (exam,) = find_exams(tmp_path)
    assert_whole(exam)


@pytest.mark.parametrize(
    "mark", [{"FrameType": ["ORIGINAL", "PRIMARY", "T1", "P"]}, {"ComplexImageComponent": "PHASE"}]
)
def test_phase_frames_are_passed_over(tmp_path, mark):
    def add_phase(dataset):
        groups = dataset.PerFrameFunctionalGroupsSequence
        kind = [item(**{"FrameType": ["ORIGINAL", "PRIMARY", "T1", "NONE"]} | mark)]
        groups.extend(
            [item(PlanePositionSequence=each.PlanePositionSequence, MRImageFrameTypeSequence=kind) for each in groups]
        )
        dataset.PixelData += bytes(len(dataset.PixelData))
        dataset.NumberOfFrames = len(groups)

    rewrite(save_study(tmp_path, ARRAYS, AFFINE, enhanced=True)["t1"], add_phase)
    (exam,) = find_exams(tmp_path)
    assert_whole(exam.choose({"t1": 2}))
    assert [source.reason for source in exam.spare] == ["not a magnitude image"]


def test_one_visit_under_several_study_uids(tmp_path):
    save_apart(tmp_path / "p/first", StudyDate="20200101")
    save_apart(tmp_path / "p/second", ARRAYS + 1, StudyDate="20200601")
    save_apart(tmp_path / "q", ARRAYS + 2, StudyDate="20200101", PatientID="other")
    save_series(
        tmp_path / "q/dti", ARRAYS[0], AFFINE, "1.8", StudyDate="20200101", PatientID="other", SeriesDescription="DTI"
    )
    exams = find_exams(tmp_path)
    assert [(exam.case, exam.patient) for exam in exams] == [
        ("p/first", "p/first"),
        ("p/second", "p/first"),
        ("q", None),
    ]
    for step, exam in enumerate(exams):
        assert_whole(exam, ARRAYS + step)
        assert not exam.doubts


def test_studies_that_may_be_two_visits_or_two_people_are_not_joined_in_silence(tmp_path):
    day = {"StudyDate": "20200101"}
    for number, name in enumerate(("before", "during")):
        save_study(tmp_path / "operated" / name, ARRAYS[:3], AFFINE, study=f"1.{number}", **day)
    save_apart(tmp_path / "nobody", ARRAYS[:2], PatientID="anonymous", PatientName="Anonymized^^", **day)
    save_apart(tmp_path / "undated", PatientID="2")
    for hour, (name, tags) in zip((8, 8, 8, 19), PROTOCOL.items(), strict=True):
        save_series(
            tmp_path / "evening",
            ARRAYS[0],
            AFFINE,
            f"2.{len(name)}.{hour}",
            StudyTime=f"{hour:02}3000",
            PatientID="3",
            **day | tags,
        )
    found = {exam.case: " ".join(doubt.message for doubt in exam.doubts) for exam in find_exams(tmp_path)}
    assert "11 hours apart" in found.pop("evening") and "have no date" in found.pop("undated")
    assert found == dict.fromkeys(("nobody/t1", "nobody/t1c", "operated/before", "operated/during"), "")


def test_a_whole_study_keeps_its_name_beside_another_of_its_day(tmp_path):
    save_study(tmp_path / "p", ARRAYS, AFFINE, StudyDate="20200101")
    save_series(tmp_path / "p", ARRAYS[0], AFFINE, "1.9", StudyDate="20200101", SeriesDescription="DTI")
    (exam,) = find_exams(tmp_path)
    assert (exam.case, exam.spare[0].reason) == ("p/study_1", "a diffusion scan")


def test_whatever_a_file_holds_each_case_has_a_row_and_no_tag_is_quoted(tmp_path):
    save_study(tmp_path / "good", ARRAYS, AFFINE)
    secret = "Li Wu 884213"
    faults = {
        "position": {"ImagePositionPatient": f"{secret}\\1\\2"},
        "frames": {"NumberOfFrames": secret},
        "modality": {"Modality": secret},
        "part": {"BodyPartExamined": f"KNEE {secret}"},
        "name": {"SeriesDescription": f"T1 {secret}", "SeriesNumber": secret, "PatientName": "Li^Wu"},
    }
    for number, (name, tags) in enumerate(faults.items()):
        files = save_series(tmp_path / name, ARRAYS[0], AFFINE, f"1.{number}", PatientID=name, **PROTOCOL["t1"])
        rewrite(files, **tags)
    exams = find_exams(tmp_path)
    assert {exam.case.split("/")[0] for exam in exams} == {"good", *faults}
    said = str([(exam.problems, [source.title_and_reason for source in exam.sources]) for exam in exams]).lower()
    assert "li wu" not in said and "884213" not in said


def test_a_patients_name_is_not_shown_though_it_is_a_known_word(tmp_path):
    save_series(tmp_path, ARRAYS[0], AFFINE, SeriesDescription="AX T1 SIN GD", PatientName="Sin^Ax")
    assert find_exams(tmp_path)[0].images["t1"][0].title == "series 1 'T1 GD'"


def test_a_t1c_in_a_study_of_its_own_joins_a_protocol_with_two_t1s(tmp_path):
    day = {"StudyDate": "20200101"}
    for path in save_study(tmp_path / "p/a", ARRAYS, AFFINE, **day)["t1c"]:
        rewrite([path], SeriesDescription="SAG T1")
    save_series(tmp_path / "p/b", ARRAYS[1], AFFINE, "1.9", **PROTOCOL["t1c"] | day)
    (exam,) = find_exams(tmp_path)
    assert (exam.case, exam.images.keys()) == ("p", PROTOCOL.keys())
