"""Prepares exams in the background, so that one bad exam does not stop the rest."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from monai.data import Dataset

from brainbundles.core.errors import BundleError, find_bundle_error
from brainbundles.core.threads import ahead

Item = dict[str, Any]


class CaseDataset(Dataset):
    """A dataset that returns a case that it cannot prepare with the reason, under `error`."""

    def __getitem__(self, index: Any) -> Item:
        if self.data[index].get("skipped"):
            return self.data[index]
        try:
            return super().__getitem__(index)
        except Exception as error:
            if (cause := find_bundle_error(error)) is None:
                raise
            return self.data[index] | {"error": BundleError(*cause.args)}  # the traceback would keep the voxels alive


class CaseLoader:
    """Yields a dataset's exams one by one, reading ahead while the network runs."""

    def __init__(self, dataset: Any, workers: int = 1) -> None:
        self.dataset, self.workers = dataset, workers

    def __len__(self) -> int:
        return len(self.dataset)

    def __iter__(self) -> Iterator[Item]:
        return ahead(self.dataset.__getitem__, range(len(self)), self.workers)
