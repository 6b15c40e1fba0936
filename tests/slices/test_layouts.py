import pytest

from brainbundles import BundleError
from brainbundles.exams.reading.layouts import find_exams
from brainbundles.slices.classes import classes_of, conflict, fitting
from brainbundles.slices.reading.layouts import find_slices, with_split_file


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    return root


@pytest.mark.parametrize(
    "expected",
    [
        {"Training/glioma/a.jpg": ("glioma", "train"), "Testing/notumor/a.jpg": ("notumor", "test")},
        {"x/Training/pituitary_tumor/a.jpg": ("pituitary", "train"), "x/Testing/no_tumor/a.jpg": ("notumor", "test")},
        {"yes/y1.JPG": ("tumor", None), "no/n1.jpg": ("notumor", None), "pred/p1.jpg": (None, None)},
        {"Meningioma Tumour/p/a.png": ("meningioma", None), "Healthy/a.png": ("notumor", None)},
        {"glioma/a.png": ("glioma", None), "Lymphoma/patient3/a.png": ("Lymphoma", None)},
        {"all/train/HGG/a.png": ("HGG", "train"), "all/val/LGG/b.png": ("LGG", "val")},
        {"set/high/a.png": ("high", None), "set/low/a.png": ("low", None)},
        {"a.png": (None, None), "b.bmp": (None, None)},
    ],
)
def test_folders_give_labels_and_splits(tmp_path, expected):
    assert {each.file: (each.label, each.split) for each in find_slices(touch(tmp_path, *expected))} == expected


def test_clutter_is_ignored_and_masks_join_their_slices(tmp_path):
    clutter = ("Thumbs.db", "._a.jpg", ".DS_Store", "notes.txt", "cvind.mat", "__MACOSX/a.jpg", ".cache/a.jpg")
    (only,) = find_slices(touch(tmp_path, "a.jpg", "a_mask.png", *clutter))
    assert (only.case, only.mask.name) == ("a", "a_mask.png")


def test_cases_keep_their_suffix_only_where_two_would_clash(tmp_path):
    found = find_slices(touch(tmp_path, "a.jpg", "a.png", "b.v2.png", "c/a.png"))
    assert [each.case for each in found] == ["a.jpg", "a.png", "b.v2", "c/a"]


@pytest.mark.parametrize(
    "text",
    [
        "file,label,patient\nimg/é.png,glioma,007\nimg/b.png,notumor,8\n",
        "\ufeffFile Name;Class;Patient ID\r\nimg\\é.png;Glioma_Tumor;007\r\n;;\r\nimg\\b.png; No Tumor ;8\r\n",
        'My slices\n\nnote\tpatient\tlabel\tpath\n"a, b"\t007\tGLIOMA\t./img/é.png\n\t8\thealthy\timg/b.png\n',
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, text):
    (touch(tmp_path, "img/é.png", "img/b.png") / "labels.csv").write_bytes(text.encode())
    for found in (find_slices(tmp_path / "labels.csv"), find_slices(tmp_path, labelled=True)):
        assert [(each.source, each.label, each.patient) for each in found] == [
            (tmp_path / "img/b.png", "notumor", "8"),
            (tmp_path / "img/é.png", "glioma", "007"),
        ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("file,label\na.png,glioma\na.png,notumor\n", "row 3: 'a.png' is listed twice"),
        ("file,label\n,glioma\n", "row 2: names no file"),
        ("file,label,split\na.png,glioma,tset\n", "row 2: the split 'tset'"),
        ("name,kind\na.png,glioma\n", "no header row"),
        ("file,label\n", "lists no files"),
    ],
)
def test_a_faulty_table_names_the_row(tmp_path, text, message):
    (tmp_path / "labels.csv").write_text(text)
    with pytest.raises(BundleError, match=message):
        find_slices(tmp_path / "labels.csv")


def test_a_split_file_for_several_sets_serves_one_of_them(tmp_path):
    root = touch(tmp_path / "kaggle", "glioma/a.jpg", "glioma/b.jpg")
    (tmp_path / "split.csv").write_text("file,group,split\nkaggle/glioma/a.jpg,g1,test\nsartaj/glioma/a.jpg,g2,train\n")
    (kept,) = with_split_file(find_slices(root), tmp_path / "split.csv", root)
    assert (kept.file, kept.group, kept.split) == ("glioma/a.jpg", "g1", "test")


def test_the_other_kind_of_input_names_a_bundle_that_fits(phantoms, slice_phantoms):
    for path in (phantoms, next(phantoms.glob("*/*"))):
        with pytest.raises(BundleError, match="sasnet"):
            find_slices(path)
    for path in (slice_phantoms, next(slice_phantoms.glob("*/*"))):
        with pytest.raises(BundleError, match="saetcn"):
            find_exams(path)


def test_tumor_stands_for_every_kind_unless_no_kind_is_named():
    classes = classes_of(["tumor", "notumor", "glioma", "pituitary"])
    assert classes == ["glioma", "notumor", "pituitary"]
    assert fitting("tumor", classes) == [True, False, True]
    assert classes_of(["tumor", "notumor"]) == ["notumor", "tumor"]
    assert fitting("glioma", ["notumor", "tumor"]) == [False, True]
    assert [conflict(["tumor", other]) for other in ("glioma", "notumor")] == [False, True]
