"""The one reader of results as they are reported: numbers, limits such as ``<0.01``, and text.

`read_value` takes one result and `read_values` a column. A number of any type means the digits that
it is printed with, so a float32 of 5.3 is 5.3, as it is in a file, and not 5.300000190734863.
"""

import math
import numbers
import re
from collections.abc import Iterable
from decimal import Decimal
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from nextpatient.engine.arrays import FEW_ROWS, filled
from nextpatient.engine.units import canonical
from nextpatient.errors import InputError
from nextpatient.ledger.stamps import read_each, text_list
from nextpatient.model.types import ABOVE, BELOW, EXACT, UNREADABLE, Codes, Floats
from nextpatient.settings import Settings
from nextpatient.updater.notation import unmistakable, with_point

NO_KINDS: Codes = np.zeros(0, np.int8)

NOT_NUMERIC = "not numeric: "
"""Starts the value of a *remark*: a result that says it is of another kind. The kind follows."""

_NARROW = (np.float32, np.float16)
_NUMBERS = (float, int, numbers.Real, Decimal)  # The first two are far quicker to test for.
_NUMBER = r"[+-]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]+)?"
_is_plain = re.compile(_NUMBER).fullmatch
_OR_EQUAL = r"(?: or equal(?: to)?)?"
_REPORT = re.compile(
    rf"(?:(?P<below><=?|=<|[≤≦⩽＜]|lte?|le|less than{_OR_EQUAL}|below|under)"
    rf"|(?P<above>>=?|=>|[≥≧⩾＞]|gte?|ge|(?:greater|more) than{_OR_EQUAL}|above|over)"
    rf"|=)? ?(?P<number>{_NUMBER})"
    r" ?(?:[*!↑↓]+|hh?|ll?|\((?:hh?|ll?)\))?"  # To lose flagged results would trim the tails.
)
_BLANKS = frozenset(("", "-", ".", "na", "n/a", "#n/a", "<na>", "nan", "null", "none"))
_AFTER_A_DIGIT = re.compile(r"(?<=[\d⁰¹²³⁴-⁹])")
_RAISED = str.maketrans("⁰¹²³⁴⁵⁶⁷⁸⁹⁺⁻−", "0123456789+--")
_EXPONENT = r"(?:\^|\*\*?|[eE]) ?[-+−]?[0-9]{1,3}|\^?\([-+−]?[0-9]{1,3}\)|[⁺⁻]?[⁰¹²³⁴-⁹]{1,3}"
POWER_OF_TEN = rf" ?[xX×*·⋅] ?10 ?({_EXPONENT})"
"""What follows the digits in 3.1 x 10^5, 3.1×10⁵ and the like."""
_BARE_POWER = re.compile(r"^([^0-9]*)(?=10 ?\^)")
_FLAG = re.compile(r" (?:[*!↑↓]+|hh?|ll?|\((?:hh?|ll?)\))$", re.IGNORECASE)
_LONGEST = 100
# In OMOP's vocabulary of operators, 0 is the concept for none.
_OMOP = {"4171756": "<", "4171754": "<=", "4172703": "=", "4171755": ">=", "4172704": ">", "0": ""}
# The kind of a result, by that of its value and then by that of its comparator.
_STATED = np.full((UNREADABLE + 1, UNREADABLE + 1), UNREADABLE, np.int8)
_STATED[:, EXACT] = _STATED[EXACT, :] = EXACT, BELOW, ABOVE, UNREADABLE
_STATED[BELOW, BELOW], _STATED[ABOVE, ABOVE] = BELOW, ABOVE


def parse_value(value: object, decimal: str | None = None) -> tuple[float, int]:
    """A result's number and kind. The number of a missing or unreadable result is NaN.

    Examples
    --------
    >>> parse_value("LESS THAN 10") == (10.0, BELOW)
    True
    """
    if type(value) is str:
        if len(value) <= _LONGEST:
            return _parse_report(value, decimal)
    elif isinstance(value, _NARROW):
        return float(str(value)), EXACT
    elif isinstance(value, _NUMBERS) and not isinstance(value, bool):
        try:
            return float(value), EXACT
        except (OverflowError, ValueError):
            return math.nan, UNREADABLE
    elif not isinstance(value, str) and isinstance(value, Iterable) and _has_items(value):
        raise InputError(
            f"update takes one result, not a {type(value).__name__}: give several results, "
            "or a row with its columns, to update_batch"
        )
    return _parse_report.__wrapped__(str(value), decimal)


def _has_items(iterable: object) -> bool:
    return getattr(iterable, "shape", None) != ()  # A NumPy array of no dimensions is one value.


@lru_cache(maxsize=2**14)
def _parse_report(text: str, decimal: str | None) -> tuple[float, int]:
    if decimal != "comma" and _is_plain(text):
        return float(text), EXACT
    text = _folded(text)
    report = None if decimal == "comma" else _REPORT.fullmatch(text)
    if report := report or _REPORT.fullmatch(with_point(text, decimal)):
        kind = BELOW if report["below"] else ABOVE if report["above"] else EXACT
        return float(report["number"]), kind
    return math.nan, EXACT if text in _BLANKS else UNREADABLE


def _folded(text: str) -> str:
    return " ".join(text.replace("−", "-").lower().split())


def read_value(
    value: object, unit: str | None, settings: Settings, comparator: str | None = None
) -> tuple[float, int]:
    """`parse_value`, allowing for `missing_values`, a comparator and a value that ends in its unit.

    Examples
    --------
    >>> settings = Settings.parse(missing_values=[-999])
    >>> read_value("4,1 MMOL/L", "mmol/L", settings), read_value("-999.0", None, settings)
    ((4.1, 0), (nan, 0))
    """
    number, kind = (value, EXACT) if type(value) is float else parse_value(value, settings.decimal)
    codes = settings.missing_values
    if kind == UNREADABLE and isinstance(value, str):
        if _folded(value) in _missing(codes)[1]:
            return math.nan, EXACT
        # Where no unit is known, a percentage is the number that it shows.
        own = unit or (None if settings.unit or settings.anywhere("expected_unit") else "%")
        if len(value) <= _LONGEST:
            number, kind = _with_unit(value, own or "", settings.decimal)
    if codes and kind == EXACT and number in _missing(codes)[0]:
        return math.nan, EXACT
    if comparator and not math.isnan(number):
        kind = int(_STATED[kind, _kind_of_comparator(comparator)])
        return math.nan if kind == UNREADABLE else number, kind
    return number, kind


@lru_cache(maxsize=64)
def _missing(codes: tuple[str, ...]) -> tuple[list[float], set[str]]:
    """The codes for a missing result, as numbers where they are that, and as text."""
    exact = [number for number, kind in map(parse_value, codes) if kind == EXACT]
    return exact, set(map(_folded, codes))


@lru_cache(maxsize=2**14)
def _with_unit(text: str, unit: str, decimal: str | None) -> tuple[float, int]:
    """A result that may end in its unit, or write out a power of ten."""
    name = canonical(unit)
    # A unit may start with digits, as 10^9/L does, so the number may end at any of them.
    for end in (digit.start() for digit in _AFTER_A_DIGIT.finditer(text)):
        if name and name in (canonical(text[end:]), canonical(_FLAG.sub("", text[end:]))):
            text = text[:end]
            break
    if not name.startswith("10^"):  # Or else the power may be the unit's own, written twice.
        text = re.sub(POWER_OF_TEN, _as_exponent, _BARE_POWER.sub(r"\g<1>1x", text), count=1)
    return parse_value(text, decimal)


def _as_exponent(power: re.Match[str]) -> str:
    return "e" + re.sub(r"[^-0-9]", "", power[1].translate(_RAISED))


def read_values(
    column: pa.Array, units: pa.Array | None, comparators: pa.Array | None, settings: Settings
) -> tuple[Floats, Codes]:
    """`read_value` for a column."""
    values, kinds = parse_values(column, settings.decimal)
    if len(rows := np.flatnonzero(kinds == UNREADABLE)):
        own = [None] * len(rows) if units is None else text_list(units.take(rows))
        cells = list(zip(text_list(column.take(rows)), own, strict=True))
        read = {cell: read_value(*cell, settings) for cell in set(cells)}
        values[rows], kinds[rows] = zip(*map(read.__getitem__, cells), strict=True)
    if settings.missing_values:
        missing = np.isin(values, _missing(settings.missing_values)[0])
        values = np.where(missing & (kinds == EXACT) if len(kinds) else missing, np.nan, values)
    if comparators is None:
        return values, kinds
    stated = read_each(comparators, _kind_of_comparator, np.int8)
    stated = np.where(np.isnan(values), np.int8(EXACT), stated)
    kinds = _STATED[kinds if len(kinds) else EXACT, stated]
    return np.where(kinds == UNREADABLE, np.nan, values), kinds


def with_limits(column: pa.Array, reports: pa.Array, decimal: str | None) -> pa.Array:
    """Results whose blanks are filled by any limits, such as ``<1``, in a column beside them.

    Examples
    --------
    >>> reports = pa.array(["4.5", ">10,000", "LOST"])
    >>> with_limits(pa.array([4.5, None, None]), reports, None).to_pylist()
    ['4.5', '>10000.0', None]
    """
    numbers, kinds = parse_values(column, decimal)
    rows = np.flatnonzero(np.isnan(numbers) & (kinds == EXACT if len(kinds) else True))
    limits, sides = parse_values(reports.take(rows), decimal or "point")
    if not len(found := np.flatnonzero((sides == BELOW) | (sides == ABOVE))):
        return column
    written = [f"{'<' if sides[at] == BELOW else '>'}{limits[at]}" for at in found]
    texts = column.cast(pa.string())
    if pa.types.is_floating(column.type) or pa.types.is_decimal(column.type):
        texts = unmistakable(texts)
    chosen = np.zeros(len(column), np.bool_)
    chosen[rows[found]] = True
    return pc.replace_with_mask(texts, chosen, unmistakable(pa.array(written)))


def remarks_in(column: pa.Array) -> NDArray[np.bool_]:
    """Which results are remarks. Such a row is `invalid`, but it was read rightly."""
    if column.type not in (pa.string(), pa.large_string()):
        return np.zeros(len(column), np.bool_)
    return filled(pc.starts_with(column, NOT_NUMERIC), False)


@lru_cache(maxsize=64)
def _kind_of_comparator(comparator: str) -> int:
    text = _folded(comparator).removesuffix(".0")
    text = "" if text in _BLANKS else _OMOP.get(text, text)
    number, kind = parse_value(f"{text} 1")
    return kind if number == 1 else UNREADABLE


def parse_values(column: pa.Array, decimal: str | None = None) -> tuple[Floats, Codes]:
    """`parse_value` for a column. The kinds are empty where all of them are `EXACT`."""
    kind = column.type
    if pa.types.is_dictionary(kind):
        return _by_entry(column, *parse_values(column.dictionary, decimal))
    if kind == pa.float32():
        coded = column.dictionary_encode()  # To print is slow, and reported results repeat.
        floats = coded.dictionary.cast(pa.string()).cast(pa.float64()).take(coded.indices)
        return floats.to_numpy(zero_copy_only=False), NO_KINDS
    if kind == pa.float16():  # Arrow would print it as a float32.
        return column.to_numpy(zero_copy_only=False).astype(str).astype(np.float64), NO_KINDS
    if kind == pa.float64() or pa.types.is_integer(kind) or pa.types.is_null(kind):
        floats = column if kind == pa.float64() else column.cast(pa.float64(), safe=False)
        return floats.to_numpy(zero_copy_only=False), NO_KINDS
    if pa.types.is_string(kind) or pa.types.is_large_string(kind):
        return _parse_text(column, decimal)
    if pa.types.is_string_view(kind):
        return _parse_text(column.cast(pa.large_string()), decimal)
    # Arrow's direct cast of a decimal is not always the nearest float, but that of its text is.
    if pa.types.is_decimal(kind):
        return _parse_text(column.cast(pa.large_string()), "point")
    raise InputError(f"results must be numbers or text, but their column holds {kind}")


def _parse_text(column: pa.Array, decimal: str | None) -> tuple[Floats, Codes]:
    """Arrow reads the plain numbers, and Python each distinct one of the other texts."""
    if len(column) <= FEW_ROWS:
        return _parse_each(column, decimal)
    plain = pc.match_substring_regex(column, r"^[0-9]+$" if decimal == "comma" else f"^{_NUMBER}$")
    plain = plain.fill_null(False)
    values, kinds = np.empty(len(column)), np.zeros(len(column), np.int8)
    chosen = plain.to_numpy(zero_copy_only=False)
    values[chosen] = column.filter(plain).cast(pa.float64()).to_numpy()
    rest = column.filter(pc.invert(plain)).dictionary_encode()
    values[~chosen], kinds[~chosen] = _by_entry(rest, *_parse_each(rest.dictionary, decimal))
    return values, kinds if kinds.any() else NO_KINDS


def _parse_each(column: pa.Array, decimal: str | None) -> tuple[Floats, Codes]:
    parsed = [parse_value(cell, decimal) for cell in column.to_pylist()]
    kinds = [kind for _, kind in parsed]
    values = np.array([value for value, _ in parsed], np.float64)
    return values, np.array(kinds, np.int8) if any(kinds) else NO_KINDS


def _by_entry(column: pa.DictionaryArray, values: Floats, kinds: Codes) -> tuple[Floats, Codes]:
    entries = column.indices.cast(pa.int64()).fill_null(len(values)).to_numpy()
    kinds = kinds if len(kinds) else np.zeros(len(values), np.int8)
    return np.append(values, np.nan)[entries], np.append(kinds, np.int8(EXACT))[entries]
