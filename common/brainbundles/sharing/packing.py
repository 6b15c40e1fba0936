"""Packs a bundle as the model zoo wants it: one folder in a zip, with the code that it runs."""

from __future__ import annotations

import hashlib
import io
import json
import re
import zipfile
from collections.abc import Iterator
from importlib import metadata as installed
from pathlib import Path, PurePosixPath, PureWindowsPath

from monai.bundle import ConfigParser

from brainbundles.core.catalog import CONFIGS, METADATA, OWN_CODE, bundle_classes, weights_digest
from brainbundles.core.digests import PACKAGE, code_digest
from brainbundles.core.errors import BundleError, plain_errors
from brainbundles.core.files import read_json, write_bytes
from brainbundles.core.renames import read_config
from brainbundles.core.settings import with_texts
from brainbundles.core.types import Config
from brainbundles.engines import host
from brainbundles.engines.startup import FIND_CODE
from brainbundles.engines.weights import load_weights

OURS = "brainbundles"
# All that is packed of the bundle itself, so that nothing else left in its folder is shared.
CONTENTS = (
    "LICENSE",
    "docs/README.md",
    "configs/*.json",
    "configs/logging.conf",
    "models/fingerprints.json",
    "models/calibration.json",
    "models/ranges.json",
    "models/model.pt",
    "models/head.pt",
    "models/*.npz",
    "models/*.ubj",
)
_LEFT_OUT = ("bundles", "label", "cli", "__main__.py", "sharing", "compare")
_IN_THE_METADATA = ("torch", "monai", "numpy", "xgboost", "xgboost-cpu")


def _code(package: str) -> Iterator[tuple[str, bytes]]:
    for path in sorted(PACKAGE.rglob("*")):
        below = path.relative_to(PACKAGE)
        if path.suffix in (".py", ".html", ".json") and below.parts[0] not in _LEFT_OUT:
            source = b"" if below == Path("__init__.py") else path.read_bytes()
            yield (
                f"{package}/{below.as_posix()}",
                re.sub(rb"(?m)^( *from )brainbundles\b", rb"\1" + package.encode(), source),
            )


def _pointed(file: Path, package: str) -> Config:
    """Point a config at `package`, and refuse one that holds a path."""

    def renamed(text: str) -> str:
        words = re.split("['\"]", text)
        if any(kind(word).is_absolute() for word in words for kind in (PurePosixPath, PureWindowsPath)):
            raise BundleError(f"{file}: holds the path {text!r}, which would be shared. Remove it.")
        return re.sub(rf"\b{OURS}\.(?=[a-z])", f"{package}.", text)

    return with_texts(read_config(file), renamed)


def _finding_code(config: Config, package: str) -> Config:
    """Have a config put its package on the path before it needs it."""
    if "initialize" in config:
        start = f"$importlib.import_module('{package}.engines.startup')."
        config["imports"] = [
            *(f"$import {name}" for name in ("importlib", "os", "sys", "traceback")),
            *config["imports"],
        ]
        config["initialize"] = ["@code", *(step.replace("$startup.", start) for step in config["initialize"])]
        config["code"] = FIND_CODE.format(package)
    if isinstance(config.get("network_def"), dict):
        config["network_def"]["_requires_"] = "@code"
    return config


def _metadata(bundle: Path) -> Config:
    """Give the true input size and the packages that the code needs, and check that the network loads as the zoo's
    tools load it."""
    metadata, parser = read_json(bundle / METADATA), ConfigParser(read_config(bundle / "configs" / "inference.json"))
    with host.unchanged(), plain_errors():
        network = load_weights(parser.get_parsed_content("network_def"), bundle)
    image, pred = (
        metadata["network_data_format"][side][key] for side, key in (("inputs", "image"), ("outputs", "pred"))
    )
    if bundle_classes(bundle):
        image["spatial_shape"], count = [parser["size"]] * 2, parser["in_channels"]
        if count != image["num_channels"]:
            image |= {"num_channels": count, "channel_def": {str(index): f"feature {index}" for index in range(count)}}
    else:
        sides = [f"{max(getattr(network, 'divisor', 32), 32)}*n"] * len(image["spatial_shape"])
        image["spatial_shape"] = pred["spatial_shape"] = sides
    needed = [line for line in installed.requires(OURS) or [] if "extra ==" not in line]
    names = [name for line in needed if (name := re.split(r"[^\w-]", line)[0]) not in _IN_THE_METADATA]
    names += installed.packages_distributions()["xgboost"][:1] if "xgboost" in parser.get("heads", {}) else []
    return metadata | {"required_packages_version": {name: installed.version(name) for name in names}}


def pack(bundle: Path, output_dir: Path, name: str | None) -> Path:
    if any(bundle.glob(OWN_CODE)):
        raise BundleError(f"{bundle}: already carries its code. Zip the folder as it is.")
    metadata = _metadata(bundle)
    if not re.fullmatch(r"[A-Za-z]\w*", name := name or metadata["name"], re.ASCII):
        raise BundleError(f"{name!r} cannot name a bundle. Use letters, digits and underscores.")
    package = f"{OURS}_{name}_{hashlib.sha256((code_digest() + weights_digest(bundle)).encode()).hexdigest()[:8]}"
    files = dict(_code(package))
    for path in (path for pattern in CONTENTS for path in sorted(bundle.glob(pattern))):
        content, below = path.read_bytes(), path.relative_to(bundle)
        if below.parts[0] == "configs" and path.suffix == ".json":
            config = metadata if below == METADATA else _finding_code(_pointed(path, package), package)
            content = (json.dumps(config, indent=4) + "\n").encode()
        elif path.suffix == ".md":  # the manual that a card links to is not in the zip
            content = re.sub(rb"\[([^\]]+)\]\(\.\./[^)]*\)", rb"\1", content)
        files[below.as_posix()] = content
    if missing := [name for name in CONFIGS if f"configs/{name}" not in files]:
        raise BundleError(f"{bundle}: configs/{missing[0]} is missing. Restore it from a copy.")
    with zipfile.ZipFile(archive := io.BytesIO(), "w") as out:
        for file, content in files.items():
            entry = zipfile.ZipInfo(f"{name}/{file}")
            entry.external_attr = 0o100644 << 16
            out.writestr(entry, content, zipfile.ZIP_DEFLATED)
    path = output_dir / f"{name}_v{metadata['version']}.zip"
    if path.exists() and path.read_bytes() != archive.getvalue():
        raise BundleError(f"{path}: already there, with other content. Choose a new --output_dir or --name.")
    write_bytes(path, archive.getvalue())
    return path
