"""Measure how real protocols, scanners' files and BIDS datasets are read.

    python -m scripts.check_exports protocols protocols.csv EXAMS... [--tags false]
    python -m scripts.check_exports hospitals EXAMS...
    python -m scripts.check_exports scanners REPOSITORY...
    python -m scripts.check_exports bids BIDS_EXAMPLES

`protocols.csv` has a row for each series, with its `study`, `description` and true `sequence`. Each study is written as
DICOM with the voxels of one of the EXAMS. `hospitals` does the same for tests/protocols.txt. A REPOSITORY is a checkout
of one of neurolabusc's dcm_qa sets, with its zips unpacked, and BIDS_EXAMPLES one of bids-standard/bids-examples.
"""

from __future__ import annotations

import itertools
import logging
import re
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import fire
import nibabel as nib
import numpy as np

import brainbundles
from brainbundles.core.tables import read_table
from brainbundles.exams.choosing.clues import Acquisition
from brainbundles.exams.dicom.seg import write_dicom_seg
from brainbundles.exams.reading.exam import Exam
from brainbundles.exams.reading.layouts import find_exams
from brainbundles.exams.reading.masks import Mask
from brainbundles.exams.reading.schemes import task_scheme
from brainbundles.exams.reading.source import Shelf
from brainbundles.exams.reading.volumes import Volume, read_volume
from brainbundles.exams.task import GLIOMA, SEQUENCES
from scripts.reproduce.fit_enhancement import coarser
from tests.dicom import read_back, save_series
from tests.protocols import Series, read_protocols

# In the order of acquisition. Other scans get no times, so that their names alone must keep them out.
TIMES = {
    "t1": Acquisition(echo=12, repetition=500),
    "t2": Acquisition(echo=100, repetition=4000),
    "flair": Acquisition(echo=110, repetition=9000, inversion=2500),
    "other": Acquisition(),
    "t1c": Acquisition(echo=12, repetition=500),
}
THIN = re.compile(r"3d|mp2?rage|space|stealth", re.IGNORECASE)
WHOLE_PROTOCOLS = "acrin"


class Scanner:
    """Writes an exam's scans in any plane and thickness, at half the resolution."""

    def __init__(self, exam: Exam) -> None:
        self.volumes = {name: coarser(read_volume(exam.path(name)), (1, 2, 2)) for name in exam.images}

    def write(self, folder: Path, series: Series) -> None:
        spacing, scan = [2.0, 2.0, 2.0], series.acquisition
        spacing[series.axis] = max(series.thickness, 2)
        volume = coarser(self.volumes.get(series.looks_like, self.volumes["flair"]), tuple(spacing))
        if series.span:
            box, length = [slice(0, side) for side in volume.grid.shape], volume.grid.shape[series.axis]
            count = min(round(series.span / volume.grid.spacing[series.axis]), length)
            box[series.axis] = slice((length - count) // 2, (length + count) // 2)
            volume = Volume(volume.path, volume.array[tuple(box)], volume.grid.cropped(tuple(box)))
        order = [*(each for each in (2, 1, 0) if each != series.axis), series.axis]
        tags = {
            "SeriesDescription": scan.description[:64],
            "ImageType": list(scan.image_type),
            "ScanningSequence": sorted(scan.scanning - {"MP"}),
            "SequenceVariant": sorted(scan.scanning & {"MP"}),
            "EchoTime": scan.echo,
            "RepetitionTime": scan.repetition,
            "InversionTime": scan.inversion,
            "FlipAngle": scan.flip,
            "ContrastBolusAgent": "Gadovist" * scan.agent,
            "SeriesTime": scan.clock and time.strftime("%H%M%S", time.gmtime(scan.clock)),
            "SpecificCharacterSet": "ISO_IR 192",
        }
        save_series(
            folder,
            (volume.array.transpose(order) / volume.array.max() * 4000).clip(0),
            volume.grid.affine[:, [*order, 3]],
            enhanced=True,
            SeriesNumber=scan.number,
            **{keyword: value for keyword, value in tags.items() if value},
        )


def _outcome(protocol: Sequence[Series], scanner: Scanner) -> tuple[str, list[str]]:
    with tempfile.TemporaryDirectory() as folder:
        for series in protocol:
            scanner.write(Path(folder), series)
        (exam,) = find_exams(folder)
        exam.settle(Shelf())
    by_number = {series.acquisition.number: series for series in protocol}
    taken = {name: by_number[one.series.tags.acquisition.number] for name, (one,) in exam.images.items() if one.series}
    notes = [f"{name} is '{one.acquisition.description}'" for name, one in taken.items() if one.serves_as != name]
    missed = [f"no {name}" for name in SEQUENCES if name not in taken and name in {one.serves_as for one in protocol}]
    outcome = "wrong" if notes else "incomplete" if missed else "right"
    doubts = [doubt.message.partition(": ")[2].partition(". Check")[0] for doubt in exam.doubts]
    return f"{outcome}, {'review' if doubts else 'ok'}", notes + missed + doubts


def _count_outcomes(studies: Mapping[str, Sequence[Series]], exams: Sequence[str]) -> None:
    found = [exam for folder in exams for exam in find_exams(folder) if {"t1", "t1c", "flair"} <= exam.images.keys()]
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for start, exam in enumerate(found):
        scanner = Scanner(exam)
        for study, protocol in itertools.islice(studies.items(), start, None, len(found)):
            complete = {series.serves_as for series in protocol} >= set(SEQUENCES)
            group = "whole protocols" if study.startswith(WHOLE_PROTOCOLS) else "complete" if complete else "partial"
            outcome, notes = _outcome(protocol, scanner)
            counts[group][outcome] += 1
            if notes:
                print(f"{study} as {exam.case}: {outcome}: {'; '.join(notes)}", flush=True)
    for group, outcomes in sorted(counts.items()):
        print(f"{group}, {outcomes.total()} studies:", "; ".join(f"{n} {name}" for name, n in outcomes.most_common()))


def _listed(rows: list[dict[str, str]], tags: bool) -> Iterator[Series]:
    """Give each series the plane and the thickness that its description suggests."""
    rows = sorted(rows, key=lambda row: list(TIMES).index(row["sequence"])) if tags else rows
    for number, row in enumerate(rows):
        description, sequence = row["description"], row["sequence"]
        scan = TIMES[sequence]._replace(clock=36060 + 120 * number) if tags else Acquisition()
        axis = 2 if "sag" in description.lower() else 1 if "cor" in description.lower() else 0
        scan = scan._replace(description=description, number=number)
        yield Series(sequence, scan, sequence, axis, 2 if THIN.search(description) else 5, None)


def protocols(table: str, *exams: str, tags: bool | str = True) -> None:
    """With `tags` the series have their times and order, though never an agent. Without, they have names alone."""
    studies = defaultdict(list)
    for row in read_table(Path(table), ("study", "description", "sequence")).values():
        studies[row["study"]].append(row)
    _count_outcomes({study: list(_listed(rows, str(tags).lower() == "true")) for study, rows in studies.items()}, exams)


def hospitals(*exams: str) -> None:
    _count_outcomes(read_protocols(), exams)


def scanners(*repositories: str) -> None:
    """List each row, and write a SEG of the brightest voxels on every series that could be taken."""
    for repository in repositories:
        with tempfile.TemporaryDirectory() as name:
            scratch, folder = Path(name), Path(repository, "In")
            for row in brainbundles.predict(folder, "sasnet", scratch / "out", allow_missing=True):
                taken = ", ".join(str(row[sequence]) for sequence in SEQUENCES if row[sequence])
                print(f"{Path(repository).name}/{row['case']}: {row['status']}; {taken or row['message']}")
                if row["mask"]:
                    mask = nib.load(scratch / "out" / str(row["mask"]))
                    back = read_back(scratch / "out" / str(row["dicom_seg"]), scratch / "back", mask)
                    print(f"  its SEG is read back {'whole' if np.array_equal(back, mask.dataobj) else 'CHANGED'}")  # type: ignore[attr-defined]
            for exam in find_exams(folder):
                for series in (source.series for each in exam.images.values() for source in each if source.series):
                    volume = series.read()
                    labels = np.digitize(volume.array, np.quantile(volume.array, [0.9, 0.95, 0.99])).astype(np.uint8)
                    write_dicom_seg(scratch / "seg.dcm", Mask(labels, volume.grid, task_scheme(GLIOMA)), series)
                    back = read_back(scratch / "seg.dcm", scratch / "back", nib.Nifti1Image(labels, volume.grid.affine))
                    print(
                        f"  {series.title}: a SEG is read back {'whole' if np.array_equal(back, labels) else 'CHANGED'}"
                    )
                print("  left out:", dict(Counter(source.reason for source in exam.spare)))


def bids(examples: str) -> None:
    """The examples' volumes are empty, so this goes by their names."""
    anatomy = re.compile(r"(?!.*part-phase).*_(T1w|T2w|FLAIR|UNIT1)\.nii(\.gz)?")
    counts = Counter[str]()
    for dataset in sorted(path for path in Path(examples).iterdir() if any(path.rglob("*.nii*"))):
        wanted = {path for path in dataset.rglob("*.nii*") if anatomy.fullmatch(path.name)}
        try:
            exams = find_exams(dataset)
        except brainbundles.BundleError:
            exams = []
        scans = [{source.path for each in exam.images.values() for source in each} for exam in exams]
        folders, taken = Counter(min(each).parent for each in scans if each), set().union(*scans)
        faults = {
            "folders split": [folder for folder, count in folders.items() if count > 1],
            "other files taken": sorted(taken - wanted),
            "scans missed": sorted(wanted - taken),
            "rows without a scan": [exam.source for exam in exams if not exam.images],
        }
        counts.update({"datasets": 1, "exams": folders.total(), "scans": len(taken)})
        counts.update({name: len(paths) for name, paths in faults.items()})
        for name, paths in faults.items():
            if paths:
                print(f"{name}: {len(paths)}, such as {paths[0].relative_to(examples)}")
    print(dict(counts))


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    fire.Fire({"protocols": protocols, "hospitals": hospitals, "scanners": scanners, "bids": bids})
