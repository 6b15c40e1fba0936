"""Divides slices into train, val and test, with each group on one side and each class on all."""

from __future__ import annotations

import logging
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from brainbundles.core.errors import BundleError
from brainbundles.core.inputs.tree import FOLD_FILE
from brainbundles.core.splits import SPLITS, Assignment, complete_split
from brainbundles.core.tables import write_table
from brainbundles.slices.classes import ANY_TUMOUR, UNKNOWN
from brainbundles.slices.reading.layouts import Slice
from brainbundles.slices.reading.pictures import read_matlab

logger = logging.getLogger(__name__)
# Where mending a split would cost more than this share of its training files, a new one serves better.
MENDABLE = 0.1


def split_slices(
    slices: Sequence[Slice],
    *,
    val_fraction: float,
    test_fraction: float,
    seed: int,
    fold: int | None = None,
    folds: int = 5,
    binding: bool = False,
) -> list[Slice]:
    """Return `slices`, which name their groups, each with a split.

    A group that is declared on several sides goes to the most held-out of them. If that takes many files from
    training, and the declared split is not `binding`, all are drawn anew.
    """
    sides: dict[str, str | None] = dict.fromkeys(each.group for each in slices)
    for split in SPLITS:
        sides |= {each.group: split for each in slices if each.split == split}
    moved = [each.split for each in slices if each.split not in (None, sides[each.group])]
    if not binding and moved.count("train") > MENDABLE * sum(each.split == "train" for each in slices):
        logger.warning(
            "The folders' split leaks: %d files have a copy or their patient in a held-out folder. Drew a new split.",
            len(moved),
        )
        sides = dict.fromkeys(sides)
    elif moved:
        logger.warning("Moved %d files to the held-out split that has a copy of them or their patient.", len(moved))

    if fold is not None and (published := _published_folds(slices, fold, folds)):
        sides = {group: "test" if side == "test" else published.get(group, "train") for group, side in sides.items()}
    else:
        declared = set(sides.values())
        test_fraction = 0.0 if declared & {"train", "test"} else test_fraction
        val_fraction = 0.0 if "val" in declared else val_fraction
        for groups in _by_class(slices).values():
            stratum = {group: Assignment(group, sides[group]) for group in groups}
            drawn = complete_split(
                stratum, val_fraction=val_fraction, test_fraction=test_fraction, seed=seed, fold=fold, folds=folds
            )
            sides |= {group: row.split for group, row in drawn.items()}
    return [replace(each, split=sides[each.group]) for each in slices]


def _by_class(slices: Sequence[Slice]) -> Mapping[str | None, list[str]]:
    """List the groups under the label that most of their slices have."""
    labels: dict[str, Counter[str | None]] = defaultdict(Counter)
    for each in slices:
        labels[each.group][each.label] += each.label not in (None, ANY_TUMOUR, UNKNOWN)
    strata = defaultdict(list)
    for group, counts in labels.items():
        strata[counts.most_common(1)[0][0]].append(group)
    return strata


def _published_folds(slices: Sequence[Slice], fold: int, folds: int) -> dict[str, str]:
    """Return the sides that Figshare's fold file gives. It divides some patients, who follow their first slice."""
    if not all(each.source.suffix.lower() == ".mat" and each.source.stem.isdecimal() for each in slices):
        return {}
    folder = slices[0].source.parent
    path = next(filter(Path.is_file, (folder / FOLD_FILE, *(up / FOLD_FILE for up in folder.parents[:2]))), None)
    if path is None:
        return {}
    numbers = np.array(read_matlab(path, "cvind")).ravel()
    if numbers.dtype.kind not in "iuf" or not all(0 < int(each.source.stem) <= len(numbers) for each in slices):
        raise BundleError(f"{path}: does not give a fold for each slice. Restore it, or move it away.")
    if folds != numbers.max():
        return {}
    if fold >= folds:
        raise BundleError(f"fold {fold} of {folds} is impossible. Folds count from 0.")
    logger.info("Fold %d is fold %d of %s.", fold, fold + 1, path)
    last_first = sorted(slices, key=lambda each: -int(each.source.stem))
    return {each.group: "val" if numbers[int(each.source.stem) - 1] == fold + 1 else "train" for each in last_first}


def write_slice_split(path: Path, slices: Sequence[Slice]) -> None:
    write_table(path, ("file", "patient", "group", "split"), map(vars, slices))
