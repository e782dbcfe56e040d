"""Dates and times in their usual spellings, as instants in UTC."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import date, datetime
from functools import cached_property, lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nextpatient.errors import InputError
from nextpatient.formats.table import Chunk, Integers, Mask, Table
from nextpatient.formats.texts import as_text, empty_as_null
from nextpatient.settings import Settings

INSTANT = pa.timestamp("us", "UTC")

_LOCAL = pa.timestamp("us")
_SECOND = 10**6
_DAY = 86_400 * _SECOND
_EPOCH = date(1970, 1, 1).toordinal()
_SERIAL_EPOCH = 25_569  # 1 January 1970, as a spreadsheet counts days.
_UNREADABLE = np.iinfo(np.int64).min
_SAMPLE = 16
_NO_TIME = "0000-00-00 00:00"  # No date, but of a shape that keeps its batch on the quick path.

_DATE_THEN_CLOCK = r"(?s)^(?P<date>.{6,}?|.*)(?:(?:T|:|,? +(?:at )?)(?P<clock>\d\d?:\d\d.*))?$"
_WHOLE_DATE = r"^(\d+[./-]\w+[./-]\d+,? +)"
_RESPELLINGS = (
    (r"^((?:19|2[01])\d\d[01]\d[0-3]\d)T?(\d\d)(\d\d)(\d\d)", r"\1 \2:\3:\4"),  # 20240131083000
    (r"^((?:19|2[01])\d\d[01]\d[0-3]\d)T?(\d\d)(\d\d)($|[Z+-])", r"\1 \2:\3\4"),
    (_WHOLE_DATE + r"(\d\d?)\.(\d\d)\.(\d\d)", r"\1\2:\3:\4"),  # 06.30.00, as Oracle has it.
    (_WHOLE_DATE + r"(\d\d?)[.h]?(\d\d)($|\s)", r"\1\2:\3\4"),  # 18.30, 18h30 and 1830.
    (_WHOLE_DATE + r"(\d\d?)( ?[AaPp])", r"\1\2:00\3"),  # 6 PM
    (r"^(\D+ \d\d?) (\d\d:\d\d.*) (\d{4})$", r"\1 \3 \2"),  # Wed Jan 31 18:30:00 2024
    # A partial time is the earliest that its known start allows. CDISC writes - for a part.
    (r"^(\d{4})--.*", r"\1-01"),
    (r"^(\d{4}-\d\d)(--.*)?$", r"\1-01"),
    (r"^(\d{4}-\d\d-\d\d)(?:T-(?::[\d.-][\d.]*?)*)?($|Z$|[+-]\d\d:\d\d$)", r"\1T00:00\2"),
    (r"^(\d{4}-\d\d-\d\dT\d\d)(?::-(?::[\d.]+)?)?($|[Z+-])", r"\1:00\2"),
)
_ONE_SPACE_BETWEEN = r"^[\d./-]{6,} \d\d?:\d\d"
_CLOCK = re.compile(
    r"(\d\d?):([0-5]\d)(?::([0-5]\d|60)(?:[.,:](\d+))?)?\s*(?:([AP])\.?M\.?)?\s*"
    r"(Z|UTC|GMT)?\s*(?:([+−-])([01]?\d|2[0-3])(?::?([0-5]\d)(?::([0-5]\d))?)?)?",
    re.IGNORECASE,
)
_YEAR = re.compile(r"(?:19|2[01])\d\d")
_BARE_NUMBER = re.compile(r"-?\d+([.,]\d+)?", re.ASCII)
_COMPACT = re.compile(r"(?:19|2[01])\d\d[01]\d[0-3]\d")
_WEEKDAY_OR_ORDINAL = re.compile(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*|(?<=\d)(st|nd|rd|th)\b")
_WITH_MONTH_NAME = ("%d %b %Y", "%b %d %Y", "%Y %b %d", "%d %b %y", "%b %d %y")
_ORDERS = ("dmy", "mdy", "ymd")


@lru_cache(maxsize=2**14)
def date_readings(text: str) -> dict[str, int]:
    """Microseconds since 1970 under each order of day, month and year in which this is a date.

    Examples
    --------
    >>> list(date_readings("13/01/2024")), list(date_readings("01/02/2024"))
    (['dmy'], ['dmy', 'mdy'])
    """
    if _BARE_NUMBER.fullmatch(text):
        instant = _counted(text)
        return {} if instant is None else dict.fromkeys(_ORDERS, instant)
    if ":" in text:
        return {}
    words = re.findall(r"\d+|[^\W\d]+", _WEEKDAY_OR_ORDINAL.sub("", text.lower()))
    spaced = " ".join(word[:3] if word.isalpha() else word for word in words)
    layouts: dict[str, tuple[str, ...]]
    if any(word.isalpha() for word in words):
        layouts = dict.fromkeys(_ORDERS, _WITH_MONTH_NAME)
    elif words and len(words[0]) == 4:
        layouts = dict.fromkeys(_ORDERS, ("%Y %m %d",))
    else:
        layouts = {"dmy": ("%d %m %Y", "%d %m %y"), "mdy": ("%m %d %Y", "%m %d %y")}
        layouts["ymd"] = ("%y %m %d",)
    days = {order: _day(spaced, options) for order, options in layouts.items()}
    return {order: day for order, day in days.items() if day is not None}


def _day(text: str, layouts: tuple[str, ...]) -> int | None:
    for layout in layouts:
        with suppress(ValueError):
            return (datetime.strptime(text, layout).toordinal() - _EPOCH) * _DAY
    return None


def _counted(text: str) -> int | None:
    """A number as a time: by its size, YYYYMMDD, a spreadsheet's days, or a Unix time."""
    number = float(text.replace(",", "."))
    if _COMPACT.fullmatch(text):
        return _day(text, ("%Y%m%d",))
    if abs(number) < 1e5:
        return round((number - _SERIAL_EPOCH) * 86_400_000) * 1000
    for top, microseconds in ((1e11, 1e6), (1e14, 1e3), (1e17, 1), (1e20, 1e-3)):
        if top / 1000 <= number < top:
            return round(number * microseconds)
    return None


@lru_cache(maxsize=2**17)
def _clock(text: str) -> tuple[int, bool]:
    """Microseconds from midnight less any offset, and whether there is an offset."""
    if not (parts := _CLOCK.fullmatch(text or "0:00")):
        return _UNREADABLE, False
    hour, minute, second, fraction, half, utc, sign, *away = parts.groups("")
    if int(hour) > (12 if half else 23) and (half or (hour, minute) != ("24", "00")):
        return _UNREADABLE, False
    hours = int(hour) % 12 + 12 * (half in "Pp") if half else int(hour)
    offset = sum(int(part or 0) * size for part, size in zip(away, (3600, 60, 1), strict=True))
    seconds = 60 * (60 * hours + int(minute)) + int(second or 0)
    seconds += -offset if sign == "+" else offset
    return seconds * _SECOND + int(fraction[:6].ljust(6, "0")), bool(utc or sign)


def _typed(column: pa.Array) -> tuple[Integers, Mask] | None:
    """Times that Arrow can read itself: its own, and ISO 8601 of one kind."""
    if pa.types.is_timestamp(column.type):
        kinds = [INSTANT if column.type.tz else _LOCAL]
    elif pa.types.is_date(column.type) or pa.types.is_string(column.type):
        kinds = [_LOCAL, INSTANT]
        column = empty_as_null(column) if pa.types.is_string(column.type) else column
    else:
        return None
    for kind in kinds:
        with suppress(pa.ArrowInvalid):
            column.slice(0, _SAMPLE).cast(kind, safe=False)  # A cast is slow to fail.
            times = column.cast(kind, safe=False).view(pa.int64()).fill_null(_UNREADABLE).to_numpy()
            return times, np.full(len(times), kind == INSTANT)
    return None


def _split(texts: pa.Array) -> tuple[pa.Array, pa.Array]:
    """The date in each cell, dictionary-encoded as there are few, and the clock."""
    texts = empty_as_null(pc.utf8_trim_whitespace(texts))
    texts = texts.fill_null(_NO_TIME)
    if pc.match_substring_regex(texts, _ONE_SPACE_BETWEEN).false_count:
        coded = texts.dictionary_encode()
        texts = coded.dictionary
        for pattern, usual in _RESPELLINGS:
            if pc.match_substring_regex(texts, pattern).true_count:
                texts = pc.replace_substring_regex(texts, pattern, usual, max_replacements=1)
        dates, clocks = pc.extract_regex(texts, _DATE_THEN_CLOCK).take(coded.indices).flatten()
    else:  # This gives the same in a fifth of the time.
        halves = pc.split_pattern(texts, " ", max_splits=1).flatten()
        dates, clocks = halves[0::2], halves[1::2]
    return dates.dictionary_encode(), clocks


def _since_midnight(clocks: pa.Array) -> tuple[Integers, Mask]:
    """`_clock` for a column."""
    if iso := _typed(pc.binary_replace_slice(clocks, 0, 0, "1970-01-01 ")):
        return iso
    times, zoned = _each(clocks.dictionary_encode(), _clock, 2).T
    return times, zoned.astype(bool)


def _each(coded: pa.Array, read: Callable[[str], object], *shape: int) -> Integers:
    distinct = np.array([read(text) for text in coded.dictionary.to_pylist()], np.int64)
    each: Integers = distinct.reshape(-1, *shape)[coded.indices.to_numpy()]
    return each


class TimeReader:
    """Reads one input's column of times. All the readers of a run share `kinds`."""

    def __init__(self, table: Table, column: str, settings: Settings, kinds: dict[bool, str]):
        self._table, self._column, self._zone = table, column, settings.timezone
        self._order: str | None = settings.date_order
        self._kinds = kinds  # The place of a time with an offset, and of one without.
        self._inferred = settings.date_order is None
        self._rows = self._unknown = 0
        self._example = ""

    def read(self, rows: Chunk) -> pa.Array:
        """Instants in UTC. A time that is blank or unreadable is null."""
        column = rows.batch.column(self._column)
        if not len(column):
            return pa.nulls(0, INSTANT)
        times, zoned = _typed(column) or self._spelled(rows)
        known = times != _UNREADABLE
        if not self._table.clinical:
            self._count(rows, known)
            self._check_offsets(rows, zoned, known)
        instants = pa.array(times, mask=None if known.all() else ~known)
        if self._zone is None or zoned.all():
            return instants.view(INSTANT)
        local = pc.assume_timezone(
            instants.view(_LOCAL), self._zone, ambiguous="earliest", nonexistent="latest"
        )
        return pc.if_else(pa.array(zoned), instants.view(INSTANT), local.view(INSTANT))

    def finish(self) -> None:
        """After the last rows, refuse a column that mostly holds something other than times."""
        if self._unknown > self._rows / 2:
            raise InputError(
                f"most rows have no readable {self._column!r} ({self._unknown:,} of "
                f"{self._rows:,}), such as {self._example}: write it as in 2024-01-31 08:30, with "
                "any zone as in +01:00, or leave out --time to take the rows as they come"
            )

    def _count(self, rows: Chunk, known: Mask) -> None:
        self._rows += len(known)
        self._unknown += len(known) - int(np.count_nonzero(known))
        if self._unknown and not self._example:
            row = int(np.argmin(known))
            text = as_text(rows.batch.column(self._column).slice(row, 1))[0].as_py() or ""
            self._example = f"{self._table.where(rows.lines[row])} ({text[:60]!r})"

    def _spelled(self, rows: Chunk) -> tuple[Integers, Mask]:
        dates, clocks = _split(as_text(rows.batch.column(self._column)))
        days = _each(dates, self._date)
        if self._inferred and not self._table.clinical:
            self._check_order(rows, dates, days)
        since_midnight, zoned = _since_midnight(clocks)
        unreadable = (days == _UNREADABLE) | (since_midnight == _UNREADABLE)
        return np.where(unreadable, _UNREADABLE, days + since_midnight), zoned

    def _date(self, text: str) -> int:
        if _YEAR.fullmatch(text) and not self._counts:
            text += "-01-01"
        options = date_readings(text)
        if (
            self._order is None
            and options
            and options != dict.fromkeys(_ORDERS, options.get("dmy"))
        ):
            self._order = self._survey()
        return options.get(self._order or "dmy", _UNREADABLE)

    @cached_property
    def _counts(self) -> bool:
        """Whether the column counts, say, days or visits, so that 2021 in it is not a year."""
        others = (text for text, _ in self._dates() if not _YEAR.fullmatch(text))
        numbers = filter(_BARE_NUMBER.fullmatch, others)
        return any(float(text.replace(",", ".")) < _SERIAL_EPOCH for text in numbers)

    def _dates(self) -> Iterator[tuple[str, Callable[[], int]]]:
        """Each distinct date of each batch, with a way to find its line."""
        for rows in self._table.rows():
            dates, _ = _split(as_text(rows.batch.column(self._column)))
            codes = dates.indices.to_numpy()
            for code, text in enumerate(dates.dictionary.to_pylist()):
                yield text, lambda: int(rows.lines[np.argmax(codes == code)])  # noqa: B023

    def _survey(self) -> str:
        """The one order in which the column's dates can be read."""
        possible, doubt = set(_ORDERS), None
        for text, line in self._dates():
            options = date_readings(text)
            possible = possible & options.keys() or possible
            if len(possible) == 1:
                return possible.pop()
            if doubt is None and len({options.get(order) for order in possible}) > 1:
                doubt = text, line()
        # No country writes the month first with points between.
        if doubt is None or ("." in doubt[0] and "dmy" in possible):
            return min(possible)
        text, number = doubt
        flags = " or ".join(f"--date-order {order}" for order in sorted(possible))
        raise InputError(
            f"{self._table.where(number)}: {self._column} {text!r} can be read as more than one "
            f"date, and no other date in the column shows which: give {flags}"
        )

    def _check_order(self, rows: Chunk, dates: pa.Array, days: Integers) -> None:
        """A date that fits only another order puts every date such as 01/02 in doubt."""
        for row in np.flatnonzero(days == _UNREADABLE).tolist():
            if date_readings(text := dates[row].as_py()):
                raise InputError(
                    f"{self._table.where(rows.lines[row])}: {self._column} {text!r} is not in the "
                    f"order of the column's other dates, {self._order}: mend it, or give "
                    "--date-order, and rows in any other order will be invalid"
                )

    def _check_offsets(self, rows: Chunk, zoned: Mask, known: Mask) -> None:
        for kind in {True, False} - self._kinds.keys():
            if (found := known & (zoned == kind)).any():
                self._kinds[kind] = self._table.where(rows.lines[np.argmax(found)])
        if len(self._kinds) == 2 and self._zone is None:
            raise InputError(
                f"the time in {self._kinds[True]} has an offset from UTC, but that in "
                f"{self._kinds[False]} has none: give its zone, as in --timezone Europe/Paris"
            )
