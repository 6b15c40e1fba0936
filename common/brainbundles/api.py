"""The Python API. Each function runs a bundle's own config, and takes its ids as keyword overrides."""

from __future__ import annotations

import shutil
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from brainbundles.catalog import METADATA, find_bundle, find_overlay
from brainbundles.data.labels import SEQUENCES
from brainbundles.data.tree import existing
from brainbundles.errors import BundleError, unknown
from brainbundles.files import new_folder, read_json
from brainbundles.imports import require
from brainbundles.progress import show_messages
from brainbundles.settings import checked_value
from brainbundles.workflows import run_workflow

if TYPE_CHECKING:
    from brainbundles.data.audit import Audit
    from brainbundles.engines.run_folder import RunFolder
    from brainbundles.engines.slice_set import SliceSet
    from brainbundles.engines.training_set import TrainingSet
    from brainbundles.reports.class_scores import ClassScores
    from brainbundles.reports.league import Comparison
    from brainbundles.reports.scores import Scores
    from brainbundles.reports.survival import Survival

PathLike = str | Path
SERVER_SETTINGS = ("device", "precision", "runtime", *SEQUENCES)


@dataclass(frozen=True)
class Training:
    """A finished run: its folder, the new bundle in it, a row for each epoch, and the scores on its test split."""

    output_dir: Path
    bundle: Path
    history: list[dict[str, Any]]
    test: Scores | ClassScores | None


def _output(output_dir: PathLike | None, name: str, prefix: str = "") -> Path:
    return new_folder(Path("runs", name), prefix) if output_dir is None else Path(output_dir).expanduser().absolute()


def predict(
    input: PathLike, bundle: PathLike = "sasnet", output_dir: PathLike | None = None, **overrides: Any
) -> list[dict[str, Any]]:
    """Run a bundle on the cases in `input`, and return the rows of `predictions.csv`, failed ones included."""
    with run_workflow(
        bundle, ["inference.json"], overrides | {"dataset_dir": input, "output_dir": output_dir}
    ) as parser:
        return parser.get_parsed_content("report").rows


def evaluate(bundle: PathLike, dataset_dir: PathLike, **overrides: Any) -> Scores | ClassScores:
    """Score a bundle on the labelled cases in `dataset_dir` whose patients it has not seen."""
    with run_workflow(bundle, ["evaluate.json"], overrides | {"dataset_dir": dataset_dir}) as parser:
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
    with run_workflow(bundle, configs, overrides | {"dataset_dir": dataset_dir}) as parser:
        run, checkpoints, test = map(parser.get_parsed_content, ("run_folder", "checkpoints", "test_scores"))
        return Training(run.path, run.bundle, checkpoints.history, test)


def train_or_resume(bundle: PathLike, dataset_dir: PathLike, run: Path, **overrides: Any) -> Training:
    overrides["resume" if (run / "config.json").exists() else "output_dir"] = run
    return train(bundle, dataset_dir, **overrides)


def cross_validate(
    bundle: PathLike,
    dataset_dir: PathLike,
    output_dir: PathLike | None = None,
    folds: int = 5,
    *,
    like: Path | None = None,
    **overrides: Any,
) -> Scores | ClassScores:
    """Train on each fold in turn, and pool the scores of the held-out parts. The same call carries on after a stop.

    `like` is the folder of an earlier cross-validation, whose folds are taken over.
    """
    folder = _output(output_dir, read_json(find_bundle(bundle) / METADATA)["name"], "folds-")
    if overrides.get("distributed") or "multi_gpu_train" in str(overrides.get("overlay")):
        raise BundleError("cross-validation runs in one process. Under torchrun, train each --fold by itself.")
    # A fold that chose its checkpoint would flatter it, so each keeps its last one.
    settings = {"test_fraction": 0.0, **overrides, "folds": checked_value("folds", folds, 5), "val_interval": 10**9}
    if "cache_dir" in read_json(find_bundle(bundle) / "configs" / "train.json"):
        settings.setdefault("cache_dir", folder / ".cache")
    cases = []
    for fold in range(folds):
        run = folder / f"fold_{fold}"
        part = {"fold": None, "split_file": like / run.name / "split.csv"} if like else {"fold": fold}
        train_or_resume(bundle, dataset_dir, run, **settings | part)
        used = read_json(run / "config.json")
        shared = {key: used[key] for key in ("grouping", "label_scheme", "allow_missing", *SEQUENCES) if key in used}
        scores = evaluate(run, dataset_dir, split_file=run / "split.csv", split="val", output_dir=run / "val", **shared)
        cases += scores.cases
    shutil.rmtree(folder / ".cache", ignore_errors=True)
    pooled = replace(scores, cases=cases, split=scores.split.replace("val", f"{folds} folds, pooled", 1))
    pooled.write(folder)
    return pooled


def compare(
    bundles: Sequence[PathLike],
    dataset_dir: PathLike,
    output_dir: PathLike | None = None,
    folds: int | None = None,
    **overrides: Any,
) -> Comparison:
    """Score bundles on the cases that none has seen, or with `folds` retrain them over the same folds.

    A name such as "saetcn+resnet18" adds an overlay. The same call carries on after a stop.
    """
    from brainbundles import comparing

    show_messages()
    if folds is not None and checked_value("folds", folds, 5) < 2:
        raise BundleError("--folds must be 2 or more.")
    return comparing.compare(bundles, existing(dataset_dir), _output(output_dir, "compare"), folds, overrides)


def pack(bundle: PathLike, output_dir: PathLike = ".", name: str | None = None) -> Path:
    """Write a zip of the bundle and its code, which runs without this package, and return its path."""
    from brainbundles import packing

    return packing.pack(find_bundle(bundle), Path(output_dir).expanduser(), name)


def label(
    studies: PathLike,
    bundle: PathLike = "sasnet",
    output_dir: PathLike | None = None,
    *,
    port: int = 8000,
    view: str | None = None,
    **settings: Any,
) -> None:
    """Serve `studies` to 3D Slicer through MONAI Label, until interrupted."""
    root, folder = existing(studies), find_bundle(bundle)
    saved = root.with_name(f"{root.name}-labelling") if output_dir is None else _output(output_dir, "")
    if root.resolve() in (saved.resolve(), *saved.resolve().parents):
        raise BundleError(f"{saved}: inside the studies, which are never written to. Choose another --output_dir.")
    if view not in (None, *SEQUENCES):
        raise unknown("sequence", view, SEQUENCES)
    for name in settings.keys() - set(SERVER_SETTINGS):
        raise unknown("setting", name, SERVER_SETTINGS)
    require("label", "brainbundles label")
    from brainbundles.label.server import serve

    choices = {name: settings.pop(name) for name in SEQUENCES if name in settings}
    show_messages()
    serve(
        root,
        checked_value("port", port, 0),
        bundle=folder,
        output_dir=saved,
        view=view,
        choices=choices,
        settings=settings,
    )


def score_test_split(run: RunFolder, exams: TrainingSet | SliceSet, **settings: Any) -> Scores | ClassScores | None:
    """Evaluate a run's new bundle on its test split, if it has one, into the run's `test` folder."""
    from brainbundles.engines.processes import rank

    if not exams.test or rank():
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
    folder = _output(output_dir, "audit")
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
    folder = _output(output_dir, "survival")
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
