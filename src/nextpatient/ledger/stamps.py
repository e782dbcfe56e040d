"""Columns of text as numbers, such as the versions and times that order the rows of one id."""

import math
import zlib
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime, time, timedelta
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from nextpatient.engine.arrays import entries_of
from nextpatient.engine.keys import texts_of
from nextpatient.engine.rows import NO_TIME
from nextpatient.ledger.identity import ANY_ID, RESOURCE_ID, TEST_ID
from nextpatient.ledger.origins import Origin
from nextpatient.ledger.rules import Numbers
from nextpatient.model.types import Floats

DESCRIBED = ("scope", "test", "edition", "sent")

_FEW_ROWS = 8
_TEXT = (pa.string(), pa.large_string())
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_LOCAL, _ZONED = pa.timestamp("us"), pa.timestamp("us", "UTC")


def texts_in(column: pa.Array) -> list[str | None]:
    """A column as text, with None where it is empty."""
    texts: list[str | None] = _texts(column).to_pylist()
    return [text or None for text in texts] if "" in texts else texts


def read_each(column: pa.Array, read: Callable[[str], object], dtype: type) -> NDArray[Any]:
    """What each row's text is read as, where a null is the empty text.

    Unless there are only a few rows, each distinct text is read once.
    """
    if len(column) <= _FEW_ROWS:
        return np.array([read(text or "") for text in texts_in(column)], dtype)
    coded = column if pa.types.is_dictionary(column.type) else _texts(column).dictionary_encode()
    distinct = [read(text or "") for text in (*texts_in(coded.dictionary), None)]
    return np.array(distinct, dtype).take(entries_of(coded), axis=0)


def times_in(column: pa.Array) -> Numbers:
    """Times in microseconds, from a temporal column or ISO 8601. With no offset, it is UTC."""
    if not pa.types.is_temporal(column.type):
        column = _texts(column)
    for kind in (_LOCAL, _ZONED):
        with suppress(pa.ArrowException):
            stamps = column.cast(kind, safe=not pa.types.is_temporal(column.type))
            return np.array(stamps.view(pa.int64()).fill_null(NO_TIME))
    return read_each(column, time_in, np.int64)


def versions_in(column: pa.Array) -> tuple[Floats, Floats]:
    """A column of versions as times and as numbers, of which each row has one at most.

    The number of a version that is neither, and not blank, is infinite.
    """
    if pa.types.is_timestamp(column.type) or pa.types.is_date(column.type):
        times = times_in(column)
        return np.where(times == NO_TIME, math.nan, times), np.full(len(times), math.nan)
    times, numbers = read_each(column, _version_in, np.float64).reshape(-1, 2).T
    return times, numbers


def described(origin: Origin | None) -> tuple[int, int, float, float]:
    """The `DESCRIBED` fields of a row's entry."""
    if origin is None:
        return ANY_ID, 0, math.nan, math.nan
    test = origin.resource or origin.test
    return (
        RESOURCE_ID if origin.resource else TEST_ID,
        zlib.crc32(test.encode()),
        float(origin.edition) if origin.edition.isdecimal() else math.nan,
        math.nan if (sent := time_in(origin.sent)) == NO_TIME else sent,
    )


def _texts(column: pa.Array) -> pa.Array:
    return column if column.type in _TEXT else texts_of(column).view(pa.large_string())


@lru_cache(maxsize=16)
def time_in(text: str) -> int:
    """`times_in` for one text."""
    try:
        moment = datetime.fromisoformat(text.strip())
    except ValueError:
        return NO_TIME
    return (moment.replace(tzinfo=moment.tzinfo or UTC) - _EPOCH) // timedelta(microseconds=1)


def _version_in(text: str) -> tuple[float, float]:
    with suppress(ValueError):
        return math.nan, float(text.strip() or "nan")
    if (moment := time_in(text)) != NO_TIME:
        return moment, math.nan
    with suppress(ValueError):
        clock = time.fromisoformat(text.strip())
        return math.nan, 3600 * clock.hour + 60 * clock.minute + clock.second
    return math.nan, math.inf
