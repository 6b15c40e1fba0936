"""Checks overrides against a bundle's config."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from brainbundles.core.errors import BundleError
from brainbundles.core.types import Config

# The flags that name an exam's scans.
SCAN_FLAGS = ("t1", "t1c", "t2", "flair")
# These say where and how one run happens. They are never stored in a bundle.
PATHS = (
    "bundle_root",
    "dataset_dir",
    "output_dir",
    "split_file",
    "choices_file",
    "reference",
    "teacher",
    "resume",
    "cache_dir",
)
LOCAL = (
    *PATHS,
    "init",
    "device",
    "workers",
    "runtime",
    "precision",
    "label_scheme",
    "allow_missing",
    "careful",
    "fold",
    "distributed",
    "augment_on_device",
    *SCAN_FLAGS,
)
_COUNTS = ("epochs", "steps_per_epoch", "batch_size", "val_interval", "folds", "size", "shards")
_WORDS = {"true": True, "false": False, "null": None, "none": None}


@dataclass(frozen=True)
class Settings:
    """A run's `config`, after all overlays and overrides, beside the `defaults` in its file."""

    config: Config
    defaults: Config


def references(node: object) -> set[str]:
    """Return the top-level ids that a part of a config refers to."""
    if isinstance(node, dict | list):
        return set().union(*map(references, node.values() if isinstance(node, dict) else node))
    return set(re.findall(r"@(\w+)", node)) if isinstance(node, str) and node.startswith(("@", "$")) else set()


def with_references(config: Config, ids: set[str]) -> set[str]:
    """Return `ids` and every id that they depend on."""
    needed = ids | references([config.get(name) for name in ids])
    return ids if needed == ids else with_references(config, needed)


def escaped(names: Iterable[str]) -> list[str]:
    """Hide the characters that would make MONAI run a user's text, or read it as a reference or a file's name."""
    return [re.sub(r"[$@%#\\]", lambda found: f"\\x{ord(found[0]):02x}", name) for name in names]


def unescaped(names: Iterable[str]) -> list[str]:
    return [re.sub(r"\\x([0-9a-f]{2})", lambda found: chr(int(found[1], 16)), name) for name in names]


def with_texts(config: Config, change: Callable[[str], str]) -> Config:
    """Return a copy of a config with each text changed, and with lists for the tuples that command lines give."""

    def changed(node: object) -> object:
        if isinstance(node, dict):
            return with_texts(node, change)
        if isinstance(node, list | tuple):
            return list(map(changed, node))
        return change(node) if isinstance(node, str) else node

    return {key: changed(value) for key, value in config.items()}


def checked_value(name: str, value: object, default: object) -> object:
    """Return `value` as the setting's type, which its default shows, or refuse it."""
    if isinstance(value, str) and not isinstance(default, str):
        if value.startswith(("$", "@")):
            return value
        value = _WORDS.get(value.lower(), value)
    number = value if isinstance(value, int | float) and not isinstance(value, bool) else math.nan
    whole = isinstance(number, int)
    if isinstance(default, bool):
        fits, expected = value in (True, False), "true or false"
    elif name in _COUNTS:
        fits, expected = whole and number > 0, "a whole number above 0"
    elif isinstance(default, int) or (name == "fold" and value is not None):
        fits, expected = whole and number >= 0, "a whole number"
    elif name == "learning_rate":
        fits, expected = str(value).startswith("$") or number > 0, "a number above 0"
    elif isinstance(default, float):
        fits, expected = number >= 0, "a number"
    elif isinstance(default, list):
        fits, expected = isinstance(value, list), f"a list, such as {default}"
    else:
        return value
    if not fits:
        raise BundleError(f"--{name} must be {expected}, not '{value}'.")
    return value


def checked_number[N: (int, float)](name: str, value: object, default: N) -> N:
    """`checked_value` for an argument that no config takes, so that nothing would evaluate an expression."""
    checked = checked_value(name, value, default)
    if not isinstance(checked, int | float):
        raise BundleError(f"--{name} must be a number, not '{value}'.")
    return type(default)(checked)
