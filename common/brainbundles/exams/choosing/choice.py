"""Takes the best of an exam's candidates for each sequence."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from brainbundles.core.errors import BundleError
from brainbundles.engines.case import Doubt
from brainbundles.exams.choosing.clues import Clues
from brainbundles.exams.choosing.contrast import enhanced_chances
from brainbundles.exams.choosing.descriptions import STATED
from brainbundles.exams.choosing.enhancement import enhancement
from brainbundles.exams.grid import Grid
from brainbundles.exams.reading.source import Shelf, Source
from brainbundles.exams.task import sequence_title

# A brain's height, length and width. A scan that spans less cannot hold all of it.
BRAIN_MM = (125, 165, 135)
THICK_MM = 2.5
# Two scans whose merits lie this close are equally good.
TIE = 0.03
# A scan is surely plain or enhanced with this chance.
SURE = 0.9
MAX_WEIGHED = 12
BROKEN = -1000.0


class Candidate(NamedTuple):
    """`merits` holds what speaks for a scan, under the words for one that has less of it."""

    source: Source
    clues: Clues
    merits: dict[str, float]

    @property
    def merit(self) -> float:
        return sum(self.merits.values())


class Choice(NamedTuple):
    images: dict[str, Source]
    spare: list[Source]
    doubts: list[Doubt]


def _merits(grid: Grid, clues: Clues) -> dict[str, float]:
    spacing = np.array(grid.standard.spacing)
    covered = np.minimum(spacing * grid.standard.shape / BRAIN_MM, 1).prod()
    stacked_upwards = np.abs(grid.affine[:3, 2]).argmax() == 2
    fine, middle, coarse = np.log(np.sort(spacing).clip(0.9))
    return {
        "it covers less of the head": 8 * np.log(covered),
        "its voxels are coarser": -coarse - (fine + middle) / 2,
        # A thin scan can be seen in any plane. Thick slices are those along the coarsest axis, however they are stored.
        "it is not axial": -0.55 * (spacing.max() > max(THICK_MM, 1.2 * spacing[0])) - 0.05 * (not stacked_upwards),
        "it is derived from another": -2.0 * clues.derived,
        "its kind of sequence suits less": clues.merit,
    }


def _candidate(source: Source, clues: Clues, shelf: Shelf) -> Candidate:
    try:
        grid = source.series.grid() if source.series else shelf.read(source).grid
    except BundleError:
        return Candidate(source, clues, {"it is incomplete or damaged": BROKEN})
    return Candidate(source, clues, _merits(grid, clues))


def _ranked(scans: Sequence[tuple[Source, Clues]], shelf: Shelf) -> list[Candidate]:
    """Of equals the last comes first, since a scan is repeated when the patient has moved."""
    if len(scans) == 1:
        return [Candidate(*scans[0], {})]
    candidates = [_candidate(source, clues, shelf) for source, clues in reversed(scans)]
    return sorted(candidates, key=lambda each: -round(each.merit, 2))


def _shortcoming(other: Candidate, best: Candidate) -> str:
    if best.merit - other.merit < TIE:
        return "it is no better"
    return max(other.merits, key=lambda name: best.merits.get(name, 0) - other.merits[name])


def _enhancement(source: Source, shelf: Shelf) -> float | None:
    try:
        return enhancement(shelf.read(source))
    except BundleError:  # reported if the scan is taken
        return None


def _by_contrast(
    scans: Sequence[Candidate], given: Mapping[str, Source], shelf: Shelf
) -> dict[str, list[tuple[Candidate, float]]]:
    """Divide T1-weighted scans into T1 and T1c, each with its chance of being that. The `given` ones are known."""
    known = [(given[name], odds) for name, odds in (("t1", -STATED), ("t1c", STATED)) if name in given]
    weighed = scans[:MAX_WEIGHED]
    if all(abs(scan.clues.contrast) >= STATED for scan in scans):
        weighed, chances = scans, [float(scan.clues.contrast > 0) for scan in scans]
    else:
        clues = [*(scan.clues for scan in weighed), *(Clues("t1", 2 * odds) for _, odds in known)]
        sources = [*(scan.source for scan in weighed), *(source for source, _ in known)]
        chances = enhanced_chances(clues, [_enhancement(source, shelf) for source in sources]).tolist()
    divided: dict[str, list[tuple[Candidate, float]]] = {"t1": [], "t1c": []}
    for scan, chance in zip(scans, [*chances[: len(weighed)], *[0.5] * len(scans)], strict=False):
        divided["t1c" if chance > 0.5 else "t1"].append((scan, max(chance, 1 - chance)))
    # A scan that is surely of its kind beats one that is somewhat finer.
    return {
        name: sorted(each, key=lambda entry: -round(entry[0].merit, 2) + 2.5 * (entry[1] < SURE))
        for name, each in divided.items()
    }


def _doubts(sequence: str, ranked: Sequence[tuple[Candidate, float]]) -> list[str]:
    (best, chance), title = ranked[0], sequence_title(sequence)
    doubts = []
    if chance < SURE:
        doubts.append("its name, its tags and its voxels leave open whether contrast was given")
    if best.clues.guessed:
        doubts.append(f"its name does not say that it is a {title}, and its tags do not prove it")
    for other, other_chance in ranked[1:]:
        one_acquisition = best.clues.clock and best.clues.clock == other.clues.clock
        if abs(best.merit - other.merit) < TIE and other_chance >= SURE and not one_acquisition:
            doubts.append(f"{other.source.title} is as good")
        elif not best.source.clues and not other.source.clues:  # plain names do not show that both are of one visit
            doubts.append(f"{other.source.title} has that name too")
    return doubts


def choose_scans(
    images: Mapping[str, Sequence[Source]], spare: Sequence[Source], left_out: Sequence[str], at: Path, shelf: Shelf
) -> Choice:
    """Decide among all the scans that have clues, and among several that are named for one sequence."""
    given = {name: each[0] for name, each in images.items() if len(each) == 1 and not each[0].clues}
    groups: dict[str, list[tuple[Source, Clues]]] = {}
    for name, source in [(key, each) for key, sources in {**images, "": spare}.items() for each in sources]:
        if source.clues or (name and name not in given):
            clues = source.clues or Clues(*(("t1", STATED) if name == "t1c" else (name, -STATED)))
            groups.setdefault(clues.weighting, []).append((source, clues))
    ranks: dict[str, list[tuple[Candidate, float]]] = {}
    for weighting, scans in groups.items():
        ranked = _ranked(sorted(scans, key=lambda scan: scan[1].number or 0), shelf)
        ranks |= (
            _by_contrast(ranked, given, shelf) if weighting == "t1" else {weighting: [(each, 1) for each in ranked]}
        )
    choice = Choice(given, [source for source in spare if not source.clues], [])
    for sequence, ranking in ranks.items():
        title, others = sequence_title(sequence), [each for each, _ in ranking]
        if sequence in given or sequence in left_out or not ranking:
            reasons = ["not asked for"] * len(others)
        else:
            best, *others = others
            choice.images[sequence] = best.source._replace(clues=None)
            reasons = [
                _shortcoming(each, best) if each.merit < best.merit + TIE else "less surely so" for each in others
            ]
            if doubts := _doubts(sequence, ranking):
                message = f"{at}: {best.source.title} was taken as the {title}, but {' and '.join(doubts)}."
                remedy = f"Check it in the report, or name the {title} with --{sequence} or in a --choices_file."
                choice.doubts.append(Doubt("review", f"{message} {remedy}"))
        for each, reason in zip(others, reasons, strict=True):
            choice.spare.append(each.source._replace(clues=None, reason=f"another {title}: {reason}"))
    return choice
