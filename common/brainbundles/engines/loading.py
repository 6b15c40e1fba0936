"""Prepares exams in the background, so that one bad exam does not stop the rest."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

from monai.data import Dataset

from brainbundles.data.layouts import find_exams
from brainbundles.errors import BundleError, find_bundle_error

Item = dict[str, Any]
T = TypeVar("T")
R = TypeVar("R")


def ahead(function: Callable[[T], R], items: Iterable[T], workers: int = 1) -> Iterator[R]:
    """Map `function` over `items` in order, on threads that keep `workers` results ahead of the caller."""
    with ThreadPoolExecutor(workers) as pool:
        pending: deque[Future[R]] = deque()
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def list_exams(dataset_dir: str | Path | None) -> list[Item]:
    """Return the data list for prediction."""
    if dataset_dir is None:
        raise BundleError("no exams given. Pass --dataset_dir with an exam's folder, or a folder of them.")
    return [{"exam": exam} for exam in find_exams(dataset_dir)]


class ExamDataset(Dataset):
    """A dataset that returns an exam it cannot prepare with the reason, under `error`."""

    def __getitem__(self, index: Any) -> Item:
        try:
            return super().__getitem__(index)
        except Exception as error:
            if (cause := find_bundle_error(error)) is None:
                raise
            return self.data[index] | {"error": BundleError(*cause.args)}  # the traceback would keep the voxels alive


class ExamLoader:
    """Yields a dataset's exams one by one, reading ahead while the network runs."""

    def __init__(self, dataset: Any, workers: int = 1) -> None:
        self.dataset, self.workers = dataset, workers

    def __len__(self) -> int:
        return len(self.dataset)

    def __iter__(self) -> Iterator[Item]:
        return ahead(self.dataset.__getitem__, range(len(self)), self.workers)
