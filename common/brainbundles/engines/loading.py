"""Prepares exams in the background, so that one bad exam does not stop the rest."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from monai.data import Dataset

from brainbundles.core.errors import case_error
from brainbundles.core.threads import ahead

Item = dict[str, Any]


def source_of(item: Item) -> object:
    """Return the path of a case's exam or slice."""
    return getattr(item.get("exam") or item.get("slice"), "source", "a case")


class CaseDataset(Dataset):
    """A dataset that returns a case that it cannot prepare with the reason, under `error`."""

    def __getitem__(self, index: Any) -> Item:
        if self.data[index].get("skipped"):
            return self.data[index]
        try:
            return super().__getitem__(index)
        except Exception as error:
            return self.data[index] | {"error": case_error(error, source_of(self.data[index]))}


class CaseLoader:
    """Yields a dataset's exams one by one, reading ahead while the network runs."""

    def __init__(self, dataset: Any, workers: int = 1) -> None:
        self.dataset, self.workers = dataset, workers

    def __len__(self) -> int:
        return len(self.dataset)

    def __iter__(self) -> Iterator[Item]:
        return ahead(self.dataset.__getitem__, range(len(self)), self.workers)
