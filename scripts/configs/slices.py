"""The configs of the bundles that classify slices."""

from __future__ import annotations

from scripts.configs import common
from scripts.configs.common import SPLITTING, Config, compose, ours, refs
from scripts.configs.slice_recipes import RECIPES, Recipe, framing

__all__ = ["RECIPES", "configs"]


def shared(name: str, recipe: Recipe, runtime: str = "auto") -> Config:
    """The ids that every config has: where to run, and the way from files to an answer."""
    return {
        **common.start(name, runtime),
        "classes": recipe.classes,
        "omit": [],
        "frame": "head",
        "mirror": True,
        "in_channels": 1,
        "framing": framing(),
        "features": compose(_desc_="Adds channels to the framed slice, after any augmentation."),
        "masking": compose(_desc_="Marks the tumour, from the map that the network gives."),
        "heads": {},
        "head": "softmax",
        **recipe.pipeline,
        **recipe.shape,
        "network_def": ours(
            recipe.network,
            _desc_="The untrained network. Any MONAI classifier fits here.",
            out_channels="$len(@classes)",
            **refs("in_channels", *recipe.shape),
        ),
        "preprocessing": compose("@framing", "@features", _desc_="From a slice's file to the network's input."),
        "inferer": ours(
            "slices.inferer.ClassInferer",
            _desc_="Runs the network in its fastest form, and keeps its features.",
            locate=recipe.masks,
            **recipe.inferer,
            **refs("mirror", "runtime", "precision"),
        ),
    }


def prediction(recipe: Recipe, slices: Config, report: str, **report_arguments: object) -> Config:
    """The ids that inference and evaluation share."""
    classify = ours(
        "slices.heads.head.Classifyd", bundle="@bundle_root", **refs("classes", "heads", "head", *recipe.joining)
    )
    paste = [ours("slices.transforms.masks.PasteMaskd")] if recipe.masks else []
    return {
        "dataset": ours(
            "engines.loading.CaseDataset",
            _desc_="The slices, each of which may fail by itself.",
            data=slices,
            transform="@preprocessing",
        ),
        "network": ours(
            "slices.weights.load_classifier",
            _desc_="network_def with the bundle's weights.",
            network="@network_def",
            bundle="@bundle_root",
        ),
        **recipe.joining,
        "postprocessing": compose(
            "@masking", classify, *paste, _desc_="From logits to calibrated probabilities and any mask."
        ),
        "batch_size": 32,
        "workers": 2,
        "dataloader": ours("slices.batches.BatchLoader", **refs("dataset", "batch_size", "workers")),
        **common.prediction("slices.batches.BatchEvaluator", report, **refs("classes", "network"), **report_arguments),
    }


def inference(recipe: Recipe) -> Config:
    slices = ours("slices.batches.list_slices", **refs("dataset_dir"))
    stacks = refs("stacks") if recipe.masks else {}
    return {
        **shared("inference.json", recipe),
        "save_gradcam": False,
        **common.SHARDS,
        **({"stacks": False} if recipe.masks else {}),
        **prediction(
            recipe,
            slices,
            "slices.reports.predictions.LabelWriter",
            gradcam="@save_gradcam",
            **stacks,
            **refs(*common.SHARDS),
        ),
    }


def evaluate(recipe: Recipe) -> Config:
    slices = ours(
        "slices.training.unseen.list_labelled", masks=recipe.masks, **refs("dataset_dir", "split_file", "split", "omit")
    )
    choices = {"split_file": None, "split": None, "reference": None, "grouping": True}
    return {
        **shared("evaluate.json", recipe),
        **choices,
        **prediction(recipe, slices, "slices.reports.evaluation.ClassScoreWriter", **refs("preprocessing", *choices)),
        "finalize": common.SHOW_SCORES,
    }


def train(recipe: Recipe) -> Config:
    steps = common.training_steps(
        "slices.training.log.SliceTrainingLog", "slices.training.trainer.SliceTrainer", "locating_loss", "mixup"
    )
    steps["trainer"] |= {"teacher": "@distillation", "keep": "$@keep if @init else 0.0"}
    choices = {"reference": None, "grouping": True, "binary": False, "teacher": None, "mask_weight": 1, **SPLITTING}
    return {
        **shared("train.json", recipe, runtime="torch"),
        "init": None,
        "resume": None,
        **common.SCALE,
        **choices,
        "steps_per_epoch": 400,
        "batch_size": 32,
        "learning_rate": "$0.001 if @init else 0.005",
        "frozen_norms": 0.0,
        "mixup": 0.0,
        "keep": 0.0,
        "workers": common.WORKERS,
        "run_folder": "$startup.open_run()",
        "slices": ours(
            "slices.training.slice_set.SliceSet",
            _desc_="Reads, groups and splits the data before the first step.",
            _requires_="@network_def",
            run="@run_folder",
            parent="@init",
            **refs("dataset_dir", "framing", "omit", "seed", *choices),
        ),
        "network": ours(
            "slices.weights.starting_classifier",
            _desc_="network_def with an output for each class, and any weights from init.",
            network="@network_def",
            classes="$@slices.classes",
            **refs("init"),
        ),
        "loss": ours(
            "slices.training.loss.PartialLabelLoss",
            _desc_="Cross-entropy, for labels that may fit several classes.",
            smoothing=0.05,
        ),
        "locating_loss": ours("slices.training.loss.LocatingLoss"),
        "distillation": ours(
            "slices.training.teacher.Teacher",
            _desc_="Labels the slices, if teacher names a bundle.",
            _disabled_="$@teacher is None",
            bundle="@teacher",
            classes="$@slices.classes",
            everywhere=True,
            **refs("frame"),
        ),
        **common.OPTIMISER,
        "augmentation": compose(
            ours("slices.training.augment.RandPosed"),
            ours("slices.training.augment.RandWindowd"),
            ours("slices.training.augment.RandShadingd"),
            ours("slices.training.augment.RandSharpnessd"),
            ours("slices.training.augment.RandGraind"),
            _desc_="Makes a training slice look as it would from another source.",
        ),
        **recipe.training,
        "head_fitter": ours(
            "slices.heads.head.HeadFitter",
            _desc_="Fits the heads, their calibration and the limit of familiarity.",
            **refs("slices", "network", "inferer", "framing", "features", "masking", "heads", "head"),
            familiar=0.99,
        ),
        "checkpoints": ours(
            "engines.training.checkpoints.Checkpoints",
            _desc_="Validates, and saves the checkpoint and the best bundle.",
            run="@run_folder",
            seen="$@slices.seen",
            validator="@validate#evaluator",
            interval="@val_interval",
            heads=["@head_fitter"],
        ),
        "train": {
            "dataset": ours(
                "engines.training.sampling.PatchDataset",
                data="$@slices.draws",
                transform=[ours("slices.training.augment.TrainingSliced"), "@augmentation", "@features"],
                **refs("seed"),
            ),
            **steps,
        },
        "validate": {
            "dataset": {
                "_target_": "Dataset",
                "data": ours("engines.processes.own_share", items="$@slices.val"),
                "transform": "@features",
            },
            "dataloader": ours("slices.batches.BatchLoader", dataset="@validate#dataset", **refs("batch_size")),
            "key_metric": {"log_likelihood": ours("slices.training.validation.ClassFit")},
            "evaluator": ours(
                "slices.batches.BatchEvaluator",
                val_data_loader="@validate#dataloader",
                key_val_metric="@validate#key_metric",
                **refs("device", "network", "inferer"),
            ),
        },
        "test_scores": ours(
            "engines.runs.score_test_split",
            _desc_="The new bundle's scores on the test split.",
            run="@run_folder",
            exams="@slices",
            **refs("device", "precision", "grouping"),
        ),
        **common.RUN_TRAINING,
    }


def metadata(recipe: Recipe) -> Config:
    return common.metadata(
        task=recipe.task,
        description=recipe.description,
        data_source=recipe.data_source,
        image=common.tensor_format(
            "image", "magnitude", recipe.channels, [(recipe.pipeline | recipe.shape)["size"]] * 2
        ),
        pred=common.tensor_format("probabilities", "classes", recipe.classes, []),
    )


def configs(recipe: Recipe) -> dict[str, Config]:
    return (
        {make.__name__: make(recipe) for make in (train, evaluate, inference, metadata)}
        | recipe.overlays
        | common.MULTI_GPU
    )
