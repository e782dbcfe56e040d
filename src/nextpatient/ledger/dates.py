"""The usual spellings of a date and a clock, as microseconds since 1970 on that clock."""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import date, datetime
from functools import lru_cache

import pyarrow as pa
import pyarrow.compute as pc

from nextpatient.model.types import NO_TIME

SECOND = 10**6
DAY = 86_400 * SECOND
EPOCH_DAY = date(1970, 1, 1).toordinal()

ORDERS = ("dmy", "mdy", "ymd")
YEAR = r"(?:19|2[01])\d\d"
COMPACT_DATE = YEAR + r"[01]\d[0-3]\d"

# Arrow applies these patterns to a column, and Python to one cell.
_DATE_THEN_CLOCK = r"(?s)^(?P<date>.{6,}?|.*)(?:(?:T|:|,? +(?:at )?)(?P<clock>\d\d?:\d\d.*))?$"
_WHOLE_DATE = r"^(\d+[./-]\w+[./-]\d+,? +)"
_RESPELLINGS = (
    (rf"^({COMPACT_DATE})T?(\d\d)(\d\d)(\d\d)", r"\1 \2:\3:\4"),  # 20240131083000
    (rf"^({COMPACT_DATE})T?(\d\d)(\d\d)($|[Z+-])", r"\1 \2:\3\4"),
    (rf"^({COMPACT_DATE})T(\d\d)($|[Z+-])", r"\1 \2:00\3"),
    (_WHOLE_DATE + r"(\d\d?)\.(\d\d)\.(\d\d)", r"\1\2:\3:\4"),  # 06.30.00, as Oracle has it.
    (_WHOLE_DATE + r"(\d\d?)[.h]?(\d\d)($|\s)", r"\1\2:\3\4"),  # 18.30, 18h30 and 1830.
    (_WHOLE_DATE + r"(\d\d?)( ?[AaPp])", r"\1\2:00\3"),  # 6 PM
    (r"^(\D+ \d\d?) (\d\d:\d\d.*) (\d{4})$", r"\1 \3 \2"),  # Wed Jan 31 18:30:00 2024
    # A partial time is the earliest that its known start allows. CDISC writes - for a part.
    (rf"^({YEAR})$", r"\1-01"),
    (r"^(\d{4})--.*", r"\1-01"),
    (r"^(\d{4}-\d\d)(--.*)?$", r"\1-01"),
    (r"^(\d{4}-\d\d-\d\d)(?:T-(?::[\d.-][\d.]*?)*)?($|Z$|[+-]\d\d:\d\d$)", r"\1T00:00\2"),
    (r"^(\d{4}-\d\d-\d\dT\d\d)(?::-(?::[\d.]+)?)?($|[Z+-])", r"\1:00\2"),
)
_ONE_SPACE_BETWEEN = r"^[\d./-]{6,} \d\d?:\d\d"
_NO_DATE = "0000-00-00 00:00"  # Its shape keeps a column with blanks on the quick path.
_CLOCK = re.compile(
    r"(\d\d?):([0-5]\d)(?::([0-5]\d|60)(?:[.,:](\d+))?)?\s*(?:([AP])\.?M\.?)?\s*"
    r"(Z|UTC|GMT)?\s*(?:([+−-])([01]?\d|2[0-3])(?::?([0-5]\d)(?::([0-5]\d))?)?)?",
    re.IGNORECASE,
)
_WEEKDAY_OR_ORDINAL = re.compile(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*|(?<=\d)(st|nd|rd|th)\b")
_WITH_MONTH_NAME = ("%d %b %Y", "%b %d %Y", "%Y %b %d", "%d %b %y", "%b %d %y")


def split_cell(text: str) -> tuple[str, str]:
    """The date in a trimmed cell, and the clock.

    Examples
    --------
    >>> split_cell("31-Jan-24 18.30"), split_cell("2024")
    (('31-Jan-24', '18:30'), ('2024-01-01', '00:00'))
    """
    if re.match(_ONE_SPACE_BETWEEN, text, re.ASCII):
        day, _, clock = text.partition(" ")
        return day, clock
    for pattern, usual in _RESPELLINGS:
        text = re.sub(pattern, usual, text, count=1, flags=re.ASCII)
    parts = re.match(_DATE_THEN_CLOCK, text, re.ASCII)
    return (parts["date"], parts["clock"] or "") if parts else (text, "")


def split_column(texts: pa.Array) -> tuple[pa.Array, pa.Array]:
    """`split_cell` for a column. The dates are dictionary-encoded, as there are few."""
    texts = texts.fill_null(_NO_DATE)
    if not pc.match_substring_regex(texts, _ONE_SPACE_BETWEEN).false_count:
        halves = pc.split_pattern(texts, " ", max_splits=1).flatten()  # In a fifth of the time.
        return halves[0::2].dictionary_encode(), halves[1::2]
    coded = texts.dictionary_encode()
    texts = coded.dictionary
    for pattern, usual in _RESPELLINGS:
        if pc.match_substring_regex(texts, pattern).true_count:
            texts = pc.replace_substring_regex(texts, pattern, usual, max_replacements=1)
    dates, clocks = pc.extract_regex(texts, _DATE_THEN_CLOCK).take(coded.indices).flatten()
    return dates.dictionary_encode(), clocks


@lru_cache(maxsize=2**14)
def date_readings(text: str) -> dict[str, int]:
    """The start of the day under each order of day, month and year in which this is a date.

    Examples
    --------
    >>> list(date_readings("13/01/2024")), list(date_readings("01/02/2024"))
    (['dmy'], ['dmy', 'mdy'])
    """
    if ":" in text:
        return {}
    words = re.findall(r"\d+|[^\W\d]+", _WEEKDAY_OR_ORDINAL.sub("", text.lower()))
    spaced = " ".join(word[:3] if word.isalpha() else word for word in words)
    layouts: dict[str, tuple[str, ...]]
    if re.fullmatch(COMPACT_DATE, text):
        layouts = dict.fromkeys(ORDERS, ("%Y%m%d",))
    elif any(word.isalpha() for word in words):
        layouts = dict.fromkeys(ORDERS, _WITH_MONTH_NAME)
    elif words and len(words[0]) == 4:
        layouts = dict.fromkeys(ORDERS, ("%Y %m %d",))
    else:
        layouts = {"dmy": ("%d %m %Y", "%d %m %y"), "mdy": ("%m %d %Y", "%m %d %y")}
        layouts["ymd"] = ("%y %m %d",)
    days = {order: _day(spaced, options) for order, options in layouts.items()}
    return {order: day for order, day in days.items() if day is not None}


def _day(text: str, layouts: tuple[str, ...]) -> int | None:
    for layout in layouts:
        with suppress(ValueError):
            return (datetime.strptime(text, layout).toordinal() - EPOCH_DAY) * DAY
    return None


def possible_orders(dates: Iterable[str]) -> tuple[list[str], str | None]:
    """The orders that fit some dates, and the first date that they read in different ways.

    It stops at the date that leaves one order.

    Examples
    --------
    >>> possible_orders(["01/02/2024"]), possible_orders(["01/02/2024", "01/13/2024"])
    ((['dmy', 'mdy'], '01/02/2024'), (['mdy'], None))
    """
    possible, doubt = set(ORDERS), None
    for text in dates:
        options = date_readings(text)
        possible = possible & options.keys() or possible
        if len(possible) == 1:
            return [*possible], None
        if doubt is None and len({options.get(order) for order in possible}) > 1:
            doubt = text
    if doubt and "." in doubt and "dmy" in possible:  # No country writes 01.31.2024.
        return ["dmy"], None
    return sorted(possible), doubt


@lru_cache(maxsize=2**17)
def clock_reading(text: str) -> tuple[int, bool]:
    """Microseconds from midnight less any offset, or `NO_TIME`, and whether there is an offset."""
    if not (parts := _CLOCK.fullmatch(text or "0:00")):
        return NO_TIME, False
    hour, minute, second, fraction, half, utc, sign, *away = parts.groups("")
    if int(hour) > (12 if half else 23) and (half or (hour, minute) != ("24", "00")):
        return NO_TIME, False
    hours = int(hour) % 12 + 12 * (half in "Pp") if half else int(hour)
    offset = sum(int(part or 0) * size for part, size in zip(away, (3600, 60, 1), strict=True))
    seconds = 60 * (60 * hours + int(minute)) + int(second or 0)
    seconds += -offset if sign == "+" else offset
    return seconds * SECOND + int(fraction[:6].ljust(6, "0")), bool(utc or sign)
