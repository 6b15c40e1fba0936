"""The Python API. Each function runs a bundle's own config, and takes its ids as keyword overrides."""

from __future__ import annotations

import contextlib
import logging
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from brainbundles.catalog import METADATA, find_bundle, find_overlay
from brainbundles.data.tree import existing
from brainbundles.errors import BundleError, find_bundle_error, unknown
from brainbundles.files import new_folder, read_json
from brainbundles.progress import show_messages
from brainbundles.settings import PATHS, checked_value

if TYPE_CHECKING:
    from brainbundles.data.audit import Audit
    from brainbundles.engines.run_folder import RunFolder
    from brainbundles.engines.slice_set import SliceSet
    from brainbundles.engines.training_set import TrainingSet
    from brainbundles.reports.class_scores import ClassScores
    from brainbundles.reports.scores import Scores
    from brainbundles.reports.survival import Survival

PathLike = str | Path


@dataclass(frozen=True)
class Training:
    """A finished run: its folder, the new bundle in it, a row for each epoch, and the scores on its test split."""

    output_dir: Path
    bundle: Path
    history: list[dict[str, Any]]
    test: Scores | ClassScores | None


@contextlib.contextmanager
def _workflow(bundle: PathLike, configs: Sequence[str], overrides: dict[str, Any]) -> Iterator[Any]:
    """Run a bundle's config as `python -m monai.bundle run` does, and yield its parser."""
    files = [find_bundle(bundle) / "configs" / name for name in configs]
    known = read_json(files[0])
    for name in overrides:
        if (top := re.split("#|::", name)[0]) not in known:
            raise unknown("setting", top, known)
    settings: dict[str, Any] = {
        name: Path(value) if name in PATHS and isinstance(value, str) else value
        for name, value in overrides.items()
        if value is not None or name not in PATHS
    }
    from monai.bundle import ConfigWorkflow

    logging.getLogger("monai.bundle.workflows").setLevel(logging.ERROR)
    try:
        workflow: Any = ConfigWorkflow(
            [str(file) for file in files], logging_file=False, workflow_type=None, **settings
        )
    except (KeyError, IndexError, ValueError) as error:
        raise BundleError(f"{files[0]}: the settings do not fit this config ({error}). Check their names.") from error
    try:
        workflow.initialize()
        workflow.run()
        yield workflow.parser
    except Exception as error:
        if cause := find_bundle_error(error):
            raise cause from None
        raise
    finally:
        if run := workflow.parser.ref_resolver.resolved_content.get("run_folder"):
            run.close()


def predict(
    input: PathLike, bundle: PathLike = "sasnet", output_dir: PathLike | None = None, **overrides: Any
) -> list[dict[str, Any]]:
    """Run a bundle on the cases in `input`, and return the rows of `predictions.csv`, failed ones included."""
    with _workflow(bundle, ["inference.json"], overrides | {"dataset_dir": input, "output_dir": output_dir}) as parser:
        return parser.get_parsed_content("report").rows


def evaluate(bundle: PathLike, dataset_dir: PathLike, **overrides: Any) -> Scores | ClassScores:
    """Score a bundle on the labelled cases in `dataset_dir` whose patients it has not seen."""
    with _workflow(bundle, ["evaluate.json"], overrides | {"dataset_dir": dataset_dir}) as parser:
        return parser.get_parsed_content("report").scores


def train(
    bundle: PathLike,
    dataset_dir: PathLike | None = None,
    *,
    paper: bool = False,
    overlay: str | None = None,
    **overrides: Any,
) -> Training:
    """Train a new bundle by `bundle`'s recipe, its paper's or another `overlay`. Without data, train on phantoms."""
    configs = ["train.json", *["paper.json"] * paper, *([find_overlay(bundle, overlay)] if overlay else [])]
    with _workflow(bundle, configs, overrides | {"dataset_dir": dataset_dir}) as parser:
        run, checkpoints, test = map(parser.get_parsed_content, ("run_folder", "checkpoints", "test_scores"))
        return Training(run.path, run.bundle, checkpoints.history, test)


def cross_validate(
    bundle: PathLike, dataset_dir: PathLike, output_dir: PathLike | None = None, folds: int = 5, **overrides: Any
) -> Scores | ClassScores:
    """Train on each fold in turn, and pool the scores of the held-out parts. The same call carries on after a stop."""
    name = read_json(find_bundle(bundle) / METADATA)["name"]
    folder = new_folder(Path("runs", name), "folds-") if output_dir is None else Path(output_dir).expanduser()
    # A fold that chose its checkpoint would flatter it, so each keeps its last one.
    settings = {"test_fraction": 0.0, **overrides, "folds": checked_value("folds", folds, 5), "val_interval": 10**9}
    cases = []
    for fold in range(folds):
        run = folder / f"fold_{fold}"
        where: dict[str, Any] = {"resume" if (run / "config.json").exists() else "output_dir": run}
        train(bundle, dataset_dir, **{**settings, **where, "fold": fold})
        used = read_json(run / "config.json")
        shared = {key: used[key] for key in ("grouping", "label_scheme", "allow_missing") if key in used}
        scores = evaluate(run, dataset_dir, split_file=run / "split.csv", split="val", output_dir=run / "val", **shared)
        cases += scores.cases
    pooled = replace(scores, cases=cases, split=scores.split.replace("val", f"{folds} folds, pooled", 1))
    pooled.write(folder)
    return pooled


def score_test_split(run: RunFolder, exams: TrainingSet | SliceSet, **settings: Any) -> Scores | ClassScores | None:
    """Evaluate a run's new bundle on its test split, if it has one, into the run's `test` folder."""
    if not exams.test:
        return None
    return evaluate(run.bundle, exams.dataset_dir, split_file=run.split_file, output_dir=run.path / "test", **settings)


def score(
    predicted: PathLike,
    truth: PathLike,
    output_dir: PathLike | None = None,
    *,
    predicted_scheme: str | None = None,
    label_scheme: str | None = None,
) -> Scores:
    """Score masks from any tool against true masks. Each path is a file or a folder."""
    from brainbundles.reports.comparison import score_masks

    show_messages()
    folder = None if output_dir is None else Path(output_dir).expanduser()
    return score_masks(Path(predicted).expanduser(), Path(truth).expanduser(), folder, predicted_scheme, label_scheme)


def audit(
    dataset_dir: PathLike,
    output_dir: PathLike | None = None,
    *,
    reference: PathLike | None = None,
    split_file: PathLike | None = None,
    val_fraction: float = 0.1,
    test_fraction: float = 0.1,
    seed: int = 0,
) -> Audit:
    """Group a set of slices by picture and patient, measure its split's leak, and write a split without one."""
    from brainbundles.reports.audit import audit_slices

    show_messages()
    draw = {"val_fraction": val_fraction, "test_fraction": test_fraction, "seed": seed}
    draw = {name: checked_value(name, value, 0 if name == "seed" else 0.0) for name, value in draw.items()}
    folder = new_folder(Path("runs", "audit")) if output_dir is None else Path(output_dir).expanduser()
    given, known = (None if path is None else existing(path) for path in (split_file, reference))
    return audit_slices(existing(dataset_dir), folder, given, known, **draw)


def survival(
    masks: PathLike,
    table: PathLike,
    output_dir: PathLike | None = None,
    *,
    model: PathLike | None = None,
    label_scheme: str | None = None,
    folds: int = 5,
    seed: int = 0,
) -> Survival:
    """Fit and cross-validate a survival model on masks and a table of ages and outcomes, or apply a stored `model`."""
    from brainbundles.reports.survival import MODEL, model_survival

    show_messages()
    if checked_value("folds", folds, 5) < 2:
        raise BundleError("--folds must be 2 or more.")
    folder = new_folder(Path("runs", "survival")) if output_dir is None else Path(output_dir).expanduser()
    stored = None if model is None else existing(model)
    stored = stored / MODEL if stored and stored.is_dir() else stored
    paths = existing(masks), existing(table), folder, stored
    return model_survival(*paths, label_scheme, folds, checked_value("seed", seed, 0))


def demo(output_dir: PathLike = "runs/demo", bundle: PathLike = "sasnet") -> tuple[dict[str, Any], Scores]:
    """Make a phantom in `output_dir`, segment it, and return its row and its scores."""
    from brainbundles.data.phantoms import write_phantoms

    folder = Path(output_dir).expanduser()
    (exam,) = write_phantoms(folder / "phantom", 1)
    (row,) = predict(exam, bundle, folder)
    if row["status"] == "failed":
        raise BundleError(row["message"])
    return row, score(folder / row["mask"], exam)
