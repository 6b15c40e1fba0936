"""What a file's name says: its sequence or that it is a mask, and whose it is."""

from __future__ import annotations

import re
from typing import NamedTuple

MASK, OTHER = "mask", "other"
_GAP = r"[-_. ]*"
_CONTRAST = r"(?:ce|c|gd|gad|gado|post(?![-_. ]?op)|postcontrast|contrast)"


def _word(pattern: str) -> re.Pattern[str]:
    return re.compile(rf"(?<![a-z])(?:{pattern})(?![a-z0-9])", re.IGNORECASE)


_SEQUENCE = _word(
    rf"(?P<flair>(?:t2w?{_GAP})?(?:flair|fla)(?:{_GAP}t2w?)?|t2f)"
    rf"|(?P<t1c>t1w?{_GAP}{_CONTRAST}|t1w?{_GAP}\+{_GAP}c|ce-[a-z0-9]+_(?:[a-z]+-[a-z0-9]+_)*t1w|(?:ce{_GAP}|c)t1w?)"
    rf"|(?P<t1>t1[nw]?(?:{_GAP}flair)?)"
    r"|(?P<t2>t2w?)"
)
_MASK = _word(r"d?seg|segm|segmentation|labels?|mask|truth|gt|pred|prediction|wt")
_OTHER = _word(rf"brain(?:_?parenchyma)?{_GAP}(?:mask|segmentation)|probabilities|t2{_GAP}star")
_CONTRAST_WORD, _PLAIN_WORD = _word(_CONTRAST), _word(r"pre|non?|without")

_PATIENTS = (
    (re.compile(r"brats1[789]_((?:2013|cbica|tmc|tcia)\d*_[a-z0-9]+)_\d"), "brats17-{}"),
    (re.compile(r"brats20_((?:training|validation)_\d{3})"), "brats20-{}"),
    (re.compile(r"(?:brats2021_|brats-gli-)(\d{5})"), "brats-gli-{}"),
    (re.compile(r"brats-((?!gli)[a-z]{3}-\d{5})"), "brats-{}"),
)


class Name(NamedTuple):
    """A file's `role` (a sequence, MASK, OTHER, or None if it says nothing), and the text before that."""

    prefix: str
    role: str | None


def parse_name(stem: str) -> Name:
    """Read a file name without its suffix. Where it names several things, the last one counts."""
    matches = [*_SEQUENCE.finditer(stem), *_MASK.finditer(stem), *_OTHER.finditer(stem)]
    if not matches:
        return Name(stem, None)
    last = max(matches, key=lambda match: (match.end(), -match.start()))
    role = last.lastgroup or (OTHER if last.re is _OTHER else MASK)
    rest = stem[last.end() :]
    if role == "t1" and _CONTRAST_WORD.search(rest) and not _PLAIN_WORD.search(rest):
        role = "t1c"
    return Name(stem[: last.start()].rstrip("-_. "), role)


def public_id(text: str) -> str | None:
    """Return the BraTS patient that `text` names, spelt the same for every release that shares the numbering."""
    found = [
        (match.start(), template.format(re.sub(r"^tcia\d+", "tcia", match[1])))
        for pattern, template in _PATIENTS
        for match in pattern.finditer(text.lower())
    ]
    return max(found)[1] if found else None


def patient_name(case: str) -> str:
    """Return the patient that a case's name implies: its BraTS ID, its BIDS subject, or else the case itself."""
    subject = re.search(r"(?<![a-zA-Z0-9])sub-[a-zA-Z0-9]+", case)
    return public_id(case) or (subject.group() if subject else case)
