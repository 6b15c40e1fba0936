"""Write each bundle's configs from one template, so that what bundles share is stated once.

Run it after changing a recipe here, or after `reproduce.py` has published new scores.
"""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from brainbundles.data.labels import REGIONS, SEQUENCES
from brainbundles.files import read_json, write_json

BUNDLES = Path(__file__).resolve().parents[1] / "bundles"
VERSION = "0.1.0"
Config = dict[str, Any]


@dataclass(frozen=True)
class Recipe:
    """What sets one exam bundle apart."""

    task: str
    spatial_dims: int
    widths: list[int]
    slice_axes: list[int]
    training: Config
    cleaning: Config
    paper: Config


RECIPES = {
    "sasnet": Recipe(
        task="glioma segmentation of a four-sequence exam, in 3D",
        spatial_dims=3,
        widths=[48, 64, 96, 128, 128],
        slice_axes=[],
        training={
            "epochs": 32,
            "val_interval": 4,
            "frozen_norms": 0.8,
            "patch_size": [56, 56, 56],
            "batch_size": 5,
            "learning_rate": "$0.001 if @init else 0.005",
        },
        cleaning={"min_ml": [0.1, 0.05, 0.05], "min_confidence": 0.9},
        paper={"patch_size": [96, 96, 96], "batch_size": 2},
    ),
    "sasnet_2d": Recipe(
        task="glioma segmentation of a four-sequence exam, slice by slice",
        spatial_dims=2,
        widths=[48, 64, 96, 128, 128],
        slice_axes=[0, 1, 2],
        training={
            "epochs": 32,
            "val_interval": 16,
            "patch_size": [96, 96],
            "batch_size": 16,
            "learning_rate": "$0.001 if @init else 0.007",
            "frozen_norms": 0.3,
        },
        cleaning={"min_ml": [0.1, 0.05, 0.05], "min_confidence": 0.9},
        paper={"patch_size": [224, 224], "batch_size": 8, "slice_axes": [0], "spacing": [1.0, 1.0714, 1.0714]},
    ),
}

LOGGING = """[loggers]
keys=root

[handlers]
keys=console

[formatters]
keys=plain

[logger_root]
level=WARNING
handlers=console

[handler_console]
class=StreamHandler
formatter=plain
args=(sys.stderr,)

[formatter_plain]
format=%(message)s
"""


def ours(path: str, **arguments: Any) -> Config:
    return {"_target_": f"brainbundles.{path}", **arguments}


def compose(*transforms: Config) -> Config:
    return {"_target_": "Compose", "transforms": list(transforms)}


def refs(*names: str) -> Config:
    return {name: f"@{name}" for name in names}


def shared(name: str, recipe: Recipe, runtime: str = "auto") -> Config:
    """The ids that every config has: where to run, and the way from files to logits."""
    return {
        "imports": ["$import brainbundles.engines.startup as startup"],
        "initialize": [f"$startup.start('{name}')", "$monai.utils.set_determinism(@seed)"],
        "bundle_root": ".",
        "dataset_dir": None,
        "output_dir": None,
        "device": ours("engines.hardware.pick_device"),
        "precision": "auto",
        "runtime": runtime,
        "seed": 0,
        "allow_missing": False,
        "spacing": [1.0, 1.0, 1.0],
        "normalization": "robust",
        "widths": recipe.widths,
        "stride": 2,
        "slice_axes": recipe.slice_axes,
        "network_def": ours(
            "networks.sasnet.SASNet",
            spatial_dims=recipe.spatial_dims,
            in_channels=len(SEQUENCES),
            out_channels=len(REGIONS),
            **refs("widths", "stride"),
        ),
        "preprocessing": compose(
            ours("transforms.prepare.LoadExamd", **refs("allow_missing")),
            ours("transforms.crop.CropBraind"),
            ours("transforms.prepare.NormalizeExamd", mode="@normalization"),
            ours("transforms.prepare.ResampleExamd", **refs("spacing")),
        ),
        "inferer": ours("engines.inferer.ExamInferer", **refs("slice_axes", "runtime", "precision")),
    }


def prediction(recipe: Recipe, report: str, restore: Config, **report_arguments: Any) -> Config:
    """The ids that inference and evaluation share, given their `dataset`."""
    return {
        "network": ours("engines.weights.load_weights", network="@network_def", bundle="@bundle_root"),
        "postprocessing": compose(
            ours("transforms.postprocess.RegionsToLabelsd"),
            ours("transforms.postprocess.DropSpecksd", **recipe.cleaning),
            ours("transforms.postprocess.RestoreGridd", **restore),
        ),
        "workers": 1,
        "dataloader": ours("engines.loading.ExamLoader", **refs("dataset", "workers")),
        "report": ours(report, bundle="@bundle_root", **refs("dataset_dir", "output_dir", "seed"), **report_arguments),
        "handlers": ["@report"],
        "evaluator": ours(
            "engines.evaluator.ExamEvaluator",
            val_data_loader="@dataloader",
            val_handlers="@handlers",
            **refs("device", "network", "inferer", "postprocessing"),
        ),
        "run": ["$@evaluator.run()"],
        "finalize": ["$@report.raise_failures()"],
    }


def inference(recipe: Recipe) -> Config:
    exams = ours("engines.loading.list_exams", **refs("dataset_dir"))
    restore = {"scheme": "@output_scheme", "probabilities": "@save_probabilities"}
    return {
        **shared("inference.json", recipe),
        "output_scheme": "brats2023",
        "save_probabilities": False,
        "dataset": ours("engines.loading.ExamDataset", data=exams, transform="@preprocessing"),
        **prediction(recipe, "reports.predictions.PredictionWriter", restore),
    }


def evaluate(recipe: Recipe) -> Config:
    exams = ours("engines.unseen.list_labelled", **refs("dataset_dir", "split_file", "split", "label_scheme"))
    seen = ours("engines.unseen.MarkSeend", bundle="@bundle_root", **refs("split"))
    config = {
        **shared("evaluate.json", recipe),
        "split_file": None,
        "split": None,
        "label_scheme": None,
        "dataset": ours("engines.loading.ExamDataset", data=exams, transform=["@preprocessing", seen]),
        **prediction(recipe, "reports.evaluation.ScoreWriter", {}, **refs("split", "split_file")),
    }
    return config | {"finalize": ["$@report.show()", *config["finalize"]]}


def train(recipe: Recipe) -> Config:
    splitting = {
        "split_file": None,
        "use_folders": True,
        "val_fraction": 0.1,
        "test_fraction": 0.1,
        "fold": None,
        "folds": 5,
    }
    load, regions = ours("engines.training_set.LoadPreparedd"), ours("transforms.targets.LabelsToRegionsd")
    augmentations = ("Unenhanced", "Misalignd", "ThickSlicesd", "CoilBiasd", "Contrastd", "DropSequencesd")
    tensors = {
        "_target_": "EnsureTyped",
        "keys": ["image", "label"],
        "dtype": ["$torch.float32", "$torch.uint8"],
        "track_meta": False,
    }
    return {
        **shared("train.json", recipe, runtime="torch"),
        "init": None,
        "resume": None,
        "label_scheme": None,
        **splitting,
        **recipe.training,
        "steps_per_epoch": 250,
        "workers": "$0 if str(@device) == 'cpu' else 8",
        "network": ours("engines.weights.starting_weights", network="@network_def", **refs("init")),
        "loss": ours("engines.loss.DiceBCELoss"),
        "optimizer": ours("engines.muon.Muon", params="$@network.parameters()", lr="@learning_rate", weight_decay=0.05),
        "lr_scheduler": ours(
            "engines.trainer.trapezoid_schedule", steps="@steps_per_epoch", **refs("optimizer", "epochs")
        ),
        "patches": ours("transforms.patches.RandPatchd", size="@patch_size", axes="@slice_axes"),
        "augmentation": compose(*(ours(f"transforms.augment.Rand{name}") for name in augmentations)),
        "run_folder": "$startup.open_run()",
        "exams": ours(
            "engines.training_set.TrainingSet",
            _requires_="@network",
            run="@run_folder",
            parent="@init",
            **refs("dataset_dir", "preprocessing", "label_scheme", "seed", *splitting),
        ),
        "checkpoints": ours(
            "engines.checkpoints.Checkpoints",
            run="@run_folder",
            seen="$@exams.seen",
            validator="@validate#evaluator",
            interval="@val_interval",
        ),
        "train": {
            "dataset": ours(
                "engines.sampling.PatchDataset",
                data="$@exams.train",
                transform=[load, "@patches", "@augmentation", regions],
                **refs("seed"),
            ),
            "dataloader": ours(
                "engines.sampling.PatchLoader", dataset="@train#dataset", **refs("batch_size", "workers")
            ),
            "inferer": {"_target_": "SimpleInferer"},
            "handlers": ["@checkpoints", ours("reports.training.TrainingLog", **refs("checkpoints"))],
            "trainer": ours(
                "engines.trainer.PatchTrainer",
                max_epochs="@epochs",
                epoch_length="@steps_per_epoch",
                train_data_loader="@train#dataloader",
                loss_function="@loss",
                inferer="@train#inferer",
                train_handlers="@train#handlers",
                **refs("device", "network", "optimizer", "lr_scheduler", "precision", "frozen_norms"),
            ),
        },
        "validate": {
            "dataset": {"_target_": "Dataset", "data": "$@exams.val", "transform": [load, tensors, regions]},
            "dataloader": ours("engines.loading.ExamLoader", dataset="@validate#dataset"),
            "key_metric": {"dice_mean": ours("engines.validation.RegionDice")},
            "evaluator": ours(
                "engines.evaluator.ExamEvaluator",
                val_data_loader="@validate#dataloader",
                key_val_metric="@validate#key_metric",
                **refs("device", "network", "inferer"),
            ),
        },
        "test_scores": ours(
            "api.score_test_split",
            run="@run_folder",
            **refs("exams", "device", "precision", "label_scheme", "allow_missing"),
        ),
        "run": ["$@train#trainer.run()"],
        "finalize": ["$print(@test_scores or 'There is no test split to score.')", "$@run_folder.close()"],
    }


def paper(recipe: Recipe) -> Config:
    return {
        "widths": [64, 128, 256, 512, 1024],
        "stride": 1,
        "normalization": "minmax",
        **recipe.paper,
        "patches#warp_prob": 0.0,
        "patches#flip_prob": 0.0,
        "augmentation": compose(),
        "loss": {"_target_": "torch.nn.BCEWithLogitsLoss"},
        "learning_rate": 0.0001,
        "optimizer": {"_target_": "torch.optim.Adam", "params": "$@network.parameters()", "lr": "@learning_rate"},
        "lr_scheduler": None,
        "frozen_norms": 0.0,
        "use_folders": False,
        "val_fraction": 0.0,
        "test_fraction": 0.2,
    }


def tensor_format(kind: str, channels: list[str], recipe: Recipe) -> Config:
    return {
        "type": "image",
        "format": kind,
        "modality": "MR",
        "num_channels": len(channels),
        "spatial_shape": ["8*n"] * recipe.spatial_dims,
        "dtype": "float32",
        "value_range": [],
        "is_patch_data": False,
        "channel_def": {str(index): name for index, name in enumerate(channels)},
    }


def metadata(name: str, recipe: Recipe) -> Config:
    published = BUNDLES / name / "docs" / "headline.json"
    return {
        "schema": "https://github.com/Project-MONAI/MONAI-extra-test-data/releases/download/0.8.1/meta_schema_20240725.json",
        "name": name,
        "version": VERSION,
        "changelog": {VERSION: "first release"},
        "monai_version": "1.6.2",
        "pytorch_version": "2.13.0",
        "numpy_version": "2.4.6",
        "required_packages_version": {"brainbundles": VERSION},
        "task": recipe.task,
        "description": "SAS-Net: whole tumour, tumour core and enhancing tumour from T1, T1c, T2 and FLAIR.",
        "authors": "The brainbundles developers",
        "copyright": "Copyright (c) The brainbundles developers",
        "data_source": "BraTS 2018, 2019, 2021 and 2023 Africa",
        "intended_use": "Research. Not a medical device.",
        "eval_metrics": read_json(published) if published.exists() else {},
        "network_data_format": {
            "inputs": {"image": tensor_format("magnitude", list(SEQUENCES), recipe)},
            "outputs": {"pred": tensor_format("segmentation", list(REGIONS), recipe)},
        },
    }


def write_configs(bundles: Path) -> None:
    for name, recipe in RECIPES.items():
        folder = bundles / name / "configs"
        for make in (train, evaluate, inference, paper):
            write_json(folder / f"{make.__name__}.json", make(recipe))
        write_json(folder / "metadata.json", metadata(name, recipe))
        (folder / "logging.conf").write_text(LOGGING)


if __name__ == "__main__":
    write_configs(BUNDLES)
