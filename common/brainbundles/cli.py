"""The `brainbundles` command."""

from __future__ import annotations

import contextlib
import gc
import inspect
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import fire

from brainbundles import api
from brainbundles.core import catalog
from brainbundles.core.errors import BundleError, raise_failures, unknown
from brainbundles.core.imports import SLOW_IMPORTS, import_monai
from brainbundles.core.settings import PATHS
from brainbundles.engines import host, runs
from brainbundles.exams.task import SEQUENCES

SWITCHES = (
    "--allow_missing",
    "--save_probabilities",
    "--save_gradcam",
    "--paper",
    "--keep_skull",
    "--careful",
    "--stacks",
    "--crf",
    "--augment_on_device",
)
TEXT = {
    *PATHS,
    "init",
    "input",
    "bundle",
    "predicted",
    "truth",
    "masks",
    "exams",
    "visits",
    "table",
    "model",
    "studies",
    "name",
    *SEQUENCES,
}
HEADLINES = {
    "mean_dice": "    mean Dice {:.3f} {} on {patients} unseen patients, {split} split",
    "accuracy": "    accuracy {:.3f} {} on {slices} slices in {groups} unseen groups, {split} split",
}


def demo(output_dir: str = "runs/demo", bundle: str = "sasnet") -> None:
    """Segment a synthetic exam, offline.

    Args:
        output_dir: where the phantom, its mask and its report go.
        bundle: a name from `brainbundles list`, or a trained bundle's folder.
    """
    import_monai(*SLOW_IMPORTS)
    row, scores = api.demo(output_dir, bundle)
    print(f"Whole tumour {row['wt_ml']:.1f} ml, core {row['tc_ml']:.1f} ml, enhancing {row['et_ml']:.1f} ml.")
    print(f"Mean Dice against the phantom's true mask: {scores.summary['dice_mean']:.3f}")
    print(f"Mask:   {Path(output_dir, row['mask'])}\nReport: {Path(output_dir, row['report'])}")


def list_bundles() -> None:
    """Show the shipped bundles, their inputs and their scores."""
    for bundle in catalog.list_bundles():
        print(f"{bundle['name']}: {bundle['task']}\n    inputs: {', '.join(bundle['inputs'])}")
        if score := bundle["score"]:
            name = next(filter(score.__contains__, HEADLINES))
            print(HEADLINES[name].format(score[name], "(95% interval {low:.3f}-{high:.3f})".format_map(score), **score))


def predict(input: str, bundle: str = "sasnet", output_dir: str | None = None, **overrides: Any) -> None:
    """Write a mask, tumour volumes and a preview for each exam, or a label and probabilities for each slice.

    Exams: --allow_missing segments those that lack sequences. --save_probabilities also writes each region's
    probability. --output_scheme brats2021 writes enhancing tumour as 4.
    --t1, --t1c, --t2 and --flair name a series by its number, or a scan by a part of its name.
    --choices_file is a table that does so case by case.
    Slices: --save_gradcam draws where the evidence lies.
    The same command carries on after a stop. --shard K --shards N does part K of N.
    Any other flag overrides an id of inference.json.

    Args:
        input: a file, an exam's folder, a DICOM export, a folder of any of them, or a table of slices.
        bundle: a name from `brainbundles list`, or a trained bundle's folder.
        output_dir: where the results go. The default is a new folder below runs/.
    """
    import_monai(*SLOW_IMPORTS)
    raise_failures(api.predict(input, bundle, output_dir, **overrides))


def train(bundle: str, dataset_dir: str | None = None, **overrides: Any) -> None:
    """Train a new bundle on labelled exams or slices.

    --init pretrained fine-tunes the bundle's weights. --resume RUN carries on a run. --paper takes the paper's recipe,
    and --overlay NAME another of the bundle's. --fold all cross-validates.
    Exams: the task comes from the data, or from --task, --sequences, --labels and --keep_skull. Give --dataset_dir
    again for each further dataset.
    --output_dir, --split_file, --fold, --epochs, --label_scheme and any other flag override an id of train.json.

    Args:
        bundle: the bundle whose recipe to follow.
        dataset_dir: exams with masks, or slices in class folders or in a table. Without it, a short run on phantoms.
    """
    if overrides.get("fold") != "all":
        test = runs.train(bundle, dataset_dir, **overrides).test
    elif dataset_dir is None:
        raise BundleError("--fold all needs data. Pass --dataset_dir.")
    else:
        test = runs.cross_validate(bundle, dataset_dir, **overrides)
    if test:
        print(test)
        raise_failures(test.cases)


def evaluate(bundle: str, dataset_dir: str, **overrides: Any) -> None:
    """Score a bundle on labelled exams or slices of patients that it has not seen.

    --split_file F scores that file's test rows. --output_dir, --label_scheme and any other flag override an id of
    evaluate.json.

    Args:
        bundle: a name from `brainbundles list`, or a trained bundle's folder.
        dataset_dir: exams with masks, or slices in class folders or in a table.
    """
    import_monai()
    scores = runs.evaluate(bundle, dataset_dir, **overrides)
    print(scores)
    raise_failures(scores.cases)


def score(
    predicted: str,
    truth: str,
    output_dir: str | None = None,
    predicted_scheme: str | None = None,
    label_scheme: str | None = None,
) -> None:
    """Score masks from any tool against true masks.

    Args:
        predicted: a mask, or a folder of masks named after their cases.
        truth: a mask, or a dataset as downloaded.
        output_dir: where to write every score as CSV.
        predicted_scheme: what the predicted values mean, if their names do not say: brats2021, brats2023, brats2024,
            decathlon or binary.
        label_scheme: the same for the true masks.
    """
    import_monai(*SLOW_IMPORTS)
    scores = api.score(predicted, truth, output_dir, predicted_scheme=predicted_scheme, label_scheme=label_scheme)
    print(scores)
    raise_failures(scores.cases)


def measure(
    exams: str, output_dir: str | None = None, masks: str | None = None, label_scheme: str | None = None, **choices: Any
) -> None:
    """Write the tables, reports and cohort page of predict for existing masks.

    --t1, --t1c, --t2, --flair and --choices_file name scans, as for predict.

    Args:
        exams: an exam's folder, a DICOM export, or a folder of them.
        output_dir: where the results go. The default is a new folder below runs/.
        masks: a folder of masks that are named after their cases, if they do not lie beside the scans.
        label_scheme: what the masks' values mean, if their names do not say.
    """
    import_monai(*SLOW_IMPORTS)
    raise_failures(api.measure(exams, output_dir, masks=masks, label_scheme=label_scheme, **choices))


def follow(
    exams: str,
    output_dir: str | None = None,
    masks: str | None = None,
    bundle: str = "sasnet",
    visits: str | None = None,
    label_scheme: str | None = None,
    **overrides: Any,
) -> None:
    """Give the change in each patient's lesions between visits, and the imaging response.

    It takes predict's flags, such as --allow_missing. Read docs/following.md before you rely on predicted masks.

    Args:
        exams: the folder of one patient's visits, or of many patients'.
        output_dir: where the results go. The default is a new folder below runs/.
        masks: a folder of masks that are named after their cases. Without it, the bundle predicts them.
        bundle: a name from `brainbundles list`, or a trained bundle's folder.
        visits: a CSV with the columns case, patient and date, where names and DICOM tags do not give the visits.
        label_scheme: what the given masks' values mean, if their names do not say.
    """
    import_monai(*SLOW_IMPORTS)
    result = api.follow(
        exams, output_dir, masks=masks, bundle=bundle, visits=visits, label_scheme=label_scheme, **overrides
    )
    print(result)
    raise_failures(result.cases)


def audit(
    dataset_dir: str,
    output_dir: str | None = None,
    reference: str | None = None,
    split_file: str | None = None,
    val_fraction: float = 0.1,
    test_fraction: float = 0.1,
    seed: int = 0,
) -> None:
    """Find copies, shared patients, conflicting labels and leaks in a set of slices, and write a leak-free split.

    Args:
        dataset_dir: a folder or a table of slices.
        output_dir: where the tables and the page go. The default is a new folder below runs/.
        reference: Figshare's .mat files, whose patient IDs their copies inherit.
        split_file: the split to check, if it is not the one that the folders' names give.
        val_fraction: the share of groups for validation in the new split.
        test_fraction: the same for the test.
        seed: decides the new split.
    """
    draw: dict[str, Any] = {"val_fraction": val_fraction, "test_fraction": test_fraction, "seed": seed}
    result = api.audit(dataset_dir, output_dir, reference=reference, split_file=split_file, **draw)
    print(result)
    if result.failures:
        sys.exit(1)


def survival(
    masks: str,
    table: str,
    output_dir: str | None = None,
    model: str | None = None,
    label_scheme: str | None = None,
    folds: int = 5,
    seed: int = 0,
) -> None:
    """Predict survival from tumour masks and age, cross-validated beside age alone.

    Args:
        masks: a folder of masks, or a dataset as downloaded.
        table: a CSV of patients, ages and days, as BraTS gives it.
        output_dir: where the predictions, the scores and the model go. The default is a new folder below runs/.
        model: an earlier run's model.json, to apply to these patients. The table then needs only their ages.
        label_scheme: what the masks' values mean, if their names do not say.
        folds: the parts of the cross-validation.
        seed: decides those parts.
    """
    result = api.survival(masks, table, output_dir, model=model, label_scheme=label_scheme, folds=folds, seed=seed)
    print(result)
    raise_failures(result.cases)


def compare(
    *bundles: str, dataset_dir: str, output_dir: str | None = None, folds: int | None = None, **overrides: Any
) -> None:
    """Score bundles on the same cases, with paired differences, parameters, time and memory.

    The same command carries on after a stop. Any other flag overrides an id of evaluate.json, or with --folds of
    train.json.

    Args:
        bundles: names or folders. With --folds, saetcn+resnet18 adds an overlay.
        dataset_dir: exams with masks, or slices in class folders or in a table.
        output_dir: where the tables and the page go. The default is a new folder below runs/.
        folds: retrain each bundle over this many folds, the same for all.
    """
    comparison = api.compare(bundles, dataset_dir, output_dir, folds, **overrides)
    print(comparison)
    raise_failures(comparison.failures)


def label(
    studies: str,
    bundle: str = "sasnet",
    output_dir: str | None = None,
    port: int = 8000,
    view: str | None = None,
    **settings: Any,
) -> None:
    """Start a MONAI Label server for 3D Slicer, on this machine only.

    It also takes --device, --precision, --runtime, and --t1, --t1c, --t2 and --flair to name scans.

    Args:
        studies: a folder of exams, as downloaded. It is only read.
        bundle: the model that segments first, and that fine-tuning starts from.
        output_dir: where labels and tuned bundles go. The default is STUDIES-labelling, beside the studies.
        port: the port on 127.0.0.1.
        view: the sequence that Slicer shows: t1, t1c, t2 or flair. The default is t1c.
    """
    api.label(studies, bundle, output_dir, port=port, view=view, **settings)


def pack(bundle: str, output_dir: str = ".", name: str | None = None) -> None:
    """Make a zip for the model zoo, which runs where brainbundles is not installed.

    Args:
        bundle: a name from `brainbundles list`, or a trained bundle's folder.
        output_dir: where the zip goes.
        name: the name to share it under, if not its recipe's.
    """
    print(api.pack(bundle, output_dir, name))


COMMANDS: dict[str, Callable[..., None]] = {
    "demo": demo,
    "list": list_bundles,
    "predict": predict,
    "train": train,
    "evaluate": evaluate,
    "score": score,
    "measure": measure,
    "follow": follow,
    "audit": audit,
    "compare": compare,
    "survival": survival,
    "label": label,
    "pack": pack,
}


def _for_fire(words: list[str]) -> list[str]:
    """Quote paths, which Fire would read as Python ("2023_01", "a,b"), and refuse flags that it would run past."""
    if not words or words[0] in ("-h", "--help"):
        return ["--", "--help"]
    name, *rest = words
    if name not in COMMANDS:
        raise unknown("command", name, COMMANDS)
    if {"-h", "--help"} & set(rest):
        return [name, "--", "--help"]
    spec = inspect.getfullargspec(COMMANDS[name])
    flags, positional, datasets = {}, [], []
    while rest:
        word = rest.pop(0)
        if not re.match("--?[a-zA-Z]", word):
            positional.append(repr(word))
            continue
        flag, equals, value = word.lstrip("-").partition("=")
        flag = flag.replace("-", "_")
        flag = next((known for known in spec.args if known[0] == flag), flag)
        if flag not in spec.args and not spec.varkw:
            raise unknown("flag", flag, spec.args)
        if (
            not equals
            and rest
            and (rest[0].lower() in ("true", "false") if f"--{flag}" in SWITCHES else rest[0][:2] != "--")
        ):
            value = rest.pop(0)
        if flag in TEXT and not value:
            raise BundleError(f"--{flag} needs a value after it.")
        if flag == "dataset_dir" and name in ("train", "evaluate"):
            datasets.append(value)
            flags[flag] = repr(datasets if len(datasets) > 1 else value)
            continue
        flags[flag] = repr(value) if flag in TEXT else {"": "True", "true": "True", "false": "False"}.get(value, value)
    if len(positional) > len(set(spec.args) - set(flags)) and not spec.varargs:
        raise BundleError(f"too many arguments for {name}: {', '.join(positional)}. See brainbundles {name} --help.")
    return [name, *positional, *(f"--{flag}={value}" for flag, value in flags.items())]


def main() -> None:
    # Importing PyTorch and MONAI makes many lasting objects, and searching them for garbage only slows the start.
    gc.set_threshold(1_000_000)
    host.claim()
    try:
        words = _for_fire(sys.argv[1:])
        with contextlib.redirect_stderr(sys.stdout if "--help" in words else sys.stderr):  # Fire's help goes there
            fire.Fire(COMMANDS, words, "brainbundles")
    except BundleError as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit(130)
    finally:
        if "triton" not in sys.modules:  # it would report its frozen objects as leaks
            gc.freeze()
