"""Opens a bundle's configs as `python -m monai.bundle run` does."""

from __future__ import annotations

import contextlib
import logging
import re
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from brainbundles.core.catalog import find_bundle
from brainbundles.core.errors import BundleError, plain_errors, unknown
from brainbundles.core.files import read_json
from brainbundles.core.settings import PATHS
from brainbundles.core.types import Config, Overrides
from brainbundles.engines import host

if TYPE_CHECKING:
    from monai.bundle import ConfigParser, ConfigWorkflow


def open_workflow(bundle: str | Path, configs: Sequence[str], overrides: Overrides) -> ConfigWorkflow:
    """Return the workflow, initialised but not run. It seeds the process, so use it within `host.unchanged`."""
    files = [find_bundle(bundle) / "configs" / name for name in configs]
    known = read_json(files[0])
    for name in overrides:
        if (top := re.split("#|::", name)[0]) not in known:
            raise unknown("setting", top, known)
    settings: Config = {
        name: Path(value) if name in PATHS and isinstance(value, str) else value
        for name, value in overrides.items()
        if value is not None or name not in PATHS
    }
    from monai.bundle import ConfigWorkflow

    logging.getLogger("monai.bundle.workflows").setLevel(logging.CRITICAL)
    try:
        workflow = ConfigWorkflow([str(file) for file in files], logging_file=False, workflow_type=None, **settings)
    except (KeyError, IndexError, ValueError) as error:
        raise BundleError(f"{files[0]}: the settings do not fit this config ({error}). Check their names.") from error
    with plain_errors():
        workflow.initialize()
    return workflow


@contextlib.contextmanager
def run_workflow(bundle: str | Path, configs: Sequence[str], overrides: Overrides) -> Iterator[ConfigParser]:
    """Run the workflow, and yield its parser."""
    with host.unchanged():
        workflow = open_workflow(bundle, configs, overrides)
        try:
            with plain_errors():
                workflow.run()
                yield workflow.parser
        finally:
            with contextlib.suppress(ValueError):
                sys.path.remove(str(workflow.config_root_path.parent))  # MONAI adds it for each run
            if "run_folder" in workflow.parser.ref_resolver.resolved_content:
                workflow.parser.get_parsed_content("run_folder").close()
