"""What a laboratory would have reported, had its analyser been in error.

Adding 0.01 to results that were rounded to 0.1 would lift each above all its equals, and a monitor
of ranks would see that at once. So a result is first moved to a random place among the values that
round to it, and afterwards rounded to the nearest value ever reported. The even grid of `Rounding`
would not do: results from two units or instruments lie on none.
"""

import functools
import math
from typing import NamedTuple

import numpy as np

from nextpatient.analysis.rounding import Rounding
from nextpatient.engine.rows import Rows
from nextpatient.model.marks import formula
from nextpatient.model.scale import on_model_scale, to_model, to_reported
from nextpatient.model.types import ABOVE, BELOW, EXACT, Codes, Floats, Integers

ERRORS = ("none", "bias", "percent", "sds", "imprecision")
NONE, _BIAS, _PERCENT, _SDS, _IMPRECISION = range(len(ERRORS))

Error = tuple[int, float]
"""A lasting error: its kind, as a place in `ERRORS`, and its size."""

_WILD = 20.0  # Results this many robust sds from the median do not count towards the sd.
_WIDEST_STEP = 20.0  # In median gaps. A wider gap is an absence of results, not a rounding step.
_DRAWS = 1 << 16
_DRAWS_APART = 40_503  # So that each trial has random numbers of its own.


class Analyser(NamedTuple):
    """One stream's results, and the rounding and reporting limits that they show."""

    values: Floats
    kinds: Codes
    places: Integers
    """Where each result is in `reported`."""
    reported: Floats
    """The distinct exact results, in order."""
    starts: Floats
    ends: Floats
    """The true values from its start to its end round to each of those."""
    rounds: bool
    lowest: float
    highest: float
    """The reporting limits."""
    power: float
    sd: float
    """Of the exact results, on the model's scale."""
    draws: Floats
    """Pairs of a uniform and a Normal random number."""


def analyser_of(values: Floats, kinds: Codes, power: float | None) -> Analyser:
    """The analyser that reported some results, at least two of which are exact and differ."""
    exact = np.sort(values[kinds == EXACT])
    reported = np.unique(exact)
    gaps = np.diff(reported)
    reach = np.minimum(gaps, _WIDEST_STEP * np.median(gaps)) / 2
    starts, ends = reported - np.append(reach[0], reach), reported + np.append(reach, reach[-1])
    if power is not None:
        starts = np.maximum(starts, reported / 2)
    limits = Rounding(Rows(values, kinds)).limits if kinds.any() else (-math.inf, math.inf)

    scaled = on_model_scale(exact, power)
    low, median, high = scaled[(np.array([0.16, 0.5, 0.84]) * len(scaled)).astype(int)]
    tame = scaled[abs(scaled - median) <= (_WILD * (high - low) / 2 or math.inf)]
    return Analyser(
        values, kinds, np.searchsorted(reported, values), reported, starts, ends,
        rounds=len(reported) < len(exact),  # Without a tie, no rounding shows.
        lowest=float(limits[0]), highest=float(limits[1]),
        power=math.nan if power is None else float(power),
        sd=float(tame.std(ddof=1)), draws=_draws(),
    )  # fmt: skip


@formula
def report(analyser: Analyser, row: int, error: Error, onset: int) -> tuple[float, int]:
    """The value and kind of a result under an error that began at some row.

    A censored result stays as it was.
    """
    value, kind = analyser.values[row], int(analyser.kinds[row])
    draw = (onset * _DRAWS_APART + row) & (_DRAWS - 1)
    if error[0] == NONE or kind != EXACT:
        return value, kind
    if analyser.rounds:
        start, end = analyser.starts[analyser.places[row]], analyser.ends[analyser.places[row]]
        value = start + analyser.draws[draw, 0] * (end - start)
    value = _with_error(analyser, value, error, analyser.draws[draw, 1])
    if analyser.rounds:
        value = _rounded(analyser, value)

    if value < analyser.lowest:
        return analyser.lowest, BELOW
    if value > analyser.highest:
        return analyser.highest, ABOVE
    if not math.isnan(analyser.power) and not 0.0 < value < math.inf:  # It is off the scale.
        return (analyser.reported[0], BELOW) if value <= 0.0 else (analyser.reported[-1], ABOVE)
    return value, EXACT


@formula
def _with_error(analyser: Analyser, value: float, error: Error, noise: float) -> float:
    kind, size = error
    if kind == _BIAS:
        return value + size
    if kind == _PERCENT:
        return value * (1.0 + size / 100.0)
    shift = size * analyser.sd * (noise if kind == _IMPRECISION else 1.0)
    if math.isnan(analyser.power):
        return value + shift
    return to_reported(to_model(value, analyser.power) + shift, analyser.power)


@formula
def _rounded(analyser: Analyser, value: float) -> float:
    """The reported value that this rounds to, found by bisection, or itself if none is near."""
    place, left = np.uint64(0), np.uint64(len(analyser.starts))
    while left > 1:
        half = left >> np.uint64(1)
        place += half * np.uint64(analyser.starts[place + half] <= value)
        left -= half
    near = analyser.starts[place] <= value <= analyser.ends[place]
    return float(analyser.reported[place]) if near else value


@functools.cache
def _draws() -> Floats:
    generator = np.random.default_rng(_DRAWS)  # Synthetic results may have come from seed 0.
    return np.column_stack([generator.random(_DRAWS), generator.standard_normal(_DRAWS)])
