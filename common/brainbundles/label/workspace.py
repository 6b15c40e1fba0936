"""The exams being labelled, and the folder beside them that takes all that is saved."""

from __future__ import annotations

import re
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from brainbundles.core.errors import BundleError
from brainbundles.core.files import write_bytes
from brainbundles.core.inputs.tree import is_picture, walk
from brainbundles.core.splits import Assignment, declared_split, write_split
from brainbundles.exams.grid import Grid
from brainbundles.exams.reading.exam import Exam, Source
from brainbundles.exams.reading.layouts import find_exams
from brainbundles.exams.reading.masks import MaskFile, write_mask
from brainbundles.exams.reading.names import described_sequence
from brainbundles.exams.reading.volumes import read_volume, write_volume
from brainbundles.exams.task import SEQUENCES
from brainbundles.exams.training.datasets import visits
from brainbundles.label.segments import read_label


def lone_scan(path: Path, name: str, sequence: str | None = None) -> Exam:
    """Return an exam of one volume, whose `name` says which sequence it is unless that is given."""
    if (sequence := sequence or described_sequence(name)) not in SEQUENCES:
        problem = (
            f"{name}: its name gives no sequence. "
            f"Put one of {', '.join(SEQUENCES)} in the volume's name, or choose the model's option 'sequence'."
        )
        return Exam(name, Path(name), spare=[Source(path)], problems=[problem])
    return Exam(name, Path(name), {sequence: [Source(path)]})


def _chosen(exam: Exam, choices: Mapping[str, object]) -> Exam:
    try:
        return exam.choose(choices)
    except BundleError as error:
        return replace(exam, problems=list(error.args))


def version_number(label: Path) -> int:
    return int(label.name.removeprefix("seg-").removesuffix(".nii.gz"))


class Workspace:
    """`studies` is only ever read. A request reaches a file through its case's name, never through a path."""

    def __init__(self, studies: Path, folder: Path, choices: Mapping[str, object]) -> None:
        self.studies, self.folder = studies, folder
        self.labels, self.uploads, self.runs = folder / "labels", folder / "uploads", folder / "runs"
        try:
            self.exams = {exam.case: _chosen(exam, choices) for exam in find_exams(studies)}
        except BundleError:
            if not self.pictures:
                raise
            self.exams = {}
        self.own = set(self.exams)
        for path in sorted(self.uploads.glob("*.nii.gz")):
            self.exams.setdefault(case := path.name.removesuffix(".nii.gz"), lone_scan(path, case))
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

    def view(self, case: str, sequence: str | None = None) -> tuple[Any, Grid]:
        """Return the voxels of `sequence` if it lies on the mask's grid, and else those of the scan that sets it."""
        if (exam := self.exam(case)).problems and case not in self.own:
            volume = read_volume(exam.spare[0].path)
            return volume.array, Grid(volume.grid.shape, volume.grid.affine)
        scans = exam.read(allow_missing=True, any_grid=True)
        shown = sequence if sequence in scans.images.keys() - scans.grids.keys() else exam.reference
        return scans.grid.from_standard(scans.images[shown]), Grid(scans.grid.shape, scans.grid.affine)

    def save(self, case: str, label: Path, segments: Sequence[Mapping[str, Any]] | None) -> None:
        mask, earlier = read_label(label, segments, self.view(case)[1]), self.versions(case)
        number = version_number(earlier[-1]) + 1 if earlier else 1
        write_mask(self.labels / case / f"seg-{number:04d}.nii.gz", mask)
        self.labelled.add(case)

    def add(self, name: str, path: Path) -> str:
        if not re.fullmatch(r"\w[^/\\\x00-\x1f]{0,150}", name):
            raise BundleError(f"{name!r} cannot name a case. Start it with a letter or a digit, and use no slash.")
        volume = read_volume(path)
        if name.lower() in map(str.lower, self.exams):
            known, grid = self.view(name) if name in self.exams else (None, volume.grid)
            if name in self.own or not (grid.matches(volume.grid) and (known == volume.array).all()):  # type: ignore[union-attr]
                raise BundleError(f"there is already a case {name!r}. Give the volume another name.")
        write_volume(stored := self.uploads / f"{name}.nii.gz", volume.array, volume.grid)
        self.exams[name] = lone_scan(stored, name)
        return name

    def trainable(self) -> list[str]:
        """Return the cases whose latest label has compartments."""
        cases = (case for case in sorted(self.labelled) if not self.exams[case].problems)
        found = [case for case in cases if not MaskFile(self.versions(case)[-1]).read().scheme.whole_tumour_only]
        if not found:
            raise BundleError("there is nothing to train on. Save a label with the tumour's compartments first.")
        return found

    def write_dataset(self, folder: Path) -> int:
        """Copy the labelled exams and their latest labels into `folder`, with a `split.csv`. Count their patients."""
        cases = self.trainable()
        shutil.rmtree(folder, ignore_errors=True)
        for case in cases:
            scans = self.exams[case].read(allow_missing=True, any_grid=True)
            for sequence, scan in scans.images.items():
                write_volume(folder / case / f"{sequence}.nii.gz", scan, scans.grids.get(sequence, scans.grid.standard))
            write_bytes(folder / case / "seg.nii.gz", self.versions(case)[-1].read_bytes())
        patients = {case: row.patient for case, row in declared_split(cases, None, visits(self.exams)).items()}
        write_split(folder / "split.csv", {case: Assignment(patient, "train") for case, patient in patients.items()})
        return len(set(patients.values()))
