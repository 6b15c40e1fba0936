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


def numbered_patient(text: str) -> str | None:
    """Return a patient whom `text` names by a word and a number, as in patient01, Case_1 or P-001."""
    found = re.search(r"(?<![a-z])(patient|pat|pt|p|subject|subj|sub|case|id)[-_ ]?0*(\d+)", text.lower())
    # Siemens's protocols have p2 to p4 in their names, for the acceleration.
    return f"{found[1]}{found[2]}" if found and not (found.start() and found[0] in ("p2", "p3", "p4")) else None


def patient_name(case: str) -> str:
    """Return the patient that a case's name implies: its BraTS ID, its BIDS subject, or else the case itself."""
    subject = re.search(r"(?<![a-zA-Z0-9])sub-[a-zA-Z0-9]+", case)
    return public_id(case) or (subject.group() if subject else case)
