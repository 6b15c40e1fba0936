"""Sorts the volumes of one folder into exams, by their names and by the JSON files that dcm2niix writes beside them."""

from __future__ import annotations

import contextlib
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from brainbundles.core.errors import BundleError
from brainbundles.core.files import read_json
from brainbundles.core.inputs.subjects import numbered_patient, public_id
from brainbundles.core.inputs.tree import volume_stem
from brainbundles.exams.choosing.clues import Acquisition, Clues, recognise
from brainbundles.exams.choosing.descriptions import (
    STATED,
    contrast_odds,
    describe,
    names_an_agent,
    without_known_words,
)
from brainbundles.exams.reading.exam import Exam
from brainbundles.exams.reading.masks import MaskFile
from brainbundles.exams.reading.names import (
    BIDS_WEIGHTINGS,
    MASK,
    OTHER,
    Name,
    bids_contrast,
    bids_entities,
    converted_name,
    parse_name,
)
from brainbundles.exams.reading.schemes import Scheme
from brainbundles.exams.reading.source import Source
from brainbundles.exams.task import SEQUENCES

# The entities that tell one visit's scans apart. Any other, such as ses or a home-made visit, tells visits apart.
_WITHIN_A_VISIT = re.compile(
    "suffix|task|acq|ce|trc|rec|dir|run|mod|echo|flip|inv|mt|part|proc|hemi|space|chunk|atlas|seg|scale|res|den|label|desc"
)
_BIDS_ELSEWHERE = ("func", "dwi", "fmap", "perf", "pet", "mrs")
# What tools put before a name. It says nothing of whose scan it is.
_PROCESSING = re.compile(
    r"(?:co|re)?reg(?:istered)?|orig(?:inal)?|raw|n4|bias|corr(?:ected)?|bet|ss|stripped|resampled|aligned|warped|mni"
    r"|norm(?:ali[sz]ed)?|final|new|mri?|image|img"
)


class File(NamedTuple):
    """`visit` is set where the name's form shows whose it is. `clues` are those to a scan, or why it is none."""

    path: Path
    name: Name
    visit: str | None = None
    clues: Clues | str | None = None

    @property
    def is_scan(self) -> bool:
        return self.name.role not in (None, MASK, OTHER)

    @property
    def source(self) -> Source:
        return Source(self.path, detached=True)


def _sidecar(path: Path, stem: str) -> dict[str, object]:
    with contextlib.suppress(BundleError, OSError):
        if (file := path.with_name(f"{stem}.json")).is_file() and isinstance(content := read_json(file), dict):
            return content
    return {}


def _acquisition(sidecar: Mapping[str, object]) -> Acquisition:
    def number(key: str) -> float:
        return float(value) if isinstance(value := sidecar.get(key), int | float) and abs(value) < 1e9 else 0.0

    kinds, time = sidecar.get("ImageType"), re.match(r"(\d\d):(\d\d):(\d\d?)", str(sidecar.get("AcquisitionTime")))
    return Acquisition(
        description=str(sidecar.get("SeriesDescription") or sidecar.get("ProtocolName") or ""),
        image_type=tuple(map(str, kinds)) if isinstance(kinds, list) else (),
        scanning=frozenset(re.findall("[A-Z]+", f"{sidecar.get('ScanningSequence')} {sidecar.get('SequenceVariant')}")),
        echo=1000 * number("EchoTime"),
        repetition=1000 * number("RepetitionTime"),
        inversion=1000 * number("InversionTime"),
        flip=number("FlipAngle"),
        agent=names_an_agent(str(sidecar.get("ContrastBolusAgent") or sidecar.get("ContrastBolusIngredient") or "")),
        number=int(number("SeriesNumber")) or None,
        clock=int(time[1]) * 3600 + int(time[2]) * 60 + int(time[3]) if time else None,
    )


def _with_clues(path: Path, prefix: str, visit: str | None, clues: Clues | str) -> File:
    return File(path, Name(prefix, OTHER if isinstance(clues, str) else clues.sequence), visit, clues)


def _bids_visit(stem: str) -> str | None:
    entities = bids_entities(stem) or {}
    return "_".join(f"{key}-{value}" for key, value in entities.items() if not _WITHIN_A_VISIT.fullmatch(key)) or None


def _bids_file(path: Path, name: Name, entities: dict[str, str], stems: Iterable[str]) -> File:
    visit = _bids_visit(volume_stem(path) or "")
    if path.parent.name in _BIDS_ELSEWHERE:
        return File(path, name._replace(role=OTHER), visit)
    if name.role == OTHER or not (weighting := BIDS_WEIGHTINGS.get(entities["suffix"])):
        return File(path, name, visit)
    scan = _acquisition(_sidecar(path, volume_stem(path) or ""))
    if "ce" in entities:
        contrast = STATED if bids_contrast(entities) else -STATED
    else:
        contrast = contrast_odds(" ".join(entities.get(key, "") for key in ("acq", "rec", "desc")))
        contrast = contrast or contrast_odds(scan.description)
    # Without a word on contrast, a T1w is plain. Only several of them, none of which has `ce`, leave a doubt.
    t1s = [stem for stem in stems if stem.endswith(("_T1w", "_UNIT1")) and _bids_visit(stem) == visit]
    if not (contrast or scan.agent) and (len(t1s) == 1 or any("_ce-" in stem for stem in t1s)):
        contrast = -STATED
    merit = 0.1 * ("norm" in entities.get("rec", "").lower()) - (entities["suffix"] == "UNIT1")
    clues = Clues(weighting, contrast, scan.agent, scan.number, scan.clock, "space" in entities, merit)
    return _with_clues(path, name.prefix, visit, clues)


def _shared_start(names: Sequence[Sequence[str]]) -> list[str]:
    return [words[0] for words in itertools.takewhile(lambda words: len(set(words)) == 1, zip(*names, strict=False))]


def _own_part(description: str, others: Sequence[str], folder: str) -> str:
    """Take off the name of the DICOM folder, with which dcm2niix begins all of a study's names."""
    if len(set(others)) == 1:
        shared = f"{folder}_" * description.startswith(f"{folder}_")
    else:
        shared = "".join(_shared_start([re.findall(r"[^_]*_", each) for each in others]))
    while shared and not any(describe(each.removeprefix(shared)).weighting for each in others):
        shared = re.sub(r"[^_]*_$", "", shared)
    return description.removeprefix(shared)


def _file(path: Path, stems: Mapping[Path, str], sequences: Sequence[str]) -> File:
    stem = stems[path]
    for sequence in sorted(set(sequences) - set(SEQUENCES), key=len, reverse=True):  # one of the user's own
        if found := re.fullmatch(rf"(?:(.*?)[\W_]+)?{sequence.replace('_', '[-_. ]+')}", stem, re.IGNORECASE):
            name = Name(found[1] or "", sequence)
            return File(path, name, _bids_visit(stem))
    name = parse_name(stem)
    if converted := converted_name(stem):
        scan = _acquisition(_sidecar(path, stem))
        study = [
            each.description for each in map(converted_name, stems.values()) if each and each[1] == converted.study
        ]
        scan = scan._replace(
            description=scan.description or _own_part(converted.description, study, path.parent.name),
            image_type=(*(scan.image_type or converted.image_type), *converted.image_type[2:]),
            number=converted.number,
        )
        return _with_clues(path, converted.study, converted.study, recognise(scan))
    if entities := bids_entities(stem):
        return _bids_file(path, name, entities, stems.values())
    # A name in a form of the user's choice counts for more than the description that the scanner gave.
    if name.role != MASK and "dcm2nii" in str((sidecar := _sidecar(path, stem)).get("ConversionSoftware")):
        scan = _acquisition(sidecar)
        if (repeated := re.sub(r"[\W_]", "", scan.description).lower()) in re.sub(
            r"[\W_]", "", stem
        ).lower() and repeated:
            return _with_clues(path, name.prefix if name.role else "", None, recognise(scan))
    return File(path, name, _bids_visit(f"{name.prefix}_T1w"))  # as in sub-01_T1w_brain


def read_names(paths: Sequence[Path], sequences: Sequence[str]) -> list[File]:
    """Read the names of a folder's volumes, which may also end with any further `sequences`."""
    stems = {path: volume_stem(path) or "" for path in paths}
    return [_file(path, stems, sequences) for path in paths]


def _owner(file: File) -> str:
    """Return the words of a file's prefix that may say whose it is."""
    words = re.findall(r"[^\W_]+", without_known_words(file.name.prefix).lower())
    return "_".join(word for word in words if not _PROCESSING.fullmatch(word))


def _holds_several(folder: Path, scans: Sequence[File]) -> bool:
    """Whether different prefixes mean different exams, and not just series numbers or descriptions."""
    prefixes, roles = Counter(file.name.prefix.lower() for file in scans), Counter(file.name.role for file in scans)
    if len(prefixes) == 1 or not any(map(_owner, scans)):
        return False
    if len({public_id(prefix) for prefix in prefixes} - {None}) > 1:
        return True
    owners = Counter(filter(None, map(_owner, scans)))
    usual, count = owners.most_common(1)[0]
    # SPM and others put a letter or two before a name, and people add words behind it.
    if count > 1 and not all(re.search(rf"(?:^|_)[rwmc]{{0,2}}{usual}(?:_|$)", owner) for owner in owners):
        return True
    sets = sum(count > 1 for count in prefixes.values())
    return folder.name.lower() not in prefixes and (
        sets > 1 or (max(roles.values()) > 1 and (sets == 1 or len(roles) == 1))
    )


def _keys(folder: Path, files: Sequence[File]) -> list[str]:
    """Return a key for each file, which those of one exam share."""
    scans = [file for file in files if file.is_scan]
    if all(file.visit for file in scans):
        several = len({file.visit for file in scans}) > 1
        return [(file.visit or file.name.prefix).lower() * several for file in files]
    if _holds_several(folder, scans):
        return [file.name.prefix.lower() for file in files]
    patients = [numbered_patient(volume_stem(file.path) or "") or "" for file in files]
    several = len({patient for patient, file in zip(patients, files, strict=True) if file.is_scan} - {""}) > 1
    return [patient * several for patient in patients]


def _case(scans: Sequence[File], key: str) -> str:
    shared = "_".join(_shared_start([file.name.prefix.split("_") for file in scans]))
    return shared or (scans[0].name.prefix if scans[0].name.prefix.lower() == key else key)


def _names_a_stranger(mask: File, scans: Sequence[File]) -> bool:
    for identify in (public_id, numbered_patient):
        patients = {identify(file.name.prefix) for file in scans} - {None}
        if patients and identify(mask.name.prefix) not in {None, *patients}:
            return True
    return False


def named_exams(folder: Path, files: Sequence[File], scheme: Scheme | None) -> list[Exam]:
    """Group files of which some are named by sequence. `case` is empty for an exam that is the folder."""
    keys = _keys(folder, files)
    groups = {key: [] for key, file in zip(keys, files, strict=True) if file.is_scan}  # type: ignore[var-annotated]
    for key, file in zip(keys, files, strict=True):
        groups.get(key, []).append(file)
    exams = []
    for key, group in groups.items():
        scans = [file for file in group if file.is_scan]
        whole = len(groups) == 1 or (
            key == folder.name.lower() and all(len(groups[each]) < 2 for each in groups.keys() - {key})
        )
        exams.append(exam := Exam("", folder) if whole else Exam(_case(scans, key), scans[0].path))
        for file in group:
            if file.name.role == MASK:
                exam.masks += [] if _names_a_stranger(file, scans) else [MaskFile(file.path, scheme)]
            elif file.is_scan and not file.clues:
                exam.images.setdefault(file.name.role or "", []).append(file.source)
            else:
                exam.add(file.source, file.clues or ("not anatomy" if file.name.role else "its name gives no sequence"))
        # A release's own mask outranks others saved beside it.
        official = [mask for mask in exam.masks if re.search(r"[-_]seg$", volume_stem(mask.path) or "", re.IGNORECASE)]
        exam.masks = official or exam.masks
    return exams


def unnamed_exams(folder: Path, files: Sequence[File]) -> list[Exam]:
    """Return an exam without sequences for a folder that may have been meant as one, so that it gets a row."""
    anatomy = folder.name == "anat" and files[0].path.name.startswith("sub-")
    exam = Exam("", folder)
    for file in files:
        if file.clues or (anatomy and file.name.role == OTHER) or (file.name.role is None):
            exam.add(file.source, file.clues or ("not anatomy" if file.name.role else ""))
    return [exam] if exam.spare else []
