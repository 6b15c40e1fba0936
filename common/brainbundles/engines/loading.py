"""Prepares exams in the background, so that one bad exam does not stop the rest."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Protocol, cast

from monai.data import Dataset
from threadpoolctl import threadpool_limits

from brainbundles.core.errors import BundleError, case_error, root_cause
from brainbundles.core.threads import ahead
from brainbundles.engines.case import Case


class Subject(Protocol):
    """What an exam and a slice have in common."""

    @property
    def case(self) -> str: ...

    @property
    def source(self) -> Path: ...

    @property
    def files(self) -> Sequence[Path]: ...


def subject_of(case: Case) -> Subject:
    fields: Mapping[str, object] = case
    return cast("Subject", fields.get("exam") or fields["slice"])


def failed[C: Case](case: C, error: Exception) -> C:
    """Return the case with its `error`. A step that asks for a key that no case has is a fault of the whole run."""
    if "allow_missing_keys" in (cause := root_cause(error)):
        raise BundleError(f"a transform asks for a key that cases do not have ({cause}). Correct its keys.") from None
    return cast("C", {**case, "error": case_error(error, subject_of(case).source)})


class CaseDataset[C: Case](Dataset):
    """A dataset that returns a case that it cannot prepare with the reason, under `error`."""

    data: Sequence[C]

    def __init__(self, data: Sequence[C], transform: Callable[[C], C] | None = None) -> None:
        super().__init__(data, transform)

    def __getitem__(self, index: int) -> C:  # type: ignore[override]
        if self.data[index].get("skipped"):
            return self.data[index]
        try:
            return super().__getitem__(index)
        except Exception as error:
            return failed(self.data[index], error)


class CaseLoader[C: Case]:
    """Yields a dataset's exams one by one, reading ahead while the network runs.

    `meanwhile` is called while the first exam is prepared, when the caller would only wait.
    """

    def __init__(self, dataset: CaseDataset[C], workers: int = 1) -> None:
        self.dataset, self.workers = dataset, workers
        self.meanwhile: Callable[[], object] = lambda: None

    def __len__(self) -> int:
        return len(self.dataset)

    def _indices(self) -> Iterator[int]:
        for index in range(len(self)):
            yield index
            if not index:  # that exam is now with a worker
                self.meanwhile()

    def __iter__(self) -> Iterator[C]:
        with threadpool_limits(1, user_api="blas"):  # its idle threads would spin on the network's cores
            yield from ahead(self.dataset.__getitem__, self._indices(), self.workers)
