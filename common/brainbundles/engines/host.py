"""The process that the package runs in. A command's is ours to change, and a caller's is left as it was found."""

from __future__ import annotations

import contextlib
import logging
import random
import threading
import warnings
from collections.abc import Iterator

from brainbundles.core.progress import LOGGER

_COMMAND = threading.Event()


def claim() -> None:
    """Declare that this process is a command."""
    _COMMAND.set()


def is_command() -> bool:
    return _COMMAND.is_set()


def _levels() -> dict[logging.Logger, int]:
    loggers = logging.root.manager.loggerDict.copy().values()
    return {each: each.level for each in loggers if isinstance(each, logging.Logger) and each.name != LOGGER}


@contextlib.contextmanager
def quiet_meanwhile() -> Iterator[None]:
    """Let libraries be silenced for the length of a call, and then put the warning filters and the loggers back."""
    if is_command():
        yield
        return
    before = _levels()
    try:
        with warnings.catch_warnings():
            yield
    finally:
        for logger, level in _levels().items():
            if level == logging.CRITICAL:
                logger.setLevel(before.get(logger, logging.NOTSET))


@contextlib.contextmanager
def unchanged() -> Iterator[None]:
    """`quiet_meanwhile` for a call that uses a network. It also puts back the random states and determinism flags."""
    if is_command():
        yield
        return
    with quiet_meanwhile(), contextlib.ExitStack() as undo:
        import numpy as np
        import torch
        from monai.utils import get_seed, set_determinism

        cudnn = torch.backends.cudnn
        undo.callback(setattr, cudnn, "deterministic", cudnn.deterministic)
        undo.callback(setattr, cudnn, "benchmark", cudnn.benchmark)
        undo.callback(random.setstate, random.getstate())
        undo.callback(np.random.set_state, np.random.get_state())
        undo.callback(torch.set_rng_state, torch.get_rng_state())
        if torch.cuda.is_initialized():
            undo.callback(torch.cuda.set_rng_state_all, torch.cuda.get_rng_state_all())
        undo.callback(set_determinism, get_seed())  # it seeds them all, so it is undone first
        yield
