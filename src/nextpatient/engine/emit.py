"""From the moments that a block holds for each row to its emitted columns.

Every pass is a plain loop over the block's first `rows` rows, which the compiler vectorises.
"""

import math

import numpy as np

from nextpatient.engine.layout import CENSORED, MEMO_SIZE, USED
from nextpatient.model.conjugate import Moments, posterior, variance_ratio
from nextpatient.model.elementary import log, sqrt
from nextpatient.model.marks import formula, routine
from nextpatient.model.scale import log_slope, to_reported
from nextpatient.model.tails import (
    above,
    normal_log_density,
    normal_tail,
    series_quantile,
    solved_quantile,
    student_log_above,
    student_log_density,
    student_tail,
)
from nextpatient.model.types import ABOVE, BELOW, Floats, Record


@formula
def emit_usual(block: Record, rows: int) -> None:
    """Work out the default columns, so far as the block wants them."""
    if block["learned"]:  # Two copies of the loop, of which the second sheds half its divisions.
        _forecast(block, rows, True)
    else:
        _forecast(block, rows, False)
    z, scale, df = block["z"], block["predictive_scale"], block["df"]
    if block["wants_interval"]:
        _interval(block, rows)
    if block["wants_p_exceed"]:
        for i in range(rows):
            z[i] = (block["threshold"][i] - block["centre"][i]) / scale[i]
        upper_tails(z, df, block["p_exceed"], rows, block["learned"])
    if block["wants_p_below"]:
        for i in range(rows):
            z[i] = (block["centre"][i] - block["lower_threshold"][i]) / scale[i]
        upper_tails(z, df, block["p_below"], rows, block["learned"])
    if block["wants_previous"] and block["learned"]:
        _previous_forecast(block, rows, True)
    elif block["wants_previous"]:
        _previous_forecast(block, rows, False)
    if block["wants_pit"]:
        for i in range(rows):
            z[i] = -block["previous_z"][i] if block["status"][i] == USED else math.nan
        upper_tails(z, block["previous_df"], block["pit"], rows, block["learned"])


@routine
def emit_requested(block: Record, rows: int) -> None:
    """After `emit_usual`, work out the columns that are there only on request."""
    z, threshold = block["z"], block["threshold"]
    if block["wants_p_mean_exceeds"]:
        for i in range(rows):
            z[i] = (threshold[i] - block["centre"][i]) / sqrt(block["mean_variance"][i])
        upper_tails(z, block["df"], block["p_mean_exceeds"], rows, block["learned"])
    if block["wants_log_p_exceed"]:
        for i in range(rows):
            t = (threshold[i] - block["centre"][i]) / block["predictive_scale"][i]
            block["log_p_exceed"][i] = student_log_above(t, block["df"][i])
    if block["wants_previous_p_exceed"]:
        for i in range(rows):
            z[i] = (threshold[i] - block["previous_centre"][i]) / block["previous_scale"][i]
        upper_tails(z, block["previous_df"], block["previous_p_exceed"], rows, block["learned"])
    if block["wants_outlier"]:
        _outlier(block, rows)
    if block["wants_log_score"]:
        _log_score(block, rows)
    if block["wants_result"]:
        for i in range(rows):
            status = block["status"][i]
            block["result"][i] = block["value"][i] if status <= CENSORED else math.nan
            block["censoring"][i] = block["kind"][i] - BELOW if status == CENSORED else math.nan


@formula
def _posterior(
    block: Record, i: int, moments: Moments, learned: bool
) -> tuple[float, float, float, float]:
    prior_n, prior_mean = block["prior_n"][i], block["prior_mean"][i]
    prior_df = block["prior_df"][i] if learned else math.inf
    return posterior(moments, prior_n, prior_mean, prior_df, block["prior_squares"][i])


@formula
def _forecast(block: Record, rows: int, learned: bool) -> None:
    for i in range(rows):
        weight, mean, offset = block["effective_n"][i], block["mean"][i], block["offset"][i]
        moments = weight, mean, block["squares"][i]
        centre, of_mean, of_next, df = _posterior(block, i, moments, learned)
        ratio = variance_ratio(df) if learned else 1.0
        block["sample_mean"][i] = mean + offset if weight > 0.0 else math.nan
        block["centre"][i], block["df"][i], block["mean_variance"][i] = centre, df, of_mean
        block["posterior_mean"][i] = block["predictive_mean"][i] = centre + offset
        block["posterior_sd"][i] = sqrt(of_mean * ratio)
        block["predictive_sd"][i] = sqrt(of_next * ratio)
        block["predictive_scale"][i] = sqrt(of_next)


@formula
def _previous_forecast(block: Record, rows: int, learned: bool) -> None:
    for i in range(rows):
        weight, mean = block["previous_weight"][i], block["previous_sample_mean"][i]
        moments = weight, mean, block["previous_squares"][i]
        centre, _, of_next, df = _posterior(block, i, moments, learned)
        scale = sqrt(of_next)
        block["previous_centre"][i], block["previous_mean"][i] = centre, centre + block["offset"][i]
        block["previous_scale"][i], block["previous_df"][i] = scale, df
        z = (block["y"][i] - centre) / scale
        block["previous_z"][i] = z if block["status"][i] <= CENSORED else math.nan


@routine
def upper_tails(z: Floats, df: Floats, tails: Floats, rows: int, learned: bool) -> None:
    """Fill `tails` with the chance of a Student-t, or if not `learned` a Normal, above each z."""
    if learned:
        for i in range(rows):
            exponent, factor = student_tail(z[i], df[i])
            tails[i] = above(z[i], exponent, factor)
    else:
        for i in range(rows):
            exponent, factor = normal_tail(z[i])
            tails[i] = above(z[i], exponent, factor)


@formula
def _interval(block: Record, rows: int) -> None:
    quantile = block["level_z"]
    if block["learned"]:
        quantile, unsolved = block["quantile"], 0
        for i in range(rows):
            quantile[i] = series_quantile(block["level_z"][i], block["df"][i])
            unsolved += math.isnan(quantile[i])
        if unsolved:
            _solve_quantiles(block, rows)
    for i in range(rows):
        reach = quantile[i] * block["predictive_scale"][i]
        block["lower"][i], block["upper"][i] = (
            block["centre"][i] - reach,
            block["centre"][i] + reach,
        )
    if block["transformed"]:
        _to_reported(block["lower"], block["power"], rows)
        _to_reported(block["upper"], block["power"], rows)


@routine
def _solve_quantiles(block: Record, rows: int) -> None:
    """Small degrees of freedom recur, across keys and under forgetting, so they are remembered."""
    for i in range(rows):
        df, z = block["df"][i], block["level_z"][i]
        if math.isnan(block["quantile"][i]) and not math.isnan(df):
            scattered = np.float64(df + z).view(np.int64) * 0x2545F4914F6CDD1D
            at = (scattered >> 50) & (MEMO_SIZE - 1)
            if block["memo_df"][at] != df or block["memo_z"][at] != z:
                block["memo_quantile"][at] = solved_quantile(z, df)
                block["memo_df"][at], block["memo_z"][at] = df, z
            block["quantile"][i] = block["memo_quantile"][at]


@routine
def _to_reported(values: Floats, power: Floats, rows: int) -> None:
    for i in range(rows):
        values[i] = to_reported(values[i], power[i])


@formula
def _outward(block: Record, i: int) -> float:
    """How far out a result lay; for a censored one, how far out on its side its limit lay."""
    z: float = block["previous_z"][i]
    kind = block["kind"][i]
    return z if kind == ABOVE else -z if kind == BELOW else abs(z)


@formula
def _outlier(block: Record, rows: int) -> None:
    outlier = block["outlier"]
    for i in range(rows):
        block["z"][i] = _outward(block, i)
    upper_tails(block["z"], block["previous_df"], outlier, rows, block["learned"])
    for i in range(rows):
        outside = 1.0 if outlier[i] < block["outlier_tail"][i] else 0.0
        outlier[i] = math.nan if math.isnan(outlier[i]) else outside


@formula
def _log_score(block: Record, rows: int) -> None:
    score, df = block["log_score"], block["previous_df"]
    z = block["previous_z"]
    if block["learned"]:
        for i in range(rows):
            score[i] = student_log_density(z[i], df[i]) - log(block["previous_scale"][i])
    else:
        for i in range(rows):
            score[i] = normal_log_density(z[i]) - log(block["previous_scale"][i])
    if block["transformed"]:
        for i in range(rows):
            score[i] += log_slope(block["value"][i], block["power"][i])
    for i in range(rows):
        if block["status"][i] == CENSORED:
            score[i] = student_log_above(_outward(block, i), df[i])
