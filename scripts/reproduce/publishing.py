"""The steps that every shipped bundle takes from a training run to its model card."""

from __future__ import annotations

import shutil
from collections.abc import Mapping
from pathlib import Path

from brainbundles.core.catalog import WEIGHTS, find_bundle
from brainbundles.core.files import read_json, write_json
from scripts.configs.write import BUNDLES, RESULTS, write_configs
from scripts.reproduce.write_results import write_results

DOCS = BUNDLES.parent / "docs"


def ship(runs: str, *names: str) -> None:
    for name in names:
        shutil.copytree(
            find_bundle(Path(runs, name)) / WEIGHTS.parent, BUNDLES / name / WEIGHTS.parent, dirs_exist_ok=True
        )


def record(section: str, name: str, content: object) -> None:
    """Store one result, and write again all that shows it."""
    results = read_json(RESULTS)
    results.setdefault(section, {})[name] = content
    write_json(RESULTS, results)
    write_configs(BUNDLES)
    write_results()


def publish(name: str, card: str, headline: Mapping[str, object], **beside: str) -> None:
    """`card` goes into the model card, `headline` into the metadata, and what stands `beside` it into the tables."""
    rounded = {key: round(value, 3) if isinstance(value, float) else value for key, value in headline.items()}
    record("bundles", name, {"headline": rounded, **beside, "card": card})
    print(f"{name}\n{card}\n")
