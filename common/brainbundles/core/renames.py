"""Opens the configs of earlier releases, whose components have since moved."""

from __future__ import annotations

import functools
import re
from pathlib import Path

from brainbundles.core.files import read_json
from brainbundles.core.settings import with_texts
from brainbundles.core.types import Config

# A packed bundle has its own copy of the package, under a longer name, and is left as it is.
_NAME = re.compile(r"(?<=\bbrainbundles\.)[\w.]+")


@functools.cache
def _renames() -> dict[str, str]:
    return read_json(Path(__file__).with_suffix(".json"))


def renamed(text: str) -> str:
    """Put today's name for each component in `text`."""
    return _NAME.sub(lambda name: _renames().get(name[0], name[0]), text)


def migrated(config: Config) -> Config:
    return with_texts(config, renamed)


def read_config(path: Path) -> Config:
    return migrated(read_json(path))
