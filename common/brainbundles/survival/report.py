"""Fits or applies a survival model, and writes its predictions and scores."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from brainbundles.core.errors import BundleError, case_error
from brainbundles.core.intervals import Estimate, estimate_all
from brainbundles.core.outputs.results_folder import claim_folder
from brainbundles.core.progress import NOTICE, progress_bar
from brainbundles.core.tables import write_table
from brainbundles.core.threads import ahead
from brainbundles.core.types import Floats, Row
from brainbundles.exams.reading.exam import Exam
from brainbundles.exams.reading.layouts import find_masks
from brainbundles.exams.task import GLIOMA
from brainbundles.survival.model import SurvivalModel, cross_validated_days
from brainbundles.survival.scores import CLASSES, SurvivalScores, survival_class
from brainbundles.survival.shape import FEATURES, shape_features
from brainbundles.survival.table import Outcome, masks_of, read_outcomes

logger = logging.getLogger(__name__)
TABLE, SUMMARY, MODEL = OUTPUTS = "survival.csv", "summary.csv", "model.json"
MODELS = {"model": ("age", *FEATURES), "age_alone": ("age",)}
MIN_DEATHS, NAMED = 10, 5
TITLES = {
    "accuracy": ("Accuracy, 3 classes", ".3f"),
    "concordance": ("Concordance", ".3f"),
    "spearman": ("Spearman", ".3f"),
    "median_error_days": ("Median error, days", ".0f"),
}


@dataclass(frozen=True)
class Survival:
    """A row for each patient and each unpaired mask, and the scores of "model", "age_alone" and their "difference"."""

    cases: list[Row]
    model: SurvivalModel
    summary: dict[str, dict[str, Estimate]] = field(default_factory=dict)

    def __str__(self) -> str:
        used = [row for row in self.cases if row["status"] == "ok"]
        lines = [f"Predicted {len(used)} patients."]
        if self.summary:
            censored = sum(not row["died"] for row in used)
            lines = [f"Split: cross-validation by patient. Scored {len(used)} patients, {censored} of them censored."]
        for message in dict.fromkeys(row["message"] for row in self.cases if row["status"] == "left_out"):
            names = [str(row["patient"]) for row in self.cases if row["message"] == message]
            more = f", and the others in {TABLE}" if len(names) > NAMED else ""
            lines.append(f"Left out {len(names)} with {message}: {', '.join(names[:NAMED])}{more}.")
        if self.summary:
            lines.append(f"{'':21}{'Tumour and age':25}{'Age alone':25}Difference")
            for name, (title, spec) in TITLES.items():
                cells = (format(scores[name], spec) if name in scores else "" for scores in self.summary.values())
                lines.append(f"{title:21}{''.join(f'{cell:25}' for cell in cells)}".rstrip())
            lines.append("Brackets hold 95% bootstrap intervals over patients.")
        return "\n".join([*lines, NOTICE])


def _row(outcome: Outcome, masks: Sequence[Exam], need_days: bool) -> Row:
    row = outcome._asdict() | {"status": "ok", "message": None}
    needs = {"no mask": masks, "no age": outcome.age, "no survival time": outcome.days or not need_days}
    if lack := next((message for message, present in needs.items() if not present), None):
        return row | {"status": "left_out", "message": lack}
    try:
        if len(masks) > 1:
            found = " and ".join(str(mask.source) for mask in masks)
            raise BundleError(f"{outcome.patient}: has several masks ({found}). Keep the one from before surgery.")
        mask = masks[0].mask_file().read().for_task(GLIOMA, masks[0].source)
        if mask.scheme.whole_tumour_only or not mask.labels.any():
            raise BundleError(f"{masks[0].source}: empty, or marks the whole tumour only. Give the three compartments.")
        return row | {"case": masks[0].case} | shape_features(mask.labels, mask.grid)
    except Exception as error:
        logger.error("%s", cause := case_error(error, masks[0].source))
        return row | {"status": "failed", "message": " ".join(cause.args)}


def _scores(rows: Sequence[Row], folds: int, seed: int) -> dict[str, dict[str, Estimate]]:
    """Cross-validate both models, and enter their predictions in `rows`."""
    days, died, patients = (np.array([row[key] for row in rows]) for key in ("days", "died", "patient"))
    scorers = {}
    for name, features in MODELS.items():
        scorers[name] = SurvivalScores(cross_validated_days(rows, features, folds, seed), days, died)
        _enter(rows, "predicted" if name == "model" else name, scorers[name].predicted)

    def both(weights: NDArray[np.float64]) -> dict[str, float]:
        ours, age = (scorer(weights) for scorer in scorers.values())
        parts = {"model": ours, "age_alone": age, "difference": {key: ours[key] - age[key] for key in ours}}
        return {f"{name} {key}": float(value) for name, part in parts.items() for key, value in part.items()}

    summary: dict[str, dict[str, Estimate]] = {}
    for key, estimate in estimate_all(both, patients.tolist()).items():
        summary.setdefault(key.split()[0], {})[key.split()[1]] = estimate
    return summary


def _enter(rows: Sequence[Row], name: str, days: Floats) -> None:
    for row, value in zip(rows, days.tolist(), strict=True):
        row |= {f"{name}_days": value, f"{name}_class": CLASSES[survival_class(value)]}


def model_survival(
    masks: Path, table: Path, folder: Path, model: Path | None, label_scheme: str | None, folds: int, seed: int
) -> Survival:
    """Without a stored `model`, fit one."""
    stored = model and SurvivalModel.read(model)
    found, outcomes = find_masks(masks, label_scheme), read_outcomes(table, with_days=not stored)
    paired = masks_of(outcomes, found, table)
    if not any(paired):
        raise BundleError(f"{table}: no row names a mask in {masks}, such as '{found[0].case}'. Use the masks' names.")
    measured = ahead(lambda pair: _row(*pair, not stored), zip(outcomes, paired, strict=True), workers=2)
    rows = list(progress_bar("Measuring", len(outcomes), measured, unit="patient"))
    used, matched = [row for row in rows if row["status"] == "ok"], {mask.case for some in paired for mask in some}
    unpaired = [mask.case for mask in found if mask.case not in matched]
    rows += [{"patient": case, "case": case, "status": "left_out", "message": "no row"} for case in unpaired]
    if not stored and (deaths := sum(bool(row["died"]) for row in used)) < MIN_DEATHS:
        raise BundleError(
            f"{table}: {deaths} patients with a mask have died, and a model needs {MIN_DEATHS}. Add more."
        )
    identity = {"command": "survival", "input": str(masks.resolve()), "model": str(model and model.resolve())}
    details = {"table": table, "folds": folds, "seed": seed, "settings": {"label_scheme": label_scheme}}
    claim_folder(folder, identity, details, [TABLE] if stored else OUTPUTS)
    if stored:
        result = Survival(rows, stored)
        _enter(used, "predicted", stored.days(used) if used else np.empty(0))
    else:
        result = Survival(rows, SurvivalModel.fit(used, MODELS["model"]), _scores(used, folds, seed))
        result.model.write(folder / MODEL)
        scores = [
            {"model": name, "metric": metric, **estimate._asdict(), "split": f"{folds} folds by patient"}
            for name, part in result.summary.items()
            for metric, estimate in part.items()
        ]
        write_table(folder / SUMMARY, ("model", "metric", "mean", "low", "high", "patients", "split"), scores)
    predictions = ["predicted_days", "predicted_class"]
    if not stored:
        predictions += ["age_alone_days", "age_alone_class"]
    write_table(
        folder / TABLE, ["patient", "case", "status", "message", *predictions, "days", "died", *MODELS["model"]], rows
    )
    logger.info("Wrote %s", folder / TABLE)
    return result
