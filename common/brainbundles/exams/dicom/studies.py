"""Makes an exam of each visit in a heap of DICOM files."""

from __future__ import annotations

import itertools
import os
from collections import Counter
from collections.abc import Collection, Sequence
from pathlib import Path

from brainbundles.core.inputs.dicom_files import DicomFile, case_name
from brainbundles.engines.case import Doubt
from brainbundles.exams.dicom.visits import Study, body_part_elsewhere, read_studies, same_visits
from brainbundles.exams.reading.exam import Exam
from brainbundles.exams.reading.source import Source

# Studies that begin further apart than this may lie on either side of an operation.
MAX_VISIT_HOURS = 3
_MODALITIES = {"CT": "a CT scan", "PT": "a PET scan", "US": "an ultrasound scan", "CR": "an X-ray", "DX": "an X-ray"}


def _folder(studies: Sequence[Study], root: Path) -> Path:
    folder = Path(os.path.commonpath([folder for study in studies for folder in study.folders]))
    return root if folder == root.parent else folder  # the input is one file


def _joining_doubts(studies: Sequence[Study], folder: Path) -> list[Doubt]:
    studies = [study for study in studies if study.anatomy]
    clocks = [study.visit.clock for study in studies if study.visit.clock]
    spaces = {stack.tags.space or study for study in studies for stack in study.anatomy}
    if len(studies) < 2 or len(spaces) == 1:
        return []
    hours = (max(clocks) - min(clocks)) / 3600 if clocks else 0
    if studies[0].visit.date and hours <= MAX_VISIT_HOURS:
        return []
    cause = f"lie {hours:.0f} hours apart" if studies[0].visit.date else "have no date"
    message = f"{folder}: its scans come from {len(studies)} studies of one patient, which {cause}."
    return [Doubt("review", f"{message} Check that they are one visit.")]


def _exam(studies: Sequence[Study], folder: Path) -> Exam:
    exam = Exam("", folder, doubts=_joining_doubts(studies, folder), date=studies[0].visit.date)
    stacks = {stack: clues for study in studies for stack, clues in study.stacks.items()}
    if not (scans := [stack for stack in stacks if stack.tags.modality == "MR"]):
        kind = _MODALITIES.get(next(iter(stacks)).tags.modality, "an image of another kind")
        exam.problems.append(f"{folder}: {kind}, not MRI. Give a brain MRI.")
    elif all(map(body_part_elsewhere, scans)):
        part = body_part_elsewhere(scans[0])
        exam.problems.append(f"{folder}: not a brain scan, since its body part is {part}. Give a brain MRI.")
    for stack, clues in stacks.items():
        exam.add(Source(stack.path, series=stack), clues)
    return exam


def _numbered(names: Sequence[str], taken: Collection[str]) -> list[str]:
    """Number the names that are shared or `taken`."""
    shared, used, numbered = Counter(name.lower() for name in (*names, *taken)), set(map(str.lower, taken)), []
    for name in names:
        options = [name] if shared[name.lower()] == 1 else (f"{name}/study_{number}" for number in itertools.count(1))
        numbered.append(next(option for option in options if option.lower() not in used))
        used.add(numbered[-1].lower())
    return numbered


def dicom_exams(files: Sequence[DicomFile], root: Path, taken: Collection[str]) -> list[Exam]:
    """Name each visit after its folder, never its patient. Those that share one, or a `taken` name, are numbered."""
    studies, damaged = read_studies(files)
    visits = same_visits(studies)
    # A study that holds all of its visit's anatomy has the name that it would have without the joining of others.
    own = dict(
        zip(studies, _numbered([case_name(_folder([each], root), root) for each in studies], taken), strict=True)
    )
    exams = []
    for visit in visits:
        main = [study for study in visit if study.anatomy] or visit
        exams.append(exam := _exam(visit, _folder(main, root)))
        exam.case = own[main[0]] if len(main) == 1 else ""
    folders = [set().union(*(study.folders for study in visit)) for visit in visits]
    for path, problem in damaged.items():
        if len(owners := [exam for exam, each in zip(exams, folders, strict=False) if path.parent in each]) == 1:
            owners[0].problems.append(problem)
        else:  # it could be anyone's, and the others are still done
            exams.append(Exam("", path, problems=[problem]))
    rest = [exam for exam in exams if not exam.case]
    names = _numbered([case_name(exam.source, root) for exam in rest], [*taken, *(exam.case for exam in exams)])
    for exam, name in zip(rest, names, strict=True):
        exam.case = name
    people = [visit[0].visit.person for visit in visits]
    counts, first_visits = Counter(filter(any, people)), dict[tuple[str, str], str]()
    for exam, person in zip(exams, people, strict=False):
        exam.patient = first_visits.setdefault(person, exam.case) if counts[person] > 1 else None
    return exams
