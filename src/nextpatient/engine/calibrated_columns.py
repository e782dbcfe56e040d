"""The calibrated and the patient's columns, in the manner of `nextpatient.engine.columns`.

A name that starts with ``since_`` is the number of that name for a model that has learned only
the results since the monitor last found a change. With no change found, the two are the same.
"""

import math

from nextpatient.engine.program import Recipes
from nextpatient.model.calibration import chance, quantile
from nextpatient.model.marks import formula

RECIPES = Recipes()
column, gives = RECIPES.column, RECIPES.gives


@column
def calibrated_p_exceed(
    upper_limit: float,
    threshold: float,
    since_p_exceed: float,
    since_centre: float,
    since_predictive_scale: float,
    above: float,
    counted: float,
    trust: float,
    calibrate: float,
) -> float:
    z = (threshold - since_centre) / since_predictive_scale
    return chance(upper_limit, since_p_exceed, z, above, counted, trust) if calibrate else math.nan


@column
def calibrated_p_below(
    lower_limit: float,
    lower_threshold: float,
    since_p_below: float,
    since_centre: float,
    since_predictive_scale: float,
    below: float,
    counted: float,
    trust: float,
    calibrate: float,
) -> float:
    z = (since_centre - lower_threshold) / since_predictive_scale
    return chance(lower_limit, since_p_below, z, below, counted, trust) if calibrate else math.nan


@column
def calibrated_lower(
    since_lower: float, least_lower: float, most_lower: float, calibrate: float
) -> float:
    return quantile(since_lower, least_lower, most_lower) if calibrate else math.nan


@column
def calibrated_upper(
    since_upper: float, least_upper: float, most_upper: float, calibrate: float
) -> float:
    return quantile(since_upper, least_upper, most_upper) if calibrate else math.nan


@column
def calibrated_median(
    since_median: float, least_median: float, most_median: float, calibrate: float
) -> float:
    median = quantile(since_median, least_median, most_median)
    return median if calibrate else math.nan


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
