import pytest

from brainbundles.core.inputs.subjects import patient_name
from brainbundles.exams.reading.names import parse_name


@pytest.mark.parametrize(
    ("stem", "role"),
    [
        ("BraTS20_Training_001_t1", "t1"),
        ("BraTS20_Training_001_T1CE", "t1c"),
        ("BraTS-GLI-00009-000-t1n", "t1"),
        ("BraTS-GLI-00009-000-t1c", "t1c"),
        ("BraTS-GLI-00009-000-t2f", "flair"),
        ("BraTS-GLI-00009-000-t2w", "t2"),
        ("FLAIR", "flair"),
        ("p7_T2_FLAIR", "flair"),
        ("p7_FLAIR_T2", "flair"),
        ("p7_T1_FLAIR", "t1"),
        ("p7_T1_FLAIR_post", "t1c"),
        ("p7_T1GD", "t1c"),
        ("p7_T1+C", "t1c"),
        ("p7_t1_post", "t1c"),
        ("T1_AX_POST", "t1c"),
        ("T1_AX_POST_GAD", "t1c"),
        ("p7_t1_pre_contrast", "t1"),
        ("sub-01_ses-post_T1w", "t1"),
        ("sub-01_ce-gad_run-1_T1w", "t1c"),
        ("patient_C_t1", "t1"),
        ("t2_study_p7_t1", "t1"),
        ("UCSF-PDGM-0004_T1c_bias", "t1c"),
        ("W39_1998.09.19_Segm", "mask"),
        ("p7_flair_seg", "mask"),
        ("p7_t1_brain_mask", "other"),
        ("BrainSegmentation_7_t1", "t1"),
        ("p7_T2star", "other"),
        ("flair_to_t1ce", "flair"),
        ("p7_flair2t1", "flair"),
        ("p7_t2_reg_to_t1c_brain", "t2"),
        ("p7_T1_in_FLAIR_space", "t1"),
        ("p7_seg_in_t1_space", "mask"),
        ("visit_2_t1", "t1"),
        ("p7_T1_ohne_KM", "t1"),
        ("p7_T1_-C", "t1"),
        ("p7_T1_post_fossa", "t1"),
        ("p7_T1_avec_injection", "t1c"),
        ("p7_T2_FIESTA", "other"),
        ("t1_sub01", "t1"),
        ("sub-01_ce-none_T1w", "t1"),
        ("sub-01_acq-flair_T1w", "t1"),
        ("sub-01_space-T1w_FLAIR", "flair"),
        ("sub-01_mod-T1w_defacemask", "other"),
        ("sub-01_part-phase_T1w", "other"),
        ("sub-01_t1ce", "t1c"),
        ("patient1", None),
        ("scan_t10", None),
    ],
)
def test_role(stem, role):
    assert parse_name(stem).role == role


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("HGG/Brats18_CBICA_AAB_1", "BraTS19_CBICA_AAB_1"),
        ("Brats17_TCIA_131_1", "BraTS19_TCIA01_131_1"),
        ("BraTS2021_00009", "BraTS-GLI-00009-001"),
        ("BraTS-SSA-00002-000", "BraTS-SSA-00002-001"),
        ("sub-01/ses-1/anat", "sub-01/ses-2/anat"),
    ],
)
def test_one_patient_under_two_names(first, second):
    assert patient_name(first) == patient_name(second)


def test_different_patients_stay_apart():
    cases = ["BraTS-SSA-00002-000", "BraTS-GLI-00002-000", "BraTS19_2013_1_1", "BraTS19_2013_10_1", "a/x", "b/x"]
    cases += ["BraTS20_Training_001", "BraTS20_Validation_001", "sub-01/anat", "sub-010/anat"]
    cases += ["BraTS2021_00495.tar/BraTS-SSA-00007-000", "BraTS2021_00495.tar/BraTS-SSA-00008-000"]
    assert len(set(map(patient_name, cases))) == len(cases)
