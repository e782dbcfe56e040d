"""The one pool of worker threads. Arrow, NumPy and the kernels release the GIL while they work."""

import functools
import os
import threading
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import closing
from typing import Any, TypeVar

import pyarrow as pa

T = TypeVar("T")
Task = Callable[[int], object]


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


def share_out(count: int, stages: Sequence[Task], last: Task) -> None:
    """Put so many chunks through some stages, in this thread and in any cores that are free.

    Each stage takes its chunks in order. The first stage has a chunk before the others do, and
    `last` has it after them all, in any order.

    Examples
    --------
    >>> numbers, squares = [], [0] * 4
    >>> share_out(4, [numbers.append], lambda n: squares.__setitem__(n, numbers[n] ** 2))
    >>> squares
    [0, 1, 4, 9]
    """
    # Arrow's count follows OMP_NUM_THREADS, which Spark sets to the cores of a task.
    helpers = min(pa.cpu_count(), count, 4) - 1
    line = _Line(count, [*stages, last], 2 + 2 * helpers)
    started: list[Future[None]] = []
    try:
        started += (submit(line.work) for _ in range(helpers))
        line.work()
    finally:  # No other thread may be at work on the state once this one has moved on.
        line.stop()
    for each in started:
        if not each.cancel():
            each.result()


class _Line:
    """Hands each free thread the task that is furthest behind."""

    def __init__(self, count: int, tasks: list[Task], lead: int) -> None:
        self._count, self._tasks, self._lead = count, tasks, lead
        self._next, self._done = [0] * len(tasks), [0] * len(tasks)
        self._changed, self._stopped = threading.Condition(), False
        self._at_work: set[int] = set()

    def work(self) -> None:
        try:
            while task := self._take():
                self._tasks[task[0]](task[1])
                with self._changed:
                    self._done[task[0]] += 1
                    self._at_work.discard(threading.get_ident())
                    self._changed.notify_all()
        except BaseException:
            self._leave()
            raise

    def stop(self) -> None:
        self._leave()
        with self._changed:
            self._changed.wait_for(lambda: not self._at_work)

    def _leave(self) -> None:
        with self._changed:
            self._stopped = True
            self._at_work.discard(threading.get_ident())
            self._changed.notify_all()

    def _take(self) -> tuple[int, int] | None:
        begun, done, last = self._next, self._done, len(self._tasks) - 1
        with self._changed:
            while not self._stopped and begun[last] < self._count:
                limits = [min(self._count, done[last] + self._lead), *[done[0]] * last]
                ready = [at for at in range(last) if begun[at] == done[at] < limits[at]]
                if ready or begun[last] < min(done[:last], default=self._count):
                    at = min(ready, key=done.__getitem__, default=last)
                    begun[at] += 1
                    self._at_work.add(threading.get_ident())
                    return at, begun[at] - 1
                self._changed.wait()
        return None
