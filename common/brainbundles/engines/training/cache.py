"""Prepared exams and slices on disk, so that memory does not limit their number and a later run can reuse them."""

from __future__ import annotations

import inspect
import io
import logging
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import ClassVar

import monai
import numpy as np
from monai.transforms import Compose
from numpy.typing import ArrayLike

from brainbundles.core.digests import code_digest, digest, stamps
from brainbundles.core.files import write_bytes
from brainbundles.core.settings import with_references
from brainbundles.engines.case import Case
from brainbundles.engines.training.run_folder import RunFolder

logger = logging.getLogger(__name__)


def _sources(step: object) -> Iterator[Path]:
    for each in step.flatten().transforms if isinstance(step, Compose) else [step]:
        if file := getattr(inspect.getmodule(each), "__file__", None):
            yield Path(file)


class Cache[C: Case]:
    """An entry's name is a hash of its files' sizes and times, the config of the id `name`, and that step's code.

    It lies in `cache_dir`, or without one in the run's scratch folder. Its JSON file is written last.
    """

    code: ClassVar[tuple[str, ...]]  # the parts of the package that prepare this kind of case

    def __init__(self, run: RunFolder, step: Callable[[C], C], name: str) -> None:
        self.folder, self.step = Path(run.config.get("cache_dir") or run.scratch), step
        settings = {key: run.config.get(key) for key in sorted(with_references(run.config, {name}))}
        self.version = digest(settings, stamps(_sources(step)), code_digest("core", *self.code), monai.__version__)

    def entry(self, *identity: object) -> Path:
        return self.folder / digest(self.version, *identity)


def save_array(path: Path, array: ArrayLike) -> None:
    np.save(content := io.BytesIO(), array)  # given a file, NumPy would not say that the disk is full
    write_bytes(path, content.getvalue())
