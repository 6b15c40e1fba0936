"""The `dataset.json` of the Decathlon and nnU-Net, which declares channel order and label values."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from brainbundles.core.errors import BundleError
from brainbundles.core.files import read_json
from brainbundles.exams.reading.names import parse_name
from brainbundles.exams.reading.schemes import Scheme
from brainbundles.exams.task import BACKGROUND, ENHANCING, NECROSIS, OEDEMA, SEQUENCES

# The first match counts. A value in several of nnU-Net's regions takes the innermost.
_MEANINGS = (
    (r"background|cavity|resection|^rc$", BACKGROUND),
    (r"edema|flair|snfh|whole|^(ed|wt)$", OEDEMA),
    (r"non.?enh|necro|ncr|^(netc?|tc)$", NECROSIS),
    (r"enhanc|^et$", ENHANCING),
    (r"core", NECROSIS),
)
_OUTSIDE_IN = (BACKGROUND, OEDEMA, NECROSIS, ENHANCING)


@dataclass(frozen=True)
class Declaration:
    path: Path
    content: dict[str, Any]

    def channels(self) -> dict[int, str]:
        """Return the sequence in each channel that holds one of the four."""
        names = self.content.get("channel_names") or self.content.get("modality")
        if not isinstance(names, dict) or not all(key.isdigit() for key in names):
            raise BundleError(f"{self.path}: no numbered 'channel_names' or 'modality'. Add the channel order.")
        roles = {int(channel): parse_name(str(name)).role for channel, name in names.items()}
        return {channel: role for channel, role in roles.items() if role in SEQUENCES}

    def scheme(self) -> Scheme:
        labels = self.content.get("labels")
        if not isinstance(labels, dict):
            raise BundleError(f"{self.path}: no 'labels'. Add them, or pass --label_scheme.")
        meanings: dict[int, int] = {}
        for key, entry in labels.items():
            name, values = (str(entry), key) if key.isdigit() else (key, entry)
            label = next((label for pattern, label in _MEANINGS if re.search(pattern, name, re.IGNORECASE)), None)
            for value in values if isinstance(values, list) else [values]:
                if str(value) == "0" or name == "empty":  # nnU-Net fills gaps in the numbering with "empty"
                    continue
                if label is None or not str(value).isdigit():
                    raise BundleError(
                        f"{self.path}: the label '{name}' is not oedema, necrosis or enhancing tumour. "
                        "Rename it, or pass --label_scheme."
                    )
                meanings[int(value)] = max(label, meanings.get(int(value), BACKGROUND), key=_OUTSIDE_IN.index)
        return Scheme(f"of {self.path}", meanings)


def find_declaration(folder: Path) -> Declaration | None:
    """Return the `dataset.json` in `folder`, or beside it if it is one of `imagesTr`, `labelsTs` and so on."""
    listed = re.fullmatch(r"(images|labels)[a-z]*", folder.name, re.IGNORECASE)
    for path in [folder / "dataset.json", *([folder.parent / "dataset.json"] if listed else [])]:
        if path.is_file():
            content = read_json(path)
            if isinstance(content, dict) and content.keys() & {"channel_names", "modality", "labels"}:
                return Declaration(path, content)
    return None
