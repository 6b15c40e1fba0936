"""Work on background threads."""

from __future__ import annotations

import itertools
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

# Beyond this, threads that decode small pictures mostly wait for the interpreter.
MAX_READERS = 4
CHUNK = 16


def ahead[T, R](function: Callable[[T], R], items: Iterable[T], workers: int = 1) -> Iterator[R]:
    """Map `function` over `items` in order, on threads that keep `workers` items ahead of the caller."""
    with ThreadPoolExecutor(workers) as pool:
        pending: deque[Future[R]] = deque()
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def chunks_ahead[T, R](function: Callable[[T], R], items: Iterable[T], workers: int, chunk: int) -> Iterator[list[R]]:
    """`ahead` for small pictures. On those, OpenCV's and BLAS's own threads would only take cores from each other."""
    import cv2
    from threadpoolctl import threadpool_limits

    remaining, threads = iter(items), cv2.getNumThreads()
    chunks = iter(lambda: list(itertools.islice(remaining, chunk)), [])
    cv2.setNumThreads(1)
    try:
        with threadpool_limits(1, user_api="blas"):
            yield from ahead(lambda some: list(map(function, some)), chunks, workers)
    finally:
        cv2.setNumThreads(threads)


def on_all_cores[T, R](function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    return itertools.chain.from_iterable(chunks_ahead(function, items, min(os.cpu_count() or 1, MAX_READERS), CHUNK))
