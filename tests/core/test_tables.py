"""Headers as people write them: each is read, or refused by its name."""

import pytest

from brainbundles import BundleError
from brainbundles.core.splits import complete_split, declared_split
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
