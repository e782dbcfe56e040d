"""How each emitted column follows from what the stages have noted of a row.

A function here gives the column or the intermediate number of the same name. Its parameters name
what it needs: other functions, fields of the trace, or fields of the stream's model. NaN stands
for null. `nextpatient.engine.program` puts together those that a job needs into loops that the
compiler vectorises, so an ``if`` should only choose between two numbers.

`learned` and `transformed` are None if no stream learns its variance, or has a transform.
"""

import math

import numpy as np

from nextpatient.engine.program import MEMO_SIZE, Recipes
from nextpatient.model.conjugate import Moments, posterior, variance_ratio
from nextpatient.model.elementary import log, sqrt
from nextpatient.model.scale import log_slope, to_reported
from nextpatient.model.tails import (
    log_density,
    log_upper_tail,
    series_quantile,
    solved_quantile,
    upper_tail,
)
from nextpatient.model.types import ABOVE, BELOW, EXACT, Record

RECIPES = Recipes()
column, gives = RECIPES.column, RECIPES.gives

Switch = bool | None


# The forecast after the row.


@gives("centre", "mean_variance", "next_variance", "df")
def _forecast(
    effective_n: float,
    mean: float,
    squares: float,
    prior_n: float,
    prior_mean: float,
    prior_df: float,
    prior_squares: float,
    learned: Switch,
) -> tuple[float, float, float, float]:
    df = math.inf if learned is None else prior_df  # A constant spares half of the divisions.
    return posterior(Moments(effective_n, mean, squares), prior_n, prior_mean, df, prior_squares)


@column
def sample_mean(effective_n: float, mean: float, offset: float) -> float:
    return mean + offset if effective_n > 0.0 else math.nan


@gives("posterior_mean", "predictive_mean")
def _means(centre: float, offset: float) -> tuple[float, float]:
    return centre + offset, centre + offset


@column
def posterior_sd(mean_variance: float, df: float, learned: Switch) -> float:
    return sqrt(mean_variance if learned is None else mean_variance * variance_ratio(df))


@column
def predictive_sd(next_variance: float, df: float, learned: Switch) -> float:
    return sqrt(next_variance if learned is None else next_variance * variance_ratio(df))


@column
def predictive_scale(next_variance: float) -> float:
    return sqrt(next_variance)


@column
def p_exceed(
    threshold: float, centre: float, predictive_scale: float, df: float, learned: Switch
) -> float:
    return upper_tail((threshold - centre) / predictive_scale, df, learned)


@column
def p_below(
    lower_threshold: float, centre: float, predictive_scale: float, df: float, learned: Switch
) -> float:
    return upper_tail((centre - lower_threshold) / predictive_scale, df, learned)


@column
def log_p_exceed(
    threshold: float, centre: float, predictive_scale: float, df: float, learned: Switch
) -> float:
    return log_upper_tail((threshold - centre) / predictive_scale, df, learned)


@column
def p_mean_exceeds(
    threshold: float, centre: float, mean_variance: float, df: float, learned: Switch
) -> float:
    return upper_tail((threshold - centre) / sqrt(mean_variance), df, learned)


@column
def quick_quantile(level_z: float, df: float, learned: Switch) -> float:
    return level_z if learned is None else series_quantile(level_z, df)


@column
def quantile(
    quick_quantile: float, level_z: float, df: float, memo: Record, learned: Switch
) -> float:
    """Small degrees of freedom need Newton's method. They recur, so the answers are remembered."""
    if learned is not None and math.isnan(quick_quantile) and not math.isnan(df):
        scattered = np.float64(df + level_z).view(np.int64) * 0x2545F4914F6CDD1D
        at = (scattered >> 50) & (MEMO_SIZE - 1)
        if memo[at, 0] != df or memo[at, 1] != level_z:
            memo[at, 0], memo[at, 1], memo[at, 2] = df, level_z, solved_quantile(level_z, df)
        return float(memo[at, 2])
    return quick_quantile


@column
def median(centre: float, power: float) -> float:
    return to_reported(centre, power)


@gives("lower", "upper")
def _interval(
    centre: float, quantile: float, predictive_scale: float, power: float, transformed: Switch
) -> tuple[float, float]:
    low, high = centre - quantile * predictive_scale, centre + quantile * predictive_scale
    if transformed is None:
        return low, high
    return to_reported(low, power), to_reported(high, power)


# The row, against the forecast before it.


@gives("previous_centre", "previous_mean", "previous_scale", "previous_df")
def _previous_forecast(
    weight_before: float,
    mean_before: float,
    squares_before: float,
    prior_n: float,
    prior_mean: float,
    prior_df: float,
    prior_squares: float,
    offset: float,
    learned: Switch,
) -> tuple[float, float, float, float]:
    centre, _, variance, df = _forecast(
        weight_before,
        mean_before,
        squares_before,
        prior_n,
        prior_mean,
        prior_df,
        prior_squares,
        learned,
    )
    return centre, centre + offset, sqrt(variance), df


@column
def previous_p_exceed(
    threshold: float,
    previous_centre: float,
    previous_scale: float,
    previous_df: float,
    learned: Switch,
) -> float:
    return p_exceed(threshold, previous_centre, previous_scale, previous_df, learned)


@column
def surprise(y: float, previous_centre: float, previous_scale: float) -> float:
    """How many scales the result, or its limit, lay above the centre; NaN if it was refused."""
    return (y - previous_centre) / previous_scale


@column
def pit(kind: float, surprise: float, previous_df: float, learned: Switch) -> float:
    return upper_tail(-surprise if kind == EXACT else math.nan, previous_df, learned)


@column
def outward(surprise: float, kind: float) -> float:
    """How far out a result lay; for a censored one, how far out on its side its limit lay."""
    return surprise if kind == ABOVE else -surprise if kind == BELOW else abs(surprise)


@column
def outlier(outward: float, previous_df: float, outlier_tail: float, learned: Switch) -> float:
    tail = upper_tail(outward, previous_df, learned)
    return math.nan if math.isnan(tail) else 1.0 if tail < outlier_tail else 0.0


@column
def exact_log_score(
    surprise: float,
    previous_scale: float,
    previous_df: float,
    value: float,
    power: float,
    learned: Switch,
    transformed: Switch,
) -> float:
    score = log_density(surprise, previous_df, learned) - log(previous_scale)
    return score if transformed is None else score + log_slope(value, power)


@column
def log_score(
    kind: float, exact_log_score: float, outward: float, previous_df: float, learned: Switch
) -> float:
    return log_upper_tail(outward, previous_df, learned) if kind != EXACT else exact_log_score


@column
def result(y: float, value: float) -> float:
    return math.nan if math.isnan(y) else value


@column
def censoring(y: float, kind: float) -> float:
    return math.nan if math.isnan(y) or kind == EXACT else kind - BELOW
