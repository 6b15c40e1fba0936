"""Write each bundle's configs from the exam or the slice template, so that what bundles share is stated once.

Run it after changing `templates/`.
"""

from __future__ import annotations

from pathlib import Path

from brainbundles.core.files import read_json, write_json
from scripts.configs import exams, slices
from scripts.configs.common import LOGGING

BUNDLES = Path(__file__).resolve().parents[2] / "bundles"
RESULTS = BUNDLES.with_name("docs") / "results.json"


def write_configs(bundles: Path) -> None:
    for template in (exams, slices):
        for name, recipe in template.RECIPES.items():
            folder, configs = bundles / name / "configs", template.configs(recipe)
            published = read_json(RESULTS)["bundles"].get(name, {})
            configs["metadata"] |= {"name": name, "eval_metrics": published.get("headline", {})}
            for stem, config in configs.items():
                write_json(folder / f"{stem}.json", config)
            (folder / "logging.conf").write_text(LOGGING)


if __name__ == "__main__":
    write_configs(BUNDLES)
