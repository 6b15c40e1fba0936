"""Brain-tumour MRI models as MONAI bundles."""

from brainbundles.api import Training, audit, demo, evaluate, predict, score, train
from brainbundles.catalog import list_bundles
from brainbundles.errors import BundleError

__all__ = ["BundleError", "Training", "audit", "demo", "evaluate", "list_bundles", "predict", "score", "train"]
