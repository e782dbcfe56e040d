"""Columns of text as numbers, such as the versions that order the rows of one id."""

import math
import re
import zlib
from collections.abc import Callable
from contextlib import suppress
from datetime import time
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from nextpatient.engine.arrays import FEW_ROWS, entries_of
from nextpatient.engine.keys import text_column
from nextpatient.ledger.identity import ANY_ID, RESOURCE_ID, TEST_ID
from nextpatient.ledger.origins import Origin
from nextpatient.ledger.times import written_time, written_times
from nextpatient.model.types import NO_TIME, Floats

DESCRIBED = ("scope", "test", "edition", "remainder", "sent")

_FLOAT_DIGITS = 15
_TEXT = (pa.string(), pa.large_string())
_BELOW_MICROSECONDS = re.compile(r":\d\d[.,]\d{6}(\d+)")


class Version(NamedTuple):
    """A version as the fields of an entry. It is a time or a number, and the other is NaN.

    The number of one that is neither, and is not blank, is infinite.
    """

    revised: float = math.nan
    edition: float = math.nan
    remainder: float = math.nan


def text_list(column: pa.Array) -> list[str | None]:
    """A column as a Python list of text, with None where it is empty."""
    texts: list[str | None] = _strings(column).to_pylist()
    return [text or None for text in texts] if "" in texts else texts


def read_each(column: pa.Array, read: Callable[[str], object], dtype: type) -> NDArray[Any]:
    """What each row's text is read as, where a null is the empty text.

    Unless there are only a few rows, each distinct text is read once.
    """
    if len(column) <= FEW_ROWS:
        return np.array([read(text or "") for text in text_list(column)], dtype)
    coded = column if pa.types.is_dictionary(column.type) else _strings(column).dictionary_encode()
    distinct = [read(text or "") for text in (*text_list(coded.dictionary), None)]
    return np.array(distinct, dtype).take(entries_of(coded), axis=0)


def read_version(text: str, date_order: str | None = None) -> Version:
    """One version. A time is only compared with others like it, so no zone is applied to it.

    Examples
    --------
    >>> read_version("1700000000000000003")
    Version(revised=nan, edition=1.7e+18, remainder=3.0)
    """
    if not (text := text.strip()):
        return Version()
    try:
        number = float(text)
    except ValueError:
        pass
    else:
        exact = len(text) <= _FLOAT_DIGITS or not math.isfinite(number)
        remainder = 0.0 if exact else float(Decimal(text) - Decimal(repr(number)))
        return Version(math.nan, number, remainder)
    if (moment := written_time(text, date_order)[0]) != NO_TIME:
        digits = _BELOW_MICROSECONDS.search(text)
        return Version(moment, math.nan, float(f"0.{digits[1]}") if digits else 0.0)
    with suppress(ValueError):
        clock = time.fromisoformat(text)
        seconds = 3600 * clock.hour + 60 * clock.minute + clock.second
        return Version(math.nan, seconds, clock.microsecond / 1e6)
    return Version(edition=math.inf)


def read_versions(column: pa.Array, date_order: str | None) -> Floats:
    """`read_version` for a column: an array for each field of `Version`."""
    if not (pa.types.is_timestamp(column.type) or pa.types.is_date(column.type)):
        read = read_each(column, lambda text: read_version(text, date_order), np.float64)
        return read.reshape(-1, len(Version._fields)).T
    times = written_times(column, lambda _: None).times
    remainders = np.zeros(len(times))
    if getattr(column.type, "unit", None) == "ns":
        remainders = column.view(pa.int64()).fill_null(0).to_numpy() % 1000 / 1000
    versions = np.array([times, np.full(len(times), math.nan), remainders])
    return np.where(times == NO_TIME, math.nan, versions)


def described(origin: Origin | None) -> tuple[int, int, float, float, float]:
    """The `DESCRIBED` fields of a row's entry."""
    if origin is None:
        return ANY_ID, 0, math.nan, math.nan, math.nan
    test = origin.resource or origin.test
    version = read_version(origin.edition if origin.edition.isdecimal() else "")
    sent = written_time(origin.sent, None)[0] if origin.sent else NO_TIME
    return (
        RESOURCE_ID if origin.resource else TEST_ID,
        zlib.crc32(test.encode()),
        version.edition,
        version.remainder,
        math.nan if sent == NO_TIME else sent,
    )


def _strings(column: pa.Array) -> pa.Array:
    return column if column.type in _TEXT else text_column(column).view(pa.large_string())
