"""The `dataset.json` of the Decathlon and nnU-Net, which declares channel order and label values."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from brainbundles.core.errors import BundleError
from brainbundles.core.files import read_json
from brainbundles.exams.reading.names import parse_name
from brainbundles.exams.reading.schemes import Scheme, scheme_of_names
from brainbundles.exams.task import SEQUENCES, column_name


@dataclass(frozen=True)
class Declaration:
    path: Path
    content: dict[str, object]

    def channels(self) -> dict[int, str]:
        """Return the sequence in each channel. One that is none of the usual four keeps its own name."""
        names = self.content.get("channel_names") or self.content.get("modality")
        if not isinstance(names, dict) or not all(key.isdigit() for key in names):
            raise BundleError(f"{self.path}: no numbered 'channel_names' or 'modality'. Add the channel order.")
        return {int(channel): sequence_name(str(name)) for channel, name in names.items()}

    @cached_property
    def scheme(self) -> Scheme:
        labels = self.content.get("labels")
        if not isinstance(labels, dict):
            raise BundleError(f"{self.path}: no 'labels'. Add them, or pass --label_scheme.")
        return scheme_of_names(named_values(labels, self.path), self.path)


def sequence_name(text: str) -> str:
    role = parse_name(text).role
    return role if role and role in SEQUENCES else column_name(text)


def named_values(labels: Mapping[str, object], source: object) -> dict[str, list[int]]:
    """Return the values of each label or region, from a table of names to values or of values to names."""
    regions: dict[str, list[int]] = {}
    for key, entry in labels.items():
        name, given = (str(entry), key) if str(key).isdigit() else (key, entry)
        for value in map(str, given if isinstance(given, list) else [given]):
            if not value.isdigit():
                raise BundleError(f"{source}: the label '{name}' has the value '{value}'. Give a whole number.")
            if int(value) and name != "empty":  # nnU-Net fills gaps in the numbering with "empty"
                regions.setdefault(name, []).append(int(value))
    if "ignore" in regions:
        raise BundleError(f"{source}: nnU-Net's label 'ignore' is not supported. Give masks that are complete.")
    return regions


def find_declaration(folder: Path) -> Declaration | None:
    """Return the `dataset.json` in `folder`, or beside it if it is one of `imagesTr`, `labelsTs` and so on."""
    listed = re.fullmatch(r"(images|labels)[a-z]*", folder.name, re.IGNORECASE)
    for path in [folder / "dataset.json", *([folder.parent / "dataset.json"] if listed else [])]:
        if path.is_file():
            content = read_json(path)
            if isinstance(content, dict) and content.keys() & {"channel_names", "modality", "labels"}:
                return Declaration(path, content)
    return None
