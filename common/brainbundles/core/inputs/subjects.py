"""The patient that a case's name implies."""

from __future__ import annotations

import re

_PATIENTS = (
    (re.compile(r"brats1[789]_((?:2013|cbica|tmc|tcia)\d*_[a-z0-9]+)_\d"), "brats17-{}"),
    (re.compile(r"brats20_((?:training|validation)_\d{3})"), "brats20-{}"),
    (re.compile(r"(?:brats2021_|brats-gli-)(\d{5})"), "brats-gli-{}"),
    (re.compile(r"brats-((?!gli)[a-z]{3}-\d{5})"), "brats-{}"),
)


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
