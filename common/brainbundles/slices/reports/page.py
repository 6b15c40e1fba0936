"""A classifier's evaluation as one page: scores, confusion matrix, curves and the worst errors."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

import numpy as np

from brainbundles.core.outputs.pages import write_page
from brainbundles.core.types import Row
from brainbundles.slices.case import SliceCase
from brainbundles.slices.reports.gradcam import Explainer
from brainbundles.slices.reports.scores import TITLES, ClassScores
from brainbundles.slices.reports.thumbnails import grey_picture, inline

PAGE = "report.html"
ERRORS = 12


def _roc_curves(scores: ClassScores) -> list[dict[str, object]]:
    """Each class against the rest."""
    weights, everything = np.ones(len(scores.scored)), range(len(scores.classes))
    curves: list[dict[str, object]] = []
    for column, name in enumerate(scores.classes):
        ranking = scores.classification.ranking(column, everything)
        if not np.isnan(area := ranking.area(weights)):
            points = dict.fromkeys(map(tuple, ranking.curve(weights).T.round(3).tolist()))
            curves.append({"name": name, "area": area, "points": list(points)})
    return curves


def _worst_errors(scores: ClassScores) -> list[Row]:
    """The most confident mistakes, at most one from each group."""
    found = scores.classification
    worst: dict[str, Row] = {}
    for index in np.argsort(-found.confidence, kind="stable"):
        if not found.right[index] and len(worst) < ERRORS:
            worst.setdefault(scores.scored[index]["group"], scores.scored[index] | {"chance": found.confidence[index]})
    return list(worst.values())


def write_class_page(
    folder: Path, scores: ClassScores, explainer: Explainer, prepare: Callable[[str], SliceCase]
) -> None:
    """`prepare` gives a case's dictionary after preprocessing."""
    errors = _worst_errors(scores)
    for error in errors:
        item, column = prepare(str(error["case"])), scores.classes.index(str(error["label"]))
        error["pictures"] = [inline(grey_picture(item["picture"].pixels)), inline(explainer.overlay(item, column))]
    bins = scores.classification.reliability(np.ones(len(scores.scored))).T.tolist()
    write_page(
        folder / PAGE,
        "slices/reports/evaluation.html",
        scores=scores,
        titles=TITLES,
        curves=_roc_curves(scores),
        bins=[(int(count), confidence / count, right / count) for count, confidence, right in bins if count],
        errors=errors,
    )
