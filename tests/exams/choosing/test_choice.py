"""Choosing among several scans, in DICOM and in what dcm2niix and BIDS make of it."""

import json
import logging

import nibabel as nib
import numpy as np
import pytest

from brainbundles import BundleError
from brainbundles.exams.reading.layouts import find_exams, list_exams
from brainbundles.exams.transforms.load import LoadExamd
from tests.dicom import save_series
from tests.support import SAMPLE, needs_sample, save, save_exam

BLANK = np.ones((4, 4, 8), np.int16)
AXIAL, SAGITTAL = np.diag([50, 50, 20, 1.0]), np.diag([50, 50, 20, 1.0])[[2, 0, 1, 3]]


def settled(folder, **choices):
    (exam,) = find_exams(folder)
    return LoadExamd(True, True, choices)({"exam": exam})["exam"]


def numbers(exam):
    return {name: source.series.tags.acquisition.number for name, (source,) in exam.images.items()}


def protocol(folder, *scans, affine=AXIAL):
    for number, (description, array, tags) in enumerate(scans, start=1):
        tags = {"SeriesNumber": number, "SeriesDescription": description} | tags
        save_series(folder, array, tags.pop("affine", affine), enhanced=True, **tags)
    return folder


def scan(spacing, extent=(200, 220, 160)):
    """Return the voxels and the tags of a scan whose slices lie along its coarsest axis."""
    order = np.argsort(spacing, kind="stable")
    shape = np.divide(extent, spacing).round().astype(int)[order]
    return np.ones(shape, np.uint8), {"affine": np.diag([*spacing, 1.0])[:, [*order, 3]]}


@pytest.mark.parametrize(
    ("worse", "tags", "reason"),
    [
        (scan((3, 3, 10)), {}, "its voxels are coarser"),
        (scan((6, 3, 3)), {}, "it is not axial"),
        (scan((2, 2, 2), (200, 220, 60)), {}, "it covers less of the head"),
        (scan((3, 3, 4)), {"ImageType": ["DERIVED", "SECONDARY", "MPR"]}, "it is derived from another"),
        (scan((3, 3, 6)), {"SeriesDescription": "T2 HASTE"}, "its kind of sequence suits less"),
    ],
)
def test_the_best_is_taken_and_the_rest_named(tmp_path, caplog, worse, tags, reason):
    caplog.set_level(logging.INFO)
    exam = settled(protocol(tmp_path, ("T2", *scan((3, 3, 6))), ("T2", worse[0], worse[1] | tags), ("DWI", BLANK, {})))
    assert numbers(exam) == {"t2": 1} and not exam.doubts
    assert [source.reason for source in exam.spare] == ["a diffusion scan", f"another T2: {reason}"]
    assert "Passed over: series 3 'DWI' (a diffusion scan), series 2" in caplog.text


def test_of_two_thin_scans_the_axial_is_taken(tmp_path):
    voxels, tags = scan((4, 4, 4))
    exam = settled(
        protocol(tmp_path, ("T2", voxels, tags), ("T2", voxels.T, {"affine": tags["affine"][:, [2, 1, 0, 3]]}))
    )
    assert numbers(exam) == {"t2": 1} and not exam.doubts


def test_a_broken_series_gives_way(tmp_path):
    protocol(tmp_path, ("T2 SAG", BLANK, {"affine": SAGITTAL}))
    files = save_series(tmp_path, np.ones((4, 4, 16)), AXIAL / [1, 1, 2, 1], SeriesNumber=2, SeriesDescription="T2")
    files[0].unlink(), files[1].unlink(), files[2].unlink()
    assert settled(tmp_path).spare[0].reason == "another T2: it is incomplete or damaged"


def test_a_repeat_is_a_toss_up_and_a_second_reconstruction_is_not(tmp_path):
    for folder, later in (("repeat", "101500"), ("twice", "101000")):
        protocol(tmp_path / folder, *(("T2", BLANK, {"AcquisitionTime": time}) for time in ("101000", later)))
    exam = settled(tmp_path / "repeat")
    assert numbers(exam) == {"t2": 2} and exam.doubts[0].status == "review"
    assert "series 1 'T2' is as good" in exam.doubts[0].message
    assert not settled(tmp_path / "twice").doubts and not settled(tmp_path / "repeat", t2=1).doubts


@pytest.mark.parametrize(
    ("first", "second", "t1c", "sure"),
    [
        ({}, {"ContrastBolusAgent": "Gadovist"}, 2, True),
        ({"ContrastBolusAgent": "Gadovist"}, {}, 1, True),
        ({"SeriesDescription": "T1 pre", "SeriesTime": "0900"}, {"SeriesTime": "0930"}, 2, False),
        ({}, {}, 2, False),
    ],
)
def test_without_telling_voxels_tags_and_order_decide(tmp_path, first, second, t1c, sure):
    exam = settled(protocol(tmp_path, ("T1", BLANK, first), ("T1", BLANK, second)))
    assert numbers(exam).get("t1c", 2) == t1c and bool(exam.doubts) != sure


@needs_sample
@pytest.mark.parametrize("index", [0, 1])
def test_the_voxels_tell_a_t1c_whose_name_says_nothing(tmp_path, index):
    real = [exam for exam in find_exams(SAMPLE) if {"t1", "t1c"} <= exam.images.keys()][index]
    images = [nib.load(real.path(name)).slicer[::2, ::2, ::2] for name in ("t1", "t1c")]
    plain, enhanced = ((np.asarray(each.dataobj).clip(0), {"affine": each.affine}) for each in images)
    exam = settled(protocol(tmp_path / "same", ("T1 MPRAGE", *enhanced), ("T1 MPRAGE", *plain)))
    assert numbers(exam) == {"t1": 2, "t1c": 1}
    exam = settled(protocol(tmp_path / "foreign", ("T1 ilman", *plain), ("T1 tehosteella", *enhanced)))
    assert numbers(exam) == {"t1": 1, "t1c": 2} and not exam.doubts
    exam = settled(protocol(tmp_path / "negated", ("T1 kontrast nélkül", *plain), ("T1 kontrast után", *enhanced)))
    assert numbers(exam) == {"t1": 1, "t1c": 2}
    exam = settled(protocol(tmp_path / "no plain", ("T1 post", *enhanced), ("T1 nav", *enhanced)))
    assert "t1" not in exam.images or exam.doubts


def test_an_unnamed_gradient_echo_is_never_taken_in_silence(tmp_path):
    times = {"EchoTime": 3.5, "RepetitionTime": 24, "ScanningSequence": "GR"}
    assert "does not say that it is a T1" in settled(protocol(tmp_path, ("Willis", BLANK, times))).doubts[0].message


def test_a_table_names_scans_case_by_case(tmp_path):
    for study, case in enumerate("abc"):
        tags = {"study": f"1.{study}", "PatientID": case}
        protocol(tmp_path / "in" / case, ("T2", BLANK, tags), ("T2 SAG", BLANK, tags), ("FLAIR", BLANK, tags))
    (table := tmp_path / "choices.csv").write_text("Case;T2;FLAIR;note\na;series 1 'T2';;x\nb;;none;\n")
    items = list_exams(tmp_path / "in", choices_file=table)
    found = [numbers(LoadExamd(True, choices={"t2": "sag"})(item)["exam"]) for item in items]
    assert found == [{"t2": 1, "flair": 3}, {"t2": 2}, {"t2": 2, "flair": 3}] and table in items[0]["exam"].files
    for content, cause in [
        ("case,t2\nd,1", "unknown case 'd'"),
        ("case,t2\na,1\na,2", "twice"),
        ("case,x\na,1", "no column"),
    ]:
        table.write_text(content)
        with pytest.raises(BundleError, match=cause):
            list_exams(tmp_path / "in", choices_file=table)


def lay_out(folder, *stems):
    for stem in stems:
        save(folder / f"{stem}.nii.gz", BLANK, AXIAL)
    return folder


def stems(exam):
    return {name: source.path.name.removesuffix(".nii.gz") for name, (source,) in exam.images.items()}


def test_bids_is_one_exam_for_each_session_whatever_its_entities(tmp_path, caplog):
    names = {"t1": "acq-3d_T1w", "t1c": "acq-3d_ce-gad_T1w", "t2": "acq-2d_run-1_T2w", "flair": "acq-2d_FLAIR"}
    others = ["mod-T1w_defacemask", "T1map", "acq-3d_part-phase_T1w", "T2starw", "space-MNI_desc-preproc_T2w"]
    lay_out(tmp_path / "sub-01/anat", *(f"sub-01_{name}" for name in (*names.values(), *others)))
    lay_out(tmp_path / "sub-01", "func/sub-01_task-t1_bold", "dwi/sub-01_dwi", "fmap/sub-01_acq-T1w_TB1map")
    exam = settled(tmp_path)
    assert (exam.case, exam.doubts, len(exam.spare)) == ("sub-01/anat", [], len(others))
    assert stems(exam) == {sequence: f"sub-01_{name}" for sequence, name in names.items()}
    assert "sub-01_dwi.nii.gz" in caplog.text
    lay_out(tmp_path / "flat", *(f"sub-01_ses-{visit}_{name}" for visit in "ab" for name in names.values()))
    assert [(exam.case, len(exam.images)) for exam in find_exams(tmp_path / "flat")] == [
        ("sub-01_ses-a", 4),
        ("sub-01_ses-b", 4),
    ]


@pytest.mark.parametrize("prefix", ["visit_post", "T2_study", "diff_cases_pre", "DICOM"])
def test_the_folder_that_dcm2niix_puts_first_decides_nothing(tmp_path, prefix):
    names = {"t1": "sT1W_3D", "t1c": "sT1W_3D_+C", "t2": "AX_T2", "flair": "AX_FLAIR"}
    names = {key: f"{prefix}_{name}_20000101120000_{number}" for number, (key, name) in enumerate(names.items())}
    assert stems(settled(lay_out(tmp_path, *names.values(), names["t1"] + "_ph"))) == names


def test_the_json_of_dcm2niix_counts_as_tags_do(tmp_path):
    sidecars = {
        "Kopf_1": {"EchoTime": 0.01, "RepetitionTime": 0.5},
        "Kopf_2": {"EchoTime": 0.01, "RepetitionTime": 0.5, "ContrastBolusAgent": "Dotarem"},
        "Kopf_3": {"EchoTime": 0.1, "RepetitionTime": 9, "InversionTime": 2.5},
    }
    for stem, tags in sidecars.items():
        shared = {"ConversionSoftware": "dcm2niix", "SeriesDescription": "Kopf", "SeriesNumber": int(stem[-1])}
        (lay_out(tmp_path, stem) / f"{stem}.json").write_text(json.dumps(shared | tags))
    assert stems(settled(tmp_path)) == dict(zip(("t1", "t1c", "flair"), sidecars, strict=True))


def test_two_files_of_one_name_need_a_look(tmp_path):
    exam = settled(lay_out(tmp_path, "p_t1_2020", "p_t1_2021", "p_t2_2020"))
    assert "p_t1_2020.nii.gz is as good" in exam.doubts[0].message


@pytest.mark.parametrize(
    ("names", "cases"),
    [
        (("patient01_t1", "patient01_t2", "patient01_flair", "patient02_t1ce"), ["patient01", "patient02"]),
        (("anna_t1", "anna_t2", "anna_flair", "ben_t1ce"), ["anna", "ben"]),
        (("0007_t1", "0007_t2", "0007_flair", "0070_t1ce"), ["0007", "0070"]),
        (("case1_t1", "case2_t1ce"), ["case1", "case2"]),
        (("t1_pat1", "t2_pat1", "t1ce_pat2"), ["pat1", "pat2"]),
        (("in_t1", "in_t2", "other_t1ce"), ["in", "other"]),
        (("sub-1_tp-1_T1w", "sub-1_tp-2_acq-x_T2w"), ["sub-1_tp-1", "sub-1_tp-2_acq-x"]),
        (("sub-1_acq-a_T1w", "sub-1_acq-a_T2w", "sub-1_FLAIR_brain"), ["in"]),
        (("2_t1", "3_t1ce", "4_t2", "5_flair"), ["in"]),
        (("p1_t1ce", "rp1_t1", "p1_reg_t2", "p1_flair"), ["in"]),
        (("AX_t1", "AX_t1ce", "SAG_t2", "SAG_flair"), ["in"]),
    ],
)
def test_two_patients_files_are_never_one_exam(tmp_path, names, cases):
    assert [exam.case for exam in find_exams(lay_out(tmp_path / "in", *names))] == cases


def test_every_format_gets_a_row(tmp_path, phantom, caplog):
    for suffix in (".nhdr", ".mhd"):
        save_exam(tmp_path / suffix[1:], phantom[0][:4], phantom[1], suffix=suffix)
    for name, kind in (("analyze/t1.hdr", nib.AnalyzeImage), ("mgz/t1.mgz", nib.MGHImage)):
        (tmp_path / name).parent.mkdir()
        nib.save(kind(BLANK, AXIAL), tmp_path / name)
    (tmp_path / "more.tar.gz").write_bytes(b"")
    analyze, mgz, *detached = find_exams(tmp_path)
    assert "format that is not read" in mgz.problems[0] and "more.tar.gz" in caplog.text
    with pytest.raises(BundleError, match="Analyze"):
        analyze.read()
    assert [np.array_equal(exam.read().images["t2"], phantom[0][2].T) for exam in detached] == [True, True]
