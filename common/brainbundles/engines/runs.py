"""Trains, evaluates and cross-validates any bundle, by running its configs.

Scores are of the type that the config's `report` gives: `Scores` for exams, and `ClassScores` for slices.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import Field, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, Protocol

from brainbundles.core.catalog import METADATA, find_bundle, find_overlay
from brainbundles.core.errors import BundleError
from brainbundles.core.files import new_folder, read_json, writing
from brainbundles.core.outputs import ledger
from brainbundles.core.outputs.results_folder import is_run, read_record
from brainbundles.core.settings import SCAN_FLAGS, checked_number
from brainbundles.core.types import Config, Row
from brainbundles.engines.workflows import run_workflow

if TYPE_CHECKING:
    from brainbundles.core.intervals import Estimate
    from brainbundles.engines.training.run_folder import RunFolder

PathLike = str | Path
# What the pooled scores of either kind write.
POOLED = ("scores.csv", "summary.csv", "confusion.csv")


class Scored(Protocol):
    """What the scores of either kind offer. Both are dataclasses."""

    __dataclass_fields__: ClassVar[dict[str, Field[object]]]

    @property
    def cases(self) -> list[Row]: ...

    @property
    def split(self) -> str: ...

    @property
    def summary(self) -> dict[str, Estimate]: ...

    def write(self, folder: Path) -> None: ...


class SplitCases(Protocol):
    """A run's cases, of either kind."""

    dataset_dir: PathLike | Sequence[PathLike]
    test: Sequence[object]


@dataclass(frozen=True)
class Training:
    """A finished run: its folder, the new bundle in it, a row for each epoch, and the scores on its test split.

    After fine-tuning an exam bundle, `before` is the starting weights' mean Dice on validation.
    """

    output_dir: Path
    bundle: Path
    history: list[dict[str, float]]
    test: Scored | None
    before: float | None = None


def output_folder(output_dir: PathLike | None, name: str, prefix: str = "") -> Path:
    return new_folder(Path("runs", name), prefix) if output_dir is None else Path(output_dir).expanduser().absolute()


def evaluate(bundle: PathLike, dataset_dir: PathLike | Sequence[PathLike], **overrides: object) -> Scored:
    """Score a bundle on the labelled cases in `dataset_dir` whose patients it has not seen."""
    with run_workflow(bundle, ["evaluate.json"], overrides | {"dataset_dir": dataset_dir}) as parser:
        return parser.get_parsed_content("report").scores


def train(
    bundle: PathLike,
    dataset_dir: PathLike | Sequence[PathLike] | None = None,
    *,
    paper: bool = False,
    overlay: str | None = None,
    **overrides: object,
) -> Training:
    """Train a new bundle by `bundle`'s recipe, its paper's or another `overlay`. Without data, train on phantoms."""
    configs = ["train.json"]
    if paper:
        configs.append("paper.json")
    if overlay:
        configs.append(find_overlay(bundle, overlay))
    with run_workflow(bundle, configs, overrides | {"dataset_dir": dataset_dir}) as parser:
        run, checkpoints, test = map(parser.get_parsed_content, ("run_folder", "checkpoints", "test_scores"))
        return Training(run.path, run.bundle, checkpoints.history, test, checkpoints.before)


def train_or_resume(
    bundle: PathLike, dataset_dir: PathLike | Sequence[PathLike], run: Path, **overrides: object
) -> Training:
    settings: Config = overrides | {"resume" if is_run(run) else "output_dir": run}
    return train(bundle, dataset_dir, **settings)


def cross_validate(
    bundle: PathLike,
    dataset_dir: PathLike | Sequence[PathLike],
    output_dir: PathLike | None = None,
    folds: int = 5,
    *,
    like: Path | None = None,
    **overrides: object,
) -> Scored:
    """Train on each fold in turn, and pool the scores of the held-out parts. The same call carries on after a stop.

    `like` is the folder of an earlier cross-validation, whose folds are taken over.
    """
    folder = output_folder(output_dir, read_json(find_bundle(bundle) / METADATA)["name"], "folds-")
    if overrides.get("distributed") or "multi_gpu_train" in str(overrides.get("overlay")):
        raise BundleError("cross-validation runs in one process. Under torchrun, train each --fold by itself.")
    # A fold that chose its checkpoint would flatter it, so each keeps its last one.
    settings = {"test_fraction": 0.0, **overrides, "folds": checked_number("folds", folds, 5), "val_interval": 10**9}
    if "calibrate" in read_json(find_bundle(bundle) / "configs" / "train.json"):
        settings["calibrate"] = False
    if "cache_dir" in read_json(find_bundle(bundle) / "configs" / "train.json"):
        settings.setdefault("cache_dir", ledger.scratch(folder, "cache"))
    if read_record(folder):
        raise BundleError(f"{folder}: holds results for another command. Choose a new --output_dir.")
    with writing(folder):
        if is_run(folder / "fold_0") and not ledger.is_guarded(folder / "fold_0", "config.json"):
            ledger.take_over(folder, POOLED)
        ledger.check_free(folder / name for name in POOLED)
    cases = []
    for fold in range(folds):
        run = folder / f"fold_{fold}"
        part = {"fold": None, "split_file": like / run.name / "split.csv"} if like else {"fold": fold}
        train_or_resume(bundle, dataset_dir, run, **settings | part)
        used = read_json(run / "config.json")
        shared = {key: used[key] for key in ("grouping", "label_scheme", "allow_missing", *SCAN_FLAGS) if key in used}
        scores = evaluate(run, dataset_dir, split_file=run / "split.csv", split="val", output_dir=run / "val", **shared)
        cases += scores.cases
    ledger.clear_scratch(folder, "cache")
    ledger.guard(folder, POOLED)
    pooled = replace(scores, cases=cases, split=scores.split.replace("val", f"{folds} folds, pooled", 1))
    pooled.write(folder)
    return pooled


def score_test_split(run: RunFolder, exams: SplitCases, **settings: object) -> Scored | None:
    """Evaluate a run's new bundle on its test split, if it has one, into the run's `test` folder."""
    from brainbundles.engines.processes import rank

    if not exams.test or rank():
        return None
    return evaluate(run.bundle, exams.dataset_dir, split_file=run.split_file, output_dir=run.path / "test", **settings)
