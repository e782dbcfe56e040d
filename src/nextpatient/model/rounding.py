"""The step to which a stream's results are rounded, in whatever unit they come.

The step is the greatest common divisor of the gaps between results. It is found afresh for each
few results, and the median of the latest three stands, so one result with more digits does no harm.
"""

import math
from typing import Annotated, NamedTuple, TypedDict

import numpy as np

from nextpatient.model.elementary import real
from nextpatient.model.marks import formula, routine
from nextpatient.model.types import Floats

_WINDOW = 8  # Results that differ from the first in a window.
_FINEST = 1e-5  # A step this much smaller than a gap is no rounding at all.
_NOISE = 1e-11  # Of a result's size.
_TENS = np.array([float(10**power) for power in range(23)])


class Rounding(TypedDict):
    step: float  # 0 for results that are not rounded, or not yet known to be.
    origin: float  # A result that lies on a step.
    count: int  # Of the results in the present window.
    steps: Annotated[Floats, "<f8", 3]  # Those of the latest windows, the present one first.
    origins: Annotated[Floats, "<f8", 3]


@formula
def note_rounding(rounding: Rounding, value: float) -> None:
    """Learn from an exact result."""
    steps, origins = rounding["steps"], rounding["origins"]
    if rounding["count"] == 0:
        steps[0], origins[0], rounding["count"] = 0.0, value, 1
    gap, noise = abs(value - origins[0]), _NOISE * (abs(value) + abs(origins[0]))
    if gap <= noise:
        return
    if rounding["count"] == 1:
        steps[0] = gap
    elif steps[0] > 0.0 and abs(gap - np.rint(gap / steps[0]) * steps[0]) > noise:
        steps[0] = _common_step(gap, steps[0], noise)
    rounding["count"] += 1
    if rounding["count"] > _WINDOW:
        _close_window(rounding)


@routine
def _common_step(gap: float, step: float, noise: float) -> float:
    """Euclid's algorithm, in which the noise grows as the remainders shrink."""
    larger, smaller = max(gap, step), min(gap, step)
    whole = larger
    while smaller > _FINEST * whole:
        remainder = abs(larger - np.rint(larger / smaller) * smaller)
        if remainder <= 1e-3 * noise * whole / smaller:
            return whole / real(np.rint(whole / smaller))
        larger, smaller = smaller, remainder
    return 0.0


@formula
def _close_window(rounding: Rounding) -> None:
    steps, origins = rounding["steps"], rounding["origins"]
    median = max(min(steps[0], steps[1]), min(max(steps[0], steps[1]), steps[2]))
    which = 0 if steps[0] == median else 1 if steps[1] == median else 2
    rounding["step"], rounding["origin"], rounding["count"] = median, origins[which], 0
    steps[2], origins[2] = steps[1], origins[1]
    steps[1], origins[1] = steps[0], origins[0]


class Grid(NamedTuple):
    """The values that can be reported. With a step of 0, any can."""

    step: float
    origin: float


@formula
def grid_of(rounding: Rounding) -> Grid:
    """The grid that a stream's results have shown."""
    return Grid(rounding["step"], rounding["origin"])


@formula
def border_of(grid: Grid, side: float, limit: float) -> float:
    """Where results begin to be reported as beyond a limit: above it for `side` 1, below for −1."""
    step, origin = grid
    steps = real(np.floor(side * (limit - origin) / step + 1e-6)) + 0.5
    return origin + side * steps * step if step > 0.0 else limit


@formula
def as_reported(grid: Grid, value: float) -> float:
    """A value as the stream would report it."""
    step, origin = grid
    if not step > 0.0:
        return value
    nearest = origin + real(np.rint((value - origin) / step)) * step
    return tidy(nearest, max(abs(nearest), abs(origin), step))


@formula
def from_table(grid: Grid, value: float, is_edge: bool) -> float:
    """A table's quantile as it would be reported. An edge is a real result, and is not moved."""
    return tidy(value, abs(value)) if is_edge else as_reported(grid, value)


@formula
def tidy(value: float, size: float) -> float:
    """A value rounded to about eleven digits of some size, to clear it of rounding errors."""
    exponent = (int(np.float64(size).view(np.int64)) >> 52) - 1023
    digits = 10 - (exponent * 1233 >> 12)  # The fraction is that of log₁₀ 2.
    if not 0 <= digits < len(_TENS) or math.isinf(value):
        return value
    return real(np.rint(value * _TENS[digits])) / real(_TENS[digits]) + 0.0
