"""Pairs exams with masks that already exist, and prepares them just as prediction does."""

from __future__ import annotations

import contextlib
import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from brainbundles.core.errors import BundleError
from brainbundles.core.outputs import ledger
from brainbundles.core.tables import read_table
from brainbundles.core.types import Overrides
from brainbundles.engines.case import Doubt
from brainbundles.engines.journal import TABLE
from brainbundles.exams.case import ExamCase
from brainbundles.exams.choosing.overrides import apply_choices
from brainbundles.exams.grid import bounding_box
from brainbundles.exams.reading.exam import Exam
from brainbundles.exams.reading.layouts import find_exams, find_masks
from brainbundles.exams.reading.masks import Mask
from brainbundles.exams.reports.pairing import pair_masks
from brainbundles.exams.task import SEQUENCES
from brainbundles.exams.transforms.align import AlignExamd
from brainbundles.exams.transforms.crop import CropBraind
from brainbundles.exams.transforms.load import LoadExamd
from brainbundles.exams.transforms.prepare import NormalizeExamd
from brainbundles.exams.transforms.skull import StripSkulld

logger = logging.getLogger(__name__)


class Marked(NamedTuple):
    """A case with its mask, the path for the column `mask`, and where a report says that the mask is from."""

    case: ExamCase
    path: str
    origin: str


def with_given_mask(case: ExamCase, mask: Mask, path: Path) -> ExamCase:
    """Put `mask` in the place of any that the model made. `box` grows where the mask reaches beyond the brain."""
    grid = case["grid"]
    if (labels := mask.on(grid)) is None:
        raise BundleError(f"{path}: its grid ({mask.grid}) is that of none of the scans. Save it on theirs ({grid}).")
    case, standard = case.copy(), grid.to_standard(labels)
    for name in ("logits", "expected_dice", "dropped"):
        case.pop(name, None)  # type: ignore[misc]
    if (marked := bounding_box(standard))[0].stop:
        pads = [(max(a.start - b.start, 0), max(b.stop - a.stop, 0)) for a, b in zip(case["box"], marked, strict=True)]
        case["box"] = tuple(
            slice(a.start - low, a.stop + high) for a, (low, high) in zip(case["box"], pads, strict=True)
        )
        case["normalized"] = np.pad(case["normalized"], [(0, 0), *pads]) if np.any(pads) else case["normalized"]
    case["as_predicted"] = any(ledger.is_guarded(folder, TABLE) for folder in path.parents) and ledger.is_ours(path)
    return case | {"mask": Mask(labels, grid, mask.scheme), "labels": standard[case["box"]].copy()}


def _carry_doubts(exams: Sequence[Exam]) -> None:
    """A mask that is still as the model made it, and where that put it, is as doubtful as it was."""
    files = {file.path: exam for exam in exams for file in exam.masks}
    folders = {folder for path in files for folder in path.parents}
    for folder in (folder for folder in folders if ledger.is_guarded(folder, TABLE) and (folder / TABLE).is_file()):
        for row in read_table(folder / TABLE, ["mask", "status", "message"]).values():
            if row["status"] != "ok" and (path := folder / row["mask"]) in files and ledger.is_ours(path):
                files[path].doubts.append(Doubt("review", row["message"]))


def _pair(exams: list[Exam], found: list[Exam], root: Path, masks: Path) -> None:
    pairs = [(exams[0], found)] if len(exams) == 1 and masks.is_file() else pair_masks(found, exams)
    if not (matched := sum(len(own) for _, own in pairs)):
        raise BundleError(
            f"{masks}: no mask is named after a case in {root}. "
            f"Rename masks such as '{found[0].case}' after cases such as '{exams[0].case}'."
        )
    if matched < len(found):
        logger.warning("%d masks belong to no exam, and are not measured.", len(found) - matched)
    for exam, own in pairs:
        exam.masks = [file for each in own for file in each.masks]
        missing = [] if own else [f"{exam.source}: has no mask in {masks}. Add one that is named after the case."]
        exam.mask_problems = missing + [problem for each in own for problem in each.mask_problems]


def choices_file_of(settings: Overrides) -> Path | None:
    return Path(str(table)) if (table := settings.get("choices_file")) else None


def exams_with_masks(root: Path, masks: Path, label_scheme: str | None, choices_file: Path | None = None) -> list[Exam]:
    """Return the exams below `root`, each with its mask from `masks`. That may be `root`, if they lie beside them."""
    found, sequences = find_masks(masks, label_scheme), list[str]()
    for file in (file for each in found for file in each.masks):
        with contextlib.suppress(BundleError):  # it is reported with its case
            sequences += scheme.task.sequences if (scheme := file.stated_scheme()) else ()
    exams = find_exams(root, label_scheme, sequences := list(dict.fromkeys([*SEQUENCES, *sequences])))
    if choices_file:
        apply_choices(exams, choices_file, sequences)
    if masks != root:
        _pair(exams, found, root, masks)
    _carry_doubts(exams)
    return exams


def prepared_with_mask(exam: Exam, settings: Overrides) -> Marked:
    """Read an exam for its mask's task. The mask may lie on the grid of any of its scans."""
    choices = {name: settings.get(name) for name in SEQUENCES}
    if exam.problems:
        raise BundleError(*exam.problems)
    mask = (file := exam.mask_file()).read()
    case = LoadExamd(True, True, choices, mask.task)({"exam": exam})
    if mask.on(case["grid"]) is None and (own := [n for n, grid in case["grids"].items() if mask.on(grid) is not None]):
        task = replace(mask.task, reference=tuple(dict.fromkeys([*own, *mask.task.reference])))
        case = LoadExamd(True, True, choices, task)({"exam": exam})
    for step in (AlignExamd(), StripSkulld(), CropBraind(), NormalizeExamd()):
        case = step(case)
    case["doubts"] = [Doubt("review", each.message) for each in case["doubts"]]  # no model finds it unfamiliar
    return Marked(with_given_mask(case, mask, file.path), str(file.path), f"the file {file.path.name}")
