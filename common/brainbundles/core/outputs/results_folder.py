"""Claims a folder for one bundle's results on one input."""

from __future__ import annotations

import platform
from collections.abc import Sequence
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from brainbundles.core.catalog import VERSION
from brainbundles.core.errors import BundleError
from brainbundles.core.files import read_json, write_json, writing
from brainbundles.core.progress import NOTICE

RECORD = "run.json"
PACKAGES = ("monai", "torch", "numpy", "openvino")


def claim_folder(folder: Path, identity: dict[str, str], details: dict[str, Any], outputs: Sequence[str]) -> None:
    """Write `run.json`, unless the folder holds results with another `identity` or someone else's `outputs`."""
    record = folder / RECORD
    if record.exists():
        earlier = read_json(record)
        for key, value in identity.items():
            if not isinstance(earlier, dict) or earlier.get(key) != value:
                raise BundleError(
                    f"{folder}: holds results for another {key.split('_')[0]}. Choose a new --output_dir."
                )
    elif taken := [name for name in outputs if (folder / name).exists()]:
        raise BundleError(f"{folder / taken[0]}: already there, and not from brainbundles. Choose a new --output_dir.")
    versions = {"python": platform.python_version(), "brainbundles": VERSION}
    versions |= {name: metadata.version(name) for name in PACKAGES if find_spec(name)}
    write_json(record, identity | details | {"versions": versions, "notice": NOTICE})
    for path in (folder / name for name in outputs):
        if path.is_file():  # so that an interrupted run leaves no table of an earlier one
            with writing(path):
                path.unlink(missing_ok=True)
