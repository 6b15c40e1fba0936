"""Groups the slices that must stay on one side of a split: copies of one picture, and pictures of one patient."""

from __future__ import annotations

import hashlib
import logging
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from brainbundles.core.errors import BundleError, case_error
from brainbundles.core.progress import progress_bar
from brainbundles.core.threads import on_all_cores
from brainbundles.slices.audit import copies
from brainbundles.slices.reading.layouts import Slice, find_slices
from brainbundles.slices.reading.pictures import Picture

logger = logging.getLogger(__name__)
Labels = NDArray[np.intp]


def as_read(entry: Slice, label: str | None, patient: str) -> Slice:
    """A file's own patient ID and that of its row may differ, and both tie it to others."""
    group = entry.group or (entry.patient if entry.patient != patient else "")
    return replace(entry, label=label, patient=patient, group=group)


@dataclass(frozen=True)
class Identity:
    """What tells whose a slice is, and what it is a copy of. `slice` has the label and the patient from its file."""

    slice: Slice
    digest: bytes
    signature: copies.Signatures

    @classmethod
    def of(cls, entry: Slice, picture: Picture) -> Identity:
        digest = hashlib.sha256(np.ascontiguousarray(picture.pixels).data).digest()
        return cls(as_read(entry, picture.label, picture.patient or ""), digest, copies.signature(picture.pixels))


@dataclass(frozen=True)
class Groups:
    """For each slice, the number of its picture and the name of its group."""

    pictures: Labels
    names: list[str]

    @classmethod
    def by_file(cls, slices: Sequence[Slice]) -> Groups:
        return cls(np.arange(len(slices)), [each.file for each in slices])


def identify_all(slices: Sequence[Slice], title: str) -> tuple[list[Identity], list[str]]:
    """Read the slices, and return the identities of those that can be read and a line for each of the others."""

    def identify(entry: Slice) -> Identity | str:
        try:
            return Identity.of(entry, entry.read())
        except Exception as error:
            problem = str(case_error(error, entry.source))
            logger.error("%s", problem)
            return problem

    results = list(progress_bar(title, len(slices), on_all_cores(identify, slices), unit="slice"))
    return [each for each in results if isinstance(each, Identity)], [each for each in results if isinstance(each, str)]


def signatures(identities: Sequence[Identity]) -> copies.Signatures:
    return np.array([each.signature for each in identities], np.uint8).reshape(-1, copies.POSES, copies.BITS // 8)


def with_reference(identities: Sequence[Identity], reference: str | Path | None) -> list[Identity]:
    """Give each slice without a patient that of its copy in `reference`, a set that has patient IDs."""
    if reference is None:
        return list(identities)
    known = [each for each in identify_all(find_slices(reference), "Reference")[0] if each.slice.patient]
    if not known:
        raise BundleError(f"{reference}: gives no patient IDs. Give Figshare's .mat files, or a table with patients.")
    matches = copies.nearest(signatures(identities), signatures(known)[:, 0])
    return [
        replace(each, slice=replace(each.slice, patient=known[matches[index][0]].slice.patient))
        if index in matches and not each.slice.patient
        else each
        for index, each in enumerate(identities)
    ]


def _joined(labels: Labels, first: Labels | list[int], second: Labels | list[int]) -> Labels:
    """Merge the sets that hold each pair."""
    links = coo_array((np.ones(len(first), bool), (labels[first], labels[second])), shape=(len(labels),) * 2)
    return connected_components(links, directed=False)[1][labels]


def _joined_by(labels: Labels, keys: Iterable[Hashable]) -> Labels:
    leaders: dict[Hashable, int] = {}
    first = [leaders.setdefault(key, index) if key else index for index, key in enumerate(keys)]
    return _joined(labels, np.array(first, np.intp), np.arange(len(labels)))


def group_slices(identities: Sequence[Identity]) -> Groups:
    """Link slices by their pictures, patients and given groups. A group is named after the first that it has."""
    _, leaders, kinds = np.unique([each.digest.hex() for each in identities], return_index=True, return_inverse=True)
    same = near = np.arange(len(leaders))
    for first, second, bits in copies.close_pairs(signatures([identities[index] for index in leaders])):
        close = bits <= copies.SAME
        same, near = _joined(same, first[close], second[close]), _joined(near, first, second)
    slices = [each.slice for each in identities]
    groups = _joined_by(_joined_by(near[kinds], (each.patient for each in slices)), (each.group for each in slices))
    members = defaultdict(list)
    for group, each in zip(groups.tolist(), slices, strict=True):
        members[group].append(each)
    names: dict[str, int] = {}
    for group, entries in members.items():
        name = next(filter(None, [*(each.group for each in entries), *(each.patient for each in entries)]), None)
        names[name if name and name not in names else entries[0].file] = group
    named = {group: name for name, group in names.items()}
    return Groups(same[kinds], [named[group] for group in groups.tolist()])
