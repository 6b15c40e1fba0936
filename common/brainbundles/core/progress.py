"""Progress bars, and messages that do not break them."""

from __future__ import annotations

import logging
import sys
import threading
from collections.abc import Iterable

from tqdm import tqdm

LOGGER = __name__.partition(".")[0]
NOTICE = "Research software, not a medical device."


class _Bar(tqdm):
    """tqdm's own lock is a semaphore, which fixes the process's start method and starts a process to track it."""


_Bar.set_lock(threading.RLock())


def progress_bar[T](
    title: str, total: int, items: Iterable[T] | None = None, *, unit: str = "exam", done: int = 0
) -> tqdm:
    """A bar on standard error. In a log file it is redrawn once a minute."""
    silent = logging.getLogger(LOGGER).level >= logging.CRITICAL
    interval = 0.1 if sys.stderr.isatty() else 60
    return _Bar(
        items,
        title,
        total,
        unit=unit,
        initial=done,
        disable=silent,
        mininterval=interval,
        maxinterval=max(interval, 10),
    )


class _AboveTheBar(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        _Bar.write(self.format(record), file=sys.stderr)


def show_messages() -> None:
    """Send the package's messages to standard error, unless its logger has been given a handler."""
    logger = logging.getLogger(LOGGER)
    if not logger.handlers:
        logger.addHandler(_AboveTheBar())
        logger.setLevel(logger.level or logging.INFO)
        logger.propagate = False
