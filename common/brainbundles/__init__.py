"""Brain-tumour MRI models as MONAI bundles."""

from brainbundles.api import Training, audit, cross_validate, demo, evaluate, predict, score, survival, train
from brainbundles.catalog import list_bundles
from brainbundles.errors import BundleError

__all__ = [
    "BundleError",
    "Training",
    "audit",
    "cross_validate",
    "demo",
    "evaluate",
    "list_bundles",
    "predict",
    "score",
    "survival",
    "train",
]
