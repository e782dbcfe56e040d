"""Results as laboratories report them: numbers, limits such as ``<0.01``, and other text."""

import math
import numbers
import re
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nextpatient.errors import InputError
from nextpatient.model.types import ABOVE, BELOW, EXACT, UNREADABLE, Codes, Floats

NO_KINDS: Codes = np.zeros(0, np.int8)

_HANDFUL = 24  # Python reads fewer cells than this before Arrow's calls have started.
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
        return floats.to_numpy(zero_copy_only=False), NO_KINDS
    if pa.types.is_string(kind) or pa.types.is_large_string(kind):
        return _parse_text(column)
    # Arrow's direct cast of a decimal is not always the nearest float, but that of its text is.
    if pa.types.is_decimal(kind) or pa.types.is_string_view(kind):
        return _parse_text(column.cast(pa.large_string()))
    raise InputError(f"results must be numbers or text, but their column holds {kind}")


def _parse_text(column: pa.Array) -> tuple[Floats, Codes]:
    """Arrow reads the plain numbers, and Python each distinct one of the other texts."""
    if len(column) < _HANDFUL:
        return _parse_each(column)
    plain = pc.match_substring_regex(column, f"^{_NUMBER}$").fill_null(False)
    values, kinds = np.empty(len(column)), np.zeros(len(column), np.int8)
    chosen = plain.to_numpy(zero_copy_only=False)
    values[chosen] = column.filter(plain).cast(pa.float64()).to_numpy()
    rest = column.filter(pc.invert(plain)).dictionary_encode()
    values[~chosen], kinds[~chosen] = _by_entry(rest, *_parse_each(rest.dictionary))
    return values, kinds if kinds.any() else NO_KINDS


def _parse_each(column: pa.Array) -> tuple[Floats, Codes]:
    parsed = [*map(parse_value, column.to_pylist())]
    kinds = [kind for _, kind in parsed]
    values = np.array([value for value, _ in parsed], np.float64)
    return values, np.array(kinds, np.int8) if any(kinds) else NO_KINDS


def _by_entry(column: pa.DictionaryArray, values: Floats, kinds: Codes) -> tuple[Floats, Codes]:
    entries = column.indices.cast(pa.int64()).fill_null(len(values)).to_numpy()
    kinds = kinds if len(kinds) else np.zeros(len(values), np.int8)
    return np.append(values, np.nan)[entries], np.append(kinds, np.int8(EXACT))[entries]
