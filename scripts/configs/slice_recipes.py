"""What sets each slice bundle apart: its shipped recipe, its paper's, and its baselines."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from brainbundles.slices.classes import ANY_TUMOUR, HEALTHY, TUMOURS
from scripts.configs.common import PAPER_TRAINING, Config, compose, ours, refs

GLCM = ["energy", "entropy", "homogeneity", "autocorrelation", "dissimilarity", "cluster shade", "cluster prominence"]


@dataclass(frozen=True)
class Recipe:
    """`shape` holds the network's arguments, `pipeline` other ids of every config, and `training` those of one.

    `joining` holds the ids by which prediction joins several heads.
    """

    description: str
    network: str
    shape: Config
    training: Config
    overlays: dict[str, Config]
    pipeline: Config = field(default_factory=dict)
    inferer: Config = field(default_factory=dict)
    joining: Config = field(default_factory=dict)
    masks: bool = False
    task: str = "tumour type, or none, from one slice"
    classes: list[str] = field(default_factory=lambda: sorted((*TUMOURS, HEALTHY)))
    channels: list[str] = field(default_factory=lambda: ["slice"])
    data_source: str = (
        "Figshare, Kaggle, SARTAJ and Br35H, and slices cut from BraTS, TCGA-LGG and scans of multiple sclerosis"
    )


def framing(before: Sequence[Config] = (), after: Sequence[Config] = ()) -> Config:
    return compose(
        ours("slices.transforms.prepare.LoadSliced"),
        *before,
        ours("slices.transforms.prepare.FrameSliced", **refs("size", "frame")),
        *after,
        _desc_="Reads a slice, and cuts a square view out of it.",
    )


def texture(keep: bool) -> Config:
    """The Gabor maximum, after the slice itself if that is kept, and then its LTP maps and GLCM features."""
    gabor_channel = 1 if keep else 0
    return compose(
        ours("slices.transforms.texture.GaborMaxd", keep=keep),
        ours("slices.transforms.texture.LTPd", source=gabor_channel),
        ours("slices.transforms.texture.GLCMd", source=gabor_channel),
        _desc_="Adds texture channels to the framed slice, after any augmentation.",
    )


def largest_region(min_pixels: int = 0, **mapping: float) -> Config:
    largest = ours("slices.transforms.masks.LargestRegiond", min_pixels=min_pixels)
    return compose(
        ours("slices.transforms.masks.MapToRegiond", **mapping),
        largest,
        _desc_="Marks the largest part of the tumour's map.",
    )


def monai(name: str, **arguments: object) -> Config:
    return {"_target_": name, "keys": ["image", "mask"], **arguments}


def paper(**changes: object) -> Config:
    """None of the papers groups its slices, frames the head or smooths its labels."""
    plain = {"frame": "whole", "mirror": False, "augmentation": compose(), "loss#smoothing": 0.0, "grouping": False}
    return plain | PAPER_TRAINING | changes


KNN = {"knn": ours("slices.heads.classifiers.NearestNeighbours")}
# 20 epochs of four fifths of Kaggle's 7,023 images.
BTCNN_PAPER = paper(
    size=200,
    frame="contour",
    framing=framing(before=[ours("slices.transforms.prepare.EqualizeSliced")]),
    batch_size=24,
    epochs=20,
    steps_per_epoch=234,
    val_interval=20,
    test_fraction=0.0,
    fold=0,
)
IVGG_PAPER = paper(
    size=128,
    omit=["meningioma", "pituitary", ANY_TUMOUR],
    in_channels=3 + len(GLCM),
    features=texture(keep=False),
    masking=compose(ours("slices.transforms.masks.MorphologyRegiond")),
    augmentation=compose(monai("RandAffined", prob=2 / 3, translate_range=[0, 8], padding_mode="zeros")),
    test_fraction=0.3,
)
ENDS = {"in_channels": "@in_channels", "out_channels": "$len(@classes)"}
SAETCN_BASELINES = {
    "efficientnet": ours("networks.baselines.EfficientNetB4", **ENDS),
    "resnet18": {
        "_target_": "monai.networks.nets.resnet18",
        "spatial_dims": 2,
        "conv1_t_stride": 2,
        "n_input_channels": "@in_channels",
        "num_classes": "$len(@classes)",
    },
    "inception": ours("networks.inception.InceptionV3", **ENDS),
    "swin": ours("networks.transformers.SwinTiny", **ENDS),
    "vit": ours("networks.transformers.ViTSmall", **ENDS, **refs("size")),
    "vgg16": ours("networks.baselines.VGG16", **ENDS),
}

RECIPES = {
    "saetcn": Recipe(
        description="SAETCN: glioma, meningioma, pituitary tumour or none, from one slice.",
        network="networks.saetcn.SAETCN",
        pipeline={"size": 160},
        shape={
            "stem": 16,
            "widths": [64, 128, 128, 128],
            "depths": [2, 2, 2, 1],
            "strides": [2, 2, 1, 1],
            "modules": 4,
            "locate": True,
        },
        training={"epochs": 40, "val_interval": 4},
        overlays={
            "paper": paper(
                size=224,
                stem=64,
                widths=[256, 512, 1024, 2048],
                depths=[3, 4, 6, 3],
                strides=[1, 2, 2, 2],
                locate=False,
            ),
            **{name: {"network_def": network} for name, network in SAETCN_BASELINES.items()},
        },
    ),
    "btcnn": Recipe(
        description="BT-CNN: glioma, meningioma, pituitary tumour or none, from one slice.",
        network="networks.btcnn.BTCNN",
        shape={
            "size": 128,
            "widths": [16, 32, 32, 32, 48],
            "pools": [2, 2, 2, 1, 1],
            "stride": 2,
            "dense": [250, 100],
            "locate": True,
        },
        training={"epochs": 25, "val_interval": 25},
        overlays={
            "paper": BTCNN_PAPER
            | {
                "widths": [256, 128, 64, 32, 16],
                "pools": [2] * 5,
                "stride": 1,
                "dense": [250, 250, 250, 100, 100, 100, 60, 30, 15],
                "locate": False,
            },
            "cnn_knn": BTCNN_PAPER
            | {
                "network_def": ours("networks.baselines.CNNKNN", out_channels="$len(@classes)", **refs("size")),
                "heads": KNN,
                "head": "knn",
            },
        },
    ),
    "pcnn_svm": Recipe(
        description="PCNN with a softmax, KNN or SVM head: glioma, meningioma, pituitary tumour or none.",
        network="networks.pcnn.PCNN",
        pipeline={"heads": KNN | {"svm": ours("slices.heads.classifiers.LinearSVM", types_only=True)}, "head": "svm"},
        inferer={"every_relu": True},
        shape={
            "size": 128,
            "micro": [16, 32, 64, 64, 64],
            "macro": [8],
            "pools": [2, 2, 2, 1, 1],
            "stride": 2,
            "dense": [96],
            "locate": True,
        },
        training={"epochs": 14, "val_interval": 14},
        overlays={
            # 30 epochs of four fifths of SARTAJ's 2,870 training images.
            "paper": paper(
                size=60,
                micro=[16, 32, 64],
                macro=[16, 32, 64],
                pools=[2, 2, 2],
                stride=1,
                dense=[],
                locate=False,
                heads=KNN | {"svm": ours("slices.heads.classifiers.LinearSVM")},
                augmentation=compose(
                    monai(
                        "RandAffined", prob=1.0, scale_range=[0.1] * 2, translate_range=[3] * 2, shear_range=[0.1] * 2
                    )
                ),
                learning_rate=0.002,
                optimizer={
                    "_target_": "torch.optim.SGD",
                    "params": "$@network.parameters()",
                    "lr": "@learning_rate",
                    "momentum": 0.9,
                },
                epochs=30,
                steps_per_epoch=72,
                val_interval=30,
            )
        },
    ),
    "ivgg": Recipe(
        description="MTDS: glioma, meningioma, pituitary tumour or none, and the tumour's mask, from one slice.",
        task="tumour type, or none, and a mask, from one slice",
        network="networks.ivgg.IVGG",
        masks=True,
        channels=["slice", "Gabor maximum", "upper LTP", "lower LTP", *GLCM],
        pipeline={
            "size": 96,
            "in_channels": 4 + len(GLCM),
            "features": texture(keep=True),
            "masking": largest_region(),
        },
        shape={
            "stems": [16, 16],
            "widths": [32, 32],
            "dilations": [1, 2, 3],
            "stride": 2,
            "attention": 3,
            "dense": 128,
            "locate": True,
        },
        training={
            "epochs": 28,
            "val_interval": 7,
            "mixup": 0.05,
            "locating_loss": ours("slices.training.loss.LocatingLoss", full=1.0),
        },
        overlays={
            "paper": IVGG_PAPER
            | {
                "stems": [64, 128],
                "widths": [256, 512],
                "dilations": [1, 1, 1],
                "stride": 1,
                "attention": 1,
                "dense": 512,
                "locate": False,
                "mixup": 0.2,
            },
            "vgg16": IVGG_PAPER
            | {
                "network_def": ours("networks.baselines.VGG16", out_channels="$len(@classes)", **refs("in_channels")),
                "mixup": 0.0,
            },
        },
    ),
    "crf_resnet_xgb": Recipe(
        description="CNN-CRF, ResNet-50 and XGBoost: a tumour's mask and its type, or none, from one slice.",
        task="tumour type, or none, and a mask, from one slice",
        network="networks.patch_cnn.PatchCNN",
        masks=True,
        pipeline={
            "size": 160,
            "masking": largest_region(level=0.35),
            "heads": {
                "xgboost": ours(
                    "slices.heads.boosted.BoostedResNet",
                    view=64,
                    types_only=True,
                    precision=ours("engines.hardware.cpu_precision", **refs("precision")),
                    resnet=ours("slices.heads.fast_resnet.FastResNet", **refs("runtime")),
                )
            },
            "head": "xgboost+softmax",
        },
        joining={"decisive": 0.9},
        shape={
            "widths": [16, 32, 32, 64, 64, 64, 64, 64, 64],
            "strides": [2, 2, 1, 2, 1, 1, 1, 1, 1],
            "dilations": [1, 1, 1, 1, 1, 2, 4, 2, 1],
            "window": 1,
            "dropout": 0.0,
            "residual": True,
            "crf": True,
            "crf_share": 0.125,
        },
        training={
            "epochs": 15,
            "val_interval": 15,
            "locating_loss": ours("slices.training.loss.LocatingLoss", full=1.0, weight=2.0),
        },
        overlays={
            "paper": paper(
                size=256,
                omit=[HEALTHY, ANY_TUMOUR],
                framing=framing(after=[{"_target_": "NormalizeIntensityd", "keys": ["image"]}]),
                masking=largest_region(300),
                head="xgboost",
                widths=[32, 32, 64, 64],
                strides=[1, 2, 1, 2],
                dilations=[1, 1, 1, 1],
                window=5,
                dropout=0.2,
                residual=False,
                crf_share=1.0,
                augmentation=compose(
                    ours("slices.training.augment.RandSlicePatchd", size=32),
                    monai("Rand2DElasticd", prob=0.3, spacing=[16, 16], magnitude_range=[0.2, 1.0]),
                    monai("RandRotate90d", prob=0.5),
                    monai("RandFlipd", prob=0.5, spatial_axis=0),
                    monai("EnsureTyped", track_meta=False),
                ),
                test_fraction=0.0,
                fold=0,
                **{"loss#weight": 0.0},
            ),
            "two_classes": {"binary": True},
        },
    ),
}
