"""The task that a bundle's config states."""

from __future__ import annotations

from pathlib import Path

from brainbundles.core.renames import read_config
from brainbundles.core.types import Config
from brainbundles.exams.task import GLIOMA, Task, make_task


def config_task(config: Config) -> Task:
    """Configs of version 1 state none, and are for glioma."""
    if "task" not in config:
        return GLIOMA
    return make_task(**{name: value for name, value in config["task"].items() if not name.startswith("_")})


def bundle_task(bundle: str | Path) -> Task:
    return config_task(read_config(Path(bundle, "configs", "inference.json")))
