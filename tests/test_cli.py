import shutil
import subprocess
import sys
from unittest.mock import Mock

import pytest

from brainbundles import cli
from brainbundles.core.catalog import find_bundle
from tests.support import run, table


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
    assert ("sasnet_2d" if words == ["list"] else "SYNOPSIS") in result.stdout
    assert "brainbundles.cli" in result.stderr and "| torch" not in result.stderr and " numpy" not in result.stderr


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
