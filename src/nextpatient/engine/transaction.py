"""Calls that take turns, and that happen wholly or not at all.

An interrupt can come between any two lines, those of a clean-up included. So whoever is about to
change something first records how to undo it, one assignment commits, and a rollback that was
itself cut short is finished by the next call.
"""

import os
import threading
import weakref
from collections.abc import Callable
from typing import TypeVar

R = TypeVar("R")

_LIVE: "weakref.WeakSet[Transaction]" = weakref.WeakSet()


class Transaction:
    """The lock and the undo log of one updater or store.

    Examples
    --------
    >>> transaction, results = Transaction(), [4.1]
    >>> def add_and_fail():
    ...     transaction.on_rollback(lambda: results.__delitem__(slice(1, None)))
    ...     results.append(4.2)
    ...     raise KeyError
    >>> transaction.run(add_and_fail)
    Traceback (most recent call last):
    KeyError
    >>> results
    [4.1]
    """

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.undo_log: list[Callable[[], object]] = []
        self.open = False
        self.savepoint = 0
        """Whatever has been saved since this number last changed need not be saved again."""
        _LIVE.add(self)

    def run(self, work: Callable[[], R]) -> R:
        """Call `work` alone, and undo its changes if it raises. A call within it may fail alone."""
        with self.lock:
            nested = self.open
            if not nested:
                self._roll_back(0)
            start = len(self.undo_log)
            try:
                self.open, self.savepoint = True, (self.savepoint + 1) % 2**32
                result = work()
                if not nested:
                    self.undo_log, self.open = [], False
            except BaseException:
                self.open = nested
                self._roll_back(start)
                raise
            return result

    def on_rollback(self, undo: Callable[[], object]) -> None:
        """Within `run`, record how to undo a change that is about to be made.

        `undo` must be right whether or not the change was made, and if it is called twice.
        """
        if self.open:
            self.undo_log.append(undo)

    def _roll_back(self, start: int) -> None:
        self.savepoint = (self.savepoint + 1) % 2**32
        while len(self.undo_log) > start:
            self.undo_log[-1]()
            self.undo_log.pop()


def _abandon_others() -> None:
    """A forked child has none of its parent's other threads, so their calls are interrupted."""
    for transaction in _LIVE:
        if transaction.lock.acquire(blocking=False):
            transaction.lock.release()
        else:
            transaction.lock, transaction.open = threading.RLock(), False


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_abandon_others)
