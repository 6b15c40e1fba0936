"""Optional libraries: those that must stay out, and those that an extra installs."""

from __future__ import annotations

import contextlib
import importlib
import sys
from collections.abc import Iterator, Mapping
from importlib.util import find_spec
from types import ModuleType, SimpleNamespace

from brainbundles.core.errors import BundleError

# The modules that show an extra to be installed, and how to install it in a clone.
EXTRAS = {
    "clinical": (("pydicom", "highdicom", "libjpeg", "deepbet"), 'pip install ".[clinical]"'),
    "label": (
        ("monailabel", "fastapi", "timeloop"),
        'pip install ".[label]" && pip install --no-deps monailabel==0.8.5',
    ),
}
# MONAI imports these if it can, which takes as long as segmenting an exam.
SLOW_IMPORTS = (
    "scipy.signal",
    "sklearn",
    "pandas",
    "matplotlib",
    "torch.utils.tensorboard",
    "cv2",
    "h5py",
    "pydicom",
    "onnx",
    "jsonschema",
    "requests",
)


def require(extra: str, task: str) -> None:
    modules, command = EXTRAS[extra]
    if not all(map(find_spec, modules)):
        raise BundleError(
            f"{task} needs the {extra} extra. In a clone of brainbundles, run: scripts/install.sh {extra}, "
            f"or for an environment of your own: {command}"
        )


@contextlib.contextmanager
def _replaced(modules: Mapping[str, object]) -> Iterator[None]:
    before = {name: sys.modules.get(name) for name in modules}
    sys.modules.update(modules)  # type: ignore[arg-type]
    try:
        yield
    finally:
        for name, module in before.items():
            sys.modules.pop(name, None)
            if module:
                sys.modules[name] = module


def hidden(*modules: str) -> contextlib.AbstractContextManager[None]:
    """Make importing `modules` fail for a while, as if they were not installed."""
    return _replaced(dict.fromkeys(modules))


def without_main() -> contextlib.AbstractContextManager[None]:
    """Hide the user's script for a while. A process that is spawned meanwhile would otherwise run it again."""
    return _replaced({"__main__": ModuleType("__main__")})


def import_monai(*unused: str) -> None:
    """Import MONAI for a process that trains nothing, without the `unused` libraries.

    ignite imports one sharded optimiser, only to recognise it in checkpoints, and that takes a fifth of the start.
    """
    optimisers = SimpleNamespace(ZeroRedundancyOptimizer=type("ZeroRedundancyOptimizer", (), {}))
    with hidden(*unused), _replaced({"torch.distributed.optim": optimisers}):
        importlib.import_module("monai")
