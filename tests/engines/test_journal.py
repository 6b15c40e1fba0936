import shutil

import pytest

import brainbundles
from brainbundles.exams.inferer import ExamInferer
from tests.support import table


@pytest.fixture
def calls(monkeypatch):
    """Counts the exams that reach the network, and stops the run at `limit`."""
    state, original = {"count": 0, "limit": None}, ExamInferer.__call__

    def counted(*arguments):
        if state["count"] == state["limit"]:
            raise KeyboardInterrupt
        state["count"] += 1
        return original(*arguments)

    monkeypatch.setattr(ExamInferer, "__call__", counted)
    return state


def test_a_stopped_run_carries_on_and_only_what_changed_is_done_again(trained, phantoms, tmp_path, calls):
    exams = shutil.copytree(phantoms, tmp_path / "in")
    expected = brainbundles.predict(exams, trained.bundle, "whole")

    def predicted(**settings):
        calls.update(count=0, limit=None)
        return brainbundles.predict(exams, trained.bundle, "out", **settings), calls["count"]

    calls.update(count=0, limit=5)
    with pytest.raises(KeyboardInterrupt):
        brainbundles.predict(exams, trained.bundle, "out")
    with (tmp_path / "out/.brainbundles/journals/0.jsonl").open("a") as journal:
        journal.write('{"key": "cut sh')
    rows, count = predicted()
    assert rows == expected and count in (3, 4)
    assert table(tmp_path / "out/predictions.csv") == table(tmp_path / "whole/predictions.csv")
    assert predicted() == (expected, 0)
    (tmp_path / "out" / rows[0]["mask"]).unlink()
    for path in exams.glob("phantom_001/*"):
        shutil.copy(phantoms / "phantom_002" / path.name.replace("001", "002"), path)
    rows, count = predicted()
    assert count == 2 and rows[1]["wt_ml"] == rows[2]["wt_ml"] != expected[1]["wt_ml"]
    assert predicted(output_scheme="brats2021")[1] == 8


@pytest.mark.parametrize("kind", ["exams", "slices"])
def test_shards_share_the_cases_and_one_table(request, tmp_path, kind):
    names = ("phantoms", "trained") if kind == "exams" else ("slice_phantoms", "classifier")
    data, run = map(request.getfixturevalue, names)
    whole = brainbundles.predict(data, run.bundle, "whole")
    parts = [brainbundles.predict(data, run.bundle, "out", shard=shard, shards=3) for shard in (2, 0, 1)]
    assert sorted(row["case"] for part in parts for row in part) == sorted(row["case"] for row in whole)
    merged, expected = (table(tmp_path / name / "predictions.csv") for name in ("out", "whole"))
    assert [[row.get(key) for key in ("case", "label", "wt_ml")] for row in merged] == [
        [row.get(key) for key in ("case", "label", "wt_ml")] for row in expected
    ]
    with pytest.raises(brainbundles.BundleError, match="count from 0"):
        brainbundles.predict(data, run.bundle, shard=3, shards=3)
