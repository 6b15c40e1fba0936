"""Optional libraries: those that must stay out, and those that an extra installs."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator
from importlib.util import find_spec

from brainbundles.errors import BundleError

# The modules that show an extra to be installed, and how to install it in a clone.
EXTRAS = {
    "clinical": (("pydicom", "highdicom", "libjpeg", "deepbet"), 'pip install ".[clinical]"'),
    "label": (
        ("monailabel", "fastapi", "timeloop"),
        'pip install ".[label]" && pip install --no-deps monailabel==0.8.5',
    ),
}


def require(extra: str, task: str) -> None:
    modules, command = EXTRAS[extra]
    if not all(map(find_spec, modules)):
        raise BundleError(
            f"{task} needs the {extra} extra. In a clone of brainbundles, run: scripts/install.sh {extra}, "
            f"or for an environment of your own: {command}"
        )


@contextlib.contextmanager
def hidden(*modules: str) -> Iterator[None]:
    """Make importing `modules` fail for a while, as if they were not installed."""
    before = {name: sys.modules.get(name) for name in modules}
    sys.modules.update(dict.fromkeys(modules))  # type: ignore[arg-type]
    try:
        yield
    finally:
        for name, module in before.items():
            sys.modules.pop(name, None)
            if module:
                sys.modules[name] = module
