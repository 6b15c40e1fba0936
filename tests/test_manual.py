"""Runs the shell commands of the README and the how-tos as they are written, on phantoms."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from brainbundles.exams.phantoms import make_phantom, write_phantoms
from brainbundles.slices.phantoms import write_slice_phantoms
from scripts.reproduce.write_results import write_results
from tests.dicom import save_study
from tests.support import ON_LOOPBACK, ROOT, run, save_nnunet, small_phantoms

PAGES = [
    "README.md",
    *(f"docs/{name}.md" for name in ("clinical", "slicer", "training", "tasks", "comparing", "scale", "sharing")),
    "docs/studies.md",
    "docs/following.md",
]
# CI has just done these.
SETTING_UP = re.compile(r"scripts/install\.sh \S+( && |$)|\.venv/bin/pytest|\.venv/bin/|source \.venv/bin/activate")
SHORT = " --epochs 1 --steps_per_epoch 2 --batch_size 2"


def commands(page):
    blocks = re.findall(r"(?s)```sh\n(.*?)```", (ROOT / page).read_text().replace("source .venv/bin/activate", ""))
    lines = (
        SETTING_UP.sub("", line.partition("  # ")[0]).strip()
        for block in blocks
        for line in block.replace("\\\n", "").splitlines()
    )
    return list(filter(None, lines))


def shortened(command):
    command = re.sub(r" --epochs \d+", "", command).replace("--folds 5", "--folds 2 --size 32")
    command = command.replace("torchrun ", f"torchrun {' '.join(ON_LOOPBACK)} ")
    trains = re.match("brainbundles train|torchrun", command) or "--folds" in command
    on_exams = re.search("EXAMS|NNUNET", command)
    if trains:
        return command + SHORT + (" --spacing '[4,4,4]' --patch_size '[16,16,16]'" if on_exams else "")
    if on_exams and command.startswith("brainbundles compare"):  # it predicts each exam three times
        return f"{command} --spacing '[3,3,3]'"
    return command


def in_a_shell(command):
    return subprocess.run(command, shell=True, capture_output=True, text=True)


def forked(command):
    """Spare a plain call of Python the imports. The shell still says what its words are."""
    if re.search("[|&;<>]", command):
        return in_a_shell(command)
    match in_a_shell(f"printf '%s\\0' {command}").stdout.split("\0")[:-1]:
        case ["brainbundles", *words]:
            return run(*words)
        case ["python", "-m", module, *words]:
            return run(*words, module=module)
        case ["torchrun", *words]:
            return run(*words, module="torch.distributed.run")
    return in_a_shell(command)


@pytest.mark.parametrize("page", PAGES)
def test_its_commands_work(page, tmp_path, monkeypatch):
    for seed, name in enumerate(("EXAMS", "OTHER_EXAMS", "NEW_EXAMS")):
        write_phantoms(tmp_path / name, 1 if seed else 3, spacing=4, seed=10 * seed)
    write_slice_phantoms(tmp_path / "SLICES", 4)
    exams, affine = small_phantoms(3)
    save_nnunet(tmp_path / "NNUNET", ["FLAIR"], {"GTV": 1}, [(images[3], mask > 0) for images, mask in exams], affine)
    images, _, grid = make_phantom(0, spacing=4)
    save_study(tmp_path / "EXPORT", images, grid.affine)
    for session in (1, 2):
        shutil.copytree(tmp_path / "EXAMS/phantom_000", tmp_path / f"VISITS/sub-01/ses-{session}")
    (tmp_path / "bundles").symlink_to(ROOT / "bundles")
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    assert commands(page)
    for command in map(shortened, commands(page)):
        if command.startswith("brainbundles label"):
            with subprocess.Popen([*command.split(), "--port", "0"], stderr=subprocess.PIPE, text=True) as server:
                announced = next((line for line in server.stderr if "Serving" in line), "")
                server.terminate()
            assert "Serving 3 exams" in announced
        else:
            result = in_a_shell(command) if page == "README.md" else forked(command)
            assert result.returncode == 0, f"{command}\n{result.stderr}"


def test_the_published_figures_are_those_on_record(tmp_path):
    pages = [ROOT / "README.md", ROOT / "docs/results.md", *ROOT.glob("bundles/*/docs/README.md")]
    for page in pages:
        (copy := tmp_path / page.relative_to(ROOT)).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(page, copy)
    write_results(tmp_path)
    assert all((tmp_path / page.relative_to(ROOT)).read_text() == page.read_text() for page in pages)


def test_every_link_leads_somewhere():
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("bundles/*/docs/*.md")]:
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / (file or page.name)
            assert target.exists(), (page, file)
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text()) if anchor else [""]
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings], (
                page,
                anchor,
            )


def test_the_python_page_works(phantoms, tmp_path):
    exam = shutil.copytree(phantoms / "phantom_000", tmp_path / "EXAMS/phantom_000")
    for name, ending in {"flair": "t2f", "t1c": "t1c"}.items():
        shutil.copy(exam / f"phantom_000-{ending}.nii.gz", f"{name}.nii.gz")
    (tmp_path / "bundles").symlink_to(ROOT / "bundles")
    exec("".join(re.findall(r"(?s)```python\n(.*?)```", (ROOT / "docs/python.md").read_text())), {})
    assert (tmp_path / "mask.nii.gz").exists() and (tmp_path / "largest/masks/phantom_000_mask.nii.gz").exists()
