"""Tells a sign of progression from what a model's masks of one unchanged tumour may differ by."""

from __future__ import annotations

from collections.abc import Sequence

from brainbundles.exams.metrics.lesion_sizes import WHOLE
from brainbundles.follow.matching import Change
from brainbundles.follow.visit import ENHANCING, Anatomy

# A ball whose burden grows by a quarter gains 40% in volume.
MIN_GROWTH = 1.1
CLEAR_FOCUS_ML = 0.5


def has_grown(earlier: Sequence[Anatomy], now: Anatomy, measured: str) -> bool:
    """Whether the volume bears out a larger burden. One outline that is drawn otherwise can change a diameter."""
    return now.ml(*now.parts[measured]) >= MIN_GROWTH * min(each.ml(*each.parts[measured]) for each in earlier)


def is_clearly_new(change: Change, now: Anatomy, measurable_mm: float) -> bool:
    """Whether a new lesion enhances or is measurable, or an old one has a sizeable new focus."""
    enhancing = now.inside(ENHANCING)
    new = [match.lesion - 1 for match in change.matches if match.lesion and match.event == "new"]
    lesions = ((now.parts[WHOLE][index], now.diameters[WHOLE][index]) for index in new)
    return any(
        enhancing[part.box][part.inside].any() or min(sizes.long, sizes.short) >= measurable_mm
        for part, sizes in lesions
    ) or any(now.ml(focus) >= CLEAR_FOCUS_ML for focus in change.foci)
