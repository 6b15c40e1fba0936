"""Headers as people write them: each is read, or refused by its name."""

from datetime import date

import pytest

from brainbundles import BundleError
from brainbundles.core.inputs.cells import read_dates, read_number
from brainbundles.core.splits import complete_split, declared_split
from brainbundles.exams.choosing.overrides import apply_choices
from brainbundles.exams.cohort.visits import find_visits
from brainbundles.exams.reading.exam import Exam
from brainbundles.exams.training.datasets import given_split, labelled_exams
from brainbundles.slices.reading.layouts import find_slices
from brainbundles.survival.table import read_outcomes


@pytest.fixture
def saved(tmp_path):
    def save(text):
        (tmp_path / "table.csv").write_text(text, encoding="utf-8")
        return tmp_path / "table.csv"

    return save


@pytest.mark.parametrize("header", ["Patient No", "patient_number", "Patient #", "SubjectNr", "participant_id", "MRN"])
@pytest.mark.parametrize("names", [("7", "7"), ("007", "7"), ("Ann  B", "ann b")])
def test_a_patient_on_two_sides_is_found_under_any_header(saved, header, names):
    split = declared_split("ab", saved(f"case,{header},split\na,{names[0]},train\nb,{names[1]},test\n"))
    with pytest.raises(BundleError, match="are one patient"):
        complete_split(split, val_fraction=0, test_fraction=0, seed=0)
    slices = find_slices(saved(f"file,{header}\na.png,{names[0]}\nb.png,{names[1]}\n"), labelled=True)
    assert [each.patient for each in slices] == [names[0]] * 2


@pytest.mark.parametrize("header", ["Patient name", "anon_patient", "Paciente", "Pt", "StudyID", "Pat.-Nr."])
def test_a_column_that_may_name_patients_is_refused(saved, header):
    with pytest.raises(BundleError, match=f"the column '{header}' is not understood"):
        declared_split("a", saved(f"case,{header},split\na,1,train\n"))
    table = saved(f"file,label,{header}\na.png,glioma,1\n")
    with pytest.raises(BundleError, match=f"the column '{header}' is not understood"):
        find_slices(table, labelled=True)
    assert len(find_slices(table)) == 1  # prediction needs no patients


def test_other_columns_and_placeholders_make_no_patient(saved):
    split = declared_split("ab", saved("case,PatientAge,Patient sex,path id,split\na,50,F,1,train\nb,50,F,1,test\n"))
    assert [row.patient for row in split.values()] == ["a", "b"]
    split = declared_split("ab", saved("case,patient,split\na,N/A,train\nb,N/A,test\n"))
    assert [row.patient for row in split.values()] == ["a", "b"]


@pytest.mark.parametrize("header", ["is_test", "Set", "fold", "ground truth mask", "Class ID"])
def test_a_slice_tables_doubtful_column_is_refused(saved, header):
    with pytest.raises(BundleError, match=f"the column '{header}' is not understood"):
        find_slices(saved(f"file,{header}\na.png,1\n"), labelled=True)


def test_an_unquoted_comma_shifts_no_cell(saved):
    with pytest.raises(BundleError, match="row 2: has more cells"):
        read_outcomes(saved("patient,age,days\na,60,5,300\n"), with_days=True)


@pytest.mark.parametrize(
    ("header", "dead", "alive"),
    [
        ("OS_status", "1", "0"),
        ("OS_STATUS", "1:DECEASED", "0:LIVING"),
        ("Vital Status", "Dead", "Alive"),
        ("censored", "0", "1"),
        ("Censored?", "no", "yes"),
        ("alive", "FALSE", "TRUE"),
        ("event,censored", "1,0", "0,1"),
    ],
)
def test_the_living_are_not_counted_as_dead(saved, header, dead, alive):
    table = saved(f"id,age,OS_days,ResectionStatus,{header}\na,60,300,GTR,{dead}\nb,5.0E+01,400,STR,{alive}\n")
    assert read_outcomes(table, with_days=True) == [("a", 60, 300, True), ("b", 50, 400, False)]


@pytest.mark.parametrize(
    ("header", "cell"), [("censor", "1"), ("OS", "0"), ("last follow-up", "9"), ("Zustand", "alive"), ("os.cens", "0")]
)
def test_a_column_that_may_tell_who_lives_is_refused(saved, header, cell):
    table = saved(f"id,age,days,{header}\na,60,300,{cell}\n")
    with pytest.raises(BundleError, match=f"(?i)the column '{header}' is not understood"):
        read_outcomes(table, with_days=True)
    assert len(read_outcomes(table, with_days=False)) == 1


def test_months_and_contradictions_are_refused(saved):
    with pytest.raises(BundleError, match="has id, age, OS_months, and lacks days"):
        read_outcomes(saved("id,age,OS_months\na,60,12\n"), with_days=True)
    with pytest.raises(BundleError, match="contradict"):
        read_outcomes(saved("id,age,days,event,censored\na,60,12,1,1\n"), with_days=True)
    assert read_outcomes(saved("id,age,days,IDH_status,Resection status\na,60,12,1,GTR\n"), with_days=True)[0].died


@pytest.mark.parametrize("names", [("007", "7"), ("Ann\N{NO-BREAK SPACE}B", "ann b"), ("12", "12.0")])
def test_a_table_of_exams_keeps_a_patient_together(saved, names):
    rows = f"a,{names[0]},train,a.nii\nb,{names[1]},test,b.nii\nc,N/A,train.,c.nii\nd,N/A,test,d.nii"
    split = given_split(labelled_exams(saved(f"case,patient,Set,flair\n{rows}"), None), None)
    assert list(split.values()) == [(names[0], "train"), (names[0], "test"), ("c", "train"), ("d", "test")]


def test_a_table_of_exams_drops_no_scan_or_split_in_silence(saved):
    with pytest.raises(BundleError, match="row 2: its t1ce 'a/t1ce' is not a volume's file"):
        labelled_exams(saved("case,flair,T1ce,t2\na,a/flair.nii,a/t1ce,n/a"), None)
    with pytest.raises(BundleError, match="the column 'is_test' is not understood"):
        labelled_exams(saved("case,flair,is_test\na,a/flair.nii,1"), None)
    with pytest.raises(BundleError, match="row 2: its patient is the spreadsheet's error #REF!"):
        labelled_exams(saved("case,flair,patient\na,a/flair.nii,#REF!"), None)


def test_a_case_is_found_after_a_spreadsheet_took_its_zeros(saved, tmp_path):
    table = saved("case,split,day,t1,t2\n7,test,5,AX\N{NO-BREAK SPACE}T1,-\n1,train,0,n/a,none\n")
    assert list(declared_split(["007", "1", "01"], table, keep_absent=True)) == ["007", "1"]
    apply_choices(exams := [Exam(case, tmp_path) for case in ("007", "1", "01")], table, ("t1", "t2"))
    assert [exam.choices for exam in exams] == [{"t1": "AX T1"}, {"t2": "none"}, {}]
    assert [visit.day for visit in find_visits(exams, tmp_path, table).values()] == [0, 0, None]


def test_a_placeholder_is_no_class_and_no_mask(saved):
    slices = find_slices(saved("file,label,mask\na.png,N/A,N/A\nb.png,ｇｌｉｏｍａ,\n"), labelled=True)  # noqa: RUF001
    assert [(each.label, each.mask) for each in slices] == [(None, None), ("glioma", None)]


@pytest.mark.parametrize(
    ("cell", "number"),
    [
        *[(cell, 1616) for cell in ("1\N{NO-BREAK SPACE}616", "1,616.0", "1.616,0", "1'616", "1.616E+03", "１６１６")],  # noqa: RUF001
        *[(cell, None) for cell in ("1,616", "1.616", "about 5", "inf", "1 6")],
        ("\N{MINUS SIGN}14,5", -14.5),
    ],
)
def test_numbers(cell, number):
    assert read_number(cell) == number


@pytest.mark.parametrize(
    "cells",
    [
        "2021-03-04|2021-11-25T10:00:00",
        "20210304|20211125101500",
        "04/03/2021|25/11/2021 9:30",
        "3/4/21|11/25/21 9:30 AM",
        "04.03.2021|2021/11/25",
        "4-Mar-21|November 25, 2021",
        "44259|44525.5",
        "2021年3月4日|2021. 11. 25.",
    ],
)
def test_dates_in_any_sure_form(cells):
    assert list(read_dates(cells.split("|")).values()) == [date(2021, 3, 4).toordinal(), date(2021, 11, 25).toordinal()]


@pytest.mark.parametrize("others", [[], ["2021-11-25"], ["05/05/2021"], ["25/11/2021", "11/25/2021"]])
def test_an_ambiguous_date_is_not_guessed(others):
    assert read_dates(["04/03/2021", *others])["04/03/2021"] is None


def test_a_table_of_visits_that_says_nothing_is_refused(saved, tmp_path):
    for text, cause in [
        ("case,Date of scan\na,2021-01-01", "the column 'Date of scan' is not understood"),
        ("case,day\na,1.266", "row 2: its day is not a plain number"),
        ("case,date", "lists no visits"),
    ]:
        with pytest.raises(BundleError, match=cause):
            find_visits([Exam("a", tmp_path)], tmp_path, saved(text))
