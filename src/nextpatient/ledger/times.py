"""The one reader of times, which gives microseconds since 1970 in UTC, or `NO_TIME`.

`read_time` takes one cell and `read_times` a column. A time is first read as it is *written*, and
one that has no offset is then moved from its zone to UTC. `nextpatient.formats.times` takes the
same steps for a file, whose whole column can settle what one cell leaves open.
"""

import logging
import math
import re
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from functools import cache, lru_cache
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from nextpatient.engine.keys import text_column
from nextpatient.ledger import dates
from nextpatient.ledger.dates import DAY, SECOND
from nextpatient.model.types import NO_TIME, Floats, Integers
from nextpatient.settings import ReadingSettings

INSTANT = pa.timestamp("us", "UTC")

NUMBER = r"^-?\d+(?:[.,]\d+)?$"
CALENDAR_NUMBER = rf"^(?:{dates.YEAR}|{dates.COMPACT_DATE}(?:\d{{4}}|\d{{6}}(?:[.,]\d+)?)?)$"
"""The numbers that spell a date: 2024, 20240131, 202401311830 and 20240131183000."""
SERIAL_EPOCH = 25_569
"""1 January 1970, as a spreadsheet counts days."""

# From each size up, the microseconds in a number's unit. A spreadsheet's days are below them all.
_SIZES = np.array([1e5, 1e11, 1e14, 1e17, 1e20])
_UNITS = np.array([math.nan, SECOND, 1e3, 1, 1e-3, math.nan])
_EARLIEST_UNIX = 1e8

_LOCAL = pa.timestamp("us")
_SAMPLE = 16
_MICROSECOND = timedelta(microseconds=1)
_EPOCH, _UTC_EPOCH = datetime(1970, 1, 1), datetime(1970, 1, 1, tzinfo=UTC)

_log = logging.getLogger("nextpatient")

Mask = NDArray[np.bool_]
ChooseOrder = Callable[[list[str]], str | None]
"""Given a column's distinct dates, the order to read them in. With None, each goes by itself."""


class Written(NamedTuple):
    """A column of times as its clocks show them, and which have an offset and so are in UTC."""

    times: Integers
    zoned: Mask


def read_time(cell: object, settings: ReadingSettings) -> int:
    """One time: a `datetime`, a `date`, a number, or text in any usual spelling.

    A local time that comes twice, as clocks go back, is the first. One that they skip is no time.

    Examples
    --------
    >>> settings = ReadingSettings(date_order="dmy", timezone="Europe/Paris")
    >>> read_time("02/01/1970 01:00", settings) == read_time("1970-01-02T00:00Z", settings) == DAY
    True
    """
    if cell is None:
        return NO_TIME
    time, zoned = written_time(cell, settings.date_order)
    zone = settings.timezone
    if zoned or zone is None or time == NO_TIME:
        return time
    offset = _steady_offset(zone, time // DAY)
    return passes(time, zone)[0] if offset == NO_TIME else time - offset


def read_times(column: pa.Array, settings: ReadingSettings) -> Integers:
    """`read_time` for a column, in which one date such as 13/01/2024 shows the order of all."""

    if len(column) == 1 and column.type in (pa.string(), pa.large_string()):
        return np.array([read_time(column[0].as_py(), settings)])

    def order(distinct: list[str]) -> str | None:
        possible, _ = dates.possible_orders(distinct)
        return possible[0] if len(possible) == 1 else None

    given = settings.date_order
    return in_utc(written_times(column, (lambda _: given) if given else order), settings.timezone)


def written_time(cell: object, order: str | None) -> tuple[int, bool]:
    """A time as its clock shows it, and whether it has an offset and so is in UTC."""
    if isinstance(cell, str):
        moment = _iso(cell)
        if moment is None:
            return _spelled(cell.strip(), order)
    elif type(cell) is datetime:
        moment = cell
    elif isinstance(cell, datetime) and cell == cell:  # pandas' NaT is not equal to itself.
        moment = datetime.combine(cell.date(), cell.timetz())
    elif type(cell) is date:
        return (cell.toordinal() - dates.EPOCH_DAY) * DAY, False
    elif type(cell) is int or type(cell) is float:
        return _spelled(repr(cell).removesuffix(".0"), order)
    else:
        return _as_column(cell, order)
    if moment.tzinfo is None:
        return (moment - _EPOCH) // _MICROSECOND, False
    return (moment - _UTC_EPOCH) // _MICROSECOND, True


def written_times(
    column: pa.Array, choose: ChooseOrder, size_of_counts: Callable[[], float | None] = lambda: None
) -> Written:
    """`written_time` for a column. Given the size of its counts, every number is one of those."""
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if typed := _cast(column):
        return typed
    texts = trimmed_texts(column)
    counted = pc.match_substring_regex(texts, NUMBER)
    if not counted.true_count:
        return _spelled_column(texts, choose)
    if (size := size_of_counts()) is None:
        counted = pc.and_not(counted, pc.match_substring_regex(texts, CALENDAR_NUMBER))
    chosen = counted.fill_null(False).to_numpy(zero_copy_only=False)
    times, zoned = np.empty(len(texts), np.int64), np.zeros(len(texts), np.bool_)
    times[chosen], zoned[chosen] = _counted(numbers_in(texts.filter(chosen)), size)
    if not chosen.all():
        times[~chosen], zoned[~chosen] = _spelled_column(texts.filter(~chosen), choose)
    return Written(times, zoned)


def in_utc(written: Written, zone: str | None) -> Integers:
    """Times in UTC, where those without an offset are in a zone. Each is its first of `passes`."""
    if zone is None or written.zoned.all():
        return written.times
    offsets = steady_offsets(written, zone)
    times = written.times - offsets
    for row in np.flatnonzero(offsets == NO_TIME).tolist():
        times[row] = passes(int(written.times[row]), zone)[0]
    return times


def steady_offsets(written: Written, zone: str) -> Integers:
    """What to take from each time to put it in UTC, or `NO_TIME` on a day when clocks change."""
    days = pa.array(written.times // DAY).dictionary_encode()
    distinct = np.array([_steady_offset(zone, day) for day in days.dictionary.to_pylist()], int)
    settled = written.zoned | (written.times == NO_TIME)
    return np.where(settled, 0, distinct[days.indices.to_numpy()])


def passes(local: int, zone: str) -> tuple[int, int]:
    """The first and last instants at which a zone's clocks show a time. `NO_TIME` if they skip it.

    Examples
    --------
    >>> first, last = passes(written_time("2024-10-27 02:30", None)[0], "Europe/Berlin")
    >>> (last - first) // SECOND
    3600
    """
    try:
        moment = _EPOCH + timedelta(microseconds=local)
    except OverflowError:
        return NO_TIME, NO_TIME
    first, last = (
        (moment.replace(tzinfo=ZoneInfo(zone), fold=fold) - _UTC_EPOCH) // _MICROSECOND
        for fold in (0, 1)
    )
    return (first, last) if first <= last else (NO_TIME, NO_TIME)


def trimmed_texts(column: pa.Array) -> pa.Array:
    """A column as text, with nulls for blanks."""
    texts = pc.utf8_trim_whitespace(text_column(column).view(pa.large_string()))
    return pc.if_else(pc.equal(texts, ""), None, texts)


def numbers_in(texts: pa.Array) -> Floats:
    """Cells that each match `NUMBER`."""
    numbers: Floats = pc.replace_substring(texts, ",", ".").cast(pa.float64()).to_numpy()
    return numbers


@lru_cache(maxsize=2**16)
def _steady_offset(zone: str, day: int) -> int:
    """A zone's offset from UTC throughout a day, or `NO_TIME` if it changes."""
    ends = (day * DAY, (day + 1) * DAY - 1)
    offsets = {end - instant for end in ends for instant in passes(end, zone)}
    return offsets.pop() if len(offsets) == 1 else NO_TIME


def _iso(text: str) -> datetime | None:
    """Python takes any character after the date for a T, and would misread 2024-01-31+05:00."""
    if text[4:5] == "-" and text[10:11] in "T ":
        try:
            return datetime.fromisoformat(text)
        except ValueError:
            pass
    return None


def _spelled(text: str, order: str | None) -> tuple[int, bool]:
    if re.match(NUMBER, text, re.ASCII) and not re.match(CALENDAR_NUMBER, text):
        time, zoned = _counted(float(text.replace(",", ".")), None)
        return int(time), bool(zoned)
    day, clock = dates.split_cell(text)
    start, (since_midnight, zoned) = _start_of(day, order), dates.clock_reading(clock)
    if start != NO_TIME and since_midnight != NO_TIME:
        return start + since_midnight, zoned
    return _rare_iso(text)


def _spelled_column(texts: pa.Array, choose: ChooseOrder) -> Written:
    days, clocks = dates.split_column(texts)
    order = choose(days.dictionary.to_pylist())
    starts = _each(days, lambda day: _start_of(day, order))
    if iso := _cast(pc.binary_replace_slice(clocks, 0, 0, "1970-01-01 ")):
        since_midnight, zoned = iso
    else:
        since_midnight, zoned = _each(clocks.dictionary_encode(), dates.clock_reading, 2).T
    times, zoned = starts + since_midnight, zoned.astype(np.bool_)
    if len(unread := np.flatnonzero((starts == NO_TIME) | (since_midnight == NO_TIME))):
        rest = texts.take(unread).fill_null("").dictionary_encode()
        times[unread], zoned[unread] = _each(rest, _rare_iso, 2).T
    return Written(times, zoned)


def _rare_iso(text: str) -> tuple[int, bool]:
    """The forms of ISO 8601 that no usual spelling covers, such as 2024-W05-3."""
    moment = _iso(text)
    return written_time(moment, None) if moment else (NO_TIME, False)


def _start_of(day: str, order: str | None) -> int:
    if order is None:
        (order, *_), doubt = dates.possible_orders([day])
        if doubt:
            _warn_of_order()
            return NO_TIME
    return dates.date_readings(day).get(order, NO_TIME)


@cache
def _warn_of_order() -> None:
    _log.warning("Some dates can be read in two ways, and are not kept: give --date-order.")


def _counted(numbers: Any, size: float | None) -> tuple[Any, Any]:
    """A number, or an array of them, as a spreadsheet's days or a Unix time, and if that is in UTC.

    The size tells the unit. With no `size` for them all, each goes by its own, and one that is too
    large for a day but too small for a Unix time is no time. No zone moves a count or a Unix time.
    """
    scale = np.searchsorted(_SIZES, abs(numbers) if size is None else size, "right")
    with np.errstate(all="ignore"):
        days = np.rint((numbers - SERIAL_EPOCH) * (DAY // 1000)) * 1000
        times = np.where(scale == 0, days, np.rint(numbers * _UNITS[scale]))
    known = np.isfinite(times) & ((scale == 0) | (numbers >= _EARLIEST_UNIX) | (size is not None))
    zoned = (scale > 0) | (numbers < SERIAL_EPOCH) | (size is not None)
    return np.where(known, times, NO_TIME).astype(np.int64), zoned


def _cast(column: pa.Array) -> Written | None:
    """Times that Arrow can read itself: its own, and ISO 8601 of one kind."""
    if pa.types.is_timestamp(column.type):
        kinds = [INSTANT if column.type.tz else _LOCAL]
    elif pa.types.is_date(column.type) or pa.types.is_null(column.type):
        kinds = [_LOCAL]
    elif column.type in (pa.string(), pa.large_string(), pa.string_view()):
        kinds, column = [_LOCAL, INSTANT], _without_blanks(column)
    else:
        return None
    for kind in kinds:
        with suppress(pa.ArrowInvalid):
            if len(column) > 4 * _SAMPLE:
                column.slice(0, _SAMPLE).cast(kind, safe=False)  # A cast is slow to fail.
            times = column.cast(kind, safe=False).view(pa.int64())
            times = times.fill_null(NO_TIME) if times.null_count else times
            return Written(np.array(times), np.full(len(times), kind == INSTANT))
    return None


def _without_blanks(texts: pa.Array) -> pa.Array:
    texts = texts.cast(pa.large_string()) if texts.type == pa.string_view() else texts
    filled = pc.binary_length(texts).cast(pa.bool_())
    return pc.if_else(filled, texts, None) if filled.false_count else texts


def _as_column(cell: object, order: str | None) -> tuple[int, bool]:
    """Any other type, such as NumPy's, is read as Arrow understands it."""
    try:
        column = pa.array(np.array([cell]), from_pandas=True)
    except (pa.ArrowException, OverflowError, TypeError):
        return NO_TIME, False
    (time,), (zoned,) = written_times(column, lambda _: order)
    return int(time), bool(zoned)


def _each(coded: pa.Array, read: Callable[[str], object], *shape: int) -> Integers:
    distinct = np.array([read(text) for text in coded.dictionary.to_pylist()], np.int64)
    each: Integers = distinct.reshape(-1, *shape)[coded.indices.to_numpy()]
    return each
