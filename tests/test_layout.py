"""The package's own rules: imports point one way, and folders stay small."""

import ast
import subprocess
import sys

import pytest

from brainbundles.core.digests import PACKAGE, code_digest
from tests.support import ROOT

FEATURES = ("survival", "compare", "follow", "label", "sharing")
LAYERS = [("core",), ("networks",), ("engines",), ("exams", "slices"), FEATURES, ("api",), ("cli",), ("__main__",)]
LEVEL = {part: level for level, parts in enumerate(LAYERS) for part in parts}


def imported_parts(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path}: pack cannot rename a relative import"
            names = [f"{node.module}.{alias.name}" for alias in node.names]
        else:
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
        yield from (name.split(".")[1] for name in names if name.startswith("brainbundles."))


def test_imports_point_one_way():
    wrong = []
    for path in set(PACKAGE.rglob("*.py")) - {PACKAGE / "__init__.py"}:
        own = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        wrong += [(path, part) for part in imported_parts(path) if part != own and LEVEL[part] >= LEVEL[own]]
    assert not wrong


def test_no_folder_is_crowded():
    folders = [path.parent for top in (PACKAGE, ROOT / "scripts") for path in top.rglob("__init__.py")]
    sizes = {each: sum(file.is_file() and file.name != "__init__.py" for file in each.iterdir()) for each in folders}
    assert {folder: size for folder, size in sizes.items() if size > 15} == {}


def test_a_folder_that_has_moved_is_not_hashed_as_empty():
    assert code_digest("exams") != code_digest("slices")
    with pytest.raises(FileNotFoundError):
        code_digest("transforms")


def test_a_function_keeps_its_name_when_the_package_of_that_name_is_used():
    script = "import brainbundles as b, brainbundles.survival.model, brainbundles.compare.comparison"
    check = "import brainbundles.follow.burden; assert all(map(callable, (b.survival, b.compare, b.follow)))"
    subprocess.run([sys.executable, "-c", f"{script}; {check}"], check=True)
