"""Runs kernels: as plain Python while the work is small, and compiled once that pays.

Loading Numba takes longer than interpreting a small trial, so nothing imports it until there is a
large batch, or small ones have kept one kernel busy for a while. Only a large batch waits for the
compiler, which works in a thread of its own.

Kernels keep to IEEE arithmetic, so both ways give the same bits.
"""

import array
import atexit
import os
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any, Generic, Literal, NamedTuple, ParamSpec, TypeVar, cast

import numpy as np

P = ParamSpec("P")
R = TypeVar("R")
T = TypeVar("T")

mode: Literal["auto", "interpreted", "compiled"] = "auto"
"""Tests and benchmarks set this to run every kernel in one way."""

LARGE_BATCH = 2_000
"""Interpreting so many rows takes about as long as loading the compiler does."""

patience = 0.5
"""The seconds for which a variant of a kernel is interpreted before it is worth compiling."""

# Kernels that differ only in their parts share most of their machine code, and so this time.
_interpreted_for: defaultdict[Hashable, float] = defaultdict(float)
_job_rows = ContextVar("job_rows", default=0)
_compiling = threading.Lock()
_exiting = threading.Event()


class Parts(NamedTuple):
    """Functions that a kernel can `call`, and what gives an example of their arguments."""

    functions: Sequence[Callable[..., None]]
    example: Callable[[], tuple[Any, ...]]


class Pinned:
    """A named tuple of arrays that compiled code takes as one address, which is far quicker.

    The arrays of one class of tuple must always have the same types.
    """

    def __init__(self, fields: Any) -> None:
        vars(self).update(fields._asdict(), _fields=fields)
        if type(fields) not in LAYOUTS:
            LAYOUTS[type(fields)] = _type_of(fields)
        self._table = array.array("q", _words_of(fields))
        self.address = self._table.buffer_info()[0]
        """That of a table with the address, shape and strides of each array in turn."""


LAYOUTS: dict[type, Any] = {}
"""The types of the fields in each class of tuple that has been pinned."""


def pin(fields: T) -> T:
    """A named tuple as `Pinned`, whose fields are read in the same way."""
    return cast(T, Pinned(fields))


def _words_of(field: Any) -> list[int]:
    if isinstance(field, np.ndarray):
        return [field.ctypes.data, *field.shape, *field.strides]
    if isinstance(field, Pinned):
        return [field.address]
    return [word for each in field for word in _words_of(each)]


class Kernel(Generic[P, R]):
    """A function of arrays and numbers that Python calls as ``kernel.sized(rows)(*arguments)``.

    It is compiled once for each combination of argument types.

    A function with `parts` gets them before its other arguments. Parts are compiled on their own,
    so a new choice of them needs no new machine code. It must always be given the same types.
    """

    def __init__(
        self, function: Callable[P, R], parts: Parts | None = None, *, releases_gil: bool = True
    ) -> None:
        self._source = function, parts, releases_gil
        plain: Callable[..., R] = function
        self._function = plain if parts is None else partial(plain, parts.functions)
        self._only_variant: Callable[P, R] | None = None
        self._variants: dict[Hashable, Callable[P, R]] = {}
        self._coming: dict[Hashable, tuple[int, Future[Callable[P, R]]]] = {}

    def sized(self, rows: int) -> Callable[P, R]:
        """The quicker way to run the kernel over so many rows. Keep to one set of types."""
        if self._only_variant and mode != "interpreted":
            return self._only_variant
        code: Callable[P, R] | None = None

        def run(*arguments: P.args, **named: P.kwargs) -> R:
            nonlocal code
            code = code or self.machine_code(arguments, rows)
            return (code or self.interpreted)(*arguments, **named)

        return run

    def interpreted(self, *arguments: P.args, **named: P.kwargs) -> R:
        """Run the kernel as plain Python."""
        start = time.perf_counter()
        with np.errstate(all="ignore"):
            result = self._function(*arguments, **named)
        _interpreted_for[self._source[0], _type_of(arguments)] += time.perf_counter() - start
        return result

    def machine_code(self, arguments: tuple[Any, ...], rows: int) -> Callable[P, R] | None:
        """The compiled kernel, if it is ready or worth waiting for. It takes only these types."""
        if mode == "interpreted":
            return None
        if code := self._variants.get(types := _type_of(arguments)):
            return code
        wait = mode == "compiled" or max(rows, _job_rows.get()) >= LARGE_BATCH
        process, future = self._coming.get(types, (0, None))
        if process != os.getpid():  # A forked child has none of its parent's threads.
            if not wait and _interpreted_for[self._source[0], types] < patience:
                return None
            _interpreted_for[self._source[0], types] = patience
            future = Future()
            name = "nextpatient-compiler"
            threading.Thread(None, self._compile, name, (types, future), daemon=True).start()
            self._coming[types] = os.getpid(), future
        return future.result() if wait and future else None

    def _compile(self, types: Any, future: "Future[Callable[P, R]]") -> None:
        with _compiling:
            try:
                if not _exiting.is_set():
                    from nextpatient.engine import machine
                # If the exit began during that import, LLVM has missed its own notice of it.
                if not _exiting.is_set():
                    function, parts, nogil = self._source
                    given = parts and (parts.functions, _type_of(parts.example())[1])
                    code = machine.build(function, given, nogil, types[1], LAYOUTS, _exiting)
                    self._variants[types], self._only_variant = code, code if parts else None
                    future.set_result(code)
            except BaseException as error:
                future.set_exception(error)


@contextmanager
def job_of(rows: int) -> Iterator[None]:
    """Treat each call within, in this thread, as if it had at least so many rows."""
    token = _job_rows.set(max(rows, _job_rows.get()))
    try:
        yield
    finally:
        _job_rows.reset(token)


def _type_of(argument: Any) -> Any:
    if isinstance(argument, np.ndarray):
        return np.ndarray, (argument.dtype, argument.ndim, argument.flags.c_contiguous)
    if isinstance(argument, Pinned):
        return "pinned", type(vars(argument)["_fields"])
    if isinstance(argument, np.void):
        return np.void, argument.dtype
    if isinstance(argument, tuple):
        return type(argument), tuple(map(_type_of, argument))
    return type(argument), ()


@atexit.register
def _stop_compiling() -> None:
    """LLVM would crash if the process ended while it was at work."""
    _exiting.set()
    with _compiling:
        pass


if hasattr(os, "register_at_fork"):  # A child must not inherit Numba's locks while they are held.
    os.register_at_fork(
        before=_compiling.acquire,
        after_in_parent=_compiling.release,
        after_in_child=_compiling.release,
    )
