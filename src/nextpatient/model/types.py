"""The plain data that the model works on. NaN stands for null throughout.

A record is declared as a `TypedDict`, so that mypy checks each use of a field, and is kept as one
element of a structured array, so that compiled code can work on it in place.
"""

from collections.abc import Iterator
from typing import Annotated, Any, Protocol, TypeVar, get_args, get_type_hints, is_typeddict

import numpy as np
from numpy.typing import NDArray

T_co = TypeVar("T_co", covariant=True)

Record = Any
"""A record whose fields are known only when the program runs."""
Records = NDArray[np.void]
Floats = NDArray[np.float64]
Integers = NDArray[np.int64]
Codes = NDArray[np.int8]

Single = Annotated[float, "<f4"]
Small = Annotated[int, "i1"]
Index = Annotated[int, "<u4"]

# What a row's value is: the result, a limit that it lies below or above, or not a number at all.
EXACT, BELOW, ABOVE, UNREADABLE = range(4)

NO_TIME = -(2**63)
"""Times are in microseconds since 1970, and this one is not known."""


class Each(Protocol[T_co]):
    """A structured array, as mypy should see it: an array of one kind of record."""

    def __getitem__(self, index: int, /) -> T_co: ...
    def __iter__(self) -> Iterator[T_co]: ...
    def __len__(self) -> int: ...


def dtype_of(record: type) -> np.dtype[np.void]:
    """The layout of a record. An annotation gives any other width, and an array's length.

    Examples
    --------
    >>> from typing import TypedDict
    >>> class Recent(TypedDict):
    ...     count: int
    ...     values: Annotated[Floats, "<f4", 2]
    >>> dtype_of(Recent).descr
    [('count', '<i8'), ('values', '<f4', (2,))]
    """
    fields: list[Any] = []
    for name, hint in get_type_hints(record, include_extras=True).items():
        if is_typeddict(hint):
            fields.append((name, dtype_of(hint)))
        else:
            fields.append((name, *(get_args(hint)[1:] or [{float: "<f8", int: "<i8"}[hint]])))
    return np.dtype(fields, align=True)


def blank(record: type[T_co]) -> T_co:
    """A record that has learned nothing."""
    made: T_co = np.zeros(1, dtype_of(record))[0]
    return made
