"""The classes of slices, and the partial labels that stand for any tumour and for any class."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable, Sequence

HEALTHY, ANY_TUMOUR, UNKNOWN = "notumor", "tumor", "?"
TUMOURS = ("glioma", "meningioma", "pituitary")
_SPELLINGS = {
    "glioma": r"(brain)?gliomas?(tumou?rs?)?",
    "meningioma": r"(brain)?menin(giomas?)?(tumou?rs?)?",
    "pituitary": r"(brain)?pituitary(tumou?rs?|adenomas?)?",
    HEALTHY: r"no|non?(brain)?tumou?rs?|healthy|normal|negative",
    ANY_TUMOUR: r"yes|(brain)?tumou?rs?|positive",
}


def known_class(text: str) -> str | None:
    """Return the class that one of the public sets' spellings means."""
    bare = re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", text).lower())
    return next((name for name, pattern in _SPELLINGS.items() if re.fullmatch(pattern, bare)), None)


def class_name(text: str) -> str:
    """A user's own class keeps its name."""
    return known_class(text) or " ".join(unicodedata.normalize("NFC", text).split())


def classes_of(labels: Iterable[str]) -> list[str]:
    """Return the classes to learn. `tumor` is one only where no slice names a kind of tumour."""
    found = set(labels) - {UNKNOWN}
    return sorted(found - {ANY_TUMOUR} if found - {ANY_TUMOUR, HEALTHY} else found)


def fitting(label: str, classes: Sequence[str]) -> list[bool]:
    """Return which of `classes` are a right answer for `label`."""
    if label == UNKNOWN:
        return [True] * len(classes)
    if label in classes:
        return [name == label for name in classes]
    if label == ANY_TUMOUR:
        return [name != HEALTHY for name in classes]
    return [name == ANY_TUMOUR and label in TUMOURS for name in classes]


def conflict(labels: Iterable[str]) -> bool:
    """Whether labels cannot all be true of one picture."""
    found = set(labels) - {UNKNOWN}
    return len(found - {ANY_TUMOUR}) > 1 or {HEALTHY, ANY_TUMOUR} <= found


def assumption(classes: Sequence[str]) -> str | None:
    """Say so if a model of these classes cannot call a slice healthy."""
    if set(classes) <= set(TUMOURS):
        return "This model assumes that a tumour is there: it names one on a healthy slice too."
    return None
