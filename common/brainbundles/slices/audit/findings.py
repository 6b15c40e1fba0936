"""What a set of slices hides: copies, shared patients, conflicting labels and a leaking split."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from brainbundles.core.errors import BundleError
from brainbundles.core.splits import SPLITS
from brainbundles.slices.audit import copies
from brainbundles.slices.audit.groups import Identity, group_slices, identify_all, signatures, with_reference
from brainbundles.slices.classes import conflict
from brainbundles.slices.reading.layouts import Slice, find_slices, with_split_file
from brainbundles.slices.training.splits import split_slices

KINDS = ("exact copy", "near-copy", "similar picture", "same patient or group")


class Leak(NamedTuple):
    """A held-out slice, and its closest tie on a side that the model would see first."""

    slice: Slice
    partner: Slice
    kind: str


@dataclass(frozen=True)
class Audit:
    """The slices that could be read, each naming its group, and a line for each that could not."""

    identities: list[Identity]
    pictures: list[int]
    failures: list[str]

    @classmethod
    def of(cls, dataset_dir: Path, split_file: Path | None, reference: Path | None) -> Audit:
        found = find_slices(dataset_dir, labelled=True)
        if split_file is not None:
            listed = {each.file: each for each in with_split_file(found, split_file, dataset_dir)}
            found = [listed.get(each.file, replace(each, split=None)) for each in found]
        identities, failures = identify_all(found, "Reading")
        if not identities:
            raise BundleError(f"{dataset_dir}: none of its {len(found)} slices can be read. The reasons are above.")
        identities = with_reference(identities, reference)
        groups = group_slices(identities)
        named = [
            replace(each, slice=replace(each.slice, group=name))
            for each, name in zip(identities, groups.names, strict=True)
        ]
        return cls(named, groups.pictures.tolist(), failures)

    @cached_property
    def slices(self) -> list[Slice]:
        return [each.slice for each in self.identities]

    @cached_property
    def conflicts(self) -> list[list[Slice]]:
        """The copies of each picture whose labels cannot all be true."""
        labelled = defaultdict(list)
        for picture, entry in zip(self.pictures, self.slices, strict=True):
            if entry.label:
                labelled[picture].append(entry)
        return [entries for entries in labelled.values() if conflict(each.label or "" for each in entries)]

    @cached_property
    def leaks(self) -> list[Leak]:
        """Validation slices tied to training, and test slices tied to either."""
        return [
            leak
            for position, split in enumerate(SPLITS)
            for leak in _leaks(
                [each for each in self.identities if each.slice.split == split],
                [each for each in self.identities if each.slice.split in SPLITS[:position]],
            )
        ]

    def leak_free(self, val_fraction: float, test_fraction: float, seed: int) -> list[Slice]:
        return split_slices(self.slices, val_fraction=val_fraction, test_fraction=test_fraction, seed=seed)

    @cached_property
    def counts(self) -> dict[str, int]:
        return {
            "files": len(self.slices),
            "distinct_files": len({each.digest for each in self.identities}),
            "pictures": len(set(self.pictures)),
            "groups": len({each.group for each in self.slices}),
            "files_with_patient": sum(bool(each.patient) for each in self.slices),
            "conflicts": len(self.conflicts),
            "held_out": sum(each.split in SPLITS[1:] for each in self.slices),
            "leaked": len(self.leaks),
            "failed": len(self.failures),
        }

    @property
    def statements(self) -> list[str]:
        counts = self.counts
        lines = [
            "{files} files hold {pictures} different pictures, in {groups} groups.".format_map(counts),
            f"{counts['files'] - counts['distinct_files']} files are exact copies of another, "
            f"and {counts['distinct_files'] - counts['pictures']} more are near-copies.",
            "{conflicts} pictures have conflicting labels.".format_map(counts),
        ]
        for split in SPLITS[1:]:
            if size := sum(each.split == split for each in self.slices):
                kinds = [leak.kind for leak in self.leaks if leak.slice.split == split]
                detail = ", ".join(f"{kind}: {kinds.count(kind)}" for kind in KINDS if kind in kinds)
                share = f"{len(kinds)} of {size} {split} files ({len(kinds) / size:.0%}) leak"
                lines.append(f"{share} ({detail})." if kinds else f"{share}.")
        if not counts["held_out"]:
            lines.append("No split was given, so no leak was measured.")
        if unknown := counts["files"] - counts["files_with_patient"]:
            lines.append(
                f"Patients are unknown for {unknown} files, so one patient's other slices may lie in other groups. "
                "--reference recovers those that come from Figshare."
            )
        return [*lines, *(["{failed} files could not be read.".format_map(counts)] if self.failures else [])]

    def __str__(self) -> str:
        return "\n".join(self.statements)


def _leaks(held_out: Sequence[Identity], seen: Sequence[Identity]) -> list[Leak]:
    by_digest, by_group = {each.digest: each for each in seen}, {each.slice.group: each for each in seen}
    matches = copies.nearest(signatures(held_out), signatures(seen)[:, 0])
    leaks = []
    for index, each in enumerate(held_out):
        if each.digest in by_digest:
            leaks.append(Leak(each.slice, by_digest[each.digest].slice, KINDS[0]))
        elif index in matches and seen[matches[index][0]].slice.group == each.slice.group:
            partner, bits = matches[index]
            leaks.append(Leak(each.slice, seen[partner].slice, KINDS[1 if bits <= copies.SAME else 2]))
        elif each.slice.group in by_group:
            leaks.append(Leak(each.slice, by_group[each.slice.group].slice, KINDS[3]))
    return leaks
