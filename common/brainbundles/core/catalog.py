"""Finds bundles: the shipped ones by name, and trained ones by folder."""

from __future__ import annotations

import hashlib
from pathlib import Path
from typing import TypedDict

from brainbundles.core.digests import PACKAGE
from brainbundles.core.errors import BundleError, unknown
from brainbundles.core.files import read_json
from brainbundles.core.renames import read_config
from brainbundles.core.settings import unescaped
from brainbundles.core.types import Cell, Document

# A wheel carries the bundles inside the package. A checkout has them at its root.
SHIPPED = PACKAGE / "bundles" if (PACKAGE / "bundles").is_dir() else PACKAGE.parents[1] / "bundles"
VERSION = "0.2.0"
METADATA = Path("configs", "metadata.json")
CONFIGS = ("train.json", "evaluate.json", "inference.json")
WEIGHTS = Path("models", "model.pt")
FINGERPRINTS = Path("models", "fingerprints.json")
CALIBRATION = Path("models", "calibration.json")
RANGES = Path("models", "ranges.json")
HEAD = Path("models", "head.pt")
# The copy of this package in a packed bundle.
OWN_CODE = "brainbundles_*/__init__.py"
RUN_BUNDLE = "bundle"


def weights_digest(bundle: Path) -> str:
    return hashlib.sha256((bundle / WEIGHTS).read_bytes()).hexdigest()


def shipped() -> dict[str, Path]:
    return {path.parents[1].name: path.parents[1] for path in sorted(SHIPPED.glob(f"*/{METADATA.as_posix()}"))}


def find_bundle(bundle: str | Path) -> Path:
    """Return the folder of a bundle, given a shipped name, a bundle's folder or a training run's folder."""
    names = shipped()
    if isinstance(bundle, str) and bundle in names:
        return names[bundle]
    folder = Path(bundle).expanduser()
    for candidate in (folder, folder / RUN_BUNDLE):
        if (candidate / METADATA).is_file():
            return candidate.resolve()
    if folder.exists() or len(folder.parts) > 1:
        raise BundleError(
            f"{folder}: no bundle here ({METADATA} is missing). Give a bundle or a finished training run."
        )
    raise unknown("bundle", bundle, names)


def folder_name(bundle: Path) -> str:
    """Name a bundle after its folder, or its run's."""
    return (bundle.parent if bundle.name == RUN_BUNDLE else bundle).name


def bundle_classes(bundle: str | Path) -> list[str]:
    """Return a slice bundle's classes. An exam bundle has none."""
    return unescaped(read_config(Path(bundle, "configs", "inference.json")).get("classes") or [])


def find_overlay(bundle: str | Path, name: str) -> str:
    """Return the file name of one of a bundle's overlays on `train.json`."""
    files = {path.name for path in (find_bundle(bundle) / "configs").glob("*.json")} - {*CONFIGS, METADATA.name}
    if (file := f"{str(name).removesuffix('.json')}.json") not in files:
        raise unknown("overlay", name, (each.removesuffix(".json") for each in files))
    return file


class Listing(TypedDict):
    name: str
    task: str
    inputs: list[str]
    score: dict[str, Cell]


def list_bundles() -> list[Listing]:
    """Return the name, inputs and published score of each shipped bundle."""
    entries = [(name, read_json(folder / METADATA)) for name, folder in shipped().items()]
    return [
        {
            "name": name,
            "task": metadata["task"],
            "inputs": list(metadata["network_data_format"]["inputs"]["image"]["channel_def"].values()),
            "score": metadata.get("eval_metrics", {}),
        }
        for name, metadata in entries
    ]


def read_fingerprints(path: Path, known_format: int) -> Document:
    content = read_json(path)
    if content.get("format") != known_format:
        raise BundleError(f"{path}: format {content.get('format')} is newer than this release. Upgrade brainbundles.")
    return content
