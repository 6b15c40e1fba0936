"""The exams being labelled, and the folder beside them that takes all that is saved."""

from __future__ import annotations

import itertools
import re
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np

from brainbundles.core.errors import BundleError
from brainbundles.core.files import read_json, write_bytes, write_json, writing
from brainbundles.core.inputs.tree import is_picture, walk
from brainbundles.core.outputs import ledger
from brainbundles.core.splits import Assignment, declared_split, write_split
from brainbundles.core.types import Voxels
from brainbundles.exams.grid import Grid
from brainbundles.exams.reading.exam import Exam, Source
from brainbundles.exams.reading.layouts import find_exams
from brainbundles.exams.reading.masks import write_mask
from brainbundles.exams.reading.names import described_sequence
from brainbundles.exams.reading.volumes import Volume, read_volume, write_volume
from brainbundles.exams.task import SEQUENCES, Task, column_name
from brainbundles.exams.training.datasets import visits
from brainbundles.label.segments import read_label

LABELS, UPLOADS, RUNS, DATASET = "labels", "uploads", "runs", "dataset"


def named_sequence(name: str, task: Task) -> str | None:
    """Return the sequence that a volume's name gives: one of the task's own, or one of the usual four."""
    own = (each for each in task.sequences if each not in SEQUENCES and f"_{each}_" in f"_{column_name(name)}_")
    return next(own, None) or described_sequence(name)


def lone_scan(path: Path, name: str, task: Task, sequence: str | None = None) -> Exam:
    """Return an exam of one volume, whose `name` says which sequence it is unless that is given."""
    sequence = sequence or named_sequence(name, task)
    if sequence is None and len(task.sequences) == 1:
        (sequence,) = task.sequences
    if sequence is None:
        # Renaming would not help, since Slicer uploads a volume only once.
        problem = (
            f"{name}: its name gives no sequence. Under Options, set the model's 'sequence' to the one of "
            f"{', '.join(task.sequences)} that it is, and run again."
        )
        return Exam(name, Path(name), spare=[Source(path)], problems=[problem], task=task)
    return Exam(name, Path(name), {sequence: [Source(path)]}).for_task(task)


def _chosen(exam: Exam, choices: Mapping[str, object], task: Task) -> Exam:
    try:
        return exam.choose(choices).for_task(task)
    except BundleError as error:
        return replace(exam, problems=list(error.args))


def version_number(label: Path) -> int:
    return int(label.name.removeprefix("seg-").removesuffix(".nii.gz"))


class Workspace:
    """`studies` is only ever read. A request reaches a file through its case's name, never through a path.

    `own` holds the cases in the studies, and `given` the name under which each of the others was uploaded.
    """

    def __init__(self, studies: Path, folder: Path, choices: Mapping[str, object], task: Task) -> None:
        self.studies, self.folder, self.task = studies, folder, task
        self.labels, self.uploads, self.runs = folder / LABELS, folder / UPLOADS, folder / RUNS
        for written in (self.labels, self.uploads, self.runs, folder / ledger.PRIVATE):
            if studies.resolve().is_relative_to(written.resolve()):
                raise BundleError(
                    f"{studies}: lies in {written}, which the server writes. Choose another --output_dir."
                )
        try:
            found = find_exams(studies, sequences=task.sequences)
            self.exams = {exam.case: _chosen(exam, choices, task) for exam in found}
        except BundleError:
            if not self.pictures:
                raise
            self.exams = {}
        self.own, self.given = set(self.exams), dict[str, str]()
        for path in sorted(self.uploads.glob("[!.]*.nii.gz")):
            if (case := path.name.removesuffix(".nii.gz")) in self.own:
                raise BundleError(
                    f"{path}: the studies have a case of this name too, so labels would mix. Rename that."
                )
            self._open_upload(case)
        self.labelled = {case for case in self.exams if self.versions(case)}

    @cached_property
    def pictures(self) -> dict[str, Path]:
        files = (file for _, files in walk(self.studies, is_picture) for file in files)
        return {file.relative_to(self.studies).as_posix(): file for file in files}

    def exam(self, case: str) -> Exam:
        if case not in self.exams:
            raise BundleError(f"there is no case {case!r} in the studies. Take a name from /datastore/?output=all.")
        return self.exams[case]

    def versions(self, case: str) -> list[Path]:
        """Return a case's saved labels, oldest first."""
        return sorted((self.labels / self.exam(case).case).glob("seg-[0-9][0-9][0-9][0-9].nii.gz"))

    def view(self, case: str, sequence: str | None = None) -> tuple[Voxels, Grid]:
        """Return the voxels of `sequence` if it lies on the mask's grid, and else those of the scan that sets it."""
        exam = self.exam(case)
        if case not in self.own:
            volume = read_volume(self._upload(case))
            return volume.array, Grid(volume.grid.shape, volume.grid.affine)
        scans = exam.read(allow_missing=True, any_grid=True)
        shown = sequence if sequence in scans.images.keys() - scans.grids.keys() else exam.reference
        return scans.grid.from_standard(scans.images[shown]), Grid(scans.grid.shape, scans.grid.affine)

    def _guard(self, name: str) -> None:
        with writing(self.folder):
            ledger.guard(self.folder, [name])

    def save(self, case: str, label: Path, segments: Mapping[int, str]) -> None:
        mask, earlier = read_label(label, segments, self.view(case)[1], self.task), self.versions(case)
        number = version_number(earlier[-1]) + 1 if earlier else 1
        self._guard(LABELS)
        write_mask(self.labels / case / f"seg-{number:04d}.nii.gz", mask)
        self.labelled.add(case)

    def _upload(self, case: str, suffix: str = ".nii.gz") -> Path:
        return self.uploads / f"{case}{suffix}"

    def _open_upload(self, case: str) -> None:
        """An upload of version 0.1 has no notes beside it."""
        notes = read_json(path) if (path := self._upload(case, ".json")).exists() else {}
        self.given[case] = notes.get("name", case)
        exam = lone_scan(self._upload(case), self.given[case], self.task, notes.get("sequence"))
        self.exams[case] = replace(exam, case=case)

    def note(self, case: str, sequence: str | None) -> None:
        """Store an upload's name, and the `sequence` that the user has chosen for it, so that its label can train."""
        self._guard(UPLOADS)
        write_json(self._upload(case, ".json"), {"name": self.given[case], "sequence": sequence})
        self._open_upload(case)

    def _holds(self, case: str, volume: Volume) -> bool:
        known = read_volume(self._upload(case))
        same_voxels = np.array_equal(known.grid.to_standard(known.array), volume.grid.to_standard(volume.array))
        return known.grid.matches(volume.grid) and same_voxels

    def add(self, name: str, path: Path) -> str:
        """Store an upload, and return its case. Another volume under a name that is taken becomes another case."""
        if not name.strip() or name[0] in "./\\":
            raise BundleError(f"{name!r} cannot name a case. Do not start it with a dot or a slash.")
        volume = read_volume(path)
        for case in [case for case, given in self.given.items() if given == name]:
            if self._holds(case, volume):
                return case
        stem = re.sub(r"[^\w ()+-]+", "_", name).encode()[:150].decode(errors="ignore").strip()
        taken = {case.partition("/")[0].casefold() for case in self.exams}
        taken |= {each.name.partition(".")[0].casefold() for each in (*self.labels.glob("*"), *self.uploads.glob("*"))}
        names = (stem if number == 1 else f"{stem} ({number})" for number in itertools.count(1))
        case = next(each for each in names if each.casefold() not in taken)
        self._guard(UPLOADS)
        write_volume(self._upload(case), volume.array, volume.grid)
        self.given[case] = name
        self.note(case, None)
        return case

    def trainable(self) -> list[str]:
        if found := [case for case in sorted(self.labelled) if not self.exams[case].problems]:
            return found
        reasons = [problem for case in sorted(self.labelled) for problem in self.exams[case].problems]
        raise BundleError("there is nothing to train on. Save a label first.", *reasons)

    def write_dataset(self) -> tuple[Path, int]:
        """Copy the labelled exams and their latest labels, with a `split.csv`. Return where, and how many patients."""
        cases, folder = self.trainable(), ledger.scratch(self.folder, DATASET)
        ledger.clear_scratch(self.folder, DATASET)
        for case in cases:
            scans = self.exams[case].read(allow_missing=True, any_grid=True)
            for sequence, scan in scans.images.items():
                write_volume(folder / case / f"{sequence}.nii.gz", scan, scans.grids.get(sequence, scans.grid.standard))
            write_bytes(folder / case / "seg.nii.gz", self.versions(case)[-1].read_bytes())
        patients = {case: row.patient for case, row in declared_split(cases, None, visits(self.exams)).items()}
        write_split(folder / "split.csv", {case: Assignment(patient, "train") for case, patient in patients.items()})
        return folder, len(set(patients.values()))
