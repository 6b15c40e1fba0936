"""Checks that each scan looks like the sequence that it was taken for, and that together they show a brain."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
from monai.transforms import Transform
from numpy.typing import NDArray
from scipy import ndimage, special

from brainbundles.core.errors import BundleError
from brainbundles.core.files import read_json
from brainbundles.core.types import Voxels
from brainbundles.engines.case import Doubt
from brainbundles.exams.case import ExamCase, doubted
from brainbundles.exams.task import PAEDIATRIC, SEQUENCES, sequence_title
from brainbundles.exams.transforms.checks.contrast import is_unenhanced
from brainbundles.exams.transforms.checks.coverage import MAX_GAP, gaps
from brainbundles.exams.transforms.checks.header import contradiction
from brainbundles.exams.transforms.checks.shape import is_featureless, odd_size
from brainbundles.exams.transforms.survey import SAMPLE_MM, every

# Written by scripts/reproduce/fit_sequence_check.py.
MODEL = Path(__file__).with_name("sequence_check.json")
QUANTILES = (0.002, 0.01, 0.05, 0.15, 0.85, 0.95, 0.99, 0.998)
# In log odds: how much better another order of the scans must fit, and how badly one scan must fit its weighting.
ORDER_MARGIN, KIND_MARGIN = 0.5, 6.0
# Names mistake the weighting less often than the contrast agent, so each such mistake costs this much more.
OTHER_KIND = 0.5
# Two scans that correlate more closely than this are one.
SAME_SCAN = 0.999
_KINDS = {"t1": ("t1", "t1c"), "t1c": ("t1", "t1c"), "t2": ("t2",), "flair": ("flair",)}


def sampled(
    image: Voxels, spacing: Sequence[float], sequences: Sequence[str] = SEQUENCES
) -> dict[str, NDArray[np.float32]]:
    """Return every third millimetre of each sequence that a normalised exam has."""
    steps = every(spacing, SAMPLE_MM)
    samples = {name: channel[steps].copy() for name, channel in zip(sequences, image, strict=True)}
    return {name: sample for name, sample in samples.items() if sample.any()}


def describe(sample: NDArray[np.float32]) -> NDArray[np.float64] | None:
    """Return the tails of a scan's values and of its fine detail, and its level at three depths. None if too small.

    Fluid and vessels, which tell the sequences apart, are the tails.
    """
    tissue = sample != 0
    depth = ndimage.uniform_filter(tissue.astype(np.float32), 7, mode="constant")
    if np.count_nonzero(inner := tissue & (depth > 0.85)) < 1000:
        return None
    low, middle, high = np.quantile(sample[inner], [0.25, 0.5, 0.75])
    values = (sample - middle) / max(high - low, 1e-6) * tissue
    detail = (values - ndimage.uniform_filter(values, 3))[inner]
    tails = [np.quantile(part, QUANTILES) for part in (values[inner], detail / max(np.abs(detail).mean(), 1e-6))]
    shells = (tissue & (depth <= 0.85), inner & (depth <= 0.99), depth > 0.99)
    levels = [np.quantile(values[shell], [0.1, 0.5, 0.97]) if shell.any() else np.zeros(3) for shell in shells]
    return np.arcsinh(np.concatenate([*tails, *levels]))


@functools.cache
def _model() -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    stored = read_json(MODEL)
    return np.array(stored["weights"]), np.array(stored["bias"])


def likeness(features: NDArray[np.float64]) -> dict[str, float]:
    """Return the log probability of each sequence."""
    weights, bias = _model()
    return dict(zip(SEQUENCES, special.log_softmax(weights @ features + bias).tolist(), strict=True))


def mix_up(looks: Mapping[str, Mapping[str, float]]) -> dict[str, str]:
    """Given each scan's `likeness`, return what those look like that seem to be another sequence."""

    def fit(order: Sequence[str]) -> float:
        pairs = zip(looks, order, strict=True)
        return sum(looks[given][real] - OTHER_KIND * (real not in _KINDS[given]) for given, real in pairs)

    best = max(itertools.permutations(looks), key=fit)
    if fit(best) > fit(list(looks)) + ORDER_MARGIN:
        return {given: real for given, real in zip(looks, best, strict=True) if given != real}
    # Alone, a T1 is too like a T1c to be sure of.
    misfits = [given for given, look in looks.items() if max(look[name] for name in _KINDS[given]) < -KIND_MARGIN]
    return {given: max(looks[given], key=looks[given].__getitem__) for given in misfits}


def _twins(samples: Mapping[str, NDArray[np.float32]]) -> list[str]:
    return [
        f"its {sequence_title(first)} and its {sequence_title(second)} are the same scan"
        for (first, a), (second, b) in itertools.combinations(samples.items(), 2)
        if (a * b).sum() > SAME_SCAN * np.sqrt((a * a).sum() * (b * b).sum())
    ]


def _sequence_doubts(data: ExamCase, samples: Mapping[str, NDArray[np.float32]]) -> Iterator[Doubt]:
    usual = {name: sample for name, sample in samples.items() if name in SEQUENCES}
    known = {} if data["task"].keep_skull else usual  # the regression knows only brains
    looks = {name: likeness(found) for name, sample in known.items() if (found := describe(sample)) is not None}
    if signs := _twins(usual) or [
        f"its {sequence_title(a)} looks like a {sequence_title(b)}" for a, b in mix_up(looks).items()
    ]:
        yield Doubt(
            "unfamiliar",
            f"{data['exam'].source}: the sequences seem mixed up: {' and '.join(signs)}. "
            "Check them in the report, and rename the files, or name them with --t1, --t1c, --t2 and --flair.",
        )
    elif "t1" in usual and "t1c" in usual and is_unenhanced(usual["t1"], usual["t1c"]):
        yield Doubt(
            "unfamiliar",
            f"{data['exam'].path('t1c')}: the T1c shows no contrast agent beside the T1, so enhancing tumour would be "
            "missed. Name the scan with contrast with --t1c, or pass --t1c none.",
        )


def _extent_doubts(data: ExamCase, samples: Mapping[str, NDArray[np.float32]]) -> Iterator[Doubt]:
    exam, task, sides = data["exam"], data["task"], data["grid"].standard.spacing
    if problem := contradiction(data["grid"]):
        advice = "The sform was used. Correct the one that is wrong, since volumes and sides depend on it."
        yield Doubt("review", f"{exam.path(exam.reference)}: the header contradicts itself: {problem}. {advice}")
    tissues = {name: sample != 0 for name, sample in samples.items()}
    brain = np.any(list(tissues.values()), axis=0)
    spacing = [side * each.step for side, each in zip(sides, every(sides, SAMPLE_MM), strict=True)]
    if not task.keep_skull and (size := odd_size(brain, spacing, child=task.name == PAEDIATRIC.name)):
        advice = "Check that the scan covers it, and that the header's spacing and axes are right."
        yield Doubt("unfamiliar", f"{exam.source}: the brain is {size}, which is not a brain's shape. {advice}")
    for name, gap in {} if task.keep_skull else gaps(tissues).items():
        if (share := np.count_nonzero(gap) / np.count_nonzero(brain)) > MAX_GAP:
            doubt = f"the {sequence_title(name)} lacks {share:.0%} of the brain, where a tumour can be missed."
            yield Doubt("review", f"{exam.path(name)}: {doubt} Give a scan of the whole brain.")


class CheckSequencesd(Transform):
    """Refuse what is no brain. Doubt sequences that are mixed up, unenhanced or partial, and a wrong header."""

    def __call__(self, data: ExamCase) -> ExamCase:
        exam, grid, sequences = data["exam"], data["grid"].standard, data["task"].sequences
        if not (samples := sampled(data["normalized"], grid.spacing, sequences)):
            return data
        if all(is_featureless(data["normalized"][sequences.index(name)], grid) for name in samples):
            raise BundleError(f"{exam.source}: not a scan of a brain, since it has no folds. Give a brain MRI.")
        return doubted(data, *_sequence_doubts(data, samples), *_extent_doubts(data, samples))
