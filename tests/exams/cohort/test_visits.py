from pathlib import Path

import pytest

from brainbundles import BundleError
from brainbundles.exams.cohort.visits import find_visits
from brainbundles.exams.reading.exam import Exam
from brainbundles.exams.reading.layouts import find_exams
from tests.dicom import save_study


def visits_of(cases, root="data", table=None):
    found = find_visits([Exam(case, Path(root, case)) for case in sorted(cases)], Path(root), table)
    return [tuple(found[case]) for case in cases]


@pytest.mark.parametrize(
    ("cases", "patient"),
    [
        ("sub-01/ses-2/anat sub-01/ses-10/anat", "sub-01"),
        ("sub-01/ses-preop sub-01/ses-postop", "sub-01"),
        ("ses-baseline ses-6w ses-3m ses-1y", "data"),
        ("BraTS-GLI-00009-000 BraTS-GLI-00009-001 BraTS-GLI-00009-100", "brats-gli-00009"),
        ("P1/baseline P1/followup P1/followup_2", "P1"),
        ("P1_visit2 P1_visit11", "P1"),
        ("Patient-001/week-000-1 Patient-001/week-000-2 Patient-001/week-044", "Patient-001"),
        ("tp0 tp1", "data"),
    ],
)
def test_names_give_the_order(cases, patient):
    assert visits_of(cases.split()) == [(patient, number + 1, None) for number in range(len(cases.split()))]


def test_dates_become_days_and_doubtful_names_give_no_order():
    assert visits_of(["a/2020-03-01", "a/20200201"]) == [("a", 2, 29), ("a", 1, 0)]
    assert visits_of(["ses-1", "ses-2"], "sub-07") == [("sub-07", 1, None), ("sub-07", 2, None)]
    assert visits_of(["sub-1/ses-mri", "sub-1/ses-again"]) == [("sub-1", None, None)] * 2
    assert visits_of(["sub-1/ses-1/run-1", "sub-1/ses-1/run-2"]) == [("sub-1", None, None)] * 2
    strangers = ["case_001", "case_002", "x/1", "x/2", "database", "tofu"]
    assert visits_of(strangers) == [(case, 1, None) for case in strangers]


def test_bids_sessions_take_their_listed_times(tmp_path):
    (tmp_path / "sub-1").mkdir()
    (tmp_path / "sub-1/sub-1_sessions.tsv").write_text(
        "session_id\tacq_time\nses-a\t2001-02-01T10:00:00\nses-b\t2001-01-01\n"
    )
    assert visits_of(["sub-1/ses-a", "sub-1/ses-b"], tmp_path) == [("sub-1", 2, 31), ("sub-1", 1, 0)]


def test_a_table_overrides_names_and_its_faults_are_named(tmp_path):
    (path := tmp_path / "visits.csv").write_text("Case;Patient ID;Scan date\ntp1;007;2021/01/11\ntp2;7;2021-01-01\n")
    assert visits_of(["tp1", "tp2"], table=path) == [("007", 2, 10), ("007", 1, 0)]
    path.write_text("case,patient,date\ntp1,a,01/02/2021\ntp3,a,2021-01-01\n")
    with pytest.raises(BundleError, match=r"row 2: its date cannot be read for sure.*\n.*row 3: 'tp3'"):
        visits_of(["tp1", "tp2"], table=path)


def test_dicom_tags_join_and_date_visits_without_showing(phantom, tmp_path):
    scans, affine = [phantom[0][0][::3, ::3, ::4]], phantom[1]
    save_study(tmp_path / "in/p/a", scans, affine, study="1.1", StudyDate="20200401")
    save_study(tmp_path / "in/p/b", scans, affine, study="1.2", StudyDate="20200101")
    for day in (1, 2):
        save_study(tmp_path / f"in/2020-05-0{day}", scans, affine, study=f"1.3.{day}", PatientID=f"other{day}")
    found = find_visits(find_exams("in"), tmp_path / "in")
    assert (found["p/a"], found["p/b"]) == (("p", 2, 91), ("p", 1, 0))
    assert found["2020-05-01"].patient != found["2020-05-02"].patient
