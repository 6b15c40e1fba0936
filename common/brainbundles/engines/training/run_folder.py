"""The folder of one training run."""

from __future__ import annotations

import contextlib
import copy
import shutil
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from brainbundles.core.catalog import RUN_BUNDLE
from brainbundles.core.errors import BundleError
from brainbundles.core.files import write_json, writing
from brainbundles.core.renames import read_config
from brainbundles.engines import processes

CONFIG, SCRATCH, LOCK = "config.json", ".prepared", ".lock"


def saved_config(folder: Path) -> dict[str, Any]:
    if not (folder / CONFIG).is_file():
        raise BundleError(f"{folder}: no training run to resume here. Give the output_dir of one, or start a new run.")
    return read_config(folder / CONFIG)


class RunFolder:
    """Claims `output_dir` for a run with this `config`, and names the files in it."""

    def __init__(self, config: dict[str, Any]) -> None:
        self.config = copy.deepcopy(config)
        self.path = Path(config["output_dir"])
        self.resumed = config["resume"] is not None
        self.bundle, self.scratch = self.path / RUN_BUNDLE, self.path / SCRATCH
        self.checkpoint, self.split_file = self.path / "checkpoint.pt", self.path / "split.csv"
        self.close: Callable[[], Any] = lambda: None
        if processes.rank():  # the folder is the first process's
            return
        lock = FileLock(self.path / LOCK, timeout=0, thread_local=False)
        with writing(self.path):
            self.path.mkdir(parents=True, exist_ok=True)
            if not self.resumed and any(not entry.name.startswith(".") for entry in self.path.iterdir()):
                raise BundleError(
                    f"{self.path}: not empty. Choose a new --output_dir, or pass --resume to carry on a run."
                )
            try:
                lock.acquire()
            except Timeout as error:
                raise BundleError(f"{self.path}: a training is still running here. Stop it, or wait for it.") from error
        self.close = weakref.finalize(self, _clean_up, self.path, lock)

    def save_config(self) -> None:
        write_json(self.path / CONFIG, self.config)


def _clean_up(folder: Path, lock: FileLock) -> None:
    shutil.rmtree(folder / SCRATCH, ignore_errors=True)
    lock.release()
    with contextlib.suppress(OSError):
        (folder / LOCK).unlink(missing_ok=True)
        folder.rmdir()  # a run that was refused leaves nothing behind
