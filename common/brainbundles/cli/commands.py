"""A few lines for each command. Its signature and docstring are its help, as `usage` describes."""

from __future__ import annotations

import sys
from pathlib import Path

from brainbundles import api
from brainbundles.cli.inputs import as_one
from brainbundles.cli.usage import Command
from brainbundles.core import catalog
from brainbundles.core.errors import BundleError, raise_failures
from brainbundles.core.imports import SLOW_IMPORTS, import_monai
from brainbundles.core.types import Config
from brainbundles.engines import runs

HEADLINES = {
    "mean_dice": "    mean Dice {:.3f} {} on {patients} unseen patients, {split} split",
    "accuracy": "    accuracy {:.3f} {} on {slices} slices in {groups} unseen groups, {split} split",
}


def demo(output_dir: str = "runs/demo", bundle: str = "sasnet") -> None:
    """Segment a synthetic exam, offline.

    Args:
        output_dir: where the phantom, its mask and its report go.
        bundle: a name from `brainbundles list`, or a trained bundle's folder.

    Example:
        brainbundles demo --output_dir demo
    """
    import_monai(*SLOW_IMPORTS)
    row, scores = api.demo(output_dir, bundle)
    print(f"Whole tumour {row['wt_ml']:.1f} ml, core {row['tc_ml']:.1f} ml, enhancing {row['et_ml']:.1f} ml.")
    print(f"Mean Dice against the phantom's true mask: {scores.summary['dice_mean']:.3f}")
    print(f"Mask:   {Path(output_dir, str(row['mask']))}\nReport: {Path(output_dir, str(row['report']))}")


def list_bundles() -> None:
    """Show the shipped bundles, their inputs and their scores.

    Example:
        brainbundles list
    """
    for bundle in catalog.list_bundles():
        print(f"{bundle['name']}: {bundle['task']}\n    inputs: {', '.join(bundle['inputs'])}")
        if score := bundle["score"]:
            name = next(filter(score.__contains__, HEADLINES))
            print(HEADLINES[name].format(score[name], "(95% interval {low:.3f}-{high:.3f})".format_map(score), **score))


def _one_or_several(folders: list[str]) -> str | list[str]:
    return folders[0] if len(folders) == 1 else folders


def predict(*input: str, bundle: str = "sasnet", output_dir: str | None = None, **overrides: object) -> None:
    """Segment exams, or classify slices.

    It writes predictions.csv, with a mask, tumour volumes and a report for each
    exam, or a label and probabilities for each slice. The same command carries
    on after a stop. Any other flag overrides an id of inference.json.

    Args:
        input: a file, an exam's folder, a DICOM export, a folder of any of them, or a table of slices. Several make
            one run.
        bundle: a name from `brainbundles list`, or a trained bundle's folder.
        output_dir: where the results go. The default is a new folder below runs/.

    Settings of inference.json:
        allow_missing: segment exams that lack sequences.
        careful: average mirror images and both exam bundles, which takes longer.
        save_probabilities: also write each region's probability in an exam.
        save_prepared: also write the registered, stripped scans, the brain mask and the transforms.
        output_scheme: the mask's values, if not the task's own. brats2021 writes enhancing tumour as 4.
        t1c: the scan to take as T1c: a series' number, or a part of its name. So too --t1, --t2 and --flair.
        choices_file: a table that names the scans case by case.
        save_gradcam: draw where the evidence lies in a slice.
        stacks: smooth the masks of each folder's slices as one volume. For ivgg and crf_resnet_xgb.
        shard: the part of the cases to do, from 0.
        shards: the number of parts.
        device: such as cpu or cuda:1. The default is a GPU if there is one.
        precision: int8, float32, bfloat16, float16 or auto.

    Example:
        brainbundles predict exams/case_01 exams/case_02 --output_dir out
        brainbundles predict slices --bundle saetcn --output_dir labels
    """
    path, selection = as_one(input, bundle, output_dir)
    import_monai(*SLOW_IMPORTS)
    raise_failures(api.predict(path, bundle, output_dir, **selection | overrides))


def train(
    bundle: str,
    dataset_dir: list[str] | None = None,
    *,
    paper: bool = False,
    overlay: str | None = None,
    keep_skull: bool | None = None,
    **overrides: object,
) -> None:
    """Train a new bundle on labelled exams or slices.

    The classes, or an exam's sequences and labels, come from the data. Any other
    flag overrides an id of train.json.

    Args:
        bundle: the bundle whose recipe to follow.
        dataset_dir: exams with masks, or slices in class folders or in a table. Give it again for each further set of
            exams. Without it, a short run on phantoms.
        paper: take the paper's recipe.
        overlay: take another of the bundle's recipes, such as resnet18.
        keep_skull: let the network see the whole head, for lesions at or outside the brain's surface.

    Settings of train.json:
        output_dir: the run's folder. The default is a new one below runs/.
        init: `pretrained` fine-tunes the bundle's weights, and a name or a folder another bundle's.
        resume: the folder of a stopped run to carry on.
        epochs: how long to train.
        split_file: a table that puts each case in train, val or test. The default is a split by patient.
        val_fraction: the share of patients for validation.
        test_fraction: the same for the test.
        fold: the fold to hold out, from 0, or `all` to cross-validate.
        folds: the number of folds.
        task: for exams, a known task such as glioma.
        sequences: the sequences to read, if not those that the exams have.
        labels: the names of the masks' values.
        label_scheme: what the masks' values mean, if their names do not say.
        seed: decides the split and all else that is random.

    Example:
        brainbundles train sasnet --dataset_dir exams --init pretrained --epochs 4
    """
    data = _one_or_several(dataset_dir) if dataset_dir else None
    settings: Config = overrides | {"paper": paper, "overlay": overlay}
    settings |= {} if keep_skull is None else {"keep_skull": keep_skull}
    if overrides.get("fold") != "all":
        test = runs.train(bundle, data, **settings).test
    elif data is None:
        raise BundleError("--fold all needs data. Pass --dataset_dir.")
    else:
        test = runs.cross_validate(bundle, data, **settings)
    if test:
        print(test)
        raise_failures(test.cases)


def evaluate(bundle: str, dataset_dir: list[str], **overrides: object) -> None:
    """Score a bundle on labelled cases of patients that it has not seen.

    Any other flag overrides an id of evaluate.json.

    Args:
        bundle: a name from `brainbundles list`, or a trained bundle's folder.
        dataset_dir: exams with masks, or slices in class folders or in a table. As --dataset_dir, it may be given again
            for each further set of exams.

    Settings of evaluate.json:
        output_dir: where the scores go. The default is a new folder below runs/.
        split_file: score only this table's test rows.
        label_scheme: what the masks' values mean, if their names do not say.
        allow_missing: score exams that lack sequences.

    Example:
        brainbundles evaluate sasnet --dataset_dir exams --split_file split.csv
    """
    import_monai()
    scores = runs.evaluate(bundle, _one_or_several(dataset_dir), **overrides)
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

    Example:
        brainbundles score out exams --output_dir scores
    """
    import_monai(*SLOW_IMPORTS)
    scores = api.score(predicted, truth, output_dir, predicted_scheme=predicted_scheme, label_scheme=label_scheme)
    print(scores)
    raise_failures(scores.cases)


def measure(
    exams: str,
    output_dir: str | None = None,
    masks: str | None = None,
    label_scheme: str | None = None,
    **choices: object,
) -> None:
    """Write the tables, reports and cohort page of predict for existing masks.

    Args:
        exams: an exam's folder, a DICOM export, or a folder of them.
        output_dir: where the results go. The default is a new folder below runs/.
        masks: a folder of masks that are named after their cases, if they do not lie beside the scans.
        label_scheme: what the masks' values mean, if their names do not say.

    Settings of inference.json:
        t1c: the scan to take as T1c: a series' number, or a part of its name. So too --t1, --t2 and --flair.
        choices_file: a table that names the scans case by case.

    Example:
        brainbundles measure exams --masks corrected --output_dir out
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
    **overrides: object,
) -> None:
    """Give the change in each patient's lesions between visits, and the imaging response.

    It takes predict's flags, such as --allow_missing. Read docs/following.md
    before you rely on predicted masks.

    Args:
        exams: the folder of one patient's visits, or of many patients'.
        output_dir: where the results go. The default is a new folder below runs/.
        masks: a folder of masks that are named after their cases. Without it, the bundle predicts them.
        bundle: a name from `brainbundles list`, or a trained bundle's folder.
        visits: a CSV with the columns case, patient and date, where names and DICOM tags do not give the visits.
        label_scheme: what the given masks' values mean, if their names do not say.

    Example:
        brainbundles follow exams --masks corrected --output_dir changes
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
    """Find copies and leaks in a set of slices, and split it without them.

    It also finds shared patients and conflicting labels.

    Args:
        dataset_dir: a folder or a table of slices.
        output_dir: where the tables and the page go. The default is a new folder below runs/.
        reference: Figshare's .mat files, whose patient IDs their copies inherit.
        split_file: the split to check, if it is not the one that the folders' names give.
        val_fraction: the share of groups for validation in the new split.
        test_fraction: the same for the test.
        seed: decides the new split.

    Example:
        brainbundles audit slices --output_dir audit
    """
    result = api.audit(
        dataset_dir,
        output_dir,
        reference=reference,
        split_file=split_file,
        val_fraction=val_fraction,
        test_fraction=test_fraction,
        seed=seed,
    )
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

    Example:
        brainbundles survival masks survival_info.csv --output_dir out
    """
    result = api.survival(masks, table, output_dir, model=model, label_scheme=label_scheme, folds=folds, seed=seed)
    print(result)
    raise_failures(result.cases)


def compare(
    *bundles: str, dataset_dir: str, output_dir: str | None = None, folds: int | None = None, **overrides: object
) -> None:
    """Score several bundles on the same cases.

    It gives paired differences, parameters, time and memory. The same command
    carries on after a stop. Any other flag overrides an id of evaluate.json, or
    with --folds of train.json.

    Args:
        bundles: names or folders. With --folds, saetcn+resnet18 adds an overlay.
        dataset_dir: exams with masks, or slices in class folders or in a table.
        output_dir: where the tables and the page go. The default is a new folder below runs/.
        folds: retrain each bundle over this many folds, the same for all.

    Example:
        brainbundles compare sasnet my_run --dataset_dir exams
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
    **settings: object,
) -> None:
    """Start a MONAI Label server for 3D Slicer, on this machine only.

    Args:
        studies: a folder of exams, as downloaded. It is only read.
        bundle: the model that segments first, and that fine-tuning starts from.
        output_dir: where labels and tuned bundles go. The default is STUDIES-labelling, beside the studies.
        port: the port on 127.0.0.1.
        view: the sequence that Slicer shows: t1, t1c, t2 or flair. The default is t1c.

    Settings of inference.json:
        t1c: the scan to take as T1c: a series' number, or a part of its name. So too --t1, --t2 and --flair.
        device: such as cpu or cuda:1. The default is a GPU if there is one.
        precision: int8, float32, bfloat16, float16 or auto.
        runtime: `torch` avoids OpenVINO, and `plain` runs the network unfused.

    Example:
        brainbundles label exams --bundle my_run
    """
    api.label(studies, bundle, output_dir, port=port, view=view, **settings)


def pack(bundle: str, output_dir: str = ".", name: str | None = None) -> None:
    """Make a zip for the model zoo, which runs where brainbundles is not installed.

    Args:
        bundle: a name from `brainbundles list`, or a trained bundle's folder.
        output_dir: where the zip goes.
        name: the name to share it under, if not its recipe's.

    Example:
        brainbundles pack my_run --name my_model --output_dir zips
    """
    print(api.pack(bundle, output_dir, name))


COMMANDS: dict[str, Command] = {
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
