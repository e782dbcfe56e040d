"""Whether a result lies beyond a limit. Whatever counts or marks crossings asks here.

A `side` is 1 for above the limit and −1 for below it. Each function takes numbers or NumPy arrays.
"""

from typing import Any

from nextpatient.model.marks import formula
from nextpatient.model.types import ABOVE, BELOW

_ROUNDING = 1e-12  # Converting a result's unit must not carry it over a limit.


@formula
def excess(value: Any, limit: Any, side: Any) -> Any:
    """How far a value lies beyond a limit. It is 0 at the limit, and NaN if there is no limit.

    Examples
    --------
    >>> 53 * 0.1 > 5.3, excess(53 * 0.1, 5.3, 1), excess(3.0, 3.5, -1)
    (True, 0.0, 0.5)
    """
    distance = side * (value - limit)
    return distance * (abs(distance) > _ROUNDING * abs(value))


@formula
def is_beyond(value: Any, kind: Any, limit: Any, side: Any) -> tuple[Any, Any]:
    """Whether a result is certainly beyond a limit, and whether it possibly is.

    The two differ only for a censored result, whose true value lies further out than its report.

    Examples
    --------
    >>> is_beyond(10.0, BELOW, 5.0, 1), is_beyond(5.0, ABOVE, 5.0, 1)
    ((False, True), (True, True))
    """
    distance = excess(value, limit, side)
    leaning = side * (1 * (kind == ABOVE) - 1 * (kind == BELOW))
    certainly = ((distance > 0) & (leaning >= 0)) | ((distance == 0) & (leaning > 0))
    return certainly, (distance > 0) | (leaning > 0)


@formula
def past(limit: float, side: float) -> float:
    """A value just beyond a limit, such that no result short of it has any `excess`."""
    return limit * (1.0 + 2.0 * _ROUNDING * (side if limit > 0.0 else -side))
