"""What the configs of exam and slice bundles share."""

from __future__ import annotations

from collections.abc import Sequence

from brainbundles.core.catalog import VERSION
from brainbundles.core.types import Config

CHANGES = {"0.2.0": "runs on Python 3.14 and PyTorch 2.15", "0.1.0": "first release"}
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


def ours(path: str, **arguments: object) -> Config:
    return {"_target_": f"brainbundles.{path}", **arguments}


def compose(*transforms: Config | str, **arguments: str) -> Config:
    return {"_target_": "Compose", **arguments, "transforms": list(transforms)}


def refs(*names: str) -> Config:
    return {name: f"@{name}" for name in names}


SPLITTING = {
    "split_file": None,
    "use_folders": True,
    "val_fraction": 0.1,
    "test_fraction": 0.1,
    "fold": None,
    "folds": 5,
}
SCALE = {"cache_dir": None, "distributed": False}
MULTI_GPU = {"multi_gpu_train": {"distributed": True}}
SHARDS = {"shard": 0, "shards": 1}
WORKERS = "$0 if str(@device) == 'cpu' else 8"
OPTIMISER = {
    "optimizer": ours(
        "engines.training.muon.Muon",
        _desc_="Updates the weights. Any PyTorch optimiser fits here.",
        params="$@network.parameters()",
        lr="@learning_rate",
        weight_decay=0.05,
    ),
    "lr_scheduler": ours(
        "engines.training.trainer.trapezoid_schedule",
        _desc_="Raises, holds and lowers the learning rate, step by step.",
        steps="@steps_per_epoch",
        **refs("optimizer", "epochs"),
    ),
}
RUN_TRAINING = {
    "run": ["$@train#trainer.run()"],
    "finalize": ["$print(@test_scores or 'There is no test split to score.')", "$@run_folder.close()"],
}
SHOW_SCORES = ["$@report.show()", "$@report.raise_failures()"]
# SAS-Net and SAETCN come from one paper.
PAPER_TRAINING = {
    "learning_rate": 0.0001,
    "optimizer": {"_target_": "torch.optim.Adam", "params": "$@network.parameters()", "lr": "@learning_rate"},
    "lr_scheduler": None,
    "frozen_norms": 0.0,
    "use_folders": False,
    "val_fraction": 0.0,
    "test_fraction": 0.2,
}


def start(name: str, runtime: str) -> Config:
    """The ids that say where and how the config `name` runs."""
    return {
        "imports": ["$import brainbundles.engines.startup as startup"],
        "initialize": [f"$startup.start('{name}')", "$monai.utils.set_determinism(@seed)"],
        "bundle_root": ".",
        "dataset_dir": None,
        "output_dir": None,
        "device": ours("engines.hardware.pick_device", _desc_="A GPU if there is one, and else the CPU."),
        "precision": "auto",
        "runtime": runtime,
        "seed": 0,
    }


def prediction(evaluator: str, report: str, **report_arguments: object) -> Config:
    """The ids that run a `network` over a `dataloader`."""
    return {
        "report": ours(
            report,
            _desc_="Writes the results into output_dir.",
            bundle="@bundle_root",
            **refs("dataset_dir", "output_dir", "seed"),
            **report_arguments,
        ),
        "handlers": ["@report"],
        "evaluator": ours(
            evaluator,
            _desc_="Runs the network and postprocessing on each case.",
            val_data_loader="@dataloader",
            val_handlers="@handlers",
            **refs("device", "network", "inferer", "postprocessing"),
        ),
        "run": ["$@evaluator.run()"],
        "finalize": ["$@report.raise_failures()"],
    }


def training_steps(log: str, trainer: str, *settings: str) -> Config:
    """The ids below `train` that follow its `dataset`."""
    return {
        "dataloader": ours(
            "engines.training.sampling.PatchLoader",
            _desc_="Batches the samples, in worker processes if there are any.",
            dataset="@train#dataset",
            **refs("batch_size", "workers"),
        ),
        "inferer": {"_target_": "SimpleInferer"},
        "handlers": ["@checkpoints", ours(log, **refs("checkpoints"))],
        "trainer": ours(
            trainer,
            _desc_="Runs the training steps, in mixed precision.",
            max_epochs="@epochs",
            epoch_length="@steps_per_epoch",
            train_data_loader="@train#dataloader",
            loss_function="@loss",
            inferer="@train#inferer",
            train_handlers="@train#handlers",
            **refs("device", "network", "optimizer", "lr_scheduler", "precision", "frozen_norms", *settings),
        ),
    }


def tensor_format(kind: str, form: str, channels: list[str], shape: Sequence[int | str]) -> Config:
    return {
        "type": kind,
        "format": form,
        "modality": "MR",
        "num_channels": len(channels),
        "spatial_shape": shape,
        "dtype": "float32",
        "value_range": [],
        "is_patch_data": False,
        "channel_def": {str(index): name for index, name in enumerate(channels)},
    }


def metadata(task: str, description: str, data_source: str, image: Config, pred: Config) -> Config:
    return {
        "schema": "https://github.com/Project-MONAI/MONAI-extra-test-data/releases/download/0.8.1/meta_schema_20240725.json",
        "name": None,
        "version": VERSION,
        "changelog": CHANGES,
        "monai_version": "1.6.2",
        "pytorch_version": "2.15.0",
        "numpy_version": "2.5.5",
        "required_packages_version": {"brainbundles": VERSION},
        "task": task,
        "description": description,
        "authors": "The brainbundles developers",
        "copyright": "Copyright (c) The brainbundles developers",
        "data_source": data_source,
        "intended_use": "Research. Not a medical device.",
        "eval_metrics": {},
        "network_data_format": {"inputs": {"image": image}, "outputs": {"pred": pred}},
    }
