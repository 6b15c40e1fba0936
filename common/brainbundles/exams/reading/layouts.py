"""Finds the exams below a path, in whatever layout they were downloaded."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from brainbundles.core.errors import BundleError
from brainbundles.core.imports import require
from brainbundles.core.inputs.dicom_files import case_name, find_dicom
from brainbundles.core.inputs.subjects import public_id
from brainbundles.core.inputs.tree import SUFFIXES, existing, is_picture, volume_stem, walk
from brainbundles.exams.reading.declaration import Declaration, find_declaration
from brainbundles.exams.reading.exam import Exam, Source
from brainbundles.exams.reading.masks import MaskFile
from brainbundles.exams.reading.names import MASK, OTHER, Name, parse_name, series_number
from brainbundles.exams.reading.schemes import Scheme, named_scheme
from brainbundles.exams.task import GLIOMA, SEQUENCES, Task


def find_exams(path: str | Path, label_scheme: str | None = None, sequences: Sequence[str] = ()) -> list[Exam]:
    """Return the exams in a file, an exam's folder or a tree of either, without reading any voxels.

    Files may also be named after any further `sequences`.
    """
    exams = [exam for exam in _find(path, label_scheme, False, sequences) if exam.sources or exam.problems]
    exams = sorted(exams + _from_dicom(existing(path), exams, named_scheme(label_scheme)), key=lambda exam: exam.case)
    if not exams and any(files for _, files in walk(existing(path), is_picture)):
        raise BundleError(f"{path}: holds 2D slices, and this bundle reads MRI volumes. Use the bundle saetcn.")
    if not exams:
        raise BundleError(
            f"{path}: no exams found. This bundle reads MRI volumes ({', '.join(SUFFIXES)}) and DICOM; "
            "unpack any archive that is not a zip of DICOM."
        )
    return exams


def _from_dicom(root: Path, others: list[Exam], scheme: Scheme | None) -> list[Exam]:
    """Return an exam for each study, with the mask in its folder, and one for each zip that is refused."""
    files, refused = find_dicom(root)
    exams = [Exam(case_name(path, root), path, problems=[problem]) for path, problem in refused.items()]
    if not files:
        return exams
    try:
        require("clinical", f"{files[0].path.parent}: reading DICOM")
    except BundleError as error:
        return [*exams, Exam(case_name(files[0].path, root), files[0].path, problems=list(error.args))]
    from brainbundles.exams.dicom.studies import dicom_exams

    studies = dicom_exams(files, root, [exam.case for exam in (*others, *exams)])
    for exam in studies:
        if exam.source.is_dir() and sum(exam.source == other.source for other in studies) == 1:
            beside = sorted(exam.source.glob("[!.]*"))
            exam.masks = [MaskFile(file, scheme) for file in beside if parse_name(volume_stem(file) or "").role == MASK]
    return exams + studies


def find_masks(path: str | Path, label_scheme: str | None = None) -> list[Exam]:
    """Return the cases that have a mask: exams, and masks that lie alone under any name."""
    cases = [exam for exam in _find(path, label_scheme, True, ()) if exam.labelled]
    if not cases:
        raise BundleError(f"{path}: no masks found. Give a mask ({', '.join(SUFFIXES)}) or a folder of them.")
    return cases


def _find(path: str | Path, label_scheme: str | None, masks_alone: bool, sequences: Sequence[str]) -> list[Exam]:
    root = existing(path)
    scheme = named_scheme(label_scheme)
    exams: list[Exam] = []
    for folder, files in walk(root, volume_stem):
        try:
            exams += _exams_in(folder, files, scheme, masks_alone, sequences) if files else []
        except BundleError as error:
            exams.append(Exam("", folder, problems=list(error.args), mask_problems=list(error.args)))
    if root.is_file():
        for exam in exams:
            exam.case, exam.source = volume_stem(root) or root.name, root
        return exams
    exams = _without_listed_masks(exams)
    for exam in exams:
        folder = exam.source.parent if exam.source.is_file() else exam.source
        exam.case = "/".join([*folder.relative_to(root).parts, *filter(None, [exam.case])]) or root.name
    _separate_clashes(exams)
    return sorted(exams, key=lambda exam: exam.case)


def _name(stem: str, sequences: Sequence[str]) -> Name:
    """Read a file's name, which may end with a sequence of the user's own."""
    for sequence in sorted(set(sequences) - set(SEQUENCES), key=len, reverse=True):
        if found := re.fullmatch(rf"(?:(.*?)[\W_]+)?{sequence.replace('_', '[-_. ]+')}", stem, re.IGNORECASE):
            return Name(found[1] or "", sequence)
    return parse_name(stem)


def _is_scan(name: Name) -> bool:
    return name.role not in (None, MASK, OTHER)


def _exams_in(
    folder: Path, files: list[Path], scheme: Scheme | None, masks_alone: bool, sequences: Sequence[str]
) -> list[Exam]:
    """Return one folder's exams. `case` is empty for an exam that is the folder, and else a name within it."""
    names = {file: _name(volume_stem(file) or "", sequences) for file in files}
    named = {file: name for file, name in names.items() if _is_scan(name)}
    declaration = find_declaration(folder)
    if declaration and (folder.name.lower().startswith("images") or not (named or masks_alone)):
        return [] if folder.name.lower().startswith("labels") else _declared(folder, files, declaration, scheme)
    if named:
        return _named(folder, names, scheme)
    if masks_alone:
        scheme = scheme or (declaration.scheme if declaration else None)
        masks = {file: name for file, name in names.items() if name.role in (MASK, None)}
        return [Exam(name.prefix, file, masks=[MaskFile(file, scheme)]) for file, name in masks.items()]
    unnamed = [
        Source(file) for file, name in names.items() if name.role is None or series_number(volume_stem(file) or "")
    ]
    if not unnamed or folder.name.lower().startswith(("label", "mask", "seg")):
        return []
    return [Exam("", folder, spare=unnamed)]


def _holds_several(folder: Path, scans: list[Name]) -> bool:
    """Whether different prefixes mean different exams, and not just series numbers or descriptions."""
    prefixes, roles = Counter(name.prefix.lower() for name in scans), Counter(name.role for name in scans)
    times = {prefix for prefix in prefixes if re.fullmatch(r"\d{14}", prefix)}  # the studies of dcm2niix
    if len({public_id(prefix) for prefix in prefixes} - {None}) > 1 or len(times) > 1:
        return True
    if len(prefixes) == 1 or folder.name.lower() in prefixes:
        return False
    sets = sum(count > 1 for count in prefixes.values())
    return sets > 1 or (max(roles.values()) > 1 and (sets == 1 or len(roles) == 1))


def _names_a_stranger(mask: Name, prefixes: Iterable[str]) -> bool:
    patients = {public_id(prefix) for prefix in prefixes} - {None}
    return bool(patients) and public_id(mask.prefix) not in {None, *patients}


def _named(folder: Path, names: dict[Path, Name], scheme: Scheme | None) -> list[Exam]:
    """Group files that are named by sequence: one exam, or one for each prefix where a folder holds several."""
    scans = {file: name for file, name in names.items() if _is_scan(name)}
    prefixes = {name.prefix.lower(): name.prefix for name in scans.values()}
    several = _holds_several(folder, list(scans.values()))
    exams = {key: Exam(prefix, folder) for key, prefix in (prefixes if several else {"": ""}).items()}
    for file, name in names.items():
        exam = exams.get(name.prefix.lower() if several else "")
        if exam and name.role and _is_scan(name):
            exam.images.setdefault(name.role, []).append(Source(file))
            exam.source = file if several and exam.source == folder else exam.source
        elif exam and name.role == MASK and not _names_a_stranger(name, prefixes):
            exam.masks.append(MaskFile(file, scheme))
        elif exam and name.role != MASK:
            exam.spare.append(Source(file))
    for exam in exams.values():  # a release's own mask outranks others saved beside it
        official = [mask for mask in exam.masks if re.search(r"[-_]seg$", volume_stem(mask.path) or "", re.IGNORECASE)]
        exam.masks = official or exam.masks
    return list(exams.values())


def _declared(folder: Path, files: list[Path], declaration: Declaration, scheme: Scheme | None) -> list[Exam]:
    """Group the Decathlon's 4D files, or nnU-Net's `_0000` files, and pair them with the labels folder beside."""
    channels = declaration.channels()
    exams: dict[str, Exam] = {}
    stems = {file: volume_stem(file) or "" for file in files}
    for file, stem in stems.items():
        numbered = re.fullmatch(r"(.+)_(000\d)", stem)
        # The Decathlon's format may number its 4D cases in the same way.
        if numbered and ("channel_names" in declaration.content or f"{numbered[1]}_0000" in stems.values()):
            case, sources = numbered[1], [(channels.get(int(numbered[2])), Source(file))]
        else:
            case, sources = stem, [(sequence, Source(file, channel)) for channel, sequence in channels.items()]
        exam = exams.setdefault(case, Exam(case, file))
        for sequence, source in sources:
            if sequence:
                exam.images.setdefault(sequence, []).append(source)
    labels = folder.with_name(re.sub("^images", "labels", folder.name, flags=re.IGNORECASE))
    for file in sorted(labels.iterdir()) if labels != folder and labels.is_dir() else []:
        if owner := exams.get(volume_stem(file) or ""):
            try:
                owner.masks.append(MaskFile(file, scheme or declaration.scheme))
            except BundleError as error:
                owner.mask_problems.extend(error.args)
    for exam in exams.values():
        if not exam.images:
            exam.problems.append(f"{exam.source}: {declaration.path} names none of its channels. Correct one of them.")
    return list(exams.values())


def _without_listed_masks(exams: list[Exam]) -> list[Exam]:
    """Drop the lone masks that an exam in another folder already claims."""
    claimed = {mask.path for exam in exams if exam.images for mask in exam.masks}
    return [exam for exam in exams if exam.images or exam.source not in claimed]


def _separate_clashes(exams: list[Exam]) -> None:
    """Name cases by their whole file name where they would otherwise share output files."""
    by_name = defaultdict(list)
    for exam in exams:
        by_name[exam.case.lower()].append(exam)
    for clash in by_name.values():
        for exam in clash:
            if len(clash) > 1 and exam.source.is_file():
                exam.case = "/".join([*exam.case.split("/")[:-1], exam.source.name])


def list_exams(dataset_dir: str | Path | None, task: Task = GLIOMA) -> list[dict[str, Exam]]:
    """Return the data list for prediction."""
    if dataset_dir is None:
        raise BundleError("no exams given. Pass --dataset_dir with an exam's folder, or a folder of them.")
    return [{"exam": exam} for exam in find_exams(dataset_dir, sequences=task.sequences)]
