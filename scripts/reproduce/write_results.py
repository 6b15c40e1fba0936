"""Write the figures in docs/results.json into docs/results.md, the README and the model cards."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from brainbundles.core.files import read_json
from brainbundles.core.types import Document
from brainbundles.exams.task import GLIOMA
from scripts.configs import exams, slices
from scripts.configs.write import BUNDLES, RESULTS

ROOT = BUNDLES.parent
CLASSES = ("background", *(label.name for label in GLIOMA.labels))
PAPER_DICE = dict(zip(CLASSES, (0.9979, 0.6287, 0.8216, 0.8364), strict=True))
GIVES = {
    "sasnet": "three compartments, in 3D",
    "sasnet_2d": "the same, slice by slice",
    "saetcn": "tumour type, or none",
    "btcnn": "the same",
    "pcnn_svm": "the same",
    "ivgg": "the same, and a mask",
    "crf_resnet_xgb": "the same, and a mask",
}


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [" | ".join(map(str, row)) for row in (header, *rows)]
    return "\n".join([f"| {lines[0]} |", "|---" * len(header) + "|", *(f"| {line} |" for line in lines[1:])])


def unseen(headline: Document) -> str:
    return f"{headline.get('accuracy') or headline['mean_dice']:.3f} ({headline['low']:.3f}-{headline['high']:.3f})"


def readme(bundles: Document) -> str:
    def start(name: str) -> list[str]:
        return [f"[`{name}`](bundles/{name}/docs/README.md)", GIVES[name]]

    def set_of(name: str) -> str:
        return bundles[name]["headline"]["split"].removesuffix(" test")

    first = table(
        [
            "Bundle",
            "Gives, for an exam",
            f"Mean Dice on {bundles['sasnet']['headline']['patients']} unseen patients (95% interval)",
        ],
        ([*start(name), unseen(bundles[name]["headline"])] for name in exams.RECIPES),
    )
    second = table(
        ["Bundle", "Gives, for one slice", "The paper's accuracy", "Ours on unseen groups (95% interval)"],
        ([*start(n), bundles[n]["claim"], f"{unseen(bundles[n]['headline'])}, {set_of(n)}"] for n in slices.RECIPES),
    )
    return f"{first}\n\n{second}"


def tables(results: Document) -> dict[str, str]:
    bundles, trained, papers_way = results["bundles"], results.get("trained", {}), results["papers_way"]["sasnet_2d"]
    rows = (
        [
            f"`{name}`",
            each["claim"],
            f"{each['by_file']}: {each['split']}",
            f"{unseen(each['headline'])}: {each['headline']['split']}",
        ]
        for name in slices.RECIPES
        for each in [bundles[name]]
    )
    classes = (
        [
            name.capitalize(),
            f"{PAPER_DICE[name]:.3f}",
            papers_way[name],
            *(bundles[each][name] for each in exams.RECIPES),
        ]
        for name in CLASSES[1:]
    )
    found = {
        "slice papers": table(
            ["Bundle", "The paper's claim", "Ours, on its kind of split", "Ours, on unseen groups"], rows
        ),
        "exam paper": table(
            [
                "Dice",
                "The paper's claim",
                f"Ours, on its kind of split ({papers_way['patients']} patients)",
                "`sasnet`, unseen",
                "`sasnet_2d`, unseen",
            ],
            classes,
        ),
    }
    for section, columns in {
        "ablation": {"accuracy": "Accuracy"},
        "slice baselines": {"accuracy": "Accuracy", "f1_macro": "F1, macro"},
        "exam baselines": {
            "dice_mean": "Mean Dice",
            "dice_wt": "Whole tumour",
            "dice_tc": "Core",
            "dice_et": "Enhancing",
        },
    }.items():
        runs = (run for run in trained.values() if run["section"] == section)
        cells = ([run["title"], f"{run['parameters']:,}", run["minutes"], *map(run.get, columns)] for run in runs)
        found[section] = table(["Network", "Parameters", "Minutes", *columns.values()], cells)
    return found | results.get("compared", {})


def fill(path: Path, blocks: dict[str, str]) -> None:
    """Replace what stands between each block's two marks."""
    pattern = re.compile(r"(?s)<!-- ([\w ]+) -->\n.*?<!-- end -->")
    path.write_text(pattern.sub(lambda m: f"<!-- {m[1]} -->\n{blocks.get(m[1], '')}\n<!-- end -->", path.read_text()))


def write_results(root: Path = ROOT) -> None:
    results = read_json(RESULTS)
    fill(root / "README.md", {"results": readme(results["bundles"])})
    fill(root / "docs" / "results.md", tables(results))
    for name, published in results["bundles"].items():
        fill(root / "bundles" / name / "docs" / "README.md", {"results": published["card"]})


if __name__ == "__main__":
    write_results()
