"""The Python API. Each function runs a bundle's own config, and takes its ids as keyword overrides."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from brainbundles.core.catalog import bundle_classes, find_bundle
from brainbundles.core.errors import BundleError, unknown
from brainbundles.core.files import writing
from brainbundles.core.imports import require
from brainbundles.core.inputs.tree import existing
from brainbundles.core.outputs import ledger
from brainbundles.core.outputs.results_folder import read_record
from brainbundles.core.progress import show_messages
from brainbundles.core.settings import checked_number
from brainbundles.core.types import Overrides, Row
from brainbundles.engines import host
from brainbundles.engines.runs import PathLike, output_folder
from brainbundles.engines.workflows import run_workflow
from brainbundles.exams.bundle_task import bundle_task
from brainbundles.exams.task import SEQUENCES

if TYPE_CHECKING:
    from brainbundles.compare.comparison import Comparison
    from brainbundles.exams.in_memory import ExamModel
    from brainbundles.exams.reports.scores import Scores
    from brainbundles.follow.following import Following
    from brainbundles.slices.audit.findings import Audit
    from brainbundles.slices.in_memory import SliceModel
    from brainbundles.survival.report import Survival

SERVER_SETTINGS = ("device", "precision", "runtime", *SEQUENCES)


def predict(
    input: PathLike, bundle: PathLike = "sasnet", output_dir: PathLike | None = None, **overrides: object
) -> list[Row]:
    """Run a bundle on the cases in `input`, and return the rows of `predictions.csv`, failed ones included."""
    with run_workflow(
        bundle, ["inference.json"], overrides | {"dataset_dir": input, "output_dir": output_dir}
    ) as parser:
        return parser.get_parsed_content("report").rows


def load(bundle: PathLike = "sasnet", **overrides: object) -> ExamModel | SliceModel:
    """Load a bundle once, to predict images that are in memory. Its `predict` writes nothing."""
    folder = find_bundle(bundle)
    if bundle_classes(folder):
        from brainbundles.slices.in_memory import SliceModel

        return SliceModel(folder, **overrides)
    from brainbundles.exams.in_memory import ExamModel

    return ExamModel(folder, **overrides)


@host.unchanged()
def compare(
    bundles: Sequence[PathLike],
    dataset_dir: PathLike,
    output_dir: PathLike | None = None,
    folds: int | None = None,
    **overrides: object,
) -> Comparison:
    """Score bundles on the cases that none has seen, or with `folds` retrain them over the same folds.

    A name such as "saetcn+resnet18" adds an overlay. The same call carries on after a stop.
    """
    from brainbundles.compare import contest

    show_messages()
    if folds is not None and checked_number("folds", folds, 5) < 2:
        raise BundleError("--folds must be 2 or more.")
    return contest.compare(bundles, existing(dataset_dir), output_folder(output_dir, "compare"), folds, overrides)


def pack(bundle: PathLike, output_dir: PathLike = ".", name: str | None = None) -> Path:
    """Write a zip of the bundle and its code, which runs without this package, and return its path."""
    from brainbundles.sharing import packing

    return packing.pack(find_bundle(bundle), Path(output_dir).expanduser(), name)


def label(
    studies: PathLike,
    bundle: PathLike = "sasnet",
    output_dir: PathLike | None = None,
    *,
    port: int = 8000,
    view: str | None = None,
    **settings: object,
) -> None:
    """Serve `studies` to 3D Slicer through MONAI Label, until interrupted."""
    root, folder = existing(studies), find_bundle(bundle)
    saved = root.with_name(f"{root.name}-labelling") if output_dir is None else output_folder(output_dir, "")
    if root.resolve() in (saved.resolve(), *saved.resolve().parents):
        raise BundleError(f"{saved}: inside the studies, which are never written to. Choose another --output_dir.")
    if view not in (None, *(sequences := bundle_task(folder).sequences)):
        raise unknown("sequence", view, sequences)
    for name in settings.keys() - set(SERVER_SETTINGS):
        raise unknown("setting", name, SERVER_SETTINGS)
    require("label", "brainbundles label")
    from brainbundles.label.server import serve

    choices = {name: settings.pop(name) for name in SEQUENCES if name in settings}
    show_messages()
    serve(
        root,
        checked_number("port", port, 0),
        bundle=folder,
        output_dir=saved,
        view=view,
        choices=choices,
        settings=settings,
    )


@host.quiet_meanwhile()
def score(
    predicted: PathLike,
    truth: PathLike,
    output_dir: PathLike | None = None,
    *,
    predicted_scheme: str | None = None,
    label_scheme: str | None = None,
) -> Scores:
    """Score masks from any tool against true masks. Each path is a file or a folder."""
    from brainbundles.exams.reports.scoring import score_masks

    show_messages()
    folder = None if output_dir is None else Path(output_dir).expanduser()
    return score_masks(Path(predicted).expanduser(), Path(truth).expanduser(), folder, predicted_scheme, label_scheme)


def _scan_choices(settings: Overrides) -> Overrides:
    for name in settings.keys() - set(known := (*SEQUENCES, "choices_file")):
        raise unknown("setting", name, known)
    return {**settings, "choices_file": existing(str(table))} if (table := settings.get("choices_file")) else settings


@host.unchanged()
def measure(
    exams: PathLike,
    output_dir: PathLike | None = None,
    *,
    masks: PathLike | None = None,
    label_scheme: str | None = None,
    **choices: object,
) -> list[Row]:
    """Write `predict`'s tables and pages for existing masks, and return the rows of `predictions.csv`.

    The masks lie beside the exams, or in `masks`. `choices` name scans, as for `predict`.
    """
    from brainbundles.exams.cohort.measuring import measure_masks

    show_messages()
    root, folder = existing(exams), output_folder(output_dir, "measure")
    return measure_masks(root, existing(masks or root), folder, label_scheme, _scan_choices(choices))


@host.unchanged()
def follow(
    exams: PathLike,
    output_dir: PathLike | None = None,
    *,
    masks: PathLike | None = None,
    bundle: PathLike = "sasnet",
    visits: PathLike | None = None,
    label_scheme: str | None = None,
    **overrides: object,
) -> Following:
    """Compare each patient's visits, by the masks in `masks` or else by those that `bundle` predicts."""
    from brainbundles.follow.following import follow_patients

    show_messages()
    given, table = (None if path is None else existing(path) for path in (masks, visits))
    if bundle_classes(model := find_bundle(bundle)):
        raise BundleError(f"{bundle}: classifies slices, and visits need volumes. Use the bundle sasnet.")
    if label_scheme and not given:
        raise BundleError("--label_scheme is for given masks. Pass --masks too, or leave it out.")
    settings = _scan_choices(overrides) if given else overrides
    return follow_patients(
        existing(exams), output_folder(output_dir, "follow"), given, model, table, label_scheme, settings
    )


@host.quiet_meanwhile()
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
    from brainbundles.slices.audit.report import audit_slices

    show_messages()
    fractions = checked_number("val_fraction", val_fraction, 0.0), checked_number("test_fraction", test_fraction, 0.0)
    seed = checked_number("seed", seed, 0)
    folder = output_folder(output_dir, "audit")
    given, known = (None if path is None else existing(path) for path in (split_file, reference))
    return audit_slices(existing(dataset_dir), folder, given, known, *fractions, seed)


@host.quiet_meanwhile()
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
    from brainbundles.survival.report import MODEL, model_survival

    show_messages()
    if checked_number("folds", folds, 5) < 2:
        raise BundleError("--folds must be 2 or more.")
    folder = output_folder(output_dir, "survival")
    stored = None if model is None else existing(model)
    stored = stored / MODEL if stored and stored.is_dir() else stored
    paths = existing(masks), existing(table), folder, stored
    return model_survival(*paths, label_scheme, folds, checked_number("seed", seed, 0))


def demo(output_dir: PathLike = "runs/demo", bundle: PathLike = "sasnet") -> tuple[Row, Scores]:
    """Make a phantom in `output_dir`, segment it, and return its row and its scores."""
    from brainbundles.exams.phantoms import write_phantoms

    folder = Path(output_dir).expanduser()
    with writing(folder):
        if (record := read_record(folder)) and Path(str(record.get("input"))).parent == (folder / "phantom").resolve():
            ledger.take_over(folder, ["phantom"])
        ledger.guard(folder, ["phantom"])
    (exam,) = write_phantoms(folder / "phantom", 1)
    (row,) = predict(exam, bundle, folder)
    if not row["report"]:
        raise BundleError(row["message"])
    return row, score(folder / str(row["mask"]), exam)
