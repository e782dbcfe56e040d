"""Marks for the functions that compiled code may call. Each is still a plain Python function."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

F = TypeVar("F", bound=Callable[..., Any])

INLINED: dict[Callable[..., Any], bool] = {}
"""Every marked function, and whether compiled code inlines it."""


def formula(function: F) -> F:
    """Mark a function that compiled code inlines, so that a loop over it can vectorise."""
    INLINED[function] = True
    return function


def routine(function: F) -> F:
    """Mark a function that compiled code calls: a whole loop, or a rare path."""
    INLINED[function] = False
    return function


def prefetch(array: Any, index: Any) -> None:
    """In compiled code, bring an element's first kilobyte into the cache."""


def call(part: Any, *arguments: Any) -> None:
    """Run one of a kernel's parts. In compiled code, a part is the address of its machine code."""
    part(*arguments)


def copy(source: Any, target: Any) -> None:
    """Copy one record into another. Numba would take seconds to compile that as an assignment."""
    target.setfield(source, target.dtype)


def erase(record: Any) -> None:
    """Fill a record with zeros."""
    record.setfield(np.zeros((), record.dtype), record.dtype)
