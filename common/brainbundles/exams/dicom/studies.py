"""Makes an exam of each study in a heap of DICOM files."""

from __future__ import annotations

import os
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from brainbundles.core.inputs.dicom_files import DicomFile, case_name
from brainbundles.exams.dicom.sequences import is_derived, recognise
from brainbundles.exams.dicom.series import DAMAGE, Series, keep_values_out_of_logs, read_dataset, read_frames
from brainbundles.exams.reading.exam import Exam, Source

_ELSEWHERE = re.compile(
    "SPINE|ABDOM|PELVI|CHEST|BREAST|HEART|LIVER|KIDNEY|PROSTATE|KNEE|HIP|SHOULDER|ANKLE|FOOT|HAND|WRIST|ELBOW|LEG|EXTREM"
)


@dataclass
class _Study:
    """`person` holds the patient's ID and name, which only ever serve to compare studies."""

    date: str
    person: tuple[str, str]
    series: dict[str, list[Series]] = field(default_factory=lambda: defaultdict(list))

    @property
    def stacks(self) -> list[Series]:
        stacks = [stack for stacks in self.series.values() for stack in stacks]
        return sorted(stacks, key=lambda stack: (stack.tags.number.zfill(12), stack.tags.series, stack.tags.echo))

    @cached_property
    def folders(self) -> set[Path]:
        return {frame.file.path.parent for stack in self.stacks for frame in stack.frames}


def _read_studies(files: Sequence[DicomFile]) -> tuple[list[_Study], list[Path]]:
    """Return the studies, oldest first, and the files whose headers cannot be read."""
    keep_values_out_of_logs()
    studies: dict[tuple[str, str], _Study] = {}
    damaged = []
    for file in files:
        try:
            dataset = read_dataset(file)
            person = str(dataset.get("PatientID") or ""), str(dataset.get("PatientName") or "")
            for tags, frame in read_frames(file, dataset):
                study = studies.setdefault((tags.study, person[0]), _Study(str(dataset.get("StudyDate")), person))
                stacks = study.series[tags.series]
                if not (stack := next((each for each in stacks if each.takes(tags, frame)), None)):
                    stacks.append(stack := Series(tags))
                stack.frames.append(frame)
        except DAMAGE:
            damaged.append(file.path)
    return [studies[key] for key in sorted(studies, key=lambda key: (studies[key].date, key))], damaged


def _exam(study: _Study, folder: Path) -> Exam:
    exam, stacks = Exam("", folder), study.stacks
    if not (scans := [stack for stack in stacks if stack.tags.modality == "MR"]):
        exam.problems.append(f"{folder}: a {stacks[0].tags.modality} scan, not MRI. Give a brain MRI.")
    elif not (scans := [stack for stack in scans if not _ELSEWHERE.search(stack.tags.body_part)]):
        part = next(filter(None, (_ELSEWHERE.search(stack.tags.body_part) for stack in stacks)))
        exam.problems.append(f"{folder}: not a brain scan, since its body part is {part.string}. Give a brain MRI.")
    sequences = {stack: recognise(stack) for stack in scans}
    originals = {sequence for stack, sequence in sequences.items() if not is_derived(stack)}
    for stack, sequence in sequences.items():
        usable = sequence and not (is_derived(stack) and sequence in originals)
        (exam.images.setdefault(sequence or "", []) if usable else exam.spare).append(Source(stack.path, series=stack))
    return exam


def dicom_exams(files: Sequence[DicomFile], root: Path, taken: Collection[str]) -> list[Exam]:
    """Name each study after its folder, never its patient. Those that share one, or a `taken` name, are numbered."""
    studies, damaged = _read_studies(files)
    exams = [_exam(study, root if not files[0].member and root.is_file() else _folder(study)) for study in studies]
    for path in damaged:
        problem = f"{path}: its DICOM header is truncated or damaged. Export it again, or remove it."
        owners = [exam for exam, study in zip(exams, studies, strict=True) if path.parent in study.folders]
        if len(owners) == 1:
            owners[0].problems.append(problem)
        else:  # it could be anyone's, and the others are still done
            exams.append(Exam("", path, problems=[problem]))
    names = [case_name(exam.source, root) for exam in exams]
    shared, numbers = Counter(name.lower() for name in (*names, *taken)), Counter[str]()
    for exam, name in zip(exams, names, strict=True):
        numbers[name.lower()] += 1
        exam.case = name if shared[name.lower()] == 1 else f"{name}/study_{numbers[name.lower()]}"
    first_visits: dict[tuple[str, str], str] = {}
    visits = Counter(study.person for study in studies if any(study.person))
    for exam, study in zip(exams, studies, strict=False):
        exam.patient = first_visits.setdefault(study.person, exam.case) if visits[study.person] > 1 else None
    return exams


def _folder(study: _Study) -> Path:
    return Path(os.path.commonpath(list(study.folders)))
