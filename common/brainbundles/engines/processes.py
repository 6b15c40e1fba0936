"""Training in several processes under `torchrun`. In a single one, each of these does nothing."""

from __future__ import annotations

import atexit
import contextlib
import logging
import os
import sys
from collections.abc import Iterator, Sequence
from datetime import timedelta

import torch
from torch import Tensor, distributed

from brainbundles.core.errors import BundleError
from brainbundles.core.progress import LOGGER
from brainbundles.engines import host

# The others wait while the first prepares the data or fits the heads.
PATIENCE = timedelta(hours=24)


def joined() -> bool:
    return distributed.is_available() and distributed.is_initialized()


def rank() -> int:
    return distributed.get_rank() if joined() else 0


def count() -> int:
    return distributed.get_world_size() if joined() else 1


def join(on_cpu: bool) -> str:
    """Join the others, and return this process's device. Only the first goes on talking."""
    if "LOCAL_RANK" not in os.environ:
        raise BundleError("multi_gpu_train.json is for several processes. Start it with torchrun.")
    host.claim()
    device = "cpu" if on_cpu or not torch.cuda.is_available() else f"cuda:{os.environ['LOCAL_RANK']}"
    if device != "cpu":
        if torch.device(device).index >= torch.cuda.device_count():
            raise BundleError(f"there is no device {device}. Start one process for each GPU.")
        torch.cuda.set_device(device)
    if not joined():
        distributed.init_process_group("gloo" if device == "cpu" else "cpu:gloo,cuda:nccl", timeout=PATIENCE)
        atexit.register(distributed.destroy_process_group)
    if rank():
        logging.getLogger(LOGGER).setLevel(logging.CRITICAL)
        sys.stdout = open(os.devnull, "w")  # noqa: SIM115
    return device


def gathered[T](values: Sequence[T]) -> list[T]:
    """Return the values of all processes, in their order."""
    parts = [values] * count()
    if joined():
        distributed.all_gather_object(parts, values)
    return [value for part in parts for value in part]


def own_share[T](items: Sequence[T]) -> Sequence[T]:
    """Unlike a `DistributedSampler`, this never pads, so each item is one process's alone."""
    return items[rank() :: count()]


@contextlib.contextmanager
def first_then_rest() -> Iterator[None]:
    if rank():
        gathered([])
    yield
    if not rank():
        gathered([])


@torch.no_grad()
def average(tensors: Sequence[Tensor]) -> None:
    """Replace each tensor by its mean over the processes, in one exchange."""
    if joined() and tensors:
        flat = torch.cat([tensor.flatten() for tensor in tensors]) / count()
        distributed.all_reduce(flat)
        for tensor, part in zip(tensors, flat.split([tensor.numel() for tensor in tensors]), strict=True):
            tensor.copy_(part.view(tensor.shape))
