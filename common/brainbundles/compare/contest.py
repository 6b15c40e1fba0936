"""Scores several bundles on the same cases, or retrains them over the same folds."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from brainbundles.compare.comparison import OUTPUTS, Comparison, scored_cases
from brainbundles.compare.costs import measure_costs
from brainbundles.core.catalog import bundle_classes, find_bundle, find_overlay, folder_name, weights_digest
from brainbundles.core.digests import digest, stamps
from brainbundles.core.errors import BundleError, unknown
from brainbundles.core.files import read_json, write_json
from brainbundles.core.inputs.tree import walk
from brainbundles.core.outputs import ledger
from brainbundles.core.outputs.results_folder import RECORD, claim_folder, read_record
from brainbundles.core.types import Config, Overrides
from brainbundles.engines import runs
from brainbundles.exams.bundle_task import bundle_task
from brainbundles.exams.task import SEQUENCES
from brainbundles.exams.training.datasets import labelled_exams
from brainbundles.slices.reading.layouts import TABLE_SUFFIXES, find_slices
from brainbundles.slices.reports.scores import ClassScores

logger = logging.getLogger(__name__)
RESULT = "result.json"
_FOR_PREDICTION = ("device", "precision", "runtime", "allow_missing", *SEQUENCES)


class Entrant(NamedTuple):
    name: str
    bundle: Path
    overlay: str | None

    def known(self, config: str, settings: Overrides) -> Config:
        ids = read_json(self.bundle / "configs" / config)
        return {name: value for name, value in settings.items() if name.partition("#")[0] in ids}


def _entrants(bundles: Sequence[str | Path], retrain: bool) -> list[Entrant]:
    entrants: dict[str, Entrant] = {}
    for given in bundles:
        plain = isinstance(given, Path) or "+" not in given or Path(given).exists()
        base, _, overlay = (given, "", "") if plain else str(given).rpartition("+")
        folder = find_bundle(base)
        if overlay and not retrain:
            raise BundleError(f"{given}: an overlay has no weights. Pass --folds to train it.")
        name = f"{folder_name(folder)}+{overlay}" if overlay else folder_name(folder)
        name = next(
            each for each in (name, *(f"{name}_{n}" for n in range(2, len(bundles) + 1))) if each not in entrants
        )
        entrants[name] = Entrant(name, folder, find_overlay(folder, overlay) if overlay else None)
    if len(entrants) < 2:
        raise BundleError("compare needs two bundles or more.")
    if len({bool(bundle_classes(each.bundle)) for each in entrants.values()}) > 1:
        raise BundleError("exam bundles and slice bundles have no cases in common. Compare each kind by itself.")
    return list(entrants.values())


def _listed_files(bundle: Path, table: Path) -> list[Path]:
    if bundle_classes(bundle):
        return [file for each in find_slices(table) for file in each.files]
    exams = labelled_exams(table, None, bundle_task(bundle).sequences)
    return [file for each in exams.values() for file in each.files]


def _data_version(bundle: Path, dataset_dir: Path, folder: Path, settings: Overrides) -> str:
    """Hash the files below the input, or a table and those that it lists, and any split file."""
    files = [file for top, files in walk(dataset_dir, bool) for file in files if folder not in (top, *top.parents)]
    if dataset_dir.is_file() and dataset_dir.suffix.lower() in TABLE_SUFFIXES:
        files += _listed_files(bundle, dataset_dir)
    if split_file := settings.get("split_file"):
        files.append(Path(str(split_file)))
    return digest(stamps(files))


def compare(
    bundles: Sequence[str | Path], dataset_dir: Path, folder: Path, folds: int | None, settings: Overrides
) -> Comparison:
    entrants, config = _entrants(bundles, bool(folds)), "train.json" if folds else "evaluate.json"
    for name in settings.keys() - {name for each in entrants for name in each.known(config, settings)}:
        raise unknown("setting", name, read_json(entrants[0].bundle / "configs" / config))
    identity = {
        "command": "compare",
        "input": digest(dataset_dir.resolve(), _data_version(entrants[0].bundle, dataset_dir, folder, settings)),
        "comparison": digest(folds, {name: settings[name] for name in sorted(settings.keys() - {"device", "workers"})}),
    }
    unnoted = read_record(folder) is not None and not ledger.is_guarded(folder, RECORD)
    claim_folder(folder, identity, {"dataset_dir": dataset_dir, "folds": folds, "settings": settings}, OUTPUTS)
    if unnoted:
        for result in folder.glob(f"*/{RESULT}"):
            ledger.take_over(result.parent, [RESULT])
    ledger.check_free(folder / entrant.name / RESULT for entrant in entrants)
    results = {}
    for entrant in entrants:
        own, weights = folder / entrant.name, digest(weights_digest(entrant.bundle), entrant.overlay)
        if (own / RESULT).exists() and (earlier := read_json(own / RESULT))["weights"] == weights:
            logger.info("Kept the earlier scores of %s.", entrant.name)
            results[entrant.name] = earlier
            continue
        logger.info("Scoring %s.", entrant.name)
        given = entrant.known(config, settings)
        if folds:
            like = folder / entrants[0].name if results else None
            scores = runs.cross_validate(
                entrant.bundle, dataset_dir, own, folds, like=like, overlay=entrant.overlay, **given
            )
        else:
            scores = runs.evaluate(entrant.bundle, dataset_dir, output_dir=own, **given)
        if not (scored := scored_cases(scores.cases)):
            raise BundleError(f"{entrant.name} could score no case. The reasons are above.")
        if isinstance(scores, ClassScores):
            for row, right in zip(scores.scored, scores.classification.right, strict=True):
                row["accuracy"] = float(right)
        timed = find_bundle(own / "fold_0") if folds else entrant.bundle
        used = {name: value for name, value in given.items() if name in _FOR_PREDICTION or not folds}
        used = entrant.known("inference.json", used)
        spent = measure_costs(timed, dataset_dir, list(scored), used)
        results[entrant.name] = {"weights": weights, "split": scores.split, "rows": scores.cases, "costs": spent}
        ledger.guard(own, [RESULT])
        write_json(own / RESULT, results[entrant.name])
    rows = {name: result["rows"] for name, result in results.items()}
    costs = {name: result["costs"] for name, result in results.items()}
    comparison = Comparison(rows, costs, results[entrants[0].name]["split"])
    if not comparison.values:
        raise BundleError(
            f"{dataset_dir}: no case is unseen by all of these bundles. Give other data, or pass --folds."
        )
    comparison.write(folder)
    logger.info("Wrote %s", folder / OUTPUTS[-1])
    return comparison
