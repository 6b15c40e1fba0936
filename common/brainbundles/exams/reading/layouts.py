"""Finds the exams below a path, in whatever layout they were downloaded."""

from __future__ import annotations

import logging
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from brainbundles.core.errors import BundleError, case_error, first_few
from brainbundles.core.imports import require
from brainbundles.core.inputs.dicom_files import case_name, find_dicom
from brainbundles.core.inputs.tree import SUFFIXES, existing, is_picture, volume_stem, walk
from brainbundles.exams.choosing.overrides import apply_choices
from brainbundles.exams.reading.declaration import Declaration, find_declaration
from brainbundles.exams.reading.exam import Exam, Source
from brainbundles.exams.reading.folders import named_exams, read_names, unnamed_exams
from brainbundles.exams.reading.masks import MaskFile
from brainbundles.exams.reading.names import MASK, parse_name
from brainbundles.exams.reading.schemes import Scheme, named_scheme
from brainbundles.exams.task import GLIOMA, Task

logger = logging.getLogger(__name__)
_UNREAD = re.compile(
    r"\.(?:(?P<scan>mg[hz]|mnc(?:\.gz)?|par|gipl(?:\.gz)?|brik(?:\.gz)?|mif(?:\.gz)?|nii\.(?:bz2|zst|xz)|(?:nrrd|hdr)\.gz)"
    r"|zip|tar(?:\.\w+)?|tgz|7z|rar|iso)$",
    re.IGNORECASE,
)


def find_exams(path: str | Path, label_scheme: str | None = None, sequences: Sequence[str] = ()) -> list[Exam]:
    """Return the exams in a file, an exam's folder or a tree of either, without reading any voxels.

    Files may also be named after any further `sequences`.
    """
    exams = [exam for exam in _find(path, label_scheme, False, sequences) if exam.sources or exam.problems]
    exams = [exam for exam in exams if exam.images or exam.problems or not _is_derivative(exam.case)]
    exams += _from_dicom(existing(path), exams, named_scheme(label_scheme))
    exams = sorted(exams + _unread(existing(path), exams), key=lambda exam: exam.case)
    if not exams and any(files for _, files in walk(existing(path), is_picture)):
        raise BundleError(f"{path}: holds 2D slices, and this bundle reads MRI volumes. Use the bundle saetcn.")
    if not exams:
        raise BundleError(
            f"{path}: no exams found. This bundle reads MRI volumes ({', '.join(SUFFIXES)}) and DICOM; "
            "unpack any archive that is not a zip of DICOM."
        )
    return exams


def _unread(root: Path, exams: list[Exam]) -> list[Exam]:
    """Name the volumes and archives that are in no exam. Return a failed one for each folder of unreadable scans."""
    used, failed, passed = {file for exam in exams for file in exam.files} | {exam.source for exam in exams}, [], []
    taken = {exam.case.lower() for exam in exams}
    for folder, files in walk(root, lambda path: volume_stem(path) or _UNREAD.search(path.name)):
        files = [file for file in files if file not in used and parse_name(volume_stem(file) or "").role != MASK]
        foreign = [file for file in files if (suffix := _UNREAD.search(file.name)) and suffix["scan"]]
        source = root if root.is_file() else folder
        case = case_name(source, root)
        if foreign and case.lower() not in taken and folder not in used and not _is_derivative(case):
            problem = f"{foreign[0]}: in a format that is not read. Convert the scans to NIfTI."
            failed.append(Exam(case, source, problems=[problem]))
        else:
            passed += [file.relative_to(root.parent).as_posix() for file in files if not _is_labels(folder)]
    if passed and exams:
        logger.warning("Passed over, as part of no exam: %s", ", ".join(first_few(passed, 20)))
    return failed


def _is_derivative(case: str) -> bool:
    """Whether it lies among what tools made of a BIDS dataset, most of which was never meant as an exam."""
    return "derivatives" in case.split("/")


def _is_labels(folder: Path) -> bool:
    return folder.name.lower().startswith(("label", "mask", "seg"))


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
        except Exception as error:
            problems = case_error(error, folder).args
            exams.append(Exam("", folder, problems=list(problems), mask_problems=list(problems)))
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


def _exams_in(
    folder: Path, paths: list[Path], scheme: Scheme | None, masks_alone: bool, sequences: Sequence[str]
) -> list[Exam]:
    """Return one folder's exams. `case` is empty for an exam that is the folder, and else a name within it."""
    files, declaration = read_names(paths, sequences), find_declaration(folder)
    named = any(file.is_scan for file in files)
    if declaration and (folder.name.lower().startswith("images") or not (named or masks_alone)):
        return [] if folder.name.lower().startswith("labels") else _declared(folder, paths, declaration, scheme)
    if named:
        return named_exams(folder, files, scheme)
    if masks_alone:
        scheme = scheme or (declaration.scheme if declaration else None)
        masks = (file for file in files if file.name.role in (MASK, None))
        return [Exam(file.name.prefix, file.path, masks=[MaskFile(file.path, scheme)]) for file in masks]
    return [] if _is_labels(folder) else unnamed_exams(folder, files)


def _declared(folder: Path, files: list[Path], declaration: Declaration, scheme: Scheme | None) -> list[Exam]:
    """Group the Decathlon's 4D files, or nnU-Net's `_0000` files, and pair them with the labels folder beside."""
    channels = declaration.channels()
    exams: dict[str, Exam] = {}
    stems = {file: volume_stem(file) or "" for file in files}
    for file, stem in stems.items():
        numbered = re.fullmatch(r"(.+)_(000\d)", stem)
        # The Decathlon's format may number its 4D cases in the same way.
        if numbered and ("channel_names" in declaration.content or f"{numbered[1]}_0000" in stems.values()):
            case, sources = numbered[1], [(channels.get(int(numbered[2])), Source(file, detached=True))]
        else:
            case, sources = stem, [(name, Source(file, channel, detached=True)) for channel, name in channels.items()]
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


def list_exams(
    dataset_dir: str | Path | None, task: Task = GLIOMA, choices_file: str | Path | None = None
) -> list[dict[str, Exam]]:
    """Return the data list for prediction."""
    if dataset_dir is None:
        raise BundleError("no exams given. Pass --dataset_dir with an exam's folder, or a folder of them.")
    exams = find_exams(dataset_dir, sequences=task.sequences)
    if choices_file:
        apply_choices(exams, choices_file, task.sequences)
    return [{"exam": exam} for exam in exams]
