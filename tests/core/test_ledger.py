import os

import pytest

from brainbundles import BundleError
from brainbundles.core.files import write_bytes
from brainbundles.core.inputs.tree import walk
from brainbundles.core.outputs import ledger
from brainbundles.core.outputs.results_folder import claim_folder


def test_only_our_unchanged_files_are_overwritten_or_removed(tmp_path):
    ledger.guard(tmp_path, ["masks"])
    ours, edited, linked, foreign = (tmp_path / "masks/site" / name for name in "abcd")
    for path in (ours, edited, linked):
        write_bytes(path, b"one")
    before = edited.stat()
    edited.write_bytes(b"two")
    os.utime(edited, ns=(before.st_atime_ns, before.st_mtime_ns))  # the same size and time
    linked.unlink()
    linked.symlink_to(foreign)
    foreign.write_bytes(b"one")
    os.utime(ours, (0, 0))  # as after a copy
    write_bytes(ours, b"three")
    for path, cause in ((edited, "changed since"), (linked, "changed since"), (foreign, "not from brainbundles")):
        with pytest.raises(BundleError, match=cause):
            write_bytes(path, b"three")
    assert ours.read_bytes() == b"three"
    for path in (ours, edited, linked, foreign):
        ledger.remove(path)
    assert {path.name: path.read_bytes() for path in ours.parent.iterdir()} == {"b": b"two", "c": b"one", "d": b"one"}


def test_an_edited_table_is_refused_before_any_work(tmp_path):
    claim_folder(tmp_path, {"command": "x"}, {}, ["table.csv"])
    write_bytes(tmp_path / "table.csv", b"a\n")
    (tmp_path / "table.csv").write_bytes(b"a,my notes\n")
    with pytest.raises(BundleError, match=r"table\.csv: changed since"):
        claim_folder(tmp_path, {"command": "x"}, {}, ["table.csv"])
    assert (tmp_path / "table.csv").read_bytes() == b"a,my notes\n"


@pytest.mark.parametrize("place", ["data/out", "data"])
def test_a_search_passes_over_our_outputs_unless_they_are_named(tmp_path, place):
    def found(root):
        return {file.name for _, files in walk(tmp_path / root, lambda path: path.suffix == ".nii") for file in files}

    out = tmp_path / place
    claim_folder(out, {"input": str(tmp_path / "data")}, {}, ["masks", "dicom"])
    for name in ("masks/ours.nii", "masks/old.nii"):
        write_bytes(out / name, b"")
    ledger.copy_to_earlier(out, out / "masks/old.nii")
    ledger.remove(out / "masks/old.nii")
    (out / "dicom").mkdir()
    (out / "dicom/theirs.nii").touch()
    assert found("data") == found(".") == {"theirs.nii"}
    assert found(f"{place}/masks") == {"ours.nii"} and found(f"{place}/earlier") == {"old.nii"}
    if place != "data":
        assert found(place) == {"ours.nii", "theirs.nii"}
