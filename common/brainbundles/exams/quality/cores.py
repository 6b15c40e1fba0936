"""The core of a glioma that does not enhance.

It has no sharp edge, and few training exams show one, so a network often marks too little of it. Its logits still rank
the voxels well, and annotators give such a tumour a core of a fairly steady share.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from brainbundles.exams.metrics.lesion_sizes import connected_parts
from brainbundles.exams.task import GLIOMA, Task

# From about twice this share of the whole tumour, an enhancing spot is often all the core that is marked.
UNENHANCED_SHARE = 0.005
MIN_EXAMPLES = 3


def usual_least_core(voxels: Iterable[Sequence[int]], task: Task) -> float:
    """Return the lower quartile of the core's share, given the voxels in each region of fully labelled exams."""
    if task.regions != GLIOMA.regions:
        return 0.0
    shares = [core / whole for whole, core, enhancing in voxels if enhancing < UNENHANCED_SHARE * whole]
    return round(float(np.quantile(shares, 0.25)), 2) if len(shares) >= MIN_EXAMPLES else 0.0


def with_least_core(logits: NDArray[np.float32], share: float) -> tuple[NDArray[np.float32], bool]:
    """If the tumour does not enhance, raise the core's logits in its largest lesion until they mark `share` of it.

    Also return whether that makes most of the core.
    """
    if not share or len(logits) != len(GLIOMA.regions):
        return logits, False
    whole, core, enhancing = logits > 0
    if np.count_nonzero(whole & core & enhancing) >= UNENHANCED_SHARE * np.count_nonzero(whole):
        return logits, False
    lesion = connected_parts(whole)[0]
    values = logits[1][lesion.box][lesion.inside]
    if (level := np.quantile(values, 1 - share)) >= 0:
        return logits, False
    raised = logits.copy()
    raised[1][lesion.box][lesion.inside] = values - level
    return raised, bool(np.mean(values > 0) < share / 2)
