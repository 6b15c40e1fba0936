"""What a bundle has learnt about its own masks from held-out exams, as it is stored beside the weights."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from pathlib import Path

from brainbundles.core.catalog import CALIBRATION, weights_digest
from brainbundles.core.errors import BundleError
from brainbundles.core.files import read_json, write_json
from brainbundles.exams.quality.specks import SpeckFilter

FORMAT = 1
_USUAL = SpeckFilter()


@dataclass(frozen=True)
class Calibration:
    """The speck filter's settings, the `weights` that give the expected Dice, and the `limit` below which it means
    `review`. A bundle that was not calibrated has no weights. `least_core` is the share of a glioma without
    enhancement that is marked as its core in any case."""

    min_ml: tuple[float, ...] = tuple(_USUAL.min_ml)
    min_confidence: float = _USUAL.min_confidence
    weights: dict[str, float] | None = None
    limit: float = 0.78
    exams: int = 0
    least_core: float = 0.0

    def write(self, bundle: Path) -> None:
        write_json(bundle / CALIBRATION, {"format": FORMAT, "network": weights_digest(bundle), **asdict(self)})


def read_calibration(bundle: str | Path) -> Calibration:
    if not (path := Path(bundle) / CALIBRATION).exists():
        return Calibration()
    stored = read_json(path)
    if stored.pop("format", None) != FORMAT:
        raise BundleError(f"{path}: not a calibration of this release. Upgrade brainbundles.")
    if stored.pop("network") != weights_digest(Path(bundle)):
        raise BundleError(f"{path}: belongs to other weights. Restore both files from a copy, or remove this one.")
    return Calibration(**stored | {"min_ml": tuple(stored["min_ml"])})
