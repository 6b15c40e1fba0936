"""Reads, groups and splits a whole set of slices before the first training step."""

from __future__ import annotations

import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from brainbundles.core.catalog import FINGERPRINTS
from brainbundles.core.errors import BundleError
from brainbundles.core.settings import escaped
from brainbundles.core.splits import SPLITS
from brainbundles.engines import processes
from brainbundles.engines.loading import Item
from brainbundles.engines.training.run_folder import RunFolder
from brainbundles.slices.audit.copies import SeenPictures
from brainbundles.slices.audit.groups import Groups, group_slices, signatures, with_reference
from brainbundles.slices.classes import ANY_TUMOUR, HEALTHY, classes_of, conflict, fitting
from brainbundles.slices.phantoms import write_slice_phantoms
from brainbundles.slices.reading.layouts import Slice, find_slices, with_split_file
from brainbundles.slices.training.cache import SliceCache
from brainbundles.slices.training.splits import split_slices, write_slice_split

logger = logging.getLogger(__name__)
PHANTOMS = 40


def labelled_slices(dataset_dir: str | Path, split_file: str | Path | None, omit: Sequence[str] = ()) -> list[Slice]:
    """Find the slices that have a label other than those to `omit`, and are in the split file, if there is one."""
    found = find_slices(dataset_dir, labelled=True)
    listed = found if split_file is None else with_split_file(found, split_file, dataset_dir)
    kept = [each for each in listed if each.label or each.source.suffix.lower() == ".mat"]
    if not kept:
        raise BundleError(
            f"{dataset_dir}: none of its {len(listed)} slices has a label. "
            "Put them in a folder for each class, or give a CSV with the columns file and label."
        )
    if len(listed) < len(found):
        logger.info("Left out %d slices that the split file does not list.", len(found) - len(listed))
    if len(kept) < len(listed):
        logger.info("Left out %d slices that have no label.", len(listed) - len(kept))
    if not (wanted := [each for each in kept if each.label not in omit]):
        raise BundleError(f"{dataset_dir}: this bundle omits {' and '.join(omit)}, and that is all. Use saetcn.")
    if len(wanted) < len(kept):
        logger.info("Left out %d slices of %s, which this bundle omits.", len(kept) - len(wanted), " and ".join(omit))
    return wanted


class SliceSet:
    """The pictures of a run, by split, each once however many copies it has. Their pixels wait on disk.

    Args:
        run: the run's folder.
        dataset_dir: a folder or a table of slices, or None for phantoms.
        framing: the part of the preprocessing that comes before augmentation.
        parent: the bundle being fine-tuned, whose pictures are not unseen either.
        reference: a set with patient IDs, which its copies inherit.
        grouping: whether copies and patients stay on one side. The papers do without.
        use_folders: whether folders named train, val and test decide the split.
        omit: the labels to leave out.
        binary: whether all tumours are one class.
    """

    def __init__(
        self,
        run: RunFolder,
        dataset_dir: str | Path | None,
        framing: Callable[[Item], Item],
        parent: Path | None = None,
        reference: str | Path | None = None,
        grouping: bool = True,
        split_file: str | Path | None = None,
        use_folders: bool = True,
        val_fraction: float = 0.1,
        test_fraction: float = 0.1,
        fold: int | None = None,
        folds: int = 5,
        seed: int = 0,
        omit: Sequence[str] = (),
        binary: bool = False,
    ) -> None:
        self.dataset_dir = Path(dataset_dir) if dataset_dir else run.scratch / "phantoms"
        with processes.first_then_rest():
            if dataset_dir is None and not processes.rank():
                logger.warning("No dataset_dir given: this is a short training on phantoms, of no use for real scans.")
                write_slice_phantoms(self.dataset_dir, PHANTOMS)
            found = labelled_slices(self.dataset_dir, run.split_file if run.resumed else split_file, omit)
            items = SliceCache(run, framing, "framing").prepared(found)
        items = [item for item in items if item["identity"].slice.label not in omit]  # as a Figshare file may say
        identities = with_reference([item["identity"] for item in items], None if run.resumed else reference)
        slices, prints = [each.slice for each in identities], signatures(identities)
        groups = group_slices(identities) if grouping else Groups.by_file(slices)
        inherited = SeenPictures.read(parent / FINGERPRINTS) if parent else SeenPictures()
        if not run.resumed:
            keep = use_folders or split_file is not None
            slices = split_slices(
                [
                    replace(each, group=name, split=each.split if keep else None)
                    for each, name in zip(slices, groups.names, strict=True)
                ],
                binding=split_file is not None or self.dataset_dir.is_file(),
                val_fraction=val_fraction,
                test_fraction=test_fraction,
                fold=fold,
                folds=folds,
                seed=seed,
            )
            slices = _seen_to_train(slices, inherited.roles(prints) if grouping else {})
        sides = np.array([each.split for each in slices])
        self.classes = classes_of(each.label for each in slices if each.label and each.split == "train")
        if binary:
            self.classes = sorted({name if name == HEALTHY else ANY_TUMOUR for name in self.classes})
        if len(self.classes) < 2:
            raise BundleError(
                f"{split_file or self.dataset_dir}: the train split has {', '.join(self.classes) or 'no slices'}, "
                "and needs two classes or more. Add slices of another class."
            )
        if absent := {each.label or "" for each in slices if not any(fitting(each.label or "", self.classes))}:
            raise BundleError(
                f"{split_file or self.dataset_dir}: no slice of {', '.join(sorted(absent))} is in the train split. "
                "Put some there, or remove the class."
            )
        pictures = _pictures(items, slices, groups.pictures.tolist(), self.classes)
        self.train, self.val, self.test = ([each for each in pictures if each["split"] == side] for side in SPLITS)
        if not any(each["has_mask"] and each["mask"].any() for each in self.train):
            self.train = [each | {"has_mask": False} for each in self.train]  # empty masks alone would teach nothing
        self.draws = _draws(self.train) if grouping else self.train
        self.seen = inherited.including(prints[sides == "train"], prints[sides == "val"])
        run.config["classes"] = escaped(self.classes)
        if not processes.rank():
            write_slice_split(run.split_file, slices)
            run.save_config()
        logger.info("Classes: %s.", ", ".join(self.classes))
        for side, kept in zip(SPLITS, (self.train, self.val, self.test), strict=True):
            counts = np.sum(sides == side), len(kept), len({each["group"] for each in kept})
            logger.info("%s: %d files, of %d pictures in %d groups.", side.capitalize(), *counts)


def _seen_to_train(slices: Sequence[Slice], roles: dict[int, str]) -> list[Slice]:
    """Move to the train split each held-out group that the starting weights already know."""
    known = {slices[index].group for index, role in roles.items() if slices[index].split not in ("train", role)}
    if known:
        logger.info("Moved %d groups to the train split, since the starting weights have seen them.", len(known))
    return [replace(each, split="train") if each.group in known else each for each in slices]


def _pictures(items: Sequence[Item], slices: Sequence[Slice], numbers: list[int], classes: list[str]) -> list[Item]:
    """Keep one copy of each picture, with a mask if any has one. Where labels conflict, each counts as right."""
    copies = defaultdict(list)
    for index, number in enumerate(numbers):
        copies[number].append(index)
    pictures, conflicts = [], 0
    for indices in copies.values():
        chosen = max(indices, key=lambda index: items[index]["has_mask"])
        labels = {slices[index].label or "" for index in indices}
        conflicts += conflict(labels)
        right = [fitting(label, classes) for label in (labels if conflict(labels) else labels - {ANY_TUMOUR} or labels)]
        entry = slices[chosen]
        known = {"slice": entry, "case": entry.case, "group": entry.group, "split": entry.split}
        has_mask = items[chosen]["has_mask"] or labels == {HEALTHY}  # an empty one
        pictures.append(items[chosen] | known | {"label": np.any(right, axis=0), "has_mask": has_mask})
    if conflicts:
        logger.warning("%d pictures have copies with conflicting labels. `brainbundles audit` lists them.", conflicts)
    return pictures


def group_weights(pictures: Sequence[Item]) -> NDArray[np.float64]:
    """Weigh pictures, so that a group's share grows with the root of its size, not with its size."""
    sizes = Counter(picture["group"] for picture in pictures)
    return np.array([sizes[picture["group"]] ** -0.5 for picture in pictures])


def _draws(pictures: Sequence[Item]) -> list[Item]:
    """Repeat each picture by its weight."""
    weights = group_weights(pictures)
    counts = np.diff(np.floor(np.cumsum(weights / weights.min()) + 0.5), prepend=0).astype(int)
    return [picture for picture, count in zip(pictures, counts, strict=True) for _ in range(count)]
