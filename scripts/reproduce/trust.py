"""Measure a bundle's Dice by set and by subset of sequences, and how well its status and expected Dice foretell it.

    python -m scripts.reproduce.trust DATA [--bundle sasnet] [--split test]

DATA holds brats, raw and notumour. The last has no test split, so its validation exams are always taken.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import fire
import numpy as np
from scipy.stats import spearmanr

from brainbundles.core.errors import BundleError
from brainbundles.core.intervals import estimate
from brainbundles.core.overlap import mask_dice
from brainbundles.engines.case import verdict
from brainbundles.engines.pipeline import Pipeline
from brainbundles.exams.case import ExamCase
from brainbundles.exams.quality.fitting import GOOD, POOR
from brainbundles.exams.task import GLIOMA, SEQUENCES, sequence_title
from brainbundles.exams.training.datasets import labelled_exams
from scripts.reproduce.write_results import table

SUBSETS = {
    "brats": [SEQUENCES, ("t1c", "flair"), ("t1", "t2", "flair"), ("flair",), ("t2",), ("t1c",)],
    "raw": [SEQUENCES, ("flair",)],
    "notumour": [SEQUENCES, ("flair",)],
}
TITLES = {"brats": "BraTS, high-grade", "raw": "TCGA, low-grade, with skull"}
FALSE_ALARM_ML = 0.5


class Result(NamedTuple):
    """`dices` holds each region that both the mask and the truth mark. With `alike`, the mask has no others."""

    folder: str
    subset: tuple[str, ...]
    case: str
    ok: bool
    ml: float
    expected: float | None
    dices: list[float]
    alike: bool


def results(bundle: str, data: Path, split: str, **settings: object) -> Iterator[Result]:
    pipeline = Pipeline(bundle, allow_missing=True, **settings)
    for folder, subsets in SUBSETS.items():
        for exam in labelled_exams(data / folder / ("val" if folder == "notumour" else split), None).values():
            for subset in subsets:
                part = replace(exam, images={name: found for name, found in exam.images.items() if name in subset})
                try:
                    (case,) = pipeline([ExamCase(exam=part, with_truth=True)])
                except BundleError:
                    yield Result(folder, subset, exam.case, False, 0.0, None, [0.0], False)
                    continue
                mask, truth = case["mask"], np.asarray(case["truth"])
                regions = [
                    each for each in GLIOMA.regions if each.name in set(mask.scheme.regions) & set(case["marked"])
                ]
                pairs = (
                    [np.isin(each, region.labels, kind="sort") for each in (mask.labels, truth)] for region in regions
                )
                ok, ml = verdict(case["doubts"])["status"] == "ok", np.count_nonzero(mask.labels) * mask.grid.voxel_ml
                dices, alike = [mask_dice(*pair) for pair in pairs], len(regions) == len(mask.scheme.regions)
                yield Result(folder, subset, exam.case, ok, ml, case.get("expected_dice"), dices, alike)


def _agreement(found: Sequence[Result]) -> str:
    pairs = np.array([(each.expected, fmean(each.dices)) for each in found if each.alike and each.expected is not None])
    if len(pairs) < 2:
        return "none"
    gap = np.abs(pairs[:, 0] - pairs[:, 1]).mean()
    rank = spearmanr(*pairs.T).statistic
    return f"off by {gap:.3f} on average, with a rank correlation of {rank:.2f} ({len(pairs)} masks)"


def _share(found: Sequence[Result]) -> str:
    return f"{sum(each.ok for each in found)} of {len(found)}"


def report(found: Sequence[Result]) -> str:
    rows = []
    for folder, title in TITLES.items():
        for subset in SUBSETS[folder]:
            some = [each for each in found if (each.folder, each.subset) == (folder, subset)]
            cases, names = (
                [each.case for each in some],
                "all" if subset == SEQUENCES else ", ".join(map(sequence_title, subset)),
            )
            whole, mean = (estimate([pick(each.dices) for each in some], cases) for pick in (lambda d: d[0], fmean))
            has_parts = max(len(each.dices) for each in some) > 1
            cells = [f"{whole:.3f}", f"{mean:.3f}" if has_parts else ""]
            stated = (folder, subset) == ("brats", SEQUENCES)  # the card opens with these
            rows.append([title, names, *(["above"] * 2 if stated else cells), _share(some)])
    tumours, healthy = ([each for each in found if (each.folder in TITLES) == wanted] for wanted in (True, False))
    alarms = sum(each.ok and each.ml > FALSE_ALARM_ML for each in healthy)
    checks = [
        [f"Masks under Dice {POOR} that are `ok`", _share([each for each in tumours if fmean(each.dices) < POOR])],
        [f"Masks over Dice {GOOD} that are `ok`", _share([each for each in tumours if fmean(each.dices) > GOOD])],
        ["`expected_dice`", _agreement(tumours)],
        ["The same with all sequences", _agreement([each for each in tumours if each.subset == SEQUENCES])],
        [f"Tumour-free validation scans that are `ok` with over {FALSE_ALARM_ML} ml", f"{alarms} of {len(healthy)}"],
    ]
    header = ["Exams", "Sequences", "Dice, whole tumour", "Mean Dice", "`ok`"]
    return f"{table(header, rows)}\n\n{table(['Over those masks', 'Result'], checks)}"


def main(data: str, bundle: str = "sasnet", split: str = "test", **settings: object) -> None:
    print(report(list(results(bundle, Path(data), split, **settings))))


if __name__ == "__main__":
    fire.Fire(main)
