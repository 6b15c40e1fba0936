"""Tells a DICOM series' sequence from its description and its acquisition."""

from __future__ import annotations

import re

from brainbundles.exams.dicom.series import Series, Tags
from brainbundles.exams.reading.names import OTHER_SCANS, PLAIN_WORD, WITH_CONTRAST, described_sequence

MIN_SLICES = 8
_UNUSABLE_TYPES = {"LOCALIZER", "PROJECTION IMAGE", "MIP", "SUB", "SUBTRACTION", "ADC", "DIFFUSION", "PERFUSION"}
_UNUSABLE_TYPES |= {"P", "PHASE", "PHASE MAP", "MOSAIC", "SCREEN SAVE"}
_SUBTRACTION = re.compile(r"(?<![a-z])sub(?![a-z]|-\w)", re.IGNORECASE)


def _by_acquisition(tags: Tags) -> str | None:
    if "EP" in tags.scanning or not tags.echo:
        return None
    if tags.echo >= 70:
        return "flair" if tags.inversion >= 1500 else "t2" if tags.repetition >= 1500 and not tags.inversion else None
    # A short repetition with a long echo is the gradient echo of susceptibility imaging.
    short = 0 < tags.repetition <= 1000 and tags.echo <= (10 if "GR" in tags.scanning else 30)
    return "t1" if short or (tags.echo <= 30 and 300 <= tags.inversion < 1500) else None


def recognise(series: Series) -> str | None:
    """Return the sequence, or None for a localiser, a projection, a map or any other kind of scan."""
    tags = series.tags
    unusable = _UNUSABLE_TYPES & set(tags.image_type[2:]) or len(series.frames) < MIN_SLICES
    if unusable or OTHER_SCANS.search(tags.description) or _SUBTRACTION.search(tags.description):
        return None
    described, acquired = described_sequence(tags.description), _by_acquisition(tags)
    if described == "t2" and 0 < tags.echo < 50:  # the proton-density echo of a pair
        return None
    sequence = acquired if described is None or (described, acquired) == ("t2", "flair") else described
    enhanced = tags.contrast or WITH_CONTRAST.search(tags.description)
    return "t1c" if sequence == "t1" and enhanced and not PLAIN_WORD.search(tags.description) else sequence


def is_derived(series: Series) -> bool:
    """Whether the series was reformatted from another. It is used only where its sequence has no original."""
    return series.tags.image_type[:1] == ("DERIVED",) or "MPR" in series.tags.image_type
