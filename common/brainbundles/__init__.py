"""Brain-tumour MRI models as MONAI bundles."""

from brainbundles.api import (
    Training,
    audit,
    compare,
    cross_validate,
    demo,
    evaluate,
    pack,
    predict,
    score,
    survival,
    train,
)
from brainbundles.catalog import list_bundles
from brainbundles.errors import BundleError

__all__ = [
    "BundleError",
    "Training",
    "audit",
    "compare",
    "cross_validate",
    "demo",
    "evaluate",
    "list_bundles",
    "pack",
    "predict",
    "score",
    "survival",
    "train",
]
