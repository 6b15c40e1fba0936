"""The steps that every shipped bundle takes from a training run to its model card."""

from __future__ import annotations

import re
import shutil
from pathlib import Path
from typing import Any

from write_configs import BUNDLES, write_configs

import brainbundles
from brainbundles.api import Training
from brainbundles.catalog import WEIGHTS, find_bundle
from brainbundles.files import write_json

DOCS = BUNDLES.parent / "docs"


def train_or_resume(name: str, dataset_dir: str | Path, folder: Path, **settings: Any) -> Training:
    settings["resume" if (folder / "config.json").exists() else "output_dir"] = folder
    return brainbundles.train(name, dataset_dir, **settings)


def ship(runs: str, *names: str) -> None:
    for name in names:
        shutil.copytree(
            find_bundle(Path(runs, name)) / WEIGHTS.parent, BUNDLES / name / WEIGHTS.parent, dirs_exist_ok=True
        )


def publish(name: str, results: str, headline: dict[str, Any]) -> None:
    """Put `results` into the model card, and `headline` into the metadata."""
    docs = BUNDLES / name / "docs"
    write_json(docs / "headline.json", {k: round(v, 3) if isinstance(v, float) else v for k, v in headline.items()})
    card = (docs / "README.md").read_text()
    (docs / "README.md").write_text(re.sub(r"(?s)(?<=<!-- results -->\n).*(?=<!-- end -->)", f"{results}\n", card))
    write_configs(BUNDLES)
    print(f"{name}\n{results}\n")
