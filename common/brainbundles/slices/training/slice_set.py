"""Reads, groups and splits a whole set of slices before the first training step."""

from __future__ import annotations

import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from brainbundles.core.catalog import FINGERPRINTS, find_bundle
from brainbundles.core.errors import BundleError
from brainbundles.core.settings import escaped
from brainbundles.core.splits import SPLITS
from brainbundles.engines.training.case_set import CaseSet, already_seen
from brainbundles.slices.audit.copies import SeenPictures
from brainbundles.slices.audit.groups import Groups, group_slices, signatures, with_reference
from brainbundles.slices.case import SliceCase
from brainbundles.slices.classes import ANY_TUMOUR, HEALTHY, UNKNOWN, classes_of, conflict, fitting
from brainbundles.slices.phantoms import write_slice_phantoms
from brainbundles.slices.reading.layouts import Slice, find_slices, with_split_file
from brainbundles.slices.training.cache import SliceCache
from brainbundles.slices.training.splits import split_slices, write_slice_split

logger = logging.getLogger(__name__)
PHANTOMS = 40


def labelled_slices(
    dataset_dir: str | Path, split_file: str | Path | None, omit: Sequence[str] = (), *, unlabelled: bool = False
) -> list[Slice]:
    """Find the slices that have a label other than those to `omit`, and are in the split file, if there is one.

    With `unlabelled`, those without a label are kept too, as `UNKNOWN`.
    """
    found = find_slices(dataset_dir, labelled=True)
    listed = found if split_file is None else with_split_file(found, split_file, dataset_dir)
    kept = [each for each in listed if each.label or each.source.suffix.lower() == ".mat"]
    if not kept:
        raise BundleError(
            f"{dataset_dir}: none of its {len(listed)} slices has a label. "
            "Put them in a folder for each class, or give a CSV with the columns file and label."
        )
    if unlabelled:
        labelled = set(kept)
        kept = [each if each in labelled else replace(each, label=UNKNOWN) for each in listed]
    if len(listed) < len(found):
        logger.info("Left out %d slices that the split file does not list.", len(found) - len(listed))
    if len(kept) < len(listed):
        logger.info("Left out %d slices that have no label.", len(listed) - len(kept))
    if not (wanted := [each for each in kept if each.label not in omit]):
        raise BundleError(f"{dataset_dir}: this bundle omits {' and '.join(omit)}, and that is all. Use saetcn.")
    if len(wanted) < len(kept):
        logger.info("Left out %d slices of %s, which this bundle omits.", len(kept) - len(wanted), " and ".join(omit))
    return wanted


@dataclass(kw_only=True)
class SliceSet(CaseSet):
    """The pictures of a run, by split, each once however many copies it has. Their pixels wait on disk.

    Args:
        framing: the part of the preprocessing that comes before augmentation.
        reference: a set with patient IDs, which its copies inherit.
        grouping: whether copies and patients stay on one side. The papers do without.
        omit: the labels to leave out.
        binary: whether all tumours are one class.
        mask_weight: how many times as often a picture with an outlined tumour is drawn.
        teacher: a bundle that labels the training slices which have no label. What it has seen is not unseen either.
    """

    framing: Callable[[SliceCase], SliceCase]
    reference: str | Path | None = None
    grouping: bool = True
    omit: Sequence[str] = ()
    binary: bool = False
    mask_weight: int = 1
    teacher: Path | None = None

    def __post_init__(self) -> None:
        run, parent, grouping, omit = self.run, self.parent, self.grouping, self.omit
        with self.reading(lambda folder: write_slice_phantoms(folder, PHANTOMS)) as dataset:
            source = Path(str(dataset))
            listed = labelled_slices(source, self.listing, omit, unlabelled=self.teacher is not None)
            items = SliceCache(run, self.framing, "framing").prepared(listed)
        items = [item for item in items if item["identity"].slice.label not in omit]  # as a Figshare file may say
        identities = with_reference([item["identity"] for item in items], None if run.resumed else self.reference)
        slices, prints = [each.slice for each in identities], signatures(identities)
        groups = group_slices(identities) if grouping else Groups.by_file(slices)
        inherited = SeenPictures()
        for bundle in filter(None, (parent, self.teacher)):
            seen = SeenPictures.read(find_bundle(bundle) / FINGERPRINTS)
            inherited = inherited.including(seen.train[:, None], seen.val[:, None])
        if not run.resumed:
            slices = split_slices(
                [
                    replace(each, group=name, split=each.split if self.keeps_given_split else None)
                    for each, name in zip(slices, groups.names, strict=True)
                ],
                binding=self.split_file is not None or source.is_file(),
                **self.draw,
            )
            roles = inherited.roles(prints) if grouping else {}
            known = already_seen(((slices[i].group, slices[i].split, role) for i, role in roles.items()), "groups")
            slices = [replace(each, split="train") if each.group in known else each for each in slices]
        sides = np.array([each.split for each in slices])
        self.classes = classes_of(each.label for each in slices if each.label and each.split == "train")
        if self.binary:
            self.classes = sorted({name if name == HEALTHY else ANY_TUMOUR for name in self.classes})
        if len(self.classes) < 2:
            raise BundleError(
                f"{self.split_file or source}: the train split has {', '.join(self.classes) or 'no slices'}, "
                "and needs two classes or more. Add slices of another class."
            )
        if absent := {each.label or "" for each in slices if not any(fitting(each.label or "", self.classes))}:
            raise BundleError(
                f"{self.split_file or source}: no slice of {', '.join(sorted(absent))} is in the train split. "
                "Put some there, or remove the class."
            )
        pictures = _pictures(items, slices, groups.pictures.tolist(), self.classes)
        untaught = [each for each in pictures if each["slice"].label == UNKNOWN and each["split"] == "train"]
        pictures = [each for each in pictures if each["slice"].label != UNKNOWN]
        self.train, self.val, self.test = ([each for each in pictures if each["split"] == side] for side in SPLITS)
        if not any(each["has_mask"] and each["mask"].any() for each in self.train):
            self.train = [each | {"has_mask": False} for each in self.train]  # empty masks alone would teach nothing
        drawn = self.train + untaught
        self.draws = _draws(drawn) if grouping else drawn
        if self.mask_weight > 1:
            self.draws += [each for each in self.draws if each["mask"].any()] * (self.mask_weight - 1)
        self.seen = inherited.including(prints[sides == "train"], prints[sides == "val"])
        run.config["classes"] = escaped(self.classes)
        self.record(lambda path: write_slice_split(path, slices))
        logger.info("Classes: %s.", ", ".join(self.classes))
        for side, kept in zip(SPLITS, (self.train, self.val, self.test), strict=True):
            counts = np.sum(sides == side), len(kept), len({each["group"] for each in kept})
            logger.info("%s: %d files, of %d pictures in %d groups.", side.capitalize(), *counts)


def _pictures(
    items: Sequence[SliceCase], slices: Sequence[Slice], numbers: list[int], classes: list[str]
) -> list[SliceCase]:
    """Keep one copy of each picture, with a mask if any has one. Where labels conflict, each counts as right."""
    copies = defaultdict(list)
    for index, number in enumerate(numbers):
        copies[number].append(index)
    pictures, conflicts = [], 0
    for alike in copies.values():
        indices = [index for index in alike if slices[index].label != UNKNOWN] or alike
        chosen = max(indices, key=lambda index: items[index]["has_mask"])
        labels = {slices[index].label or "" for index in indices}
        conflicts += conflict(labels)
        right = [fitting(label, classes) for label in (labels if conflict(labels) else labels - {ANY_TUMOUR} or labels)]
        entry = slices[chosen]
        known: SliceCase = {"slice": entry, "case": entry.case, "group": entry.group, "split": entry.split}
        has_mask = items[chosen]["has_mask"] or labels == {HEALTHY}  # an empty one
        pictures.append(items[chosen] | known | {"label": np.any(right, axis=0), "has_mask": has_mask})
    if conflicts:
        logger.warning("%d pictures have copies with conflicting labels. `brainbundles audit` lists them.", conflicts)
    return pictures


def group_weights(pictures: Sequence[SliceCase]) -> NDArray[np.float64]:
    """Weigh pictures, so that a group's share grows with the root of its size, not with its size."""
    sizes = Counter(picture["group"] for picture in pictures)
    return np.array([sizes[picture["group"]] ** -0.5 for picture in pictures])


def _draws(pictures: Sequence[SliceCase]) -> list[SliceCase]:
    """Repeat each picture by its weight."""
    weights = group_weights(pictures)
    counts = np.diff(np.floor(np.cumsum(weights / weights.min()) + 0.5), prepend=0).astype(int)
    return [picture for picture, count in zip(pictures, counts, strict=True) for _ in range(count)]
