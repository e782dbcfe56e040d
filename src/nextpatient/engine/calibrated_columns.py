"""The calibrated and the patient's columns, in the manner of `nextpatient.engine.columns`."""

import math

from nextpatient.engine.program import Recipes
from nextpatient.model.calibration import Basis, chance, once_rounded, quantile
from nextpatient.model.marks import formula
from nextpatient.model.rounding import Grid, as_reported

RECIPES = Recipes()
column = RECIPES.column


@column
def rounded_p_exceed(
    upper_limit: float,
    p_exceed: float,
    step: float,
    origin: float,
    predictive_sd: float,
    power: float,
) -> float:
    return once_rounded(Grid(step, origin), 1.0, upper_limit, p_exceed, predictive_sd, power)


@column
def rounded_p_below(
    lower_limit: float,
    p_below: float,
    step: float,
    origin: float,
    predictive_sd: float,
    power: float,
) -> float:
    return once_rounded(Grid(step, origin), -1.0, lower_limit, p_below, predictive_sd, power)


@column
def calibrated_p_exceed(
    upper_limit: float,
    share_above: float,
    rounded_p_exceed: float,
    recent_mean: float,
    recent_sd: float,
    strays: float,
    band: float,
    negative: float,
    calibrate: float,
) -> float:
    basis = Basis(recent_mean, recent_sd, strays, band, negative)
    return chance(basis, 1.0, upper_limit, share_above, rounded_p_exceed) if calibrate else math.nan


@column
def calibrated_p_below(
    lower_limit: float,
    share_below: float,
    rounded_p_below: float,
    recent_mean: float,
    recent_sd: float,
    strays: float,
    band: float,
    negative: float,
    calibrate: float,
) -> float:
    basis = Basis(recent_mean, recent_sd, strays, band, negative)
    return chance(basis, -1.0, lower_limit, share_below, rounded_p_below) if calibrate else math.nan


@column
def calibrated_lower(
    lower: float,
    least_lower: float,
    most_lower: float,
    step: float,
    origin: float,
    calibrate: float,
) -> float:
    rounded = as_reported(Grid(step, origin), lower)
    return quantile(rounded, least_lower, most_lower) if calibrate else math.nan


@column
def calibrated_upper(
    upper: float,
    least_upper: float,
    most_upper: float,
    step: float,
    origin: float,
    calibrate: float,
) -> float:
    rounded = as_reported(Grid(step, origin), upper)
    return quantile(rounded, least_upper, most_upper) if calibrate else math.nan


@column
def calibrated_median(
    median: float,
    least_median: float,
    most_median: float,
    step: float,
    origin: float,
    calibrate: float,
) -> float:
    rounded = as_reported(Grid(step, origin), median)
    return quantile(rounded, least_median, most_median) if calibrate else math.nan


# A patient who has had no result gets the forecast for anyone.


@formula
def _first(own: float, calibrated: float, modelled: float) -> float:
    for_anyone = modelled if math.isnan(calibrated) else calibrated
    return for_anyone if math.isnan(own) else own


@column
def patient_p_exceed(own_p_exceed: float, calibrated_p_exceed: float, p_exceed: float) -> float:
    return _first(own_p_exceed, calibrated_p_exceed, p_exceed)


@column
def patient_p_below(own_p_below: float, calibrated_p_below: float, p_below: float) -> float:
    return _first(own_p_below, calibrated_p_below, p_below)


@column
def patient_lower(own_lower: float, calibrated_lower: float, lower: float) -> float:
    return _first(own_lower, calibrated_lower, lower)


@column
def patient_upper(own_upper: float, calibrated_upper: float, upper: float) -> float:
    return _first(own_upper, calibrated_upper, upper)
