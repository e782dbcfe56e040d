"""The functions of columns.py that differ when a stream's prior is a mixture.

They replace those of the same names only in an updater that has such a stream. `own` is the
record of the row's model. These loops do not vectorise, so other updaters are spared them.
"""

import math

from nextpatient.engine.columns import Switch
from nextpatient.engine.models import Numbers
from nextpatient.engine.program import Recipes
from nextpatient.model.conjugate import Moments
from nextpatient.model.elementary import exp, sqrt
from nextpatient.model.mixture import beyond, interval_end, summary
from nextpatient.model.scale import log_slope, to_reported
from nextpatient.model.types import ABOVE, BELOW, EXACT

RECIPES = Recipes()
column, gives = RECIPES.column, RECIPES.gives


# The forecast after the row.


@gives("centre", "mean_variance", "next_variance", "df")
def _forecast(
    own: Numbers, effective_n: float, mean: float, squares: float
) -> tuple[float, float, float, float]:
    return summary(own["mixture"], Moments(effective_n, mean, squares))


@column
def log_p_exceed(
    own: Numbers, effective_n: float, mean: float, squares: float, learned: Switch
) -> float:
    moments = Moments(effective_n, mean, squares)
    return beyond(own["mixture"], moments, own["threshold"], 1.0, True, learned)[0]


@column
def p_exceed(log_p_exceed: float) -> float:
    return exp(log_p_exceed)


@column
def p_below(
    own: Numbers, effective_n: float, mean: float, squares: float, learned: Switch
) -> float:
    moments = Moments(effective_n, mean, squares)
    return exp(beyond(own["mixture"], moments, own["lower_threshold"], -1.0, True, learned)[0])


@column
def p_mean_exceeds(
    own: Numbers, effective_n: float, mean: float, squares: float, learned: Switch
) -> float:
    moments = Moments(effective_n, mean, squares)
    return exp(beyond(own["mixture"], moments, own["threshold"], 1.0, False, learned)[0])


@column
def median(own: Numbers, effective_n: float, mean: float, squares: float, learned: Switch) -> float:
    middle = interval_end(own["mixture"], Moments(effective_n, mean, squares), 0.0, 1.0, learned)
    return to_reported(middle, own["power"])


@gives("lower", "upper")
def _interval(
    own: Numbers, effective_n: float, mean: float, squares: float, quantile: float, learned: Switch
) -> tuple[float, float]:
    moments = Moments(effective_n, mean, squares)
    low = interval_end(own["mixture"], moments, quantile, -1.0, learned)
    high = interval_end(own["mixture"], moments, quantile, 1.0, learned)
    return to_reported(low, own["power"]), to_reported(high, own["power"])


# The row, against the forecast before it.


@gives("previous_centre", "previous_mean", "previous_scale", "previous_df")
def _previous_forecast(
    own: Numbers, weight_before: float, mean_before: float, squares_before: float
) -> tuple[float, float, float, float]:
    centre, _, variance, df = _forecast(own, weight_before, mean_before, squares_before)
    return centre, centre + own["offset"], sqrt(variance), df


@column
def previous_p_exceed(
    own: Numbers, weight_before: float, mean_before: float, squares_before: float, learned: Switch
) -> float:
    return exp(log_p_exceed(own, weight_before, mean_before, squares_before, learned))


@gives("pit", "outlier", "log_score")
def _scores(
    own: Numbers,
    weight_before: float,
    mean_before: float,
    squares_before: float,
    kind: float,
    y: float,
    value: float,
    learned: Switch,
) -> tuple[float, float, float]:
    moments = Moments(weight_before, mean_before, squares_before)
    below, density = beyond(own["mixture"], moments, y, -1.0, True, learned)
    above, _ = beyond(own["mixture"], moments, y, 1.0, True, learned)
    if math.isnan(below):
        return math.nan, math.nan, math.nan
    outward = above if kind == ABOVE else below if kind == BELOW else min(above, below)
    outlier = 1.0 if exp(outward) < own["outlier_tail"] else 0.0
    if kind == EXACT:
        return exp(below), outlier, density + log_slope(value, own["power"])
    return math.nan, outlier, outward
