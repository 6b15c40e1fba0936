"""What the training sets of exams and of slices share: where their cases come from, and how they are divided."""

from __future__ import annotations

import contextlib
import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypedDict

from brainbundles.engines import processes
from brainbundles.engines.training.run_folder import RunFolder

logger = logging.getLogger(__name__)


class Draw(TypedDict):
    val_fraction: float
    test_fraction: float
    fold: int | None
    folds: int
    seed: int


@dataclass
class CaseSet:
    """The base of a run's cases, by split.

    Args:
        run: the run's folder.
        dataset_dir: the data, or None for phantoms.
        parent: the bundle being fine-tuned, whose cases are not unseen either.
        use_folders: whether folders named train, val and test decide the split.
    """

    run: RunFolder
    dataset_dir: str | Path | Sequence[Path] | None
    parent: Path | None = None
    split_file: str | Path | None = None
    use_folders: bool = True
    val_fraction: float = 0.1
    test_fraction: float = 0.1
    fold: int | None = None
    folds: int = 5
    seed: int = 0

    @property
    def draw(self) -> Draw:
        """The settings by which cases without a split get one."""
        fractions = self.val_fraction, self.test_fraction
        return Draw(
            val_fraction=fractions[0], test_fraction=fractions[1], fold=self.fold, folds=self.folds, seed=self.seed
        )

    @property
    def listing(self) -> str | Path | None:
        """The split file that says which cases take part. A resumed run follows its own."""
        return self.run.split_file if self.run.resumed else self.split_file

    @property
    def keeps_given_split(self) -> bool:
        return self.use_folders or self.listing is not None

    @contextlib.contextmanager
    def reading(self, write_phantoms: Callable[[Path], object]) -> Iterator[str | Path | Sequence[Path]]:
        """Yield the data, to the first process first, so that the others find it prepared."""
        with processes.first_then_rest():
            if self.dataset_dir is None:
                self.dataset_dir = self.run.scratch / "phantoms"
                if not processes.rank():
                    logger.warning(
                        "No dataset_dir given: this is a short training on phantoms, of no use for real scans."
                    )
                    write_phantoms(self.dataset_dir)
            yield self.dataset_dir

    def record(self, write_split: Callable[[Path], None]) -> None:
        if not processes.rank():
            write_split(self.run.split_file)
            self.run.save_config()


def already_seen(cases: Iterable[tuple[str, str | None, str | None]], kind: str) -> set[str]:
    """Return the held-out patients or groups that must train, since the starting weights know them.

    Each case is its patient or group, its split, and the split in which those weights saw it.
    """
    known = {owner for owner, split, seen_in in cases if seen_in and split not in ("train", seen_in)}
    if known:
        logger.info("Moved %d %s to the train split, since the starting weights have seen them.", len(known), kind)
    return known
