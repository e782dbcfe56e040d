"""What the monitor remembers of a stream's results, to say where a change began and its size.

The latest results are kept as they came. Older ones are summed into spans, which grow with age.
A result's index is how many came before it. A border is an index at which the history can be cut:
that of any recent result, or of the first in a span.
"""

import math
from typing import Annotated, NamedTuple, TypedDict

from nextpatient.model.censoring import beyond
from nextpatient.model.conjugate import Moments, together
from nextpatient.model.elementary import real, sqrt, wide
from nextpatient.model.marks import formula, routine
from nextpatient.model.monitor.lanes import LEVELS_PER_SD
from nextpatient.model.types import ABOVE, EXACT, Codes, Floats, Integers

RECENT = 32
SPANS = 10
_BATCH = RECENT // 2
_HORIZON = 1024  # About the age beyond which a change could not have gone unnoticed.

_COLUMNS = 6
_WEIGHT, _MEAN, _SQUARES, _CENTRES, _SCORES, _SCORE_SQUARES = range(_COLUMNS)


class History(TypedDict):
    count: int  # Of all the stream's results.
    recent: int  # How many of the latest are in no span. Result i is at i % RECENT.
    values: Annotated[Floats, "<f8", RECENT]  # On the model's scale.
    times: Annotated[Integers, "<i8", RECENT]
    centres: Annotated[Floats, "<f8", RECENT]
    shifts: Annotated[Floats, "<f8", RECENT]
    weights: Annotated[Floats, "<f4", RECENT]
    kinds: Annotated[Codes, "i1", RECENT]
    implausible: Annotated[Codes, "i1", RECENT]
    levels: Annotated[Codes, "i1", RECENT]
    gaps: Annotated[Codes, "i1", RECENT]
    span_counts: Annotated[
        Integers, "<i8", SPANS
    ]  # Newest first. Those not in use are last, and 0.
    span_times: Annotated[Integers, "<i8", SPANS]  # Of the first result in each.
    span_sums: Annotated[Floats, "<f8", (SPANS, _COLUMNS)]


class Result(NamedTuple):
    """A result as the monitor takes it."""

    y: float  # On the model's scale.
    kind: int
    time: int
    implausible: bool  # Whether the Normal model set it aside.


class Reading(NamedTuple):
    """What the monitor makes of a result."""

    level: int  # Of the score that the lanes weigh.
    centre: float  # Of its group, or 0 if there are no groups.
    shift: float  # How far results have moved since the stream began, if this one is typical.
    weight: float  # How many independent results that is worth.
    gap: int  # How many results ago its patient had one, which the shift is measured from; or 0.


@formula
def remember(history: History, result: Result, reading: Reading, usual: Moments) -> None:
    """Add a result. Here and below, censored results are imputed from the `usual` moments."""
    if history["recent"] == RECENT:
        _add_span(history, usual)
    at = history["count"] & (RECENT - 1)
    history["values"][at], history["kinds"][at] = result.y, result.kind
    history["times"][at], history["implausible"][at] = result.time, result.implausible
    history["levels"][at], history["centres"][at] = reading.level, reading.centre
    history["shifts"][at], history["weights"][at] = reading.shift, reading.weight
    history["gaps"][at] = reading.gap if reading.gap < RECENT else 0
    history["count"] += 1
    history["recent"] += 1


@formula
def first_recent(history: History) -> int:
    """The index of the first result that is in no span."""
    return int(history["count"] - history["recent"])


@formula
def recent_result(history: History, index: int) -> tuple[float, int]:
    """A recent result's value and kind."""
    at = index & (RECENT - 1)
    return history["values"][at], wide(history["kinds"][at])


@formula
def shift_at(history: History, index: int) -> tuple[float, float]:
    """The `shift` and `weight` of a recent result's reading."""
    at = index & (RECENT - 1)
    return history["shifts"][at], real(history["weights"][at])


@formula
def measured_from(history: History, index: int) -> int:
    """The index of the result that a recent one's shift was measured from, or −1 for none."""
    gap = int(history["gaps"][index & (RECENT - 1)])
    return index - gap if gap else -1


@formula
def set_aside(history: History, index: int) -> None:
    """Note that a recent result has proved to be implausible."""
    history["implausible"][index & (RECENT - 1)] = 1


@formula
def _was_set_aside(history: History, index: int) -> bool:
    return bool(history["implausible"][index & (RECENT - 1)])


@routine
def forget_before(history: History, border: int) -> None:
    """Drop the results before a border."""
    first = first_recent(history)
    for span in range(SPANS):
        first -= int(history["span_counts"][span])
        if first < border:
            history["span_counts"][span] = 0
    history["recent"] = min(history["recent"], history["count"] - border)


@routine
def time_at(history: History, border: int) -> int:
    """The time of the result at a border."""
    first, time = first_recent(history), history["times"][border & (RECENT - 1)]
    for span in range(SPANS):
        if first > border and history["span_counts"][span]:
            first, time = first - int(history["span_counts"][span]), history["span_times"][span]
    return int(time)


@formula
def piece(history: History, age: int) -> tuple[float, float, float]:
    """The count, Σz and Σz² from one border to the next.

    The newest result has `age` 0, and spans follow. Beyond the oldest span, the count is 0.
    """
    span = age - int(history["recent"])
    if span < 0:
        level = history["levels"][(history["count"] - 1 - age) & (RECENT - 1)]
        score = real(level) / LEVELS_PER_SD
        return 1.0, score, score * score
    if span >= SPANS or history["span_counts"][span] == 0:
        return 0.0, 0.0, 0.0
    sums = history["span_sums"]
    return real(history["span_counts"][span]), sums[span, _SCORES], sums[span, _SCORE_SQUARES]


@routine
def border_from(history: History, index: int) -> int:
    """The first border at or after an index."""
    border = max(first_recent(history), index)
    for span in range(SPANS):
        if border - history["span_counts"][span] < index:
            break
        border -= int(history["span_counts"][span])
    return border


@routine
def summary(history: History, start: int, stop: int, usual: Moments) -> tuple[Moments, float]:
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
def _span_moments(history: History, span: int) -> Moments:
    sums = history["span_sums"]
    return Moments(sums[span, _WEIGHT], sums[span, _MEAN], sums[span, _SQUARES])


@routine
def _recent_summary(
    history: History, start: int, stop: int, usual: Moments
) -> tuple[Moments, float]:
    """Sums are taken about the first result that counts, so a large offset costs no digits."""
    weight, origin, total, squares, centres = 0.0, 0.0, 0.0, 0.0, 0.0
    for index in range(start, stop):
        at = index & (RECENT - 1)
        if _was_set_aside(history, index) and _is_stray(history, index, usual.mean):
            continue
        y, variance = real(history["values"][at]), 0.0
        if history["kinds"][at] != EXACT and usual.squares > 0.0:
            side = 1.0 if history["kinds"][at] == ABOVE else -1.0
            y, variance = beyond(y, side, usual.mean, sqrt(usual.squares / usual.weight))
        origin = origin if weight else y
        weight, centres = weight + 1.0, centres + real(history["centres"][at])
        total, squares = total + (y - origin), squares + ((y - origin) * (y - origin) + variance)
    gap = total / max(weight, 1.0)
    return Moments(weight, origin + gap, max(squares - total * gap, 0.0)), centres


@routine
def _is_stray(history: History, index: int, mean: float) -> bool:
    """An implausible result counts if it begins a huge shift: a plausible one follows, near it."""
    y = history["values"][index & (RECENT - 1)]
    for later in range(index + 1, int(history["count"])):
        if not _was_set_aside(history, later):
            following = history["values"][later & (RECENT - 1)]
            return bool(abs(following - y) >= abs(following - mean))
    return True


@routine
def _add_span(history: History, usual: Moments) -> None:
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
def _free_span(history: History) -> int:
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
