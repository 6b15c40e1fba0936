"""Record what bundles predict, for the tests to compare later releases with.

    python -m scripts.reproduce.record_outputs FILE [BUNDLE...]

A bundle is a shipped name or a folder, and its entry in FILE is replaced. Record a bundle in tests/stored/shipped.json
again only when it is meant to change. The real scans come from ../shared/data/sample.
"""

from __future__ import annotations

import json
import tempfile
from pathlib import Path

import fire
import nibabel as nib
import numpy as np
from PIL import Image
from scipy import ndimage

import brainbundles
from brainbundles.core.types import Row
from brainbundles.exams.phantoms import write_phantoms
from brainbundles.slices.phantoms import write_slice_phantoms

SAMPLE = Path(__file__).resolve().parents[3] / "shared" / "data" / "sample"
EXAM = SAMPLE / "brats" / "val" / "Brats18_CBICA_APZ_1"
# The same on every processor, to within rounding.
EXACT = {"precision": "float32"}


def summary(rows: list[Row], folder: Path) -> dict[str, dict[str, float]]:
    """Return each case's probabilities, and the size and centre of each label in its mask."""
    cases = {}
    for row in rows:
        found = {name: float(str(value)) for name, value in row.items() if name.startswith("p_")}
        if row["mask"]:
            path = folder / str(row["mask"])
            image = Image.open(path) if path.suffix == ".png" else nib.load(path)
            mask = np.asarray(getattr(image, "dataobj", image))
            for label in np.unique(mask[mask > 0]).tolist():
                found[f"size_{label}"] = int(np.count_nonzero(mask == label))
                centre = ndimage.center_of_mass(mask == label)
                found |= {f"centre_{label}_{axis}": float(place) for axis, place in enumerate(centre)}
        cases[str(row["case"])] = {name: round(value, 4) for name, value in found.items()}
    return cases


def outputs(bundle: str | Path, cases: Path, **settings: object) -> dict[str, dict[str, float]]:
    with tempfile.TemporaryDirectory() as scratch:
        return summary(brainbundles.predict(cases, bundle, scratch, **EXACT | settings), Path(scratch))


def write_inputs(folder: Path) -> None:
    write_phantoms(folder / "exams", 1, spacing=2, seed=40)
    write_slice_phantoms(folder / "slices", 1, seed=40)


def write_coarse(folder: Path) -> Path:
    """Write the real exam at 2 mm."""
    folder.mkdir(parents=True)
    for path in EXAM.iterdir():
        image = nib.Nifti1Image.from_filename(path)
        array = np.asarray(image.dataobj, np.float32)[..., :154]
        coarse = ndimage.zoom(array, 0.5, order=3, grid_mode=True, mode="nearest")
        nib.save(nib.Nifti1Image(coarse, image.affine @ np.diag([2, 2, 2, 1])), folder / path.stem)
    return folder


def main(file: str, *bundles: str) -> None:
    records = json.loads(Path(file).read_text()) if Path(file).exists() else {}
    with tempfile.TemporaryDirectory() as scratch:
        write_inputs(inputs := Path(scratch))
        coarse = write_coarse(inputs / "coarse")
        for bundle in bundles:
            name = Path(bundle).name
            if name.startswith(("sasnet", "format")):
                records[name] = {
                    "phantoms": outputs(bundle, inputs / "exams"),
                    "real": outputs(bundle, EXAM),
                    "coarse": outputs(bundle, coarse),
                    "flair": outputs(bundle, EXAM / f"{EXAM.name}_flair.nii.gz", allow_missing=True),
                }
            else:
                records[name] = {
                    "phantoms": outputs(bundle, inputs / "slices"),
                    "real": outputs(bundle, SAMPLE / "figshare"),
                }
    Path(file).write_text(json.dumps(records) + "\n")


if __name__ == "__main__":
    fire.Fire(main)
