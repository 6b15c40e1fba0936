"""Matches masks to cases by their names."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Sequence

from brainbundles.exams.reading.exam import Exam
from brainbundles.exams.reading.names import parse_name


def _path_backwards(exam: Exam) -> list[str]:
    *folders, name = exam.case.lower().split("/")
    return [part for part, _ in itertools.groupby([parse_name(name).prefix or name, *reversed(folders)])]


def _shared_folders(first: Exam, second: Exam) -> int:
    pairs = zip(_path_backwards(first), _path_backwards(second), strict=False)
    return len(list(itertools.takewhile(lambda pair: pair[0] == pair[1], pairs)))


def _closest(exam: Exam, candidates: Sequence[Exam]) -> list[Exam]:
    best = max((_shared_folders(exam, candidate) for candidate in candidates), default=0)
    return [candidate for candidate in candidates if _shared_folders(exam, candidate) == best]


def pair_masks(masks: list[Exam], cases: list[Exam]) -> list[tuple[Exam, list[Exam]]]:
    """Give each case the masks of the same name. Where names recur, the folders above them decide."""
    namesakes: dict[str, tuple[list[Exam], list[Exam]]] = defaultdict(lambda: ([], []))
    for side, exams in enumerate((masks, cases)):
        for exam in exams:
            namesakes[_path_backwards(exam)[0]][side].append(exam)
    pairs = []
    for exam in cases:
        candidates, rivals = namesakes[_path_backwards(exam)[0]]
        pairs.append((exam, [found for found in _closest(exam, candidates) if _closest(found, rivals) == [exam]]))
    return pairs
