"""Where a change began, and how large it is.

Before the scores are seen, a change is as likely to begin at any result. The posterior chance that
it began at result k then sums over the lanes:

    P(k) ∝ Σ size · exp(log likelihood ratio of the scores from k on)

Lanes are weighted by size, since a small change would otherwise win by its many possible starts.
"""

import math
from typing import NamedTuple

from nextpatient.model.elementary import exp, sqrt
from nextpatient.model.marks import formula, routine
from nextpatient.model.monitor.history import History, first_recent, measured_from, piece, shift_at
from nextpatient.model.monitor.lanes import LANES, LOG_SD, MEAN, SD, SIZE

_MIDDLE, _EARLIEST = 0.5, 0.96  # The posterior chance that a change began at or after each start.
_FAR_OUT = 3.0  # In sds.
_CLEAN = 3.5  # The smallest shift whose start the values show, in sds.


class Estimate(NamedTuple):
    """Some results' shift and sd, how many independent ones they are worth, and their count."""

    shift: float
    sd: float
    weight: float
    results: float


@routine
def locate(history: History, after: int) -> tuple[int, int]:
    """The median start of a change, and the earliest that is plausible: borders beyond `after`."""
    total = _walk_back(history, after, math.inf)[2]
    nearest = _walk_back(history, after, _MIDDLE * total)[1]
    return nearest, _walk_back(history, after, _EARLIEST * total)[0]


@routine
def _walk_back(history: History, after: int, enough: float) -> tuple[int, int, float]:
    """Add up posterior weight from the newest result back, until there is enough.

    Returns the border reached, the border nearest to having just enough, and the weight.
    """
    count = total = squares = weight = density = nearest = 0.0
    for age in range(history["count"]):
        more, more_total, more_squares = piece(history, age)
        if age > 0 and not (weight < enough and 0.0 < more < history["count"] - after - count):
            break
        count, total, squares = count + more, total + more_total, squares + more_squares
        later, density = density, _density(count, total, squares)
        added = density + (more - 1.0) * 0.5 * (density + later)  # Starts within a span too.
        if more == 1.0 or weight + 0.5 * added < enough:
            nearest = count
        weight += added
    return int(history["count"] - count), int(history["count"] - nearest), weight


@formula
def _density(count: float, total: float, squares: float) -> float:
    """A lane's log likelihood ratio is Σ [z²/2 − (z − mean)²/2sd² − ln sd]."""
    density = 0.0
    for lane in range(LANES):
        mean, sd = MEAN[lane], SD[lane]
        about_mean = squares - 2.0 * mean * total + count * mean * mean
        density += SIZE[lane] * exp(0.5 * (squares - about_mean / (sd * sd)) - count * LOG_SD[lane])
    return density


@routine
def clean_break(history: History, earliest: int, shift: float, sd: float) -> tuple[int, float]:
    """The first of a run of far-out results that ends the history, and follows only usual ones.

    Ranks cannot tell a huge shift from a high result just before it, but the values can. With no
    such run, this is the index of the next result. The second answer is the size of the run's step.
    """
    count = int(history["count"])
    earliest = max(earliest, first_recent(history))
    a, b = shift_at(history, count - 1)[0], shift_at(history, max(count - 2, earliest))[0]
    last = max(min(a, b), min(max(a, b), shift_at(history, max(count - 3, earliest))[0])) - shift
    far, first = 0.5 * abs(last), count
    while first > earliest and (shift_at(history, first - 1)[0] - shift) * last > far * abs(last):
        first -= 1
    for index in range(earliest, first):
        if abs(shift_at(history, index)[0] - shift) > far:
            return count, last
    return first if abs(last) > _CLEAN * sd else count, last


@routine
def estimate(history: History, start: int, sd: float) -> Estimate:
    """What the recent results since a start say, given the sd before.

    A result counts as no more than a few sds from their median, so one wild value sways neither.
    """
    first, count = max(start, first_recent(history)), int(history["count"])
    start = first
    median, least = 0.0, math.inf
    for index in range(first, count):  # The median is the result that is nearest to all others.
        distance = 0.0
        for other in range(first, count):
            fresh = measured_from(history, other) < start
            distance += fresh * abs(shift_at(history, index)[0] - shift_at(history, other)[0])
        if distance < least * (1.0 - 1e-9):
            median, least = shift_at(history, index)[0], distance
    reach = _FAR_OUT * sd
    for _ in range(64):  # Results may now spread far more widely than they did.
        within = 0
        for index in range(first, count):
            within += int(abs(shift_at(history, index)[0] - median) <= reach)
        if 4 * within >= 3 * (count - first) - 1:
            break
        reach *= 2.0
    total = weight = squares = results = 0.0
    for index in range(first, count):
        shift, worth = shift_at(history, index)
        worth *= measured_from(history, index) < start
        results += worth > 0.0
        gap = min(max(shift - median, -reach), reach)
        total, weight, squares = total + worth * gap, weight + worth, squares + worth * gap * gap
    weight = max(weight, 1e-9)
    variance = max(squares - total * total / weight, 0.0) / max(results - 1.0, 1.0)
    return Estimate(median + total / weight, sqrt(variance), weight, results)
