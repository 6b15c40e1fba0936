"""Weighs which of an exam's T1-weighted scans were made after the contrast agent was given."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy import special

from brainbundles.exams.choosing.clues import Clues
from brainbundles.exams.choosing.descriptions import IMPLIED

# All in log odds. Tags that name an agent say less where every scan has them, as some scanners write them.
AGENT, AGENT_EVERYWHERE, AGENT_ELSEWHERE = 4.0, 2.5, -3.0
# A protocol marks the scans with contrast, so one without a mark is likelier plain. Most protocols have both kinds.
UNMARKED, BOTH_KINDS = -1.5, 2.0
# Against a plain scan that follows an enhanced one. Series numbers are often rewritten, and clocks seldom.
BY_CLOCK, BY_NUMBER = 4.0, 1.0
# The errors of `enhancement`, with room for other scanners: those that an exam's scans share, and each one's own.
EXAM_ERROR, SCAN_ERROR = 0.7, 0.55
# They follow Student's distribution with these degrees of freedom, so that odd voxels cannot outvote all else.
FREEDOM = 10


def _own_odds(scans: Sequence[Clues]) -> list[float]:
    if all(scan.agent for scan in scans):
        # Where names mark the scans with contrast too, they know more than a tag that was set for the whole study.
        agent, unmarked = (0.0 if any(scan.contrast >= IMPLIED for scan in scans) else AGENT_EVERYWHERE), 0.0
    elif any(scan.agent for scan in scans):
        agent, unmarked = AGENT, AGENT_ELSEWHERE
    else:
        agent, unmarked = 0.0, 0.0 if any(scan.contrast < 0 for scan in scans) else UNMARKED
    return [(scan.contrast + agent * (scan.agent and scan.contrast >= 0)) or unmarked for scan in scans]


def _follows(later: Clues, earlier: Clues) -> float:
    """Return the evidence that one was acquired after the other. A reformat's place says nothing of its source's."""
    if later.derived != earlier.derived:
        return 0
    if later.clock and earlier.clock and later.clock != earlier.clock:
        return BY_CLOCK * (later.clock > earlier.clock)
    return BY_NUMBER * (later.number is not None and earlier.number is not None and later.number > earlier.number)


def enhanced_chances(scans: Sequence[Clues], looks: Sequence[float | None]) -> NDArray[np.float64]:
    """Return each scan's chance of having contrast, from its name, tags and order and from its `enhancement`.

    Every way to label the scans is scored, so give no more than a dozen.
    """
    labels = np.array(list(itertools.product((0, 1), repeat=len(scans))))
    scores = labels @ _own_odds(scans) + BOTH_KINDS * np.ptp(labels, axis=1)
    follows = np.array([[_follows(later, earlier) for earlier in scans] for later in scans])
    scores -= ((1 - labels)[:, :, None] * follows * labels[:, None, :]).max(axis=2).sum(axis=1)
    if seen := [index for index, look in enumerate(looks) if look is not None]:
        errors = np.array([looks[index] for index in seen]) - (2 * labels[:, seen] - 1)
        precision = np.linalg.inv(SCAN_ERROR**2 * np.eye(len(seen)) + EXAM_ERROR**2)
        scores -= (FREEDOM + len(seen)) / 2 * np.log1p(((errors @ precision) * errors).sum(axis=1) / FREEDOM)
    return special.softmax(scores) @ labels
