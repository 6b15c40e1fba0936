"""What a file's name says: its sequence or that it is a mask, and whose it is."""

from __future__ import annotations

import re
from typing import NamedTuple

from brainbundles.exams.choosing.clues import Acquisition, recognise
from brainbundles.exams.choosing.descriptions import contrast_odds, other_kind

MASK, OTHER = "mask", "other"
_GAP = r"[-_. ]*"
_CONTRAST = r"(?:ce|c|gd|gad|gado|post(?![-_. ]?(?:op|fos))|postcontrast|contrast)"


def _word(pattern: str) -> re.Pattern[str]:
    return re.compile(rf"(?<![a-z])(?:{pattern})(?![a-z0-9])", re.IGNORECASE)


_SEQUENCE = _word(
    rf"(?P<flair>(?:t2w?{_GAP})?(?:flair|fla)(?:{_GAP}t2w?)?|t2f|dark{_GAP}fluid|da-fl)"
    rf"|(?P<t1c>t1w?(?![ _]-){_GAP}{_CONTRAST}|t1w?{_GAP}\+{_GAP}c|ce-[a-z0-9]+_(?:[a-z]+-[a-z0-9]+_)*t1w"
    rf"|(?:ce{_GAP}|c)t1w?)"
    rf"|(?P<t1>t1[nw]?(?:{_GAP}flair)?)"
    r"|(?P<t2>t2w?)"
)
_MASK = _word(r"d?seg|segm|segmentation|labels?|mask|truth|gtv?|pred|prediction|wt")
_OTHER = _word(rf"brain(?:_?parenchyma)?{_GAP}(?:mask|segmentation)|probabilities|t2{_GAP}star")
# The scan that another was registered to, as in flair_to_t1ce, flair2t1 or seg_in_t1_space.
_TARGET = re.compile(
    rf"(?:[-_. ]+(?:(?:co|re)?reg(?:istered)?{_GAP})?(?:to|in|on|onto|2|space|(?:co)?reg)|(?<=[a-z12])2){_GAP}"
    r"(?:t1(?:ce|c|gd|w|n)?|t2[wf]?|flair)(?![a-z0-9])",
    re.IGNORECASE,
)
# dcm2niix ends a name with the study's time, the series' number, and marks for an echo, a part or a resampled copy.
_DCM2NIIX = re.compile(
    r"(.*)_(\d{14})_(\d+)[a-z]?((?:_(?:[eit]\d+|ph|real|imaginary|ADC|(?:Eq|Crop|Tilt)_\d+))*)[a-z]?"
)
_BIDS = re.compile(r"((?:sub|tpl)-[^_]+(?:_[a-zA-Z]+-[^_]+)*)_([a-zA-Z0-9]+)(?:\.d\w+)?")
BIDS_WEIGHTINGS = {"T1w": "t1", "UNIT1": "t1", "T2w": "t2", "FLAIR": "flair"}
# The other suffixes that the specification gives to volumes, and has given.
_BIDS_OTHERS = re.compile(
    r"\w+map|PDw?|PDT2|T2starw?|T1rho|inplaneT[12]|angio|FLASH|MEGRE|MESE|VFA|IRT1|MP2RAGE|MPM|MTS|MTR|MTsat|[TR]B1\w+"
    r"|defacemask|probseg|bold|boldref|cbv|phase[12]?|phasediff|magnitude[12]?|epi|sbref|dwi|ADC|FA|colFA|trace|asl"
    r"|m0scan|noRF|pet|svs|mrsi|mrsref|unloc|ct|CT"
)


class Name(NamedTuple):
    """A file's `role` (a sequence, MASK, OTHER, or None if it says nothing), and the text before that."""

    prefix: str
    role: str | None


class Converted(NamedTuple):
    """The parts of a name that dcm2niix gave."""

    description: str
    study: str
    number: int
    marks: str

    @property
    def image_type(self) -> tuple[str, ...]:
        kinds = {"ph": "PHASE", "real": "REAL", "imaginary": "IMAGINARY", "ADC": "ADC"}
        origin = "DERIVED" if re.search("Crop|Tilt", self.marks) else "ORIGINAL"
        return (origin, "PRIMARY", *(kinds[mark] for mark in self.marks.split("_") if mark in kinds))


def converted_name(stem: str) -> Converted | None:
    parts = _DCM2NIIX.fullmatch(stem)
    return Converted(parts[1], parts[2], int(parts[3]), parts[4]) if parts else None


def bids_entities(stem: str) -> dict[str, str] | None:
    """Return the entities of a BIDS name, with its `suffix`."""
    if not (parts := _BIDS.fullmatch(stem)):
        return None
    return dict(entity.split("-", 1) for entity in parts[1].split("_")) | {"suffix": parts[2]}


def bids_contrast(entities: dict[str, str]) -> bool:
    return "ce" in entities and not re.fullmatch(
        r"n|no.*|pre.*|un.*|nativ.*|without|off|false|0", entities["ce"].lower()
    )


def parse_name(stem: str) -> Name:
    """Read a file name without its suffix. Where it names several things, the last one counts."""
    if converted := converted_name(stem):
        return Name(converted.study, described_sequence(converted.description, converted.image_type) or OTHER)
    if entities := bids_entities(stem):
        suffix, prefix = entities["suffix"], re.sub(r"_(?:ce-.*|[^_]+)$", "", stem)
        if _BIDS_OTHERS.fullmatch(suffix) or entities.get("part", "mag") != "mag":
            return Name(prefix, OTHER)
        if weighting := BIDS_WEIGHTINGS.get(suffix):
            return Name(prefix, "t1c" if weighting == "t1" and bids_contrast(entities) else weighting)
    for target in _TARGET.finditer(stem):
        if (moved := _last_word(stem[: target.start()])).role:
            after = _last_word(stem[target.end() :])
            return moved._replace(role=after.role or moved.role)
    return _last_word(stem)


def _last_word(stem: str) -> Name:
    matches = [match for pattern in (_SEQUENCE, _MASK, _OTHER) for match in pattern.finditer(stem)]
    if not matches:
        return Name(stem, None)
    last = max(matches, key=lambda match: (match.end(), -match.start()))
    role, rest = last.lastgroup or (MASK if last.re is _MASK else OTHER), stem[last.end() :]
    # A word such as "sub" or "loc" may belong to a patient's name, and "cervical" to a cohort's.
    if last.lastgroup and other_kind(re.sub(r"(?i)sub.?\w|loc(?![a-z])|dir|pilot|merge|epi", "", stem[last.start() :])):
        role = OTHER
    elif role == "t1" and contrast_odds(rest) > 0:
        role = "t1c"
    return Name(stem[: last.start()].rstrip("-_. "), role)


def described_sequence(description: str, image_type: tuple[str, ...] = ()) -> str | None:
    """Return the sequence that a scanner's name for a series gives."""
    clues = recognise(Acquisition(description, image_type))
    return None if isinstance(clues, str) or clues.guessed else clues.sequence


def series_number(stem: str) -> int | None:
    return converted.number if (converted := converted_name(stem)) else None
