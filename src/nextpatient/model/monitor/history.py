"""What the monitor remembers of the results since its last alarm, to say where a change began.

The latest results are kept as they came. Older ones are summed into spans, which grow with age,
and the oldest span holds all the rest.
"""

import math

import numpy as np

from nextpatient.model.censoring import beyond
from nextpatient.model.conjugate import Moments, moments_of, pool, posterior
from nextpatient.model.elementary import sqrt
from nextpatient.model.marks import formula, routine
from nextpatient.model.types import ABOVE, EXACT, Record

RECENT = 32
SPANS = 10
_BATCH = RECENT // 2
_HORIZON = 1024.0  # About the age beyond which a change could not have gone unnoticed.

COUNT, MEAN, SQUARES, LEVELS, LEVEL_SQUARES = range(5)

HISTORY = np.dtype(
    [
        ("taken", "<i8"),
        ("values", "<f8", (RECENT,)),  # Result i is at i % RECENT.
        ("levels", "i1", (RECENT,)),
        ("kinds", "i1", (RECENT,)),
        ("spans", "<f8", (SPANS, 5)),  # Oldest first. Unused ones, which come first, are zeros.
    ]
)


@formula
def remember(
    history: Record, stream: Record, model: Record, y: float, kind: int, level: int
) -> None:
    """Add a result and its level."""
    taken = int(history["taken"])
    if taken & (_BATCH - 1) == 0 and taken >= RECENT:
        _add_span(history, stream, model, taken - RECENT)
    at = taken & (RECENT - 1)
    history["values"][at], history["levels"][at], history["kinds"][at] = y, level, kind
    history["taken"] = taken + 1


@formula
def forget_history(history: Record) -> None:
    """Start again."""
    history["taken"] = 0
    for span in range(SPANS):
        for field in range(5):
            history["spans"][span, field] = 0.0


@formula
def first_recent(history: Record) -> int:
    """The first result that is in no span."""
    return max(0, (int(history["taken"]) - _BATCH - 1) // _BATCH * _BATCH)


@formula
def span_moments(history: Record, span: int) -> Moments:
    """The moments of one span."""
    spans = history["spans"]
    return spans[span, COUNT], spans[span, MEAN], spans[span, SQUARES]


@routine
def moments_between(
    history: Record, stream: Record, model: Record, start: int, stop: int
) -> Moments:
    """The moments of results `start` to `stop`, of which neither may cut a span."""
    moments, reached = (0.0, 0.0, 0.0), 0
    for span in range(SPANS):
        count = int(history["spans"][span, COUNT])
        if count > 0 and start <= reached < stop:
            moments = pool(moments, span_moments(history, span))
        reached += count
    start = max(start, reached)
    if start < stop:
        moments = pool(moments, _recent_moments(history, stream, model, start, stop - start))
    return moments


@formula
def _recent_moments(
    history: Record, stream: Record, model: Record, start: int, count: int
) -> Moments:
    """Sums are taken about the first of the results, so a large offset costs no digits."""
    origin = history["values"][start & (RECENT - 1)]
    total, squares = 0.0, 0.0
    for index in range(count):
        at = (start + index) & (RECENT - 1)
        y = history["values"][at]
        if history["kinds"][at] != EXACT:
            y, variance = _imputed(stream, model, y, int(history["kinds"][at]))
            squares += variance
        total += y - origin
        squares += (y - origin) * (y - origin)
    gap = total / count
    return float(count), origin + gap, max(squares - total * gap, 0.0)


@routine
def _imputed(stream: Record, model: Record, limit: float, kind: int) -> tuple[float, float]:
    """A censored result's mean and variance under the forecast; with none, it is its limit."""
    priors = model["prior_n"], model["prior_mean"], model["prior_df"], model["prior_squares"]
    centre, _, variance, _ = posterior(moments_of(stream), *priors)
    if math.isnan(centre):
        return limit, 0.0
    return beyond(limit, 1.0 if kind == ABOVE else -1.0, centre, sqrt(variance))


@routine
def _add_span(history: Record, stream: Record, model: Record, start: int) -> None:
    spans = history["spans"]
    older = _least_border(spans)
    if spans[older + 1, COUNT] > 0.0:
        joined = pool(span_moments(history, older), span_moments(history, older + 1))
        spans[older, COUNT], spans[older, MEAN], spans[older, SQUARES] = joined
        spans[older, LEVELS] += spans[older + 1, LEVELS]
        spans[older, LEVEL_SQUARES] += spans[older + 1, LEVEL_SQUARES]
    for span in range(older + 1, SPANS - 1):
        for field in range(5):
            spans[span, field] = spans[span + 1, field]

    levels, level_squares = 0, 0
    for index in range(_BATCH):
        level = int(history["levels"][(start & _BATCH) + index])
        levels += level
        level_squares += level * level
    newest = _recent_moments(history, stream, model, start & _BATCH, _BATCH)
    spans[SPANS - 1, COUNT], spans[SPANS - 1, MEAN], spans[SPANS - 1, SQUARES] = newest
    spans[SPANS - 1, LEVELS], spans[SPANS - 1, LEVEL_SQUARES] = levels, level_squares


@formula
def _least_border(spans: Record) -> int:
    """The older of the two neighbouring spans that are shortest for their age."""
    if spans[0, COUNT] == 0.0:
        return 0
    older, least, age = 0, math.inf, float(RECENT)
    for span in range(SPANS - 2, -1, -1):
        age += spans[span + 1, COUNT]
        share = min(spans[span, COUNT] + spans[span + 1, COUNT], _HORIZON) / age
        older, least = span if share < least else older, min(share, least)
    return older
