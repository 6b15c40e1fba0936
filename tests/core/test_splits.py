from collections import Counter

import numpy as np
import pytest

from brainbundles import BundleError
from brainbundles.core.splits import Assignment, complete_split, declared_split, write_split

FRACTIONS = {"val_fraction": 0.1, "test_fraction": 0.2, "seed": 0}


def sides(split):
    return {case: row.split for case, row in split.items()}


@pytest.mark.parametrize("seed", range(10))
def test_a_patient_is_on_one_side_whatever_the_order(seed):
    random = np.random.default_rng(seed)
    declared = {f"case{i}": Assignment(f"p{random.integers(30)}", None) for i in range(60)}
    split = complete_split(declared, **FRACTIONS | {"seed": seed})
    patients = {row.patient for row in declared.values()}
    counts = Counter(row.split for row in set(split.values()))
    assert counts.total() == len(patients)
    assert (counts["val"], counts["test"]) == (round(0.1 * len(patients)), round(0.2 * len(patients)))
    assert split == complete_split(dict(reversed(declared.items())), **FRACTIONS | {"seed": seed})


def test_folds_validate_each_patient_once_and_keep_the_test_split():
    declared = declared_split([f"p{i}" for i in range(20)], None)
    splits = [sides(complete_split(declared, fold=fold, **FRACTIONS)) for fold in range(5)]
    histories = Counter(tuple(sorted(split[case] for split in splits)) for case in declared)
    assert histories == {("test",) * 5: 4, ("train",) * 4 + ("val",): 16}
    with pytest.raises(BundleError, match="fold 5 of 5"):
        complete_split(declared, fold=5, **FRACTIONS)


@pytest.mark.parametrize(("count", "expected"), [(1, ["train"]), (2, ["train", "val"]), (3, ["test", "train", "val"])])
def test_a_tiny_dataset_still_trains(count, expected):
    split = complete_split(declared_split(list("abc")[:count], None), **FRACTIONS)
    assert sorted(sides(split).values()) == expected


def test_folders_decide_and_a_leak_between_them_is_refused():
    cases = ["Training/a", "Training/b", "Testing/BraTS2021_00009"]
    split = sides(complete_split(declared_split(cases, None), **FRACTIONS))
    assert (sorted(map(split.get, cases[:2])), split[cases[2]]) == (["train", "val"], "test")
    with pytest.raises(BundleError, match=r"BraTS2021_00009 \(test\) and .*000 \(train\) are one patient"):
        complete_split(declared_split([*cases, "Training/BraTS-GLI-00009-000"], None), **FRACTIONS)


@pytest.mark.parametrize(
    "text",
    [
        "case,split\nx/a,train\nb,test\n",
        "\ufeffSplit ; Case\r\nTraining;x\\a\r\n;\r\nTEST; b \r\n",
        'My split\n\ncase\tnote\tsplit\n"a"\t\ttrain\nx/b/\t1,2\ttest',
    ],
)
def test_split_files_as_spreadsheets_save_them(tmp_path, text):
    (tmp_path / "split.csv").write_bytes(text.encode())
    assert sides(declared_split(["x/a", "x/b", "x/c"], tmp_path / "split.csv")) == {"x/a": "train", "x/b": "test"}


def test_accents_match_however_they_are_composed(tmp_path):
    (tmp_path / "split.csv").write_text("case,split\nM\u00fcller,test\n", encoding="utf-8")
    assert sides(declared_split(["Mu\u0308ller"], tmp_path / "split.csv")) == {"Mu\u0308ller": "test"}


def test_every_fault_in_a_split_file_is_listed(tmp_path):
    (tmp_path / "split.csv").write_text("case,split\na,train\nb,tset\nz,test\nx/a,val\nx/a,test\n")
    with pytest.raises(BundleError) as error:
        declared_split(["x/a", "y/a", "b"], tmp_path / "split.csv")
    expected = ["row 2: 'a' could be x/a or y/a", "row 3: the split 'tset'", "row 4: the dataset has no", "row 6"]
    assert all(part in line for part, line in zip(expected, error.value.args, strict=True))


def test_names_stay_text_in_a_spreadsheet_and_read_back(tmp_path):
    split = {case: Assignment(case, "train") for case in ["=1+1", "@a", "'-b", "ü,x", "trailing ", "a\\b"]}
    write_split(tmp_path / "split.csv", split)
    assert "\n'=1+1,'=1+1,train" in (tmp_path / "split.csv").read_text()
    assert sides(declared_split(list(split), tmp_path / "split.csv")) == sides(split)
