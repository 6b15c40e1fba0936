"""An endless stream of training patches, in which any position can be reproduced."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from monai.data import Dataset
from monai.transforms import Compose, Randomizable
from torch.utils.data import DataLoader, Sampler

from brainbundles.engines.loading import Item


@functools.lru_cache(maxsize=2)
def _order(seed: int, round_: int, count: int) -> list[int]:
    return np.random.default_rng([seed, round_]).permutation(count).tolist()


class PatchDataset(Dataset):
    """Item `n` is the run's nth patch, whose exam and augmentation depend only on `seed` and `n`."""

    transform: Compose

    def __init__(self, data: Sequence[Item], transform: Any, seed: int = 0) -> None:
        super().__init__(data, transform)
        self.seed = seed
        self.random = np.random.RandomState()
        self.random_steps = [step for step in self.transform.flatten().transforms if isinstance(step, Randomizable)]

    def __getitem__(self, index: Any) -> Item:
        round_, position = divmod(index, len(self.data))
        self.random.seed([self.seed, index])
        for step in self.random_steps:  # they share one generator, since seeding one each is slower than most of them
            step.set_random_state(state=self.random)
        return self.transform(self.data[_order(self.seed, round_, len(self.data))[position]])


class _Count(Sampler[int]):
    start = 0

    def __iter__(self) -> Iterator[int]:
        return iter(range(self.start, 2**62))


class PatchLoader(DataLoader[Item]):
    """Batches a `PatchDataset`. The batches are the same for any number of `workers`."""

    def __init__(self, dataset: PatchDataset, batch_size: int, workers: int = 0) -> None:
        self.count = _Count()
        # Without a generator of its own, the loader would draw from the one that a checkpoint restores.
        super().__init__(dataset, batch_size, sampler=self.count, num_workers=workers, generator=torch.Generator())

    def seek(self, batches: int) -> None:
        self.count.start = batches * (self.batch_size or 1)
