"""What the monitor remembers of a stream's results, to say where a change began and its size.

The latest results are kept as they came. Older ones are summed into spans, which grow with age.
A result's index is how many came before it. A border is an index at which the history can be cut:
that of any recent result, or of the first in a span.
"""

import math

import numpy as np

from nextpatient.model.censoring import beyond
from nextpatient.model.conjugate import Moments, pool
from nextpatient.model.elementary import sqrt, wide
from nextpatient.model.marks import formula, routine
from nextpatient.model.monitor.scores import Scores
from nextpatient.model.monitor.tables import LEVELS_PER_SD
from nextpatient.model.types import ABOVE, EXACT, Record

RECENT = 32
SPANS = 10
_BATCH = RECENT // 2
_HORIZON = 1024  # About the age beyond which a change could not have gone unnoticed.

_COLUMNS = 6
_WEIGHT, _MEAN, _SQUARES, _CENTRES, _SCORES, _SCORE_SQUARES = range(_COLUMNS)

HISTORY = np.dtype(
    [
        ("count", "<i8"),  # Of all the stream's results.
        ("recent", "<i8"),  # How many of the latest are in no span. Result i is at i % RECENT.
        ("reported", "<f8", (RECENT,)),
        ("values", "<f8", (RECENT,)),  # On the model's scale.
        ("times", "<i8", (RECENT,)),
        ("centres", "<f8", (RECENT,)),  # Of each result's group.
        ("kinds", "i1", (RECENT,)),
        ("implausible", "i1", (RECENT,)),
        ("levels", "i1", (RECENT,)),
        ("span_counts", "<i8", (SPANS,)),  # Newest first. Those not in use come last, and are 0.
        ("span_times", "<i8", (SPANS,)),  # Of the first result in each.
        ("span_sums", "<f8", (SPANS, _COLUMNS)),
    ]
)

Row = tuple[float, float, int, int, bool]
"""A result as reported, its value on the model's scale, its kind and its time, and whether the
Normal model set it aside as implausible."""


@formula
def remember(history: Record, row: Row, centre: float, level: int, usual: Moments) -> None:
    """Add a result. Here and below, censored results are imputed from the `usual` moments."""
    if history["recent"] == RECENT:
        _add_span(history, usual)
    at = history["count"] & (RECENT - 1)
    history["reported"][at], history["values"][at], history["kinds"][at] = row[0], row[1], row[2]
    history["times"][at], history["implausible"][at] = row[3], row[4]
    history["centres"][at], history["levels"][at] = centre, level
    history["count"] += 1
    history["recent"] += 1


@formula
def first_recent(history: Record) -> int:
    """The index of the first result that is in no span."""
    return int(history["count"] - history["recent"])


@formula
def recent_result(history: Record, index: int) -> tuple[float, float, int]:
    """A recent result as it was reported, its value on the model's scale, and its kind."""
    at = index & (RECENT - 1)
    return history["reported"][at], history["values"][at], wide(history["kinds"][at])


@formula
def was_set_aside(history: Record, index: int) -> bool:
    """Whether a recent result was implausible."""
    return bool(history["implausible"][index & (RECENT - 1)])


@formula
def value_at(history: Record, index: int) -> float:
    """A recent result on the model's scale, less the centre of its group."""
    at = index & (RECENT - 1)
    return float(history["values"][at]) - float(history["centres"][at])


@routine
def forget_before(history: Record, border: int) -> None:
    """Drop the results before a border."""
    first = first_recent(history)
    for span in range(SPANS):
        first -= int(history["span_counts"][span])
        if first < border:
            history["span_counts"][span] = 0
    history["recent"] = min(history["recent"], history["count"] - border)


@routine
def time_at(history: Record, border: int) -> int:
    """The time of the result at a border."""
    first, time = first_recent(history), history["times"][border & (RECENT - 1)]
    for span in range(SPANS):
        if first > border and history["span_counts"][span]:
            first, time = first - int(history["span_counts"][span]), history["span_times"][span]
    return int(time)


@formula
def piece(history: Record, age: int) -> Scores:
    """The scores from one border to the next. The newest result has `age` 0, and spans follow.

    Beyond the oldest span, the count is 0.
    """
    span = age - int(history["recent"])
    if span < 0:
        level = history["levels"][(history["count"] - 1 - age) & (RECENT - 1)]
        score = float(level) / LEVELS_PER_SD
        return 1.0, score, score * score
    if span >= SPANS or history["span_counts"][span] == 0:
        return 0.0, 0.0, 0.0
    sums = history["span_sums"]
    return float(history["span_counts"][span]), sums[span, _SCORES], sums[span, _SCORE_SQUARES]


@routine
def border_from(history: Record, index: int) -> int:
    """The first border at or after an index."""
    border = max(first_recent(history), index)
    for span in range(SPANS):
        if border - history["span_counts"][span] < index:
            break
        border -= int(history["span_counts"][span])
    return border


@routine
def summary(history: Record, start: int, stop: int, usual: Moments) -> tuple[Moments, float]:
    """The moments of the results between two borders, and the sum of their groups' centres."""
    first, sums = first_recent(history), history["span_sums"]
    moments, centres = _recent_summary(history, max(start, first), stop, usual)
    for span in range(SPANS):
        first -= int(history["span_counts"][span])
        if history["span_counts"][span] and start <= first < stop:
            moments = together(moments, _span_moments(history, span))
            centres += sums[span, _CENTRES]
    return moments, centres


@formula
def together(first: Moments, second: Moments) -> Moments:
    """`pool`, where both sets may be empty."""
    return pool(first, second) if second[0] > 0.0 else first


@formula
def _span_moments(history: Record, span: int) -> Moments:
    sums = history["span_sums"]
    return sums[span, _WEIGHT], sums[span, _MEAN], sums[span, _SQUARES]


@formula
def _recent_summary(
    history: Record, start: int, stop: int, usual: Moments
) -> tuple[Moments, float]:
    """Sums are taken about the first result that counts, so a large offset costs no digits."""
    weight, origin, total, squares, centres = 0.0, 0.0, 0.0, 0.0, 0.0
    for index in range(start, stop):
        at = index & (RECENT - 1)
        if was_set_aside(history, index) and _is_stray(history, index, usual[1]):
            continue
        y, variance = float(history["values"][at]), 0.0
        if history["kinds"][at] != EXACT and usual[2] > 0.0:
            side = 1.0 if history["kinds"][at] == ABOVE else -1.0
            y, variance = beyond(y, side, usual[1], sqrt(usual[2] / usual[0]))
        origin = origin if weight else y
        weight, centres = weight + 1.0, centres + float(history["centres"][at])
        total, squares = total + (y - origin), squares + ((y - origin) * (y - origin) + variance)
    gap = total / max(weight, 1.0)
    return (weight, origin + gap, max(squares - total * gap, 0.0)), centres


@routine
def _is_stray(history: Record, index: int, mean: float) -> bool:
    """An implausible result counts if it begins a huge shift: a plausible one follows, near it."""
    y = history["values"][index & (RECENT - 1)]
    for later in range(index + 1, int(history["count"])):
        if not was_set_aside(history, later):
            following = history["values"][later & (RECENT - 1)]
            return bool(abs(following - y) >= abs(following - mean))
    return True


@routine
def _add_span(history: Record, usual: Moments) -> None:
    """Sum the older half of the recent results into a new span."""
    counts, times, sums = history["span_counts"], history["span_times"], history["span_sums"]
    for span in range(_free_span(history), 0, -1):
        counts[span], times[span] = counts[span - 1], times[span - 1]
        for column in range(_COLUMNS):
            sums[span, column] = sums[span - 1, column]

    first = first_recent(history)
    moments, sums[0, _CENTRES] = _recent_summary(history, first, first + _BATCH, usual)
    sums[0, _WEIGHT], sums[0, _MEAN], sums[0, _SQUARES] = moments
    total, squares = 0, 0
    for index in range(_BATCH):
        level = int(history["levels"][(first + index) & (RECENT - 1)])
        total, squares = total + level, squares + level * level
    sums[0, _SCORES] = total / LEVELS_PER_SD
    sums[0, _SCORE_SQUARES] = squares / (LEVELS_PER_SD * LEVELS_PER_SD)
    counts[0], times[0] = _BATCH, history["times"][first & (RECENT - 1)]
    history["recent"] -= _BATCH


@formula
def _free_span(history: Record) -> int:
    """A span that is not in use. If all are, join the two that are shortest for their age."""
    counts, sums = history["span_counts"], history["span_sums"]
    if counts[SPANS - 1] == 0:
        return SPANS - 1
    newer, least, age = 0, math.inf, RECENT
    for span in range(SPANS - 1):
        age += int(counts[span])
        share = min(int(counts[span] + counts[span + 1]), _HORIZON) / age
        newer, least = span if share < least else newer, min(share, least)

    older = newer + 1
    counts[older] += counts[newer]
    moments = together(_span_moments(history, older), _span_moments(history, newer))
    sums[older, _WEIGHT], sums[older, _MEAN], sums[older, _SQUARES] = moments
    for column in range(_CENTRES, _COLUMNS):
        sums[older, column] += sums[newer, column]
    return newer
