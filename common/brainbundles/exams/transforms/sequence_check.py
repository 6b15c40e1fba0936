"""Checks that each scan looks like the sequence that it was taken for."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from monai.transforms import Transform
from numpy.typing import NDArray
from scipy import ndimage, special

from brainbundles.core.files import read_json
from brainbundles.engines.case import Doubt
from brainbundles.exams.case import ExamCase
from brainbundles.exams.task import SEQUENCES, sequence_title

# Written by scripts/fit_sequence_check.py.
MODEL = Path(__file__).with_name("sequence_check.json")
SAMPLE_MM = 3
QUANTILES = (0.002, 0.01, 0.05, 0.15, 0.85, 0.95, 0.99, 0.998)
# In log odds: how much better another order of the scans must fit, and how badly one scan must fit its weighting.
ORDER_MARGIN, KIND_MARGIN = 0.5, 6.0
# Two scans that correlate more closely than this are one.
SAME_SCAN = 0.999
_KINDS = {"t1": ("t1", "t1c"), "t1c": ("t1", "t1c"), "t2": ("t2",), "flair": ("flair",)}


def sampled(
    image: NDArray[Any], spacing: Sequence[float], sequences: Sequence[str] = SEQUENCES
) -> dict[str, NDArray[np.float32]]:
    """Return every third millimetre of each of the usual sequences that a normalised exam has."""
    every = tuple(slice(None, None, max(round(SAMPLE_MM / side), 1)) for side in spacing)
    samples = {name: channel[every].copy() for name, channel in zip(sequences, image, strict=True)}
    return {name: sample for name, sample in samples.items() if name in SEQUENCES and sample.any()}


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
        return sum(looks[given][real] for given, real in zip(looks, order, strict=True))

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


class CheckSequencesd(Transform):
    """Mark the exam `unfamiliar` if its sequences seem to be mixed up."""

    def __call__(self, data: ExamCase) -> ExamCase:
        if data["task"].keep_skull:  # the check knows only brains
            return data
        samples = sampled(data["normalized"], data["grid"].standard.spacing, data["task"].sequences)
        looks = {name: likeness(found) for name, sample in samples.items() if (found := describe(sample)) is not None}
        signs = _twins(samples) or [
            f"its {sequence_title(a)} looks like a {sequence_title(b)}" for a, b in mix_up(looks).items()
        ]
        if not signs:
            return data
        return data | {
            "doubts": [
                *data.get("doubts", []),
                Doubt(
                    "unfamiliar",
                    f"{data['exam'].source}: the sequences seem mixed up: {' and '.join(signs)}. "
                    "Check them in the report, and rename the files, or name them with --t1, --t1c, --t2 and --flair.",
                ),
            ]
        }
