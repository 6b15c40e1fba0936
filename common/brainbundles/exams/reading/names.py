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
    rf"(?P<flair>(?:t2w?{_GAP})?(?:flair|fla)(?:{_GAP}t2w?)?|t2f|dark{_GAP}fluid|da-fl)"
    rf"|(?P<t1c>t1w?{_GAP}{_CONTRAST}|t1w?{_GAP}\+{_GAP}c|ce-[a-z0-9]+_(?:[a-z]+-[a-z0-9]+_)*t1w|(?:ce{_GAP}|c)t1w?)"
    rf"|(?P<t1>t1[nw]?(?:{_GAP}flair)?)"
    r"|(?P<t2>t2w?)"
)
_MASK = _word(r"d?seg|segm|segmentation|labels?|mask|truth|gt|pred|prediction|wt")
_OTHER = _word(rf"brain(?:_?parenchyma)?{_GAP}(?:mask|segmentation)|probabilities|t2{_GAP}star")
_PLAIN_T1 = _word(rf"mp{_GAP}rage|f?spgr|bravo")
PLAIN_WORD = _word(r"pre(?![-_. ]?op)|precontrast|non?|without|w/?o|native?")
WITH_CONTRAST = re.compile(rf"{_word(f'{_CONTRAST}|km|postgad').pattern}|\+ ?c(?![a-z])", re.IGNORECASE)
OTHER_SCANS = _word(
    rf"locali[sz]er|scout|aahead|survey|dwi|dti|diff|adc|tracew?|swi|swan|hemo|mip|tof|perf|perfusion|subtraction"
    rf"|t2{_GAP}(?:star|\*)|t[12]{_GAP}map"
)
# dcm2niix ends a name with the study's time, the series' number, and perhaps a mark for a phase image.
_DCM2NIIX = re.compile(r"(.*)_(\d{14})_(\d+)[a-z]?(_e\d+)?(_ph)?")


class Name(NamedTuple):
    """A file's `role` (a sequence, MASK, OTHER, or None if it says nothing), and the text before that."""

    prefix: str
    role: str | None


def parse_name(stem: str) -> Name:
    """Read a file name without its suffix. Where it names several things, the last one counts."""
    if converted := _DCM2NIIX.fullmatch(stem):
        role = None if converted[5] or OTHER_SCANS.search(converted[1]) else described_sequence(converted[1])
        return Name(converted[2], role or OTHER)
    return _last_word(stem, _SEQUENCE, _MASK, _OTHER, *([OTHER_SCANS] if _SEQUENCE.search(stem) else []))


def _last_word(stem: str, *patterns: re.Pattern[str]) -> Name:
    matches = [match for pattern in patterns for match in pattern.finditer(stem)]
    if not matches:
        return Name(stem, None)
    last = max(matches, key=lambda match: (match.end(), -match.start()))
    role = last.lastgroup or (MASK if last.re is _MASK else OTHER)
    rest = stem[last.end() :]
    if role == "t1" and WITH_CONTRAST.search(rest) and not PLAIN_WORD.search(rest):
        role = "t1c"
    return Name(stem[: last.start()].rstrip("-_. "), role)


def described_sequence(description: str) -> str | None:
    """Return the sequence that a scanner's name for a series gives. Its words may come in any order."""
    description = re.sub(r"^[ersv](?=T[12]W|FLAIR)", "", description)  # Philips marks variants with a letter
    role = _last_word(description, _SEQUENCE).role or ("t1" if _PLAIN_T1.search(description) else None)
    named = {match.lastgroup for match in _SEQUENCE.finditer(description)}
    if "flair" in named:
        role = "t1" if named & {"t1", "t1c"} else "flair"
    enhanced = "t1c" in named or (WITH_CONTRAST.search(description) and not PLAIN_WORD.search(description))
    return "t1c" if role == "t1" and enhanced else role


def series_number(stem: str) -> str | None:
    return converted[3] if (converted := _DCM2NIIX.fullmatch(stem)) else None
