"""Matches lesions from one visit to another, through splits and merges."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

from brainbundles.core.types import Floats
from brainbundles.exams.metrics.lesion_sizes import WHOLE, Part
from brainbundles.follow.visit import ENHANCING, Anatomy

# Lesions this near are one. It allows for thick slices, and for a brain that shifts as its oedema changes.
REACH_MM = 5.0
# What is smaller, a ball of under 5 mm, is not called a new lesion.
MIN_NEW_ML = 0.05


class Match(NamedTuple):
    """A later `lesion`, or None where an earlier one has vanished, and the `earlier` ones. All count from 1."""

    lesion: int | None
    earlier: tuple[int, ...]
    event: str


class Change(NamedTuple):
    """`foci` are the new enhancing parts of lesions that are not themselves new."""

    matches: list[Match]
    foci: list[Part]

    @property
    def new(self) -> int:
        return sum(match.event == "new" for match in self.matches) + len(self.foci)


def _cloud(visit: Anatomy, parts: Sequence[Part]) -> tuple[Floats, NDArray[np.intp]]:
    """Return every voxel's place, and the number of its part."""
    voxels = [part.voxels for part in parts]
    numbers = np.repeat(np.arange(1, len(parts) + 1), list(map(len, voxels)))
    return visit.points(np.concatenate([np.empty((0, 3), np.intp), *voxels])), numbers


def _nearest(points: Floats, others: Floats, reach: float) -> NDArray[np.intp]:
    """Return the index of the nearest of `others` to each point, or their count where none is within `reach`."""
    return KDTree(others, balanced_tree=False, compact_nodes=False).query(points, distance_upper_bound=reach)[1]


def _links(earlier: Anatomy, later: Anatomy, reach: float) -> set[tuple[int, int]]:
    """Link lesions that overlap. One that overlaps none is linked to any that is within `reach`."""
    clouds = [_cloud(visit, visit.parts[WHOLE]) for visit in (earlier, later)]
    voxel = max(float(np.linalg.norm(visit.grid.spacing)) for visit in (earlier, later)) / 2
    links = set()
    for order in (1, -1):
        (points, numbers), (others, their_numbers) = clouds[::order]
        found = np.append(their_numbers, 0)[_nearest(points, others, voxel)]
        alone = ~np.isin(numbers, numbers[found > 0])
        found[alone] = np.append(their_numbers, 0)[_nearest(points[alone], others, reach)]
        links |= {pair[::order] for pair in zip(numbers[found > 0].tolist(), found[found > 0].tolist(), strict=True)}
    return links


def _matches(earlier: Anatomy, later: Anatomy, links: set[tuple[int, int]]) -> Iterator[Match]:
    for number, part in enumerate(later.parts[WHOLE], start=1):
        sources = tuple(sorted(old for old, new in links if new == number))
        split = any(old in sources and new != number for old, new in links)
        event = "merged" if len(sources) > 1 else "split" if split else "matched"
        yield Match(number, sources, event if sources else "new" if later.ml(part) >= MIN_NEW_ML else "speck")
    gone = set(range(1, len(earlier.lesions) + 1)) - {old for old, _ in links}
    yield from (Match(None, (number,), "vanished") for number in sorted(gone))


def _new_foci(earlier: Anatomy, later: Anatomy, new: Sequence[Part], reach: float) -> list[Part]:
    if ENHANCING not in earlier.parts or ENHANCING not in later.parts:
        return []
    before = earlier.points(np.argwhere(earlier.inside(ENHANCING)))
    tree, counted = KDTree(before, balanced_tree=False), np.zeros(later.labels.shape, bool)
    for part in new:
        counted[part.box] |= part.inside
    return [
        part
        for part in later.parts[ENHANCING]
        if later.ml(part) >= MIN_NEW_ML
        and not counted[part.box][part.inside].any()
        and np.isinf(tree.query(later.points(part.voxels), distance_upper_bound=reach)[0]).all()
    ]


def compare_lesions(earlier: Anatomy, later: Anatomy) -> Change:
    reach = max(REACH_MM, *earlier.grid.spacing, *later.grid.spacing)
    matches = list(_matches(earlier, later, _links(earlier, later, reach)))
    new = [part for part, match in zip(later.parts[WHOLE], matches, strict=False) if match.event == "new"]
    return Change(matches, _new_foci(earlier, later, new, reach))


def unseen(visit: Anatomy, other: Anatomy) -> bool:
    """Whether over a tenth of any lesion of `visit` lies beyond the edge of the `other` visit's scan."""
    return any(other.covers(visit.points(part.voxels)).mean() < 0.9 for part in visit.parts[WHOLE])
