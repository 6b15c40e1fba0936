"""Claims a folder for one bundle's results on one input."""

from __future__ import annotations

import json
import os
import platform
from collections.abc import Mapping, Sequence
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

from filelock import FileLock

from brainbundles.core.catalog import VERSION
from brainbundles.core.errors import BundleError
from brainbundles.core.files import read_json, write_json, writing
from brainbundles.core.outputs import ledger
from brainbundles.core.progress import NOTICE

RECORD = "run.json"
PACKAGES = ("monai", "torch", "numpy", "openvino")


def read_record(folder: Path) -> dict[str, object] | None:
    """Return a folder's `run.json`, if it is one of ours."""
    try:
        record = read_json(folder / RECORD)
        return record if record["versions"]["brainbundles"] else None
    except (BundleError, KeyError, TypeError):
        return None


def is_run(folder: Path) -> bool:
    """Whether a folder's `config.json` is that of one of our trainings."""
    config = read_json(path) if (path := folder / "config.json").is_file() else None
    return isinstance(config, dict) and config.keys() >= {"_meta_", "resume", "bundle_root"}


def folder_lock(folder: Path) -> FileLock:
    """Makes the processes that share an output folder take turns."""
    return FileLock(ledger.scratch(folder, "lock"))


def claim_folder(
    folder: Path, identity: Mapping[str, str], details: Mapping[str, object], outputs: Sequence[str]
) -> None:
    """Write `run.json`, and guard the `outputs`, which are names of files and of folders in `folder`.

    It refuses results with another `identity`, someone else's `outputs`, and a table or page that has been edited.
    """
    taken = [folder / name for name in (RECORD, *outputs) if os.path.lexists(folder / name)]
    earlier = read_record(folder)
    if earlier is None and taken:
        raise ledger.in_the_way(taken[0])
    for key, value in identity.items():
        if earlier is not None and earlier.get(key) != value:
            raise BundleError(f"{folder}: holds results for another {key.split('_')[0]}. Choose a new --output_dir.")
    versions = {"python": platform.python_version(), "brainbundles": VERSION}
    versions |= {name: metadata.version(name) for name in PACKAGES if find_spec(name)}
    record = {**identity, **details, "versions": versions, "notice": NOTICE}
    with writing(folder), folder_lock(folder):
        files = [folder / name for name in (RECORD, *outputs) if (folder / name).is_file()]
        if not ledger.is_guarded(folder, RECORD):
            ledger.take_over(folder, (path.name for path in files))
        ledger.check_free(files)
        ledger.guard(folder, (RECORD, *outputs))
        write_json(
            folder / RECORD, json.loads(json.dumps(record, default=str))
        )  # from Python, a setting may be any object
        for name in outputs:  # so that an interrupted run leaves no table of an earlier one
            ledger.remove(folder / name)
