"""The configs of the bundles that segment exams."""

from __future__ import annotations

from dataclasses import dataclass

from brainbundles.exams.task import GLIOMA, SEQUENCES
from scripts.configs import common
from scripts.configs.common import SPLITTING, Config, compose, ours, refs

CHANNELS = {"in_channels": "$len(@task#sequences)", "out_channels": "$len(@task#regions)"}


@dataclass(frozen=True)
class Recipe:
    """What sets one exam bundle apart."""

    task: str
    spatial_dims: int
    widths: list[int]
    slice_axes: list[int]
    training: Config
    partner: str
    paper: Config


RECIPES = {
    "sasnet": Recipe(
        task="glioma segmentation of a four-sequence exam, in 3D",
        spatial_dims=3,
        widths=[48, 64, 96, 128, 128],
        slice_axes=[],
        training={
            "epochs": 16,
            "val_interval": 4,
            "frozen_norms": 0.8,
            "patch_size": [96, 96, 96],
            "batch_size": 2,
            "learning_rate": "$0.001 if @init else 0.005",
        },
        partner="sasnet_2d",
        paper={"epochs": 32},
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
        partner="sasnet",
        paper={"patch_size": [224, 224], "batch_size": 8, "slice_axes": [0], "spacing": [1.0, 1.0714, 1.0714]},
    ),
}


def shared(name: str, recipe: Recipe, runtime: str = "auto") -> Config:
    """The ids that every config has: where to run, and the way from files to logits."""
    return {
        **common.start(name, runtime),
        "task": ours(
            "exams.task.make_task",
            _desc_="The sequences that are read, and the labels and regions that are marked.",
            **GLIOMA.config(),
        ),
        "allow_missing": False,
        **dict.fromkeys(SEQUENCES),
        "spacing": [1.0, 1.0, 1.0],
        "normalization": "robust",
        "widths": recipe.widths,
        "stride": 2,
        "crf": False,
        "slice_axes": recipe.slice_axes,
        "network_def": ours(
            "networks.sasnet.SASNet",
            _desc_="The network, built from the config alone. It gives a logit for each of the task's regions.",
            spatial_dims=recipe.spatial_dims,
            **CHANNELS,
            **refs("widths", "stride", "crf"),
        ),
        "preprocessing": compose(
            ours(
                "exams.transforms.load.LoadExamd",
                task="@task",
                any_grid=True,
                choices=refs(*SEQUENCES),
                **refs("allow_missing"),
            ),
            ours("exams.transforms.align.AlignExamd"),
            ours("exams.transforms.skull.StripSkulld"),
            ours("exams.transforms.crop.CropBraind"),
            ours("exams.transforms.prepare.NormalizeExamd", mode="@normalization"),
            ours("exams.transforms.sequence_check.CheckSequencesd"),
            ours("exams.transforms.prepare.ResampleExamd", sharp=True, **refs("spacing")),
            _desc_="From an exam's files to image, a MetaTensor. MONAI's transforms can follow NormalizeExamd.",
        ),
        "careful": False,
        "partner": None if name == "train.json" else recipe.partner,  # a trained bundle takes this from its training
        "inferer": ours(
            "exams.quality.careful.CarefulInferer",
            _desc_="Runs the network over the whole exam, in its fastest runtime.",
            **refs("slice_axes", "runtime", "precision", "careful", "partner"),
        ),
    }


def prediction(recipe: Recipe, report: str, restore: Config, **report_arguments: object) -> Config:
    """The ids that inference and evaluation share, given their `dataset`."""
    return {
        "network": ours(
            "engines.weights.load_weights",
            _desc_="The network with the bundle's weights.",
            network="@network_def",
            bundle="@bundle_root",
        ),
        "calibration": ours(
            "exams.quality.calibration.read_calibration",
            _desc_="What training learnt beside the weights: the least core, the speck filter and the expected Dice.",
            bundle="@bundle_root",
        ),
        "postprocessing": compose(
            ours("exams.transforms.postprocess.RegionsToLabelsd", least_core="$@calibration.least_core"),
            ours(
                "exams.transforms.postprocess.DropSpecksd",
                min_ml="$@calibration.min_ml",
                min_confidence="$@calibration.min_confidence",
                min_confidence_t1=0.8,
                review=True,
            ),
            ours("exams.transforms.postprocess.ExpectDiced", **refs("calibration")),
            compose(
                ours("exams.transforms.checks.coverage.CheckCoveraged"),
                ours("exams.transforms.checks.holes.CheckHolesd"),
                ours("exams.transforms.checks.nodules.CheckNodulesd"),
                _desc_="The checks on the mask.",
            ),
            ours("exams.transforms.postprocess.RestoreGridd", **restore),
            _desc_="From logits to labels on the input's grid, in pred. What pred is at the end becomes the mask.",
        ),
        "workers": 1,
        "dataloader": ours(
            "engines.loading.CaseLoader",
            _desc_="Prepares the next exams while the network runs.",
            **refs("dataset", "workers"),
        ),
        **common.prediction("exams.evaluator.ExamEvaluator", report, **report_arguments),
    }


def inference(recipe: Recipe) -> Config:
    exams = ours("exams.reading.layouts.list_exams", **refs("dataset_dir", "task", "choices_file"))
    restore = {"scheme": "@output_scheme", "probabilities": "@save_probabilities"}
    return {
        **shared("inference.json", recipe),
        "output_scheme": None,
        "save_probabilities": False,
        "save_prepared": False,
        "save_dicom_seg": True,
        "choices_file": None,
        **common.SHARDS,
        "dataset": ours(
            "engines.loading.CaseDataset",
            _desc_="The exams in dataset_dir. One that cannot be prepared fails alone.",
            data=exams,
            transform=[ours("exams.transforms.saving.AskForPreparedd", wanted="@save_prepared"), "@preprocessing"],
        ),
        **prediction(
            recipe,
            "exams.reports.predictions.PredictionWriter",
            restore,
            dicom_seg="@save_dicom_seg",
            **refs("task", *common.SHARDS),
        ),
    }


def evaluate(recipe: Recipe) -> Config:
    exams = ours(
        "exams.training.unseen.list_labelled", **refs("dataset_dir", "split_file", "split", "label_scheme", "task")
    )
    seen = ours("exams.training.unseen.MarkSeend", bundle="@bundle_root", **refs("split"))
    return {
        **shared("evaluate.json", recipe),
        "split_file": None,
        "split": None,
        "label_scheme": None,
        "dataset": ours(
            "engines.loading.CaseDataset",
            _desc_="The labelled exams, with those marked that the bundle has seen.",
            data=exams,
            transform=["@preprocessing", seen],
        ),
        **prediction(recipe, "exams.reports.evaluation.ScoreWriter", {}, **refs("split", "split_file")),
        "finalize": common.SHOW_SCORES,
    }


def train(recipe: Recipe) -> Config:
    load, regions = ours("exams.training.exam_set.LoadPreparedd"), ours("exams.training.targets.LabelsToRegionsd")
    tensors = {
        "_target_": "EnsureTyped",
        "keys": ["image", "label"],
        "dtype": ["$torch.float32", "$torch.uint8"],
        "track_meta": False,
    }
    return {
        **shared("train.json", recipe, runtime="torch"),
        "initialize": [
            "$startup.start('train.json', 'brainbundles.exams.training.task_choice.choose_task')",
            *common.start("train.json", "torch")["initialize"][1:],
        ],
        **dict.fromkeys(("sequences", "labels", "keep_skull")),
        "repeats": {"complete": 3, "faint": 10, "partial": 1, "tumour_free": 6},
        "init": None,
        "resume": None,
        **common.SCALE,
        "label_scheme": None,
        **SPLITTING,
        **recipe.training,
        "steps_per_epoch": 250,
        "workers": common.WORKERS,
        "augment_on_device": False,
        "network": ours(
            "exams.training.start.starting_weights",
            _desc_="The network, with each weight of init that fits the task.",
            network="@network_def",
            **refs("init", "task"),
        ),
        "loss": ours(
            "exams.training.loss.DiceBCELoss",
            _desc_="Compares logits with the true regions. A region that a mask does not mark is left out.",
        ),
        **common.OPTIMISER,
        "patches": ours(
            "exams.training.patches.RandPatchd",
            _desc_="Cuts a mirrored, turned and zoomed patch from a prepared exam.",
            size="@patch_size",
            axes="@slice_axes",
            device="$@device if @augment_on_device else 'cpu'",
        ),
        "augmentation": compose(
            ours("exams.training.lesions.RandSatellited"),
            ours("exams.training.lesions.RandPlaquesd"),
            ours("exams.training.augment.RandUnenhanced"),
            ours("exams.training.augment.RandMisalignd"),
            ours("exams.training.augment.RandThickSlicesd"),
            ours("exams.training.augment.RandSharpnessd"),
            ours("exams.training.augment.RandCoilBiasd"),
            ours("exams.training.augment.RandContrastd"),
            ours("exams.training.augment.RandDropSequencesd"),
            _desc_="Makes a patch look as other tumours, scanners and protocols would.",
        ),
        "run_folder": "$startup.open_run()",
        "exams": ours(
            "exams.training.exam_set.ExamSet",
            _desc_="Checks and prepares every exam, and splits them by patient.",
            _requires_="@network",
            run="@run_folder",
            parent="@init",
            **refs("dataset_dir", "preprocessing", "label_scheme", "task", "repeats", "seed", *SPLITTING),
        ),
        "checkpoints": ours(
            "engines.training.checkpoints.Checkpoints",
            _desc_="Validates, saves what a resumed run needs, and writes the best weights as a bundle.",
            run="@run_folder",
            seen="$@exams.seen",
            validator="@validate#evaluator",
            interval="@val_interval",
        ),
        "train": {
            "dataset": ours(
                "engines.training.sampling.PatchDataset",
                data="$@exams.draws",
                transform=[load | {"next_step": "@patches"}, "@patches", "@augmentation", regions],
                **refs("seed"),
            ),
            **common.training_steps("exams.training.log.ExamTrainingLog", "engines.training.trainer.PatchTrainer"),
            "handlers": ["@checkpoints", ours("exams.training.log.ExamTrainingLog", **refs("checkpoints", "task"))],
        },
        "validate": {
            "dataset": {
                "_target_": "Dataset",
                "data": ours("engines.processes.own_share", items="$@exams.val"),
                "transform": [load, tensors, regions],
            },
            "dataloader": ours("engines.loading.CaseLoader", dataset="@validate#dataset"),
            "key_metric": {"dice_mean": ours("exams.training.validation.RegionDice", **refs("task"))},
            "evaluator": ours(
                "exams.evaluator.ExamEvaluator",
                val_data_loader="@validate#dataloader",
                key_val_metric="@validate#key_metric",
                **refs("device", "network", "inferer"),
            ),
        },
        "calibrate": True,
        "quantiser": ours(
            "exams.quantising.quantise_trained",
            _desc_="Measures the ranges that let the new bundle run in int8, on a few training exams.",
            _mode_="callable",
            bundle="$@run_folder.bundle",
            exams="$@exams.train",
            wanted="@calibrate",
            **refs("network", "slice_axes"),
        ),
        "calibrator": ours(
            "exams.quality.fitting.calibrate",
            _desc_="Chooses the speck filter and fits the expected Dice, on the validation exams.",
            _mode_="callable",
            bundle="$@run_folder.bundle",
            exams="$@exams.val",
            training="$@exams.train",
            wanted="@calibrate",
            **refs("network", "inferer", "task", "spacing"),
        ),
        "test_scores": ours(
            "engines.runs.score_test_split",
            _desc_="Scores the new bundle on the test split.",
            run="@run_folder",
            **refs("exams", "device", "precision", "label_scheme", "allow_missing", *SEQUENCES),
        ),
        **common.RUN_TRAINING,
        "run": ["$@train#trainer.run()", "$@quantiser()", "$@calibrator()"],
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
        **common.PAPER_TRAINING,
    }


def baselines(recipe: Recipe) -> dict[str, Config]:
    """The network of MONAI's BraTS bundle and MONAI's U-Net, in SAS-Net's place."""
    ends = {"spatial_dims": recipe.spatial_dims, **CHANNELS}
    networks = {
        "segresnet": {"_target_": "SegResNet", "init_filters": 16, "blocks_down": [1, 2, 2, 4], "blocks_up": [1, 1, 1]},
        "unet": {
            "_target_": "UNet",
            "channels": [32, 64, 128, 256],
            "strides": [2, 2, 2],
            "num_res_units": 2,
            "norm": "batch",
        },
    }
    return {
        name: {"network_def": network | ends, "inferer#divisor": 8}
        for name, network in networks.items()
        if recipe.spatial_dims == 3
    }


def metadata(recipe: Recipe) -> Config:
    shape = ["8*n"] * recipe.spatial_dims
    return common.metadata(
        task=recipe.task,
        description="SAS-Net: whole tumour, tumour core and enhancing tumour from T1, T1c, T2 and FLAIR.",
        data_source="BraTS 2018, 2019, 2021 and 2023 Africa, TCGA-LGG, and the Ljubljana multiple sclerosis scans",
        image=common.tensor_format("image", "magnitude", list(SEQUENCES), shape),
        pred=common.tensor_format("image", "segmentation", list(GLIOMA.region_names), shape),
    )


def configs(recipe: Recipe) -> dict[str, Config]:
    return (
        {make.__name__: make(recipe) for make in (train, evaluate, inference, paper, metadata)}
        | baselines(recipe)
        | common.MULTI_GPU
    )
