"""Where a change began, how large it is, and the forecast that starts from there."""

import math

import numpy as np

from nextpatient.model.censoring import empty_pools, learn_beside_pools
from nextpatient.model.conjugate import Moments, fade, keep, pool, posterior
from nextpatient.model.elementary import log, sqrt
from nextpatient.model.marks import formula, routine
from nextpatient.model.monitor.history import (
    COUNT,
    LEVEL_SQUARES,
    LEVELS,
    RECENT,
    SPANS,
    first_recent,
    moments_between,
    span_moments,
)
from nextpatient.model.monitor.tables import KIND, LEVELS_PER_SD, MEAN, SD
from nextpatient.model.ranks import quantile
from nextpatient.model.tails import above, normal_tail, student_tail
from nextpatient.model.types import Record
from nextpatient.settings.columns import ALARMS

ESTIMATES = ("shift", "shift_sds", "sd_ratio", "p_exceed_before", "p_exceed_since")
ALARM = np.dtype(
    [("n", "<i8"), ("kind", "<i8"), ("start", "<i8"), *((name, "<f8") for name in ESTIMATES)]
)

_CLEAN_BREAK = 3.0  # In sds: a gap that noise does not leave between two runs of results.
_FAR_OUT = 4.0  # In sds.
_MEAN_UP, _MEAN_DOWN = ALARMS.index("mean_up"), ALARMS.index("mean_down")
_SWOLLEN = 10.0  # An sd this many times that of the quantiles is the work of wild values.


@routine
def estimate(alarm: Record, watch: Record, stream: Record, model: Record, lane: int) -> int:
    """Fill in an alarm that this lane raised, and return the change's place in the history."""
    history = watch["history"]
    taken = int(history["taken"])
    start = _likeliest_start(history, lane)
    centre, sd = _typical(moments_between(history, stream, model, 0, start), watch["ranks"])
    kind = KIND[lane]
    if MEAN[lane] != 0.0:
        start = _after_clean_break(history, start, math.copysign(1.0, MEAN[lane]), sd)
    elif SD[lane] > 1.0:
        start, kind = _from_first_far_out(history, start, kind, centre, sd)
    before = moments_between(history, stream, model, 0, start)
    since = moments_between(history, stream, model, start, taken)
    centre, sd = _typical(before, watch["ranks"])

    alarm["n"] = watch["dropped"] + int(stream["count"])
    alarm["kind"], alarm["start"] = kind, alarm["n"] - (taken - start) + 1
    alarm["shift"] = since[1] - centre
    alarm["shift_sds"] = alarm["shift"] / sd if sd > 0.0 else math.nan
    alarm["sd_ratio"] = _sd(since) / sd if sd > 0.0 else math.nan
    alarm["p_exceed_before"] = _p_exceed(before, model)
    alarm["p_exceed_since"] = _p_exceed(since, model)
    return start


@routine
def rebuild(stream: Record, limits: Record, model: Record, history: Record, start: int) -> None:
    """Make a stream forget all but the results from `start` on."""
    moments, reached = (0.0, 0.0, 0.0), 0
    for span in range(SPANS):
        count, mean, squares = span_moments(history, span)
        if count > 0.0 and reached >= start:
            weight = 0.0
            for _ in range(int(count)):  # Under forgetting, a span's results share one weight.
                moments, weight = fade(moments, model["decay"]), weight * model["decay"] + 1.0
            moments = pool(moments, (weight, mean, squares * (weight / count)))
        reached += int(count)
    empty_pools(limits)
    for index in range(max(start, reached), int(history["taken"])):
        at = index & (RECENT - 1)
        y, kind = history["values"][at], int(history["kinds"][at])
        moments = learn_beside_pools(moments, limits, model, y, kind)
    keep(stream, moments)
    stream["count"] = history["taken"] - start


@formula
def _likeliest_start(history: Record, lane: int) -> int:
    """The start after which the levels speak most for the lane's change, with one result before.

    A Normal score z has the log likelihood ratio z²/2 − (z − mean)²/2sd² − ln sd.
    """
    precision = 1.0 / (SD[lane] * SD[lane])
    per_result = -0.5 * MEAN[lane] * MEAN[lane] * precision - log(SD[lane])
    per_level = MEAN[lane] * precision / LEVELS_PER_SD
    per_square = 0.5 * (1.0 - precision) / (LEVELS_PER_SD * LEVELS_PER_SD)

    start, span, spans = int(history["taken"]), SPANS - 1, history["spans"]
    best, most, ratio = start - 1, -math.inf, 0.0
    while True:
        if start > first_recent(history):
            level = float(history["levels"][(start - 1) & (RECENT - 1)])
            count, levels, squares = 1.0, level, level * level
        else:
            count, levels = spans[span, COUNT], spans[span, LEVELS]
            squares, span = spans[span, LEVEL_SQUARES], span - 1
        start -= int(count)
        if start == 0:
            return best
        ratio += per_result * count + per_level * levels + per_square * squares
        if ratio > most:
            best, most = start, ratio


@formula
def _after_clean_break(history: Record, start: int, side: float, sd: float) -> int:
    """Ranks cannot tell a huge shift from a high result just before it, but the values can."""
    values, last = history["values"], int(history["taken"]) - 1
    nearest = side * values[last & (RECENT - 1)]
    for first in range(last - 1, max(start, first_recent(history)), -1):
        nearest = min(nearest, side * values[first & (RECENT - 1)])
        if nearest - side * values[(first - 1) & (RECENT - 1)] > _CLEAN_BREAK * sd:
            return first
    return start


@formula
def _from_first_far_out(
    history: Record, start: int, kind: int, centre: float, sd: float
) -> tuple[int, int]:
    """A huge shift after a few wide results ranks as a wider spread. The values tell them apart."""
    taken, first, high, low = int(history["taken"]), -1, 0, 0
    for index in range(max(start, first_recent(history)), taken):
        gap = history["values"][index & (RECENT - 1)] - centre
        high, low = high + (gap > _FAR_OUT * sd), low + (gap < -_FAR_OUT * sd)
        first = index if first < 0 and high + low > 0 else first
    if first < 0:
        return start, kind
    if 1 < taken - first == max(high, low):
        kind = _MEAN_UP if high else _MEAN_DOWN
    return first, kind


@formula
def _sd(moments: Moments) -> float:
    return sqrt(moments[2] / (moments[0] - 1.0)) if moments[0] > 1.0 else math.nan


@routine
def _typical(moments: Moments, sketch: Record) -> tuple[float, float]:
    """Mean and sd; or, where wild values have ruined those, their like from the quantiles."""
    sd, reach = _sd(moments), 0.5 * (quantile(sketch, 0.84) - quantile(sketch, 0.16))
    if sd > _SWOLLEN * reach > 0.0:
        return quantile(sketch, 0.5), reach
    return moments[1], sd


@routine
def _p_exceed(moments: Moments, model: Record) -> float:
    """The p_exceed of a stream that has learned only these results."""
    priors = model["prior_n"], model["prior_mean"], model["prior_df"], model["prior_squares"]
    centre, _, variance, df = posterior(moments, *priors)
    t = (model["threshold"] - centre) / sqrt(variance)
    if math.isnan(t):
        return math.nan
    exponent, factor = normal_tail(t) if df == math.inf else student_tail(t, df)
    return above(t, exponent, factor)
