"""The folder of one training run."""

from __future__ import annotations

import contextlib
import copy
import weakref
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock, Timeout

from brainbundles.core.catalog import RUN_BUNDLE
from brainbundles.core.errors import BundleError
from brainbundles.core.files import write_json, writing
from brainbundles.core.outputs import ledger
from brainbundles.core.outputs.results_folder import is_run
from brainbundles.core.renames import read_config
from brainbundles.core.types import Config
from brainbundles.engines import processes

CONFIG, CHECKPOINT, SPLIT, HISTORY, BOARD = "config.json", "checkpoint.pt", "split.csv", "history.csv", "tensorboard"
OUTPUTS = (CONFIG, CHECKPOINT, SPLIT, HISTORY, BOARD, RUN_BUNDLE)
SCRATCH, LOCK = "prepared", "training.lock"


def saved_config(folder: Path) -> Config:
    if not is_run(folder):
        raise BundleError(f"{folder}: no training run to resume here. Give the output_dir of one, or start a new run.")
    return read_config(folder / CONFIG)


class RunFolder:
    """Claims `output_dir` for a run with this `config`, and names the files in it."""

    def __init__(self, config: Config) -> None:
        self.config = copy.deepcopy(config)
        self.path = Path(config["output_dir"])
        self.resumed = config["resume"] is not None
        self.bundle, self.scratch = self.path / RUN_BUNDLE, ledger.scratch(self.path, SCRATCH)
        self.checkpoint, self.split_file = self.path / CHECKPOINT, self.path / SPLIT
        self.close: Callable[[], object] = lambda: None
        if processes.rank():  # the folder is the first process's
            return
        lock = FileLock(ledger.scratch(self.path, LOCK), timeout=0, thread_local=False)
        with writing(self.path):
            made = not self.path.exists()
            self.path.mkdir(parents=True, exist_ok=True)
            if not self.resumed and any(not entry.name.startswith(".") for entry in self.path.iterdir()):
                raise BundleError(
                    f"{self.path}: not empty. Choose a new --output_dir, or pass --resume to carry on a run."
                )
            try:
                lock.acquire()
            except Timeout as error:
                raise BundleError(f"{self.path}: a training is still running here. Stop it, or wait for it.") from error
            self.close = weakref.finalize(self, _clean_up, self.path, lock, made)
            if self.resumed:
                self._reclaim()
            ledger.guard(self.path, OUTPUTS)

    def _reclaim(self) -> None:
        """Refuse now what would stop the run after an epoch. Files that the user has added are in nobody's way."""
        ledger.take_over(self.path, OUTPUTS)
        files = (file for name in OUTPUTS if name != CONFIG for file in ledger.files_at(self.path / name))
        try:
            ledger.check_free(filter(ledger.was_written, files))
        except BundleError:
            self.close()
            raise

    def save_config(self) -> None:
        """A resumed run has just read its config, so one that was edited can stay."""
        if not (self.resumed and ledger.is_theirs(self.path / CONFIG)):
            write_json(self.path / CONFIG, self.config)


def _clean_up(folder: Path, lock: FileLock, made: bool) -> None:
    ledger.clear_scratch(folder, SCRATCH)
    lock.release()
    with contextlib.suppress(OSError):  # a run that was refused leaves nothing behind
        if [entry.name for entry in folder.iterdir()] == [ledger.PRIVATE]:
            ledger.clear_scratch(folder, "")
            if made:
                folder.rmdir()
