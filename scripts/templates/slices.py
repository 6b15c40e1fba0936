"""The configs of the bundles that classify slices."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from brainbundles.data.classes import HEALTHY, TUMOURS
from templates import common
from templates.common import SPLITTING, Config, compose, ours, refs

CLASSES = sorted((*TUMOURS, HEALTHY))


@dataclass(frozen=True)
class Recipe:
    """What sets one slice bundle apart. `shape` holds the network's arguments, which become settings."""

    description: str
    network: str
    size: int
    shape: Config
    training: Config
    paper: Config


RECIPES = {
    "saetcn": Recipe(
        description="SAETCN: glioma, meningioma, pituitary tumour or none, from one slice.",
        network="networks.saetcn.SAETCN",
        size=160,
        shape={
            "stem": 16,
            "widths": [64, 128, 128, 128],
            "depths": [2, 2, 2, 1],
            "strides": [2, 2, 1, 1],
            "modules": 4,
            "locate": True,
        },
        training={"epochs": 40, "val_interval": 4, "learning_rate": "$0.001 if @init else 0.005"},
        paper={
            "size": 224,
            "stem": 64,
            "widths": [256, 512, 1024, 2048],
            "depths": [3, 4, 6, 3],
            "strides": [1, 2, 2, 2],
            "locate": False,
            **common.PAPER_TRAINING,
        },
    ),
}


def shared(name: str, recipe: Recipe, runtime: str = "auto") -> Config:
    """The ids that every config has: where to run, and the way from files to logits."""
    return {
        **common.start(name, runtime),
        "classes": CLASSES,
        "size": recipe.size,
        "frame": "head",
        "mirror": True,
        **recipe.shape,
        "network_def": ours(recipe.network, in_channels=1, out_channels="$len(@classes)", **refs(*recipe.shape)),
        "preprocessing": compose(
            ours("transforms.slices.LoadSliced"), ours("transforms.slices.FrameSliced", **refs("size", "frame"))
        ),
        "inferer": ours("engines.inferer.ClassInferer", **refs("mirror", "runtime", "precision")),
    }


def prediction(slices: Config, report: str, **report_arguments: Any) -> Config:
    """The ids that inference and evaluation share."""
    return {
        "dataset": ours("engines.loading.ExamDataset", data=slices, transform="@preprocessing"),
        "network": ours("engines.weights.load_classifier", network="@network_def", bundle="@bundle_root"),
        "postprocessing": compose(ours("engines.head.Classifyd", bundle="@bundle_root", **refs("classes"))),
        "batch_size": 32,
        "workers": 2,
        "dataloader": ours("engines.batches.BatchLoader", **refs("dataset", "batch_size", "workers")),
        **common.prediction("engines.batches.BatchEvaluator", report, **refs("classes", "network"), **report_arguments),
    }


def inference(recipe: Recipe) -> Config:
    slices = ours("engines.batches.list_slices", **refs("dataset_dir"))
    return {
        **shared("inference.json", recipe),
        "save_gradcam": False,
        **prediction(slices, "reports.labels.LabelWriter", gradcam="@save_gradcam"),
    }


def evaluate(recipe: Recipe) -> Config:
    slices = ours("engines.unseen_slices.list_labelled", **refs("dataset_dir", "split_file", "split"))
    choices = {"split_file": None, "split": None, "reference": None, "grouping": True}
    return {
        **shared("evaluate.json", recipe),
        **choices,
        **prediction(slices, "reports.class_evaluation.ClassScoreWriter", **refs("preprocessing", *choices)),
        "finalize": common.SHOW_SCORES,
    }


def train(recipe: Recipe) -> Config:
    choices = {"reference": None, "grouping": True, **SPLITTING}
    augmentations = ("Posed", "Windowd", "Shadingd", "Sharpnessd", "Graind")
    return {
        **shared("train.json", recipe, runtime="torch"),
        "init": None,
        "resume": None,
        **choices,
        **recipe.training,
        "steps_per_epoch": 400,
        "batch_size": 32,
        "frozen_norms": 0.0,
        "workers": common.WORKERS,
        "run_folder": "$startup.open_run()",
        "slices": ours(
            "engines.slice_set.SliceSet",
            _requires_="@network_def",
            run="@run_folder",
            parent="@init",
            **refs("dataset_dir", "preprocessing", "seed", *choices),
        ),
        "network": ours(
            "engines.weights.starting_classifier", network="@network_def", classes="$@slices.classes", **refs("init")
        ),
        "loss": ours("engines.loss.PartialLabelLoss", smoothing=0.05),
        "locating_loss": ours("engines.loss.LocatingLoss"),
        **common.OPTIMISER,
        "augmentation": compose(*(ours(f"transforms.slice_augment.Rand{name}") for name in augmentations)),
        "head": ours("engines.head.HeadFitter", **refs("slices", "network", "inferer", "preprocessing")),
        "checkpoints": ours(
            "engines.checkpoints.Checkpoints",
            run="@run_folder",
            seen="$@slices.seen",
            validator="@validate#evaluator",
            interval="@val_interval",
            heads=["@head"],
        ),
        "train": {
            "dataset": ours(
                "engines.sampling.PatchDataset",
                data="$@slices.draws",
                transform=[ours("transforms.slice_augment.TrainingSliced"), "@augmentation"],
                **refs("seed"),
            ),
            "dataloader": ours(
                "engines.sampling.PatchLoader", dataset="@train#dataset", **refs("batch_size", "workers")
            ),
            "inferer": {"_target_": "SimpleInferer"},
            "handlers": ["@checkpoints", ours("reports.training.SliceTrainingLog", **refs("checkpoints"))],
            "trainer": ours(
                "engines.trainer.SliceTrainer",
                max_epochs="@epochs",
                epoch_length="@steps_per_epoch",
                train_data_loader="@train#dataloader",
                loss_function="@loss",
                inferer="@train#inferer",
                train_handlers="@train#handlers",
                **refs("device", "network", "optimizer", "lr_scheduler", "precision", "frozen_norms", "locating_loss"),
            ),
        },
        "validate": {
            "dataset": {"_target_": "Dataset", "data": "$@slices.val"},
            "dataloader": ours("engines.batches.BatchLoader", dataset="@validate#dataset", **refs("batch_size")),
            "key_metric": {"log_likelihood": ours("engines.validation.ClassFit")},
            "evaluator": ours(
                "engines.batches.BatchEvaluator",
                val_data_loader="@validate#dataloader",
                key_val_metric="@validate#key_metric",
                **refs("device", "network", "inferer"),
            ),
        },
        "test_scores": ours(
            "api.score_test_split", run="@run_folder", exams="@slices", **refs("device", "precision", "grouping")
        ),
        **common.RUN_TRAINING,
    }


def paper(recipe: Recipe) -> Config:
    plain = {"frame": "whole", "mirror": False, "augmentation": compose(), "loss#smoothing": 0.0, "grouping": False}
    return plain | recipe.paper


def metadata(recipe: Recipe) -> Config:
    return common.metadata(
        task="tumour type, or none, from one slice",
        description=recipe.description,
        data_source="Figshare, Kaggle, SARTAJ and Br35H, and slices cut from BraTS",
        image=common.tensor_format("image", "magnitude", ["slice"], [recipe.size] * 2),
        pred=common.tensor_format("probabilities", "classes", CLASSES, []),
    )
