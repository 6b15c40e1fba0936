"""The settings that a run changed, for its record."""

from __future__ import annotations

from collections.abc import Iterator

from brainbundles.core.settings import Settings

# The record has these under names of their own.
_ELSEWHERE = ("_meta_", "bundle_root", "dataset_dir", "output_dir")


def _differences(name: str, value: object, default: object) -> Iterator[tuple[str, object]]:
    if isinstance(value, dict) and isinstance(default, dict) and value.keys() >= default.keys():
        for key in value:
            yield from _differences(f"{name}#{key}", value[key], default.get(key))
    elif isinstance(value, list) and isinstance(default, list) and len(value) == len(default) and _has_parts(value):
        for index, pair in enumerate(zip(value, default, strict=True)):
            yield from _differences(f"{name}#{index}", *pair)
    elif value != default:
        yield name, value


def _has_parts(values: list[object]) -> bool:
    return any(isinstance(each, dict) for each in values)


def changed_settings(settings: Settings) -> dict[str, object]:
    """Return each value that differs from the config file's, under the id that would set it."""
    changed: dict[str, object] = {}
    for name, value in settings.config.items():
        if name not in _ELSEWHERE:
            changed.update(_differences(name, value, settings.defaults.get(name)))
    return changed
