"""An endless stream of training patches, in which any position can be reproduced."""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any  # noqa: TID251

import numpy as np
import torch
from monai.data import Dataset
from monai.transforms import Compose, Randomizable
from torch.utils.data import DataLoader, Sampler

from brainbundles.core.imports import without_main
from brainbundles.engines import processes
from brainbundles.engines.training.workers import Parcel

# What PyTorch collates of a list of cases: a tensor or a list for each of their fields.
Batch = dict[str, Any]


@functools.lru_cache(maxsize=2)
def _order(seed: int, round_: int, count: int) -> list[int]:
    return np.random.default_rng([seed, round_]).permutation(count).tolist()


class PatchDataset(Dataset):
    """Item `n` is the run's nth patch, whose exam and augmentation depend only on `seed` and `n`."""

    transform: Compose

    def __init__(
        self,
        data: Sequence[Mapping[str, object]],
        transform: Callable[..., object] | Sequence[Callable[..., object]],
        seed: int = 0,
    ) -> None:
        super().__init__(data, transform)
        self.seed = seed
        self.random = np.random.RandomState()
        self.random_steps = [step for step in self.transform.flatten().transforms if isinstance(step, Randomizable)]

    def __getitem__(self, index: int) -> Mapping[str, object]:  # type: ignore[override]
        round_, position = divmod(index, len(self.data))
        self.random.seed([self.seed, index])
        for step in self.random_steps:  # they share one generator, since seeding one each is slower than most of them
            step.set_random_state(state=self.random)
        return self.transform(self.data[_order(self.seed, round_, len(self.data))[position]])


class _Count(Sampler[int]):
    """Takes the processes' turns at whole batches."""

    def __init__(self, batch_size: int) -> None:
        self.batch_size, self.step = batch_size, 0

    def __iter__(self) -> Iterator[int]:
        batches = itertools.count(self.step * processes.count() + processes.rank(), processes.count())
        return (batch * self.batch_size + index for batch in batches for index in range(self.batch_size))


class PatchLoader:
    """Batches a `PatchDataset`. The batches are the same for any number of `workers`.

    The workers are spawned, whatever the process's start method is, and `close` ends them.
    """

    def __init__(self, dataset: PatchDataset, batch_size: int, workers: int = 0) -> None:
        on_device = any(getattr(step, "device", "cpu") != "cpu" for step in dataset.random_steps)
        self.dataset, self.batch_size, self.count = dataset, batch_size, _Count(batch_size)
        self.workers = 0 if on_device else workers  # each would hold the GPU's memory
        self._batches: Iterator[Batch] = iter(())

    def __iter__(self) -> PatchLoader:
        loader = DataLoader(
            Parcel(self.dataset) if self.workers else self.dataset,
            self.batch_size,
            sampler=self.count,
            num_workers=self.workers,
            multiprocessing_context="spawn" if self.workers else None,
            pin_memory=self.workers > 0 and torch.cuda.is_available(),
            generator=torch.Generator(),  # or it would draw from the one that a checkpoint restores
        )
        with without_main() if self.workers else contextlib.nullcontext():
            self._batches = iter(loader)
        return self

    def __next__(self) -> Batch:
        return next(self._batches)

    def seek(self, batches: int) -> None:
        self.count.step = batches

    def close(self) -> None:
        self._batches = iter(())
