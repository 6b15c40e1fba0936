"""Sorts DICOM files into stacks and studies, and finds the studies that are one visit."""

from __future__ import annotations

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from brainbundles.core.errors import BundleError
from brainbundles.core.inputs.dicom_datasets import keep_values_out_of_logs
from brainbundles.core.inputs.dicom_files import DicomFile
from brainbundles.exams.choosing.clues import OTHER_TYPES, Clues, recognise
from brainbundles.exams.dicom.series import Series
from brainbundles.exams.dicom.tags import Frame, Tags, Visit, read_frames
from brainbundles.exams.task import SEQUENCES

MIN_SLICES = 8
# Images of one series that differ in one of these are not slices of one volume.
_PARTS = {"W", "WATER", "IP", "IN_PHASE"}.union(*OTHER_TYPES.values())
_ELSEWHERE = re.compile(
    "SPINE|ABDOMEN|PELVIS|CHEST|BREAST|HEART|LIVER|KIDNEY|PROSTATE|KNEE|HIP(?!PO)|SHOULDER|ANKLE|FOOT|HAND|WRIST|ELBOW"
    "|LEG|EXTREMITY"
)
_HEAD = re.compile("BRAIN|HEAD|SKULL|CRANI|NEURO")
_NOBODY = re.compile(r"(?:anon[a-z]*|unknown|none|patient|name|removed|de-?identified|id|x+|0+|[\W_])*+", re.IGNORECASE)


def body_part_elsewhere(stack: Series) -> str | None:
    part = None if _HEAD.search(stack.tags.body_part) else _ELSEWHERE.search(stack.tags.body_part)
    return part[0] if part else None


def _recognised(stack: Series, siblings: Sequence[Series]) -> Clues | str:
    if stack.tags.modality != "MR":
        return "not MRI"
    if body_part_elsewhere(stack):
        return "not of the head"
    if isinstance(clues := recognise(stack.tags.acquisition), str):
        return clues
    if len(stack.frames) < MIN_SLICES:
        return f"only {len(stack.frames)} slice(s)"
    if clues.guessed and len(siblings) > 1:
        return "an unnamed series of several echoes or planes"
    if len({frame.instance for frame in stack.frames}) >= 3 * len({frame.position for frame in stack.frames}) > 3:
        return "a series in time"
    return clues


@dataclass(eq=False)
class Study:
    """`stacks` holds the clues to each stack, or why it is left out."""

    visit: Visit
    stacks: dict[Series, Clues | str]

    @cached_property
    def folders(self) -> set[Path]:
        return {frame.file.path.parent for stack in self.stacks for frame in stack.frames}

    @cached_property
    def anatomy(self) -> dict[Series, Clues]:
        return {stack: clues for stack, clues in self.stacks.items() if isinstance(clues, Clues) and not clues.guessed}

    @property
    def complete(self) -> bool:
        return {clues.sequence for clues in self.anatomy.values()} == set(SEQUENCES)


def _study(slices: Sequence[tuple[Tags, Frame]]) -> Study:
    files = Counter(series for series, _ in {(tags.series, frame.file) for tags, frame in slices})
    frames = Counter(frame.file for _, frame in slices)
    series: dict[tuple[int, str, str, str], dict[Hashable, list[Series]]] = defaultdict(lambda: defaultdict(list))
    for tags, frame in slices:
        scan = tags.acquisition
        # Some anonymisers give each file a series UID of its own, and others give all the same.
        alone = not tags.series or files[tags.series] == frames[frame.file] == 1
        key = (scan.number or 0, "" if alone else tags.series, scan.description, str(frame.file.path.parent) * alone)
        part = scan.echo, scan.image_type[:3], frozenset(_PARTS.intersection(scan.image_type)), tags.shape
        stacks = series[key][part, round(scan.inversion, -2)]
        if not (stack := next((each for each in stacks if each.is_parallel_to(frame)), None)):
            stacks.append(stack := Series(tags))
        stack.frames.append(frame)
    found: dict[Series, Clues | str] = {}
    for key in sorted(series):
        stacks = sorted(itertools.chain(*series[key].values()), key=lambda stack: stack.tags.acquisition.echo)
        found |= {stack: _recognised(stack, stacks) for stack in stacks}
    return Study(slices[0][0].visit, found)


def read_studies(files: Iterable[DicomFile]) -> tuple[list[Study], dict[Path, str]]:
    """Return the studies, oldest first, and the problem with each file whose header cannot be read."""
    keep_values_out_of_logs()
    slices: list[tuple[Tags, Frame]] = []
    damaged = {}
    for file in files:
        try:
            slices += list(read_frames(file))
        except BundleError as error:
            damaged[file.path] = str(error)
        except Exception:  # pydicom raises errors of every kind, which may quote the tags
            damaged[file.path] = (
                f"{file.path}: its DICOM header is truncated or damaged. Export it again, or remove it."
            )
    sizes = Counter(tags.visit.study for tags, _ in slices)
    studies = defaultdict(list)
    for tags, frame in slices:
        study, (patient, _), date, _ = tags.visit
        # Without a UID that it shares with another, a slice belongs with those of its day in its folder.
        shared = study and sizes[study] > 1
        studies[study if shared else f"{date} {frame.file.path.parent}", patient].append((tags, frame))
    order = sorted(studies, key=lambda key: (studies[key][0][0].visit.date, key))
    return [_study(studies[key]) for key in order], damaged


def names_someone(visit: Visit) -> bool:
    return not all(map(_NOBODY.fullmatch, visit.person))


def _repeat_each_other(studies: Sequence[Study]) -> bool:
    """Whether these are rather several visits on one day, or under one made-up date."""
    protocols = [study for study in studies if len(study.anatomy) > 1]
    sequences = Counter(name for study in protocols for name in {clues.sequence for clues in study.anatomy.values()})
    scans = Counter(
        scan
        for study in studies
        for scan in {(clues, stack.tags.acquisition.description) for stack, (clues, *_) in study.anatomy.items()}
    )
    # A T1 is often run twice under one name, before and after the contrast.
    return max(sequences.values(), default=0) > 1 or any(
        count > 1 + (name == "t1") for (name, _), count in scans.items()
    )


def same_visits(studies: Sequence[Study]) -> list[list[Study]]:
    """Group the studies of one patient and day that make an exam only together. The groups keep their order."""
    days = defaultdict(list)
    for study in studies:
        space = next(iter(study.stacks)).tags.space
        someone = "" if names_someone(study.visit) else space or study
        if not any(stack.tags.modality == "MR" and not body_part_elsewhere(stack) for stack in study.stacks):
            someone = study
        days[study.visit.person, study.visit.date, someone].append(study)
    groups = []
    for day in days.values():
        if whole := [study for study in day if study.complete]:
            rest = [study for study in day if not study.anatomy and len(whole) == 1]
            groups += [[study, *rest] for study in whole]
            day = [study for study in day if study not in whole + rest]
        if _repeat_each_other(day):
            parents = defaultdict(list)
            for study in day:
                parents[min(study.folders).parent].append(study)
            for near in parents.values():
                groups += [[study] for study in near] if _repeat_each_other(near) else [near]
        elif day:
            groups.append(day)
    places = {study: place for place, study in enumerate(studies)}
    return sorted(groups, key=lambda group: places[group[0]])
