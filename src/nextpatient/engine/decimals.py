"""Reads the short decimals that nearly every reported result is, such as 4.25 and <0.5."""

import math

import numpy as np
from numpy.typing import NDArray

from nextpatient.engine.compiler import Entry
from nextpatient.model.types import ABOVE, BELOW, EXACT, UNREADABLE, Codes, Floats

# So many digits and their power of ten are both exact floats, so their ratio is rounded rightly.
MOST_DIGITS = 15

_TENS = np.array([float(10**power) for power in range(MOST_DIGITS + 1)])
_LESS, _GREATER, _MINUS, _POINT, _ZERO = b"<>-.0"


@Entry
def read_decimals(
    text: NDArray[np.uint8], offsets: NDArray[np.int64], values: Floats, kinds: Codes
) -> None:
    """Fill in the number and kind of each cell. One of any other form is left `UNREADABLE`."""
    for row in range(len(values)):
        start, end = offsets[row], offsets[row + 1]
        values[row], kinds[row] = math.nan, EXACT if start == end else UNREADABLE
        if start == end or end - start > MOST_DIGITS + 3:
            continue
        first = text[np.uint64(start)]
        kind = (BELOW if first == _LESS else EXACT) + (ABOVE if first == _GREATER else EXACT)
        start += kind != EXACT
        negative = text[np.uint64(min(start, end - 1))] == _MINUS
        start += negative
        whole, point, points, others = np.int64(0), end - 1, 0, np.int64(0)
        for at in range(start, end):
            code = np.int64(text[np.uint64(at)])
            is_point = code == _POINT
            whole = whole if is_point else 10 * whole + (code - _ZERO)
            point = at if is_point else point
            points += is_point
            others += (code < _ZERO) | (code > _ZERO + 9)
        if others == points and points <= 1 and 0 < end - start - points <= MOST_DIGITS:
            number = whole / _TENS[np.uint64(end - 1 - point)]
            values[row], kinds[row] = -number if negative else number, kind
