import re
import shlex
import shutil
import subprocess
import sys
from unittest.mock import Mock

import pytest

from brainbundles import cli
from brainbundles.cli.arguments import read_call
from brainbundles.cli.commands import COMMANDS
from brainbundles.cli.usage import Usage
from brainbundles.core.catalog import VERSION, find_bundle
from brainbundles.slices.phantoms import make_slice
from tests.support import run, save_slice, table


@pytest.fixture
def command(monkeypatch):
    """Run the command in this process, and return what it exits with."""

    def call(*words):
        monkeypatch.setattr(sys, "argv", ["brainbundles", *map(str, words)])
        monkeypatch.setattr(cli, "gc", Mock())
        try:
            cli.main()
        except SystemExit as stop:
            return stop.code

    return call


@pytest.mark.parametrize("words", [["--help"], ["predict", "--help"], ["train", "sasnet", "-h"], ["list"]])
def test_help_and_list_do_not_import_torch(words):
    result = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "brainbundles", *words], capture_output=True, text=True
    )
    assert result.returncode == 0
    assert ("sasnet_2d" if words == ["list"] else "usage: brainbundles") in result.stdout
    assert "brainbundles.cli" in result.stderr and "| torch" not in result.stderr and " numpy" not in result.stderr


def call_of(line):
    name, *words = shlex.split(line)
    return read_call(Usage(name, COMMANDS[name]), words)


@pytest.mark.parametrize("name", COMMANDS)
def test_each_command_has_plain_help_and_an_example_that_fits_it(command, capsys, monkeypatch, name):
    monkeypatch.setenv("NO_COLOR", "1")
    assert command(name, "--help") == 0
    text = capsys.readouterr().out
    assert not re.search(r"None|Optional|\$|SUPPRESS", text)
    examples = re.findall(r"brainbundles (.*)", text.partition("\nexample:")[2])
    assert examples and all(line.startswith(name) and call_of(line) for line in examples)
    assert command() == 0 and re.search(rf"\n +{name} +\w", capsys.readouterr().out)


def test_help_gives_the_configs_defaults_and_the_version(command, capsys):
    command("train", "-h")
    text = " ".join(capsys.readouterr().out.split())
    assert "the number of folds. (default: 5)" in text and "how long to train. (default: the bundle's own)" in text
    assert command("--version") == 0 and capsys.readouterr().out == f"brainbundles {VERSION}\n"


@pytest.mark.parametrize(
    ("line", "positional", "keywords"),
    [
        ("predict a b -o=1e3", ["a", "b"], {"output_dir": "1e3"}),
        ("predict a sasnet_2d out", ["a"], {"bundle": "sasnet_2d", "output_dir": "out"}),
        ("predict --input a sasnet_2d", ["a"], {"bundle": "sasnet_2d"}),
        ("predict --careful a --crf False --mirror=true", ["a"], {"careful": True, "crf": False, "mirror": True}),
        ("predict --save-dicom-seg 0 --t1 -C --t1c 03 -- -a", ["-a"], {"save_dicom_seg": 0, "t1": "-C", "t1c": "03"}),
        ("predict a --x#y#1 -1e-3 --z '{k: [1, w]}'", ["a"], {"x#y#1": -0.001, "z": {"k": [1, "w"]}}),
        ("predict a --x::y=@b#c --z '$1 + 1' --w None", ["a"], {"x::y": "@b#c", "z": "$1 + 1", "w": None}),
        (
            "train --paper --keep_skull b 7",
            [],
            {"paper": True, "keep_skull": True, "bundle": "b", "dataset_dir": ["7"]},
        ),
        ("train b -d 1 --dataset-dir=a,b --fold all", [], {"bundle": "b", "dataset_dir": ["1", "a,b"], "fold": "all"}),
        ("train b -o 1", [], {"bundle": "b", "output_dir": "1"}),
        ("evaluate d --bundle b", [], {"bundle": "b", "dataset_dir": ["d"]}),
        ("compare a b+c --dataset_dir d --folds 2", ["a", "b+c"], {"dataset_dir": "d", "folds": 2}),
        ("label 1 -p 0", [], {"studies": "1", "port": 0}),
    ],
)
def test_every_form_of_argument(line, positional, keywords):
    assert call_of(line) == (positional, keywords)


def test_several_slice_inputs_make_one_table(command, tmp_path):
    for name in ("a.png", "a.jpg", "b.png", "b_mask.png", "more/a.png", "more/deep/c.png", "unasked.png"):
        save_slice(tmp_path / "in#1" / name, make_slice("glioma", 900)[0])
    inputs = [f"in#1/{name}" for name in ("a.png", "a.jpg", "b.png", "b.png", "b_mask.png", "more", "more/deep")]
    for again in ([], ["in#1/out"]):
        assert command("predict", *inputs, *again, "-b", "btcnn", "-o", "in#1/out", "--runtime", "torch") is None
        rows = table(tmp_path / "in#1/out/predictions.csv")
        assert [row["case"] for row in rows] == ["a.jpg", "a.png", "b", "more/a", "more/deep/c"]


def test_several_exams_keep_their_own_masks_and_choices(command, phantoms, tmp_path):
    for number, site in enumerate("ab"):
        shutil.copytree(phantoms / f"phantom_00{number}", tmp_path / site / "exam")
    (tmp_path / "choices.csv").write_text("case,t1c\nb/exam,none\n")
    settings = ["--choices_file", "choices.csv", "--allow_missing", "--spacing", "[4,4,4]", "--runtime", "torch"]
    assert command("predict", "a/exam", "b", "-o", "out", *settings) is None
    masks = [row["mask"] for row in table(tmp_path / "out/predictions.csv")]
    assert masks == ["masks/a/exam_mask.nii.gz", "masks/b/exam_wt.nii.gz"]


@pytest.mark.parametrize("name", ["2023_01", "a,b", "scans#2", "$x @y", "None"])
def test_paths_stay_text(command, trained, phantoms, tmp_path, name):
    shutil.copytree(phantoms / "phantom_000", tmp_path / name)
    assert command("predict", "--allow-missing", name, "-b", trained.output_dir, "--output_dir", f"{name}0") is None
    assert table(tmp_path / f"{name}0/predictions.csv")[0]["source"] == str(tmp_path / name)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("predikt x", "Did you mean 'predict'?"),
        ("predict x --bundle sasnett", "Did you mean 'sasnet'?"),
        ("predict x --bundle runs/gone", "no bundle here"),
        ("predict x --alow_missing", "Did you mean 'allow_missing'?"),
        ("predict x --output_dir", "needs a value"),
        ("predict x --device cuda:99", "'cuda:99' is not available"),
        ("predict x --precision half", "unknown precision 'half'"),
        ("predict x sasnet out extra", "too many arguments"),
        ("predict --bundle sasnet", "predict needs INPUT"),
        ("compare sasnet my_run", "compare needs --dataset_dir"),
        ("predict x gone", "gone: no such file or folder"),
        ("predict gone", "no such file or folder"),
        ("score a b --predicted_schema brats2021", "Did you mean 'predicted_scheme'?"),
        ("train sasnet --epoch 5", "Did you mean 'epochs'?"),
        ("train sasnet --epochs 0", "--epochs must be a whole number above 0"),
        ("train sasnet --network_def#widht [8,8]", "Did you mean 'widths'?"),
        ("train sasnet --resume gone", "no training run to resume"),
        ("train sasnet x --patch_size [64,64]", "patch_size"),
        ("train sasnet x --patch_size [60,60,60]", "multiples of 8"),
        ("train sasnet x --widths [10,20]", "multiple of 4"),
    ],
)
def test_mistakes_get_one_line(command, phantoms, tmp_path, words, message):
    (tmp_path / "x").symlink_to(phantoms)
    line = command(*words.split())
    assert message in line and "\n" not in line


def test_an_override_reaches_inside_a_component(command, trained, phantoms, tmp_path):
    specks = "--postprocessing#transforms#1#"
    words = ["predict", phantoms / "phantom_000", "--bundle", trained.bundle, f"{specks}min_ml", "[999,999,999]"]
    assert command(*words, "-o", "all") is command(*words, f"{specks}_disabled_", "true", "-o", "none") is None
    assert [float(table(tmp_path / name / "predictions.csv")[0]["wt_ml"]) > 0 for name in ("all", "none")] == [
        False,
        True,
    ]


def test_monai_refuses_an_unknown_override():
    result = run(
        "run", "--config_file", find_bundle("sasnet") / "configs/train.json", "--epoch", 5, module="monai.bundle"
    )
    assert result.returncode == 1
    assert result.stderr.endswith("unknown setting 'epoch'. Did you mean 'epochs'?\n")
    assert "Traceback" not in result.stderr


@pytest.mark.parametrize("through_monai", [False, True])
def test_a_failed_case_sets_the_exit_status_without_a_traceback(trained, phantoms, tmp_path, through_monai):
    data = shutil.copytree(phantoms, tmp_path / "data")
    (data / "phantom_002/phantom_002-t1c.nii.gz").write_bytes(b"")
    if through_monai:
        config = trained.bundle / "configs/inference.json"
        result = run(
            "run", "--config_file", config, "--dataset_dir", data, "--output_dir", "out", module="monai.bundle"
        )
    else:
        result = run("predict", data, "--bundle", trained.bundle, "--output_dir", "out")
    assert result.returncode == 1
    assert result.stderr.count("phantom_002-t1c.nii.gz: truncated") == 1
    assert "Traceback" not in result.stderr
    assert len(list((tmp_path / "out/masks").iterdir())) == 7
