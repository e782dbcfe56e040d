"""Results as laboratories report them: numbers, limits such as ``<0.01``, and other text."""

import math
import numbers
import re
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nextpatient.engine.arrays import Integers, Mask, entries_of, filled, from_numpy, to_mask
from nextpatient.engine.compiler import compiling
from nextpatient.engine.decimals import MOST_DIGITS, read_decimals
from nextpatient.errors import InputError
from nextpatient.model.types import ABOVE, BELOW, EXACT, UNREADABLE, Codes, Floats

NO_KINDS: Codes = np.zeros(0, np.int8)

_HANDFUL = 24  # Python reads fewer cells than this before Arrow's calls have started.
_FEW_CELLS = 256
_NUMBER = r"[+-]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]+)?"
_OR_EQUAL = r"(?: or equal(?: to)?)?"
_REPORT = re.compile(
    rf"(?:(?P<below><=?|=<|[≤≦⩽＜]|lte?|le|less than{_OR_EQUAL}|below|under)"
    rf"|(?P<above>>=?|=>|[≥≧⩾＞]|gte?|ge|(?:greater|more) than{_OR_EQUAL}|above|over)"
    rf"|=)? ?(?P<number>{_NUMBER})"
    r" ?(?:[*!↑↓]+|hh?|ll?|\((?:hh?|ll?)\))?"  # To lose flagged results would trim the tails.
)
_SEVERAL = (list, tuple, pa.Array, pa.ChunkedArray)
_BLANKS = frozenset(("", "-", ".", "na", "n/a", "#n/a", "<na>", "nan", "null", "none"))


def parse_value(value: object) -> tuple[float, int]:
    """A result's number and kind. The number of a missing or unreadable result is NaN.

    Examples
    --------
    >>> parse_value("LESS THAN 10") == (10.0, BELOW)
    True
    """
    if isinstance(value, float):
        return float(value), EXACT
    if not isinstance(value, str):
        if isinstance(value, numbers.Real | Decimal) and not isinstance(value, bool):
            try:
                return float(value), EXACT
            except (OverflowError, ValueError):
                return math.nan, UNREADABLE
        if isinstance(value, _SEVERAL) or getattr(value, "shape", None):
            raise InputError("update takes one result: give several to update_batch")
    text = " ".join(str(value).replace("−", "-").lower().split())
    if report := _REPORT.fullmatch(text):
        kind = BELOW if report["below"] else ABOVE if report["above"] else EXACT
        return float(report["number"]), kind
    return math.nan, EXACT if text in _BLANKS else UNREADABLE


def parse_values(column: pa.Array) -> tuple[Floats, Codes]:
    """`parse_value` for a column. The kinds are empty where all of them are `EXACT`."""
    kind = column.type
    if pa.types.is_dictionary(kind):
        return _by_entry(column, *parse_values(column.dictionary))
    if pa.types.is_floating(kind) or pa.types.is_integer(kind) or pa.types.is_null(kind):
        floats = column if kind == pa.float64() else column.cast(pa.float64(), safe=False)
        return filled(floats, np.float64, np.nan), NO_KINDS
    if pa.types.is_string(kind) or pa.types.is_large_string(kind):
        return _parse_text(column)
    # Arrow's direct cast of a decimal is not always the nearest float, but that of its text is.
    if pa.types.is_decimal(kind) or pa.types.is_string_view(kind):
        return _parse_text(column.cast(pa.large_string()))
    raise InputError(f"results must be numbers or text, but their column holds {kind}")


def short_decimals(column: pa.Array) -> tuple[Floats, Codes] | None:
    """`read_decimals` for a column of text, or None where that would save no time."""
    if len(column) < _FEW_CELLS or not compiling():
        return None
    _, places, data = column.buffers()
    kind = np.int32 if pa.types.is_string(column.type) else np.int64
    offsets = np.frombuffer(places, kind)[column.offset :][: len(column) + 1].astype(np.int64)
    if offsets[-1] - offsets[0] > MOST_DIGITS * len(column):
        return None
    text = np.frombuffer(data or b"", np.uint8)
    text.flags.writeable = False  # One type for Numba, whoever owns the buffer.
    values, kinds = np.empty(len(column)), np.empty(len(column), np.int8)
    read_decimals.sized(len(column))(text, offsets, values, kinds)
    if column.null_count:
        nulls = to_mask(column.is_null())
        values[nulls], kinds[nulls] = np.nan, EXACT
    return values, kinds


def _parse_text(column: pa.Array) -> tuple[Floats, Codes]:
    if (short := short_decimals(column)) is None:
        return _parse_any_text(column)
    values, kinds = short
    if len(rest := np.flatnonzero(kinds == UNREADABLE)):
        values[rest], their_kinds = _parse_any_text(column.take(from_numpy(rest)))
        kinds[rest] = their_kinds if len(their_kinds) else EXACT
    return values, kinds if kinds.any() else NO_KINDS


def _parse_any_text(column: pa.Array) -> tuple[Floats, Codes]:
    """Arrow reads the plain numbers, and Python each distinct one of the other texts."""
    if len(column) < _HANDFUL:
        return _parse_each(column)
    others = pc.ascii_ltrim(column, "0123456789.+-eE")
    plain = (_lengths(others) == 0) & (_lengths(column) > 0)
    values = np.full(len(column), np.nan)
    try:
        values[plain] = _floats_of(column, plain)
    except pa.ArrowInvalid:  # Something like 1-2 only looked like a number.
        plain = to_mask(pc.match_substring_regex(column, f"^{_NUMBER}$"))
        values[plain] = _floats_of(column, plain)
    if plain.all():
        return values, NO_KINDS

    rest = column.filter(from_numpy(~plain)).dictionary_encode()
    kinds = np.zeros(len(column), np.int8)
    values[~plain], kinds[~plain] = _by_entry(rest, *_parse_each(rest.dictionary))
    return values, kinds


def _parse_each(column: pa.Array) -> tuple[Floats, Codes]:
    parsed = [*map(parse_value, column.to_pylist())]
    kinds = [kind for _, kind in parsed]
    values = np.array([value for value, _ in parsed], np.float64)
    return values, np.array(kinds, np.int8) if any(kinds) else NO_KINDS


def _lengths(column: pa.Array) -> Integers:
    return filled(pc.binary_length(column).cast(pa.int64()), np.int64, 0)


def _floats_of(column: pa.Array, chosen: Mask) -> Floats:
    texts = column if chosen.all() else column.filter(from_numpy(chosen))
    return filled(texts.cast(pa.float64()), np.float64, np.nan)


def _by_entry(column: pa.DictionaryArray, values: Floats, kinds: Codes) -> tuple[Floats, Codes]:
    entries = entries_of(column)
    kinds = kinds if len(kinds) else np.zeros(len(values), np.int8)
    return np.append(values, np.nan)[entries], np.append(kinds, np.int8(EXACT))[entries]
