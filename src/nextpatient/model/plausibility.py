"""Setting aside a wild value, such as a slipped decimal point or a code for "missing".

A result is implausible when it lies far outside the range of some thirty others, and either

- more than 12 of their sds from their mean, and as far on the log scale if they are positive, or
- more than 1,000 sds from it.

The first 30 results are judged together when the last of them comes, and later ones as they come.
Such results are real after all if three come in a row on one side, or if like ones keep coming.
Results here are on the model's scale.
"""

import math
from typing import Annotated, TypedDict

from nextpatient.model.conjugate import Moments, pool
from nextpatient.model.elementary import exp, log, log1p, sqrt
from nextpatient.model.marks import formula, routine
from nextpatient.model.types import ABOVE, BELOW, EXACT, Codes, Floats, Small

ENOUGH = 30
DOUBTS = 8
_FAR, _ABSURD = 12.0, 1000.0  # In sds.
_LOG_MARGIN = 3.0  # A factor of 20 is outside any range.
_MOST_EARLY = 3  # Of the first results that may be set aside.
_RECURRING, _WITHIN = 4, 250.0  # So many like results, among so many, make the next one real.
_LIKE = 30.0  # The ratio within which two results' distances from the mean are alike.


class Screen(TypedDict):
    lowest: float  # Of the results that were learned.
    highest: float
    count: Small  # It stops at `ENOUGH`.


class Doubts(TypedDict):
    """The latest results that were set aside, oldest first."""

    values: Annotated[Floats, "<f8", DOUBTS]
    after: Annotated[Floats, "<f8", DOUBTS]  # How many results had been learned when each came.
    kinds: Annotated[Codes, "i1", DOUBTS]
    count: int


class Screening(TypedDict):
    """The settings that screening needs."""

    variance: float  # The known one, or 0.
    power: float


@formula
def is_familiar(screen: Screen, y: float) -> bool:
    """Whether a result needs no further screening, as most do not."""
    return (screen["lowest"] <= y <= screen["highest"]) and screen["count"] == ENOUGH


@routine
def is_implausible(screen: Screen, y: float, kind: int, moments: Moments, by: Screening) -> bool:
    """Judge a result by those before it."""
    if screen["count"] == 0:  # A stream may have learned from summaries.
        screen["lowest"] = screen["highest"] = moments.mean if moments.weight > 0.0 else y
    enough = max(moments.weight, float(screen["count"])) >= ENOUGH
    return enough and _lies_far_out(y, kind, screen["lowest"], screen["highest"], moments, by)


@formula
def admit(screen: Screen, y: float, kind: int, mean: float) -> None:
    """Note a result that is to be learned."""
    if _is_informative(y, kind, mean):
        screen["lowest"], screen["highest"] = min(screen["lowest"], y), max(screen["highest"], y)
    screen["count"] = min(int(screen["count"]) + 1, ENOUGH)


@routine
def confirmed_by(doubts: Doubts, y: float, mean: float, learned: float) -> int:
    """Which of the doubts an implausible result shows to be real, as a bit for each.

    A code repeats exactly, so only results that differ from one another can recur.
    """
    in_a_row = like = distinct = 0
    for at in range(doubts["count"]):
        value, since = doubts["values"][at], learned - doubts["after"][at]
        ratio = (value - mean) / (y - mean)
        in_a_row |= int(since == 0.0 and ratio > 0.0) << at
        if 1.0 / _LIKE < ratio < _LIKE and since >= 0.0:
            like |= 1 << at
            new = since < _WITHIN and value != y
            for other in range(at):
                new &= doubts["values"][other] != value
            distinct += int(new)
    last_two = 3 << doubts["count"] >> 2
    run = last_two if doubts["count"] >= 2 and in_a_row & last_two == last_two else 0
    return run | (like if distinct >= _RECURRING else 0)


@routine
def add_doubt(doubts: Doubts, y: float, kind: int, learned: float) -> None:
    """Remember a result that was set aside, in place of the oldest if need be."""
    drop_doubts(doubts, int(doubts["count"] == DOUBTS))
    at = doubts["count"]
    doubts["values"][at], doubts["kinds"][at], doubts["after"][at] = y, kind, learned
    doubts["count"] += 1


@routine
def drop_doubts(doubts: Doubts, dropped: int) -> None:
    """Forget some doubts, given a bit for each."""
    count, doubts["count"] = doubts["count"], 0
    for at in range(count):
        value, kind, after = doubts["values"][at], doubts["kinds"][at], doubts["after"][at]
        doubts["values"][at], doubts["kinds"][at], doubts["after"][at] = 0.0, 0, 0.0
        if not dropped >> at & 1:
            to = doubts["count"]
            doubts["values"][to], doubts["kinds"][to], doubts["after"][to] = value, kind, after
            doubts["count"] += 1


@routine
def wild_among(values: Floats, kinds: Codes, by: Screening) -> int:
    """Which of a stream's first results are implausible beside the others, as a bit for each.

    Two wild values would hide each other, so the few that lie furthest out are all left out.
    """
    suspects = 0
    for _ in range(_MOST_EARLY):
        mean, furthest = _among(values, suspects)[2].mean, -1
        for at in range(len(values)):
            if not suspects >> at & 1 and (
                furthest < 0 or abs(values[at] - mean) > abs(values[furthest] - mean)
            ):
                furthest = at
        suspects |= 1 << furthest
    for _ in range(_MOST_EARLY):  # Those that prove plausible join the others.
        lowest, highest, moments = _among(values, suspects)
        for at in range(len(values)):
            if not _lies_far_out(values[at], int(kinds[at]), lowest, highest, moments, by):
                suspects &= ~(1 << at)
    return suspects


@routine
def _among(values: Floats, left_out: int) -> tuple[float, float, Moments]:
    lowest, highest, moments = math.inf, -math.inf, Moments(0.0, 0.0, 0.0)
    for at in range(len(values)):
        if not left_out >> at & 1:
            lowest, highest = min(lowest, values[at]), max(highest, values[at])
            moments = pool(moments, Moments(1.0, values[at], 0.0))
    return lowest, highest, moments


@formula
def _is_informative(y: float, kind: int, mean: float) -> bool:
    """A result such as "<9999999" says nothing of how far out it lies."""
    return kind == EXACT or kind == (ABOVE if y > mean else BELOW)


@routine
def _lies_far_out(
    y: float, kind: int, lowest: float, highest: float, moments: Moments, by: Screening
) -> bool:
    """The rule itself. The other scale's mean and sd are those of a log-normal distribution:

    sd / mean = √(e^(σ²) − 1)        ln mean = μ + σ²/2
    """
    weight, mean, squares = moments
    logged = by["power"] == 0.0
    # The range protects streams whose sd says little: coarse rounding, or a short half-life.
    margin = min(2.0 * (highest - lowest), _LOG_MARGIN if logged else math.inf)
    if lowest - margin <= y <= highest + margin or not weight > 0.0:
        return False
    variance = max(squares / weight, by["variance"])
    if variance <= 1e-18 * mean * mean:  # Results that never varied have only their size to go by.
        variance = 1.0 if logged else mean * mean
    if variance == 0.0 or not _is_informative(y, kind, mean):
        return False
    sds = abs(y - mean) / sqrt(variance)
    if logged:
        excess = exp(y - mean - 0.5 * variance) - 1.0
        return sds > _FAR or excess > _ABSURD * sqrt(exp(variance) - 1.0)
    if lowest < 0.0 < highest or not y * mean > 0.0:
        return sds > _FAR
    log_variance = log1p(variance / (mean * mean))
    log_sds = abs(log(y / mean) + 0.5 * log_variance) / sqrt(log_variance)
    return min(sds, log_sds) > _FAR or sds > _ABSURD
