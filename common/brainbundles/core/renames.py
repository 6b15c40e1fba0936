"""Opens the configs of earlier releases, whose components have since moved."""

from __future__ import annotations

import functools
import re
from pathlib import Path
from typing import overload

from brainbundles.core.files import read_json
from brainbundles.core.types import Config

# A packed bundle has its own copy of the package, under a longer name, and is left as it is.
_NAME = re.compile(r"(?<=\bbrainbundles\.)[\w.]+")


@functools.cache
def _renames() -> dict[str, str]:
    return read_json(Path(__file__).with_suffix(".json"))


@overload
def migrated(node: Config) -> Config: ...
@overload
def migrated(node: object) -> object: ...
def migrated(node: object) -> object:
    """Return a config, or a part of one, with today's name for each component."""
    if isinstance(node, dict):
        return {key: migrated(value) for key, value in node.items()}
    if isinstance(node, list):
        return [migrated(value) for value in node]
    return _NAME.sub(lambda name: _renames().get(name[0], name[0]), node) if isinstance(node, str) else node


def read_config(path: Path) -> Config:
    config: Config = read_json(path)
    return migrated(config)
