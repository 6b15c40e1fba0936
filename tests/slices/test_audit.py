from collections import defaultdict

import numpy as np
import pytest
from PIL import Image

import brainbundles
from brainbundles.slices.audit import copies
from brainbundles.slices.phantoms import make_slice
from tests.browser import Page, needs_chromium
from tests.support import SAMPLE, needs_sample, run, save_figshare, save_slice, table

HOSTILE = "Testing/<script>x/=1+1.png"


@pytest.fixture
def leaky(tmp_path):
    """Of five test files, one is a copy, one a near-copy, one a mislabelled copy, and one shares a patient."""
    pictures = [make_slice("glioma", seed, 200)[0] for seed in range(12)]
    for number in range(10):
        save_slice(tmp_path / f"in/Training/glioma/{number}.png", pictures[number])
    save_slice(tmp_path / "in/Testing/glioma/exact.bmp", pictures[0])
    save_slice(tmp_path / "in/Testing/glioma/near.jpg", Image.fromarray(np.fliplr(pictures[1])).resize((256, 256)))
    save_slice(tmp_path / "in" / HOSTILE, pictures[2])
    save_slice(tmp_path / "in/Testing/glioma/sibling.png", pictures[10])
    save_slice(tmp_path / "in/Testing/glioma/clean.png", pictures[11])
    for number in (3, 10):
        save_figshare(tmp_path / f"figshare/{number}.mat", np.fliplr(pictures[number]) * 1.0 * 7, patient="MR1")
    return tmp_path / "in"


def test_copies_conflicts_and_leaks_are_found(leaky, tmp_path):
    audit = brainbundles.audit(leaky, "out")
    assert {row["file"]: (row["kind"], row["partner"]) for row in table(tmp_path / "out/leaks.csv")} == {
        HOSTILE: ("exact copy", "Training/glioma/2.png"),
        "Testing/glioma/exact.bmp": ("exact copy", "Training/glioma/0.png"),
        "Testing/glioma/near.jpg": ("near-copy", "Training/glioma/1.png"),
    }
    assert [row["label"] for row in table(tmp_path / "out/conflicts.csv")] == ["<script>x", "glioma"]
    groups = table(tmp_path / "out/groups.csv")
    assert list(groups[0]) == ["file", "group"] and (len(groups), len({row["group"] for row in groups})) == (15, 12)
    assert "3 of 5 test files (60%) leak" in str(audit) and "Patients are unknown for 15" in str(audit)


def test_a_reference_recovers_patients_and_the_new_split_has_no_leak(leaky):
    audit = brainbundles.audit(leaky, "out", reference="figshare")
    assert audit.leaks[-1].slice.file.endswith("sibling.png") and audit.leaks[-1].partner.patient == "MR1"
    again = brainbundles.audit(leaky, "again", split_file="out/split.csv")
    assert again.counts["held_out"] > 0 and again.counts["leaked"] == 0 and again.counts["groups"] == 11


def test_the_command_reports_an_unreadable_file_and_audits_the_rest(leaky, tmp_path):
    (leaky / "Training/glioma/bad.png").write_text("")
    result = run("audit", leaky, "--output_dir", "out")
    assert result.returncode == 1 and "bad.png: not a JPEG" in result.stderr and "15 files hold 12" in result.stdout


@needs_chromium
def test_the_page_shows_the_pairs_and_keeps_names_as_text(leaky, tmp_path):
    brainbundles.audit(leaky, "out")
    page = Page(tmp_path / "out/audit.html")
    assert page.self_contained and HOSTILE in page.text and page.count("img") == 2 * (3 + 1 + 3)


@needs_sample
def test_real_groups_lie_within_the_published_ones():
    published = {row["file"]: row["group"] for row in table(SAMPLE.parent / "slices.csv")}
    found = defaultdict(set)
    audit = brainbundles.audit(SAMPLE, "out")
    for each in audit.slices:
        found[each.group].add(published[each.file])
    assert len(found) <= len(audit.slices) - 25
    assert sum(len(found[each.group]) > 1 for each in audit.slices) < 0.03 * len(audit.slices)


def test_any_fault_in_a_file_fails_it_alone(tmp_path, monkeypatch):
    for seed, size in enumerate((64, 64, 80)):
        save_slice(tmp_path / f"in/glioma/{seed}.png", make_slice("glioma", seed, size)[0])
    signature = copies.signature
    monkeypatch.setattr(copies, "signature", lambda pixels: signature(pixels) if len(pixels) == 64 else 1 / 0)
    (failure,) = brainbundles.audit("in", "out").failures
    assert "2.png" in failure and "ZeroDivisionError" in failure
    assert len(table(tmp_path / "out/groups.csv")) == 2
