import pytest

from brainbundles.exams.choosing.descriptions import known_words
from brainbundles.exams.reading.names import described_sequence

NAMES = {
    "t1": "t1_se_tra ohne KM|T1 SANS GADO|AX T1 SIN GD|T1 -C|T1 C-|T1 before contrast|AX T1 POST FOSSA|T1 senza mdc"
    "|T1 sem contraste|T1 nativ|T1 zonder contrast|T1 bez kontrastu|T1 без контраста|T1WI平扫|T1 pre-gad|T1 post-op"
    "|AxT1Pre|T1 NON-CONTRAST|T1 unenhanced|T1 avant injection|sT1W_3D_TFE|3DT1|T1FLAIR|AX TI 3D MPRAGE|T1 W/WO"
    "|T1 s/ contraste|T1 vor KM|T1 WO|T1 no gad|T1 precontrast|T1 FA 15|T1 GRE 3D|T1 ASSET|T1 SANS IV"
    "|T1 voor contrast|Brain Cspine T1|T1 造影前|T1 PRECON|T1 NONCON|T1 KONTRAST ÖNCESİ|T1 przed CM|T1 uden K"
    "|T1 blanco|FSPGR 24 cm|T1 5cm|T1 DIXON_W|T1 TSE FAT SAT",
    "t1c": "T1 AVEC INJECTION|T1 CON CONTRASTE|3: AX T1 W/ GAD|t1 mit KM|T1 con mdc|T1 C+|T1+C|T1 +Gd|T1POST|T1GD"
    "|AxT1postGad|T1 après gado|T1 com contraste|T1 met contrast|T1 с контрастом|T1WI增强|T1 造影|T1 CE|T1 no FS +C"  # noqa: RUF001
    "|T1 post-op post|T1 pre-op +C|T1 ohne FS KM|T1 w/o FS post|T1 postcontrast|AXIAL 3D GAD|T1 Dotarem|T1 kontrastlı"  # noqa: RUF001
    "|T1 POST GD FLAIR|3D T1 GADO|MPRAGE+C|T1 pós contraste|T1 contrast-enhanced|T1 Gd-DTPA|T1 POST-GAD|T1_CE_tra"
    "|T1 POSTCON|T1 W CONT|T1+IV|T1 po CM|T1 m. K|T1 Gadolínio|T1 强化|T1 C/C",
    "t2": "T2Prop|eT2W_TSE|AXT2|T2WI|Ax T2 FSE C+|T2-weighted|t2_tse3d_sag|Т2 акс|T2 SPACE 3D|T23D",  # noqa: RUF001
    "flair": "T2FLAIR|3D_Brain_VIEW_FLAIR|t2_space_da-fl|AXIALT2FLAIR|FLAIR POST"
    "|t2_tirm_tra|Sag CUBE FLAIR|t2_tirm_dark_fluid",
    None: "Ax T2 FIESTA|t2_ci3d CISS|MRA T1|ASSET calibration|3-Plane Loc T2|COR GRE T2|T2W_FFE|T2*|T2-weighted trace"
    "|PosDisp: [9] T1_COR POST|T1 post SUB|T1 map|mp2rage_INV2|SAG T2 C-SPINE|T1 DCE|Repérage T1|t2_fl2d_tra_hemo"
    "|STIR T2|ep2d_perf pre bolus|patient T1234|Average DC|T2スター|T2 HEME|T1 减影|T1 subtração|T1 DIXON_F"
    "|FAT: Ax LAVA|颈椎 T2|T2 Übersicht",
}


@pytest.mark.parametrize("sequence", NAMES)
def test_descriptions_in_many_hands_and_languages(sequence):
    assert {name: found for name in NAMES[sequence].split("|") if (found := described_sequence(name)) != sequence} == {}


@pytest.mark.parametrize(
    ("description", "shown"),
    [
        ("AX T1 SE +C", "AX T1 SE +C"),
        ("t2_tirm_tra_dark-fluid", "t2_tirm_tra_dark-fluid"),
        ("T1 post Li Wu 884213 03.02.1957", "T1 post"),
        ("Postlethwaite, Sean AX T2 Dr Gadd", "AX T2"),
        ("王小明 T1增强", "T1增强"),
        ("Blanco T1", "T1"),
        ("Angiolini Calibri Subtrov", ""),
    ],
)
def test_only_known_words_are_shown(description, shown):
    assert known_words(description) == shown
