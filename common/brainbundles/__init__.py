"""Brain-tumour MRI models as MONAI bundles."""

# Three functions share their names with packages. Imported later, the packages would take the functions' place.
import brainbundles.compare
import brainbundles.follow
import brainbundles.survival  # noqa: F401
from brainbundles.api import audit, compare, demo, follow, load, measure, pack, predict, score, survival
from brainbundles.core.catalog import list_bundles
from brainbundles.core.errors import BundleError
from brainbundles.engines.runs import Training, cross_validate, evaluate, train

__all__ = [
    "BundleError",
    "Training",
    "audit",
    "compare",
    "cross_validate",
    "demo",
    "evaluate",
    "follow",
    "list_bundles",
    "load",
    "measure",
    "pack",
    "predict",
    "score",
    "survival",
    "train",
]
