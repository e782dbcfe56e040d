"""Runs kernels: as plain Python while the work is small, and compiled once it pays.

Loading Numba takes longer than interpreting a small trial, so nothing imports it until the
process has seen `INTERPRETED_ROWS` rows. Kernels keep to IEEE arithmetic and square roots,
without ``fastmath``, so both ways give the same bits.
"""

import threading
import weakref
from collections.abc import Callable
from typing import Any, Generic, ParamSpec, TypeVar

import numpy as np
from numpy.typing import NDArray

from nextpatient.model.marks import INLINED

P = ParamSpec("P")
R = TypeVar("R")
F = TypeVar("F", bound=Callable[..., Any])

INTERPRETED_ROWS = 6_000
_ROWS_PER_CALL = 10  # What a call costs before its first row.

_lock = threading.RLock()
_registered: set[Callable[..., Any]] = set()
_rows_left: float = INTERPRETED_ROWS


def prefetch(array: NDArray[Any], index: Any) -> None:
    """Ask for an element to be brought into the cache. It does nothing unless compiled."""


def interpret_for(rows: float) -> None:
    """Set how many more rows are interpreted: 0 compiles from now on, infinity never."""
    global _rows_left
    _rows_left = rows


def compiling() -> bool:
    """Whether this process has moved on to compiled code."""
    return _rows_left <= 0


class Entry(Generic[P, R]):
    """A kernel that Python calls, as ``entry.sized(rows)(*arguments)``."""

    def __init__(self, function: Callable[P, R]) -> None:
        self._function = function
        self._variants: dict[tuple[bool, ...], Any] = {}

    def sized(self, rows: int) -> Callable[P, R]:
        """The quicker way to run the kernel over so many rows."""
        global _rows_left
        _rows_left -= rows + _ROWS_PER_CALL
        return self._compiled if compiling() else self._interpreted

    def quickening(self, owner: object, attribute: str) -> Callable[..., R]:
        """A one-row kernel for `owner` to keep as `attribute`, always called with the same types.

        Once the process compiles, it puts the bare machine code in its own place: Numba's dispatch
        on types would cost more than the kernel. That code holds the GIL, so a call is atomic.
        """
        holder = weakref.ref(owner)

        def call(*arguments: Any) -> R:
            run: Callable[..., R] = self.sized(1)
            if compiling():
                [overload] = self._dispatcher(arguments, nogil=False).overloads.values()
                run = overload.entry_point
                setattr(holder(), attribute, run)
            return run(*arguments)

        return call

    def _interpreted(self, *arguments: P.args, **named: P.kwargs) -> R:
        with np.errstate(all="ignore"):
            return self._function(*arguments, **named)

    def _compiled(self, *arguments: P.args, **named: P.kwargs) -> R:
        result: R = self._dispatcher(arguments)(*arguments, **named)
        return result

    def _dispatcher(self, arguments: tuple[Any, ...], nogil: bool = True) -> Any:
        # Numba drops the branches of an argument that is None: a feature that is off.
        variant = (nogil, *[argument is None for argument in arguments])
        if variant not in self._variants:
            from nextpatient.engine import machine

            with _lock:
                for function in INLINED.keys() - _registered:
                    machine.register(function, INLINED[function])
                    _registered.add(function)
                self._variants[variant] = machine.build(self._function, variant, arguments)
        return self._variants[variant]
