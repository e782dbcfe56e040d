"""The one pool of worker threads. Arrow, NumPy and the kernels release the GIL while they work."""

import functools
import os
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import closing
from typing import Any, TypeVar

import pyarrow as pa

T = TypeVar("T")


@functools.cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(thread_name_prefix="nextpatient")


if hasattr(os, "register_at_fork"):  # A forked child inherits the pool, but none of its threads.
    os.register_at_fork(after_in_child=_pool.cache_clear)


def submit(function: Callable[..., T], *arguments: Any) -> Future[T]:
    """Start a call in a worker thread.

    The call must not wait for another that it submits, as every worker might be doing the same.

    Examples
    --------
    >>> submit(pow, 2, 10).result()
    1024
    """
    return _pool().submit(function, *arguments)


def read_ahead(items: Generator[T, None, None]) -> Generator[T, None, None]:
    """The same items, each made in a worker thread while the one before it is being used.

    Examples
    --------
    >>> list(read_ahead(n * n for n in range(4)))
    [0, 1, 4, 9]
    """
    end: Any = object()
    with closing(items):
        item = next(items, end)
        while item is not end:
            coming = submit(next, items, end)
            try:
                yield item
            finally:
                wait([coming])  # A generator cannot be closed while it is running.
            item = coming.result()


def share_out(function: Callable[[T], object], items: Iterable[T]) -> None:
    """Call a function on each item: in a worker if a core is free, and otherwise in this thread.

    The items are made in this thread, in order.

    Examples
    --------
    >>> squares = [0] * 4
    >>> share_out(lambda n: squares.__setitem__(n, n * n), range(4))
    >>> squares
    [0, 1, 4, 9]
    """
    # Arrow's count follows OMP_NUM_THREADS, which Spark sets to the cores of a task.
    helpers, waiting = min(pa.cpu_count() - 1, 3), deque[T]()
    started: list[Future[None]] = []

    def work_off(leaving: int = 0) -> None:
        while len(waiting) > leaving:
            try:
                item = waiting.popleft()
            except IndexError:  # Another thread has just taken the last.
                return
            function(item)

    for item in items:
        waiting.append(item)
        if len(waiting) > 1 and sum(not each.done() for each in started) < helpers:
            started.append(submit(work_off))
        work_off(2 * helpers)
    work_off()
    for each in started:
        if not each.cancel():
            each.result()
