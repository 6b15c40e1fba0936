"""Scores masks on disk, from any tool, against true masks."""

from __future__ import annotations

import logging
from dataclasses import replace
from pathlib import Path

from brainbundles.core.errors import BundleError, case_error
from brainbundles.core.inputs.subjects import patient_name
from brainbundles.core.outputs.results_folder import claim_folder
from brainbundles.core.progress import progress_bar
from brainbundles.core.threads import ahead
from brainbundles.core.types import Row
from brainbundles.engines.handler import failure
from brainbundles.exams.metrics.cases import score_case
from brainbundles.exams.reading.exam import Exam
from brainbundles.exams.reading.layouts import find_masks
from brainbundles.exams.reading.masks import Mask, MaskFile
from brainbundles.exams.reports.pairing import pair_masks
from brainbundles.exams.reports.scores import TABLES, Scores
from brainbundles.exams.task import Task

logger = logging.getLogger(__name__)
WORKERS = 2


def score_masks(
    predicted: Path, truth: Path, output_dir: Path | None, predicted_scheme: str | None, label_scheme: str | None
) -> Scores:
    ours, theirs = find_masks(predicted, predicted_scheme), find_masks(truth, label_scheme)
    single = len(ours) == len(theirs) == 1 and (predicted.is_file() or truth.is_file())
    ours, theirs = _apart(ours, predicted, theirs, truth), _apart(theirs, truth, ours, predicted)
    pairs = [(theirs[0], ours)] if single else pair_masks(ours, theirs)
    matched = {exam.case for _, candidates in pairs for exam in candidates}
    if not matched:
        raise BundleError(
            f"{predicted}: no mask is named after a case in {truth}. "
            f"Rename masks such as '{ours[0].case}' after cases such as '{theirs[0].case}'."
        )
    if len(matched) < len(ours):
        logger.warning("%d predicted masks have no true mask, and are not scored.", len(ours) - len(matched))
    if output_dir is not None:
        identity = {"command": "score", "input": str(predicted.resolve()), "truth": str(truth.resolve())}
        settings = {"predicted_scheme": predicted_scheme, "label_scheme": label_scheme}
        claim_folder(output_dir, identity, {"settings": settings}, TABLES)
    rows = list(progress_bar("Scoring", len(pairs), ahead(lambda pair: _score(*pair), pairs, WORKERS)))
    anonymous = all(row["patient"] == row["case"] for row in rows)
    scores = Scores(rows, f"all masks in {truth.name}" + ("; patients unknown" if anonymous else ""))
    if output_dir is not None:
        scores.write(output_dir)
    return scores


def _apart(exams: list[Exam], root: Path, others: list[Exam], other_root: Path) -> list[Exam]:
    """Where the other side's path lies within `root`, the masks there are that side's alone."""
    if not other_root.resolve().is_relative_to(root.resolve()):
        return exams
    theirs = {mask.path.resolve() for exam in others for mask in exam.masks}
    kept = [replace(exam, masks=[mask for mask in exam.masks if mask.path.resolve() not in theirs]) for exam in exams]
    if not (kept := [exam for exam in kept if exam.labelled]):
        raise BundleError(
            f"{root}: has no masks but those of {other_root}, and no mask is scored against itself. "
            "Give the folder of the predicted masks, and then that of the true ones."
        )
    return kept


def _score(truth: Exam, candidates: list[Exam]) -> Row:
    row: Row = {"case": truth.case, "patient": patient_name(truth.case), "status": "ok", "message": None}
    try:
        if len(candidates) != 1:
            found = " and ".join(str(exam.source) for exam in candidates) or "none"
            raise BundleError(
                f"{truth.source}: needs one predicted mask, found {found}. Give one, named after the case."
            )
        file = candidates[0].mask_file()
        if file.path.samefile(truth.mask_file().path):
            raise BundleError(f"{file.path}: the true mask itself, through a link. Give a predicted mask.")
        ours, theirs = _in_one_task(file, truth.mask_file())
        labels, true_labels, grid = ours.on(theirs.grid), theirs.labels, theirs.grid
        if labels is None and (placed := theirs.on(ours.grid)) is not None:
            labels, true_labels, grid = ours.labels, placed, ours.grid
        if labels is None:
            raise BundleError(
                f"{file.path}: its grid ({ours.grid}) differs from the true mask's ({theirs.grid}). "
                "Save it on that grid."
            )
        regions = [name for name in theirs.scheme.regions if name in ours.scheme.regions]
        return row | score_case(labels, true_labels, grid.spacing, theirs.task, regions)
    except Exception as error:
        return row | failure(case_error(error, truth.source))


def _in_one_task(predicted: MaskFile, truth: MaskFile) -> tuple[Mask, Mask]:
    """Read both in the task of whichever the other fits better. One that states no scheme may borrow the other's."""
    ours_states, theirs_states = predicted.stated_scheme(), truth.stated_scheme()
    ours = predicted.read("--predicted_scheme", theirs_states.task if theirs_states else None)
    theirs = truth.read(task=ours_states.task if ours_states else None)

    def coverage(task: Task) -> tuple[int, float]:
        first, second = ours.scheme.translation(task), theirs.scheme.translation(task)
        shared = len(set(first[1]) & set(second[1])) if first and second else 0
        return shared, shared / len(task.regions)

    task = max(theirs.task, ours.task, key=coverage)
    if not coverage(task)[0]:
        names = (", ".join(label.title for label in mask.task.labels) for mask in (ours, theirs))
        raise BundleError(
            f"{predicted.path}: its labels ({next(names)}) are not the true mask's ({next(names)}). "
            "Pass --predicted_scheme or --label_scheme."
        )
    return ours.for_task(task, predicted.path), theirs.for_task(task, truth.path)
