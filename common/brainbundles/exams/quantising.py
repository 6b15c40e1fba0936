"""Lets an exam bundle run in int8, by storing the ranges that its layers reach on some exams."""

from __future__ import annotations

import logging
import math
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from brainbundles.core.catalog import RANGES, find_bundle
from brainbundles.engines import processes
from brainbundles.engines.pipeline import Pipeline
from brainbundles.engines.runtimes.graph import has_graph
from brainbundles.engines.runtimes.measuring import measure
from brainbundles.engines.weights import load_weights
from brainbundles.exams.inferer import is_thin, padded, slabs
from brainbundles.exams.reading.layouts import find_exams
from brainbundles.exams.tensors import plain
from brainbundles.exams.training.case import StoredExam

logger = logging.getLogger(__name__)

MAX_EXAMS = 6
# Of a 2D network's batches, one in this many is measured.
EVERY_SLAB = 3
MIN_AGREEMENT = 0.98


def _spread[T](exams: Sequence[T]) -> Sequence[T]:
    return exams[:: math.ceil(len(exams) / MAX_EXAMS) or 1]


def _store_ranges(bundle: Path, network: nn.Module, images: Iterable[Tensor], slice_axes: Sequence[int]) -> bool:
    if not has_graph(network):
        return False
    whole = (image[None] for image in images if not is_thin(image[None], network))
    batches = [padded(exam, network.divisor, torch.float16)[0] for exam in whole]
    if slice_axes:
        batches = [slab for exam in batches for axis in slice_axes for slab in slabs(exam[0], axis)][::EVERY_SLAB]
    if batches and (measured := measure(network, batches)) and measured.agreement >= MIN_AGREEMENT:
        measured.ranges.write(bundle)
        return True
    logger.info("The bundle will not run in int8, since its masks were not shown to stay the same in it.")
    (bundle / RANGES).unlink(missing_ok=True)
    return False


def quantise(bundle: str | Path, *folders: str | Path) -> bool:
    """Measure a bundle's ranges on a few of the exams in `folders`, which need no masks, and store them in it.

    Return whether it now runs in int8. It does not if that would change its masks.
    """
    pipeline = Pipeline(bundle := find_bundle(bundle), allow_missing=True, device="cpu")
    exams = _spread([exam for folder in folders for exam in find_exams(folder)])
    images = (plain(pipeline.preprocessing({"exam": exam})["image"]) for exam in exams)
    return _store_ranges(bundle, pipeline.evaluator.network, images, pipeline.evaluator.inferer.slice_axes)


def quantise_trained(
    bundle: Path, exams: Sequence[StoredExam], network: nn.Module, slice_axes: Sequence[int], wanted: bool = True
) -> bool:
    """`quantise` at the end of a training, on its prepared `exams`."""
    if not wanted or processes.rank():
        return False
    images = (torch.from_numpy(np.load(exam["image"])) for exam in _spread(exams))
    return _store_ranges(bundle, load_weights(network, bundle), images, slice_axes)
