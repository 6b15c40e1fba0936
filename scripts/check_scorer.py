"""Compare our scores with those of the BraTS 2023 challenge's scorer.

    python -m scripts.check_scorer SCORER PYTHON [PREDICTED_MASK TRUE_MASK]...

SCORER is a clone of github.com/rachitsaluja/BraTS-2023-Metrics. PYTHON is an interpreter that can run it, with
the versions in its requirements.txt, which need Python 3.10 or older.
Seeded random masks with many lesions are always compared. Any masks given must use BraTS 2023's labels.
"""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from scipy import ndimage

import brainbundles
from brainbundles.core.types import Document
from brainbundles.exams.grid import Grid
from brainbundles.exams.reading.volumes import write_volume

COLUMNS = {
    "dice": "Legacy_Dice",
    "hd95": "Legacy_HD95",
    "lesion_dice": "LesionWise_Score_Dice",
    "lesion_hd95": "LesionWise_Score_HD95",
    "lesions_found": "Num_TP",
    "lesions_missed": "Num_FN",
    "lesions_false": "Num_FP",
}
RANDOM_PAIRS = 30
TOLERANCE = 1e-4


def challenge_scores(scorer: str, python: str, predicted: str, truth: str) -> list[Document]:
    call = "import metrics, sys; table = metrics.get_LesionWiseResults(*sys.argv[1:], 'BraTS-GLI')"
    call += "; print(table.to_json(orient='records'))"
    command = [os.path.abspath(python), "-W", "ignore", "-c", call, os.path.abspath(predicted), os.path.abspath(truth)]
    return json.loads(subprocess.check_output(command, cwd=scorer))


def random_pairs(folder: Path) -> Iterator[tuple[str, str]]:
    for seed in range(RANDOM_PAIRS):
        random = np.random.default_rng(seed)
        shared, own = ndimage.gaussian_filter(random.normal(size=(2, 56, 48, 40)), (0, 2.5, 2.5, 2.5), mode="wrap")
        levels = shared.std() * (np.array([0, 0.4, 0.8]) + random.uniform(2, 3.3))
        grid = Grid(shared.shape, np.diag([*random.choice([0.75, 1.0, 1.5], 3), 1]))
        paths = folder / f"{seed}-predicted.nii.gz", folder / f"{seed}-truth.nii.gz"
        for path, field in zip(paths, (0.9 * shared + 0.45 * own, shared), strict=True):
            write_volume(path, np.array([0, 2, 1, 3], np.uint8)[np.digitize(field, levels)], grid)
        yield str(paths[0]), str(paths[1])


def main(scorer: str, python: str, masks: list[str]) -> None:
    differences = []
    with tempfile.TemporaryDirectory() as scratch:
        pairs = [*random_pairs(Path(scratch)), *zip(masks[::2], masks[1::2], strict=True)]
        for predicted, truth in pairs:
            (ours,) = brainbundles.score(predicted, truth, predicted_scheme="brats2023", label_scheme="brats2023").cases
            for row in challenge_scores(scorer, python, predicted, truth):
                differences += [
                    ours[f"{name}_{row['Labels'].lower()}"] - row[column] for name, column in COLUMNS.items()
                ]
    worst = np.abs(differences).max()
    print(f"{len(differences)} scores of {len(pairs)} pairs of masks differ by at most {worst:.1e}")
    sys.exit(not worst <= TOLERANCE)


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], sys.argv[3:])
