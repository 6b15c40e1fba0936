import base64
import io
import re
from dataclasses import replace
from urllib.parse import unquote

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

import brainbundles
from brainbundles.core.outputs.pages import _script_hash
from brainbundles.engines.case import Doubt
from brainbundles.exams.anatomy import brain
from brainbundles.exams.cohort.given import prepared_with_mask
from brainbundles.exams.cohort.tables import write_cohort
from brainbundles.exams.reading.layouts import find_exams
from brainbundles.exams.reading.masks import Mask, write_mask
from brainbundles.exams.reading.schemes import task_scheme
from brainbundles.exams.reports.page import ExamPages
from brainbundles.exams.reports.pictures import COLOURS
from brainbundles.exams.reports.row import examine
from brainbundles.exams.task import GLIOMA, MENINGIOMA_RT, OEDEMA
from brainbundles.exams.transforms import skull
from tests.browser import Page, needs_chromium
from tests.lesions import balls, phantom, save_visit
from tests.support import save

NAME = "<img src=x onerror=alert(1)> #50%"


def pages_of(folder, **more):
    case = prepared_with_mask(find_exams(folder)[0], {}).case | more
    return ExamPages(case, examine(case), "a test")


def test_the_patients_right_front_and_top_are_drawn_left_and_up_with_the_diameters_on_the_outline(tmp_path):
    pages = pages_of(save_visit(tmp_path / "p", ((30, 40, 25), 30, 2), ((30, 40, 25), 16, 3)))
    pictures = pages._lesion(pages.findings.lesions[0])
    assert [each.caption.partition(":")[0] for each in pictures] == [
        "Axial FLAIR",
        "Axial T1c",
        "Coronal T1c",
        "Sagittal T1c",
    ]
    for picture, diameter in zip(pictures, (30, 16, None, None), strict=True):
        (loop,) = picture.outlines[-1].loops
        centre = (loop.min(0) + loop.max(0)) / 2
        assert (centre < np.multiply(picture.size, 0.35)).all() and picture.texts[0][2] == "1"
        if diameter:
            assert np.linalg.norm(np.reshape(picture.lines, (4, 2)) - centre, axis=1) == pytest.approx(
                diameter / 2, abs=1.6
            )


@pytest.mark.parametrize("kind", ["stripped here", "skull kept", "no brain found", "slab"])
def test_no_picture_shows_the_face(tmp_path, monkeypatch, kind):
    """The skin is striped, or else plain. No picture may tell which."""
    images, _, grid = phantom(0, 4)
    scan = np.pad(images[1], 6)
    grid = grid.cropped(tuple(slice(-6, side + 6) for side in grid.shape))
    outside, task = (
        ndimage.distance_transform_edt(scan == 0, 4),
        replace(MENINGIOMA_RT, keep_skull=kind[:2] in ("sk", "no")),
    )
    skin, box = (outside > 12) & (outside < 22), (slice(0, grid.shape[0]), slice(0, grid.shape[1]), slice(20, 31))
    box = box if kind == "slab" else tuple(slice(0, side) for side in grid.shape)
    monkeypatch.setattr(skull, "_doubt", lambda *_: None)
    for module in (skull, brain):
        monkeypatch.setattr(
            module,
            "find_brain",
            lambda head, *_: (
                (ndimage.distance_transform_edt(np.pad(head > 0, 1), 4)[1:-1, 1:-1, 1:-1] > 22) & (kind[:2] != "no")
            ),
        )
    found = []
    for name, stripes in (("plain", 0), ("striped", 1)):
        head = np.where(outside >= 22, 0, np.where(outside > 0, 300, scan)) + skin * 200
        save(tmp_path / name / "t1c.nii", head[box].astype(np.int16), grid.cropped(box).affine)
        write_mask(
            tmp_path / name / "seg.nii.gz",
            Mask(balls(grid, ((20, 40, 0), 20, 1))[box], grid.cropped(box), task_scheme(task)),
        )
        pages = pages_of(tmp_path / name)
        if stripes:
            case, face = pages.case, grid.to_standard(skin[box])
            case["normalized"][:, face[case["box"]]] *= -1
            if "head" in case:
                case["head"] = np.where(face, 0, case["head"])
            pages = ExamPages(case, pages.findings, "a test")
        pages.write_report(report := tmp_path / f"{name}.html")
        urls = re.findall(r"base64,([^\"]+)", report.read_text())
        found.append([np.asarray(Image.open(io.BytesIO(base64.b64decode(url)))) for url in urls])
    assert len(found[0]) >= 8 and all(map(np.array_equal, *found)) and all(each.any() for each in found[0])
    assert (pages.findings.lesion_rows[0]["side"] == "right") == (kind in ("stripped here", "skull kept"))


@needs_chromium
def test_a_report_shows_doubts_and_names_stay_text(tmp_path):
    folder = save_visit(tmp_path / "in" / NAME, ((30, 40, 25), 30, 2), ((30, 40, 25), 16, 3), spacing=4)
    (row,) = brainbundles.measure("in", "out")
    index = Page(tmp_path / "out/index.html")
    links = [unquote(value) for _, attrs in index.tags for name, value in attrs.items() if name in ("src", "href")]
    assert NAME in index.text and index.count("img") == 1 and row["report"] in links
    assert all((tmp_path / "out" / link).is_file() for link in links)
    colours = np.asarray(Image.open(index.screenshot).convert("RGB"), int)
    assert (np.abs(colours - COLOURS[OEDEMA]).sum(-1) < 40).any()  # the preview has loaded
    dropped = np.zeros(pages_of(folder).case["labels"].shape, bool)
    dropped[10:12, 10:12, 10:12] = True
    doubts = [Doubt("review", f"{folder}: look <b>. {folder}/t2.nii: cut.")]
    pages_of(folder, dropped=dropped, expected_dice=0.612, doubts=doubts).write_report(tmp_path / "report.html")
    page = Page(tmp_path / "report.html")
    assert "Look <b>. t2.nii: cut." in page.text and str(tmp_path) not in page.text
    assert page.self_contained and not page.count("img") and any("stroke-dasharray" in attrs for _, attrs in page.tags)
    assert all(
        words in page.text for words in (NAME, "Expected Dice 0.61", "possible lesion of 0.51 ml", "right frontal")
    )


@needs_chromium
def test_a_thousand_cases_come_worst_first_and_sort_and_filter(tmp_path):
    statuses = {7: "review", 500: "failed", 900: "unfamiliar"}
    rows = [
        {"case": f"c{n}", "status": statuses.get(n, "ok"), "message": None, "wt_ml": n * 37 % 1000} for n in range(1000)
    ]
    rows[500]["wt_ml"] = None
    write_cohort(tmp_path, "cohort", [GLIOMA], rows)
    text = (tmp_path / "index.html").read_text()
    assert re.findall(r'data-value="(c\d+)"', text)[:4] == ["c500", "c900", "c7", "c0"] and len(text) < 600_000
    clicks = """const click = () => document.querySelectorAll("button")[2].click();
        const box = document.getElementById("filter");
        click(); click(); box.value = "C2 OK"; box.dispatchEvent(new Event("input"));"""
    text = text.replace("script-src", f"script-src '{_script_hash(clicks)}'").replace(
        "</body>", f"<script>{clicks}</script>"
    )
    (tmp_path / "clicked.html").write_text(text)
    page = Page(tmp_path / "clicked.html")
    cases = [attrs["data-value"] for _, attrs in page.tags if attrs.get("data-value", "").startswith("c")]
    assert cases == [row["case"] for row in sorted(rows, key=lambda row: 1 if row["wt_ml"] is None else -row["wt_ml"])]
    assert sum(tag == "tr" and "hidden" not in attrs for tag, attrs in page.tags) == 1 + 111
