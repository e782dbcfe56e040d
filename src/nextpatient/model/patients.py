"""What a patient's earlier results say about their next one.

The model is of y, the log of a result, or the result itself in a stream where negative results are
common. For a patient whose faded mean is m, in a group whose mean is μ:

    centre = last + back·(m − last) + pull·(μ − m) + trend·(their recent mean error)
    next   = centre + scale·e

The stream learns the three coefficients from all its patients. The scale mixes the patient's mean
absolute error with the stream's. No shape is assumed for e: the stream keeps a table of its past
values. Nothing bounds y, so a patient is followed beyond all earlier results.

If it is known how long after their last result the next one comes, the centre moves further towards
μ and the scale changes, each by as much as the stream has learned for such gaps.

Values and limits are in reported units. A `side` is 1 for above a limit and −1 for below it.
"""

import math
from typing import Annotated, NamedTuple, TypedDict

import numpy as np

from nextpatient.model import ranks
from nextpatient.model.elementary import exp, log, real
from nextpatient.model.marks import copy, erase, formula, routine
from nextpatient.model.ranks import Ranks
from nextpatient.model.rounding import Rounding, border_of, from_table, grid_of, note_rounding
from nextpatient.model.shares import share_beyond, value_at
from nextpatient.model.types import ABOVE, EXACT, NO_TIME, Floats, Single, Small

FEW = 8
"""A stream or a group says nothing of its patients until it has had more results than this."""

# These were chosen on the benchmark's development series. The first three are how many of a
# patient's latest results each of their faded means is worth.
_MEAN_MEMORY, _SCALE_MEMORY, _TREND_MEMORY = 8, 4, 3
_STREAM_WEIGHT = 7.0  # How many of a patient's own errors the stream's mean error is worth.
_MOST_ERROR = 3.75  # In scales. A larger error teaches no more than this.
_PLAIN = 2.0  # A patient's mean error that is plainly a trend, over the stream's mean |error|.
_UNSURE = 1.5  # Widens the forecast after a gap of which the stream has seen few.
_GAPS = np.array([0.25, 1.5, 7, 30, 180]) * 86_400e6  # The borders of bands, from days.
_BANDS = len(_GAPS) + 1
# A new table of e starts with the quantiles of a Student-t with 4 df, whose mean |e| is 1.
_HALF_SEED = (0.079, 0.238, 0.406, 0.589, 0.798, 1.053, 1.393, 1.985)
_SEED = np.array([sign * e for e in _HALF_SEED for sign in (1, -1)])

# A second result is forecast from one result alone, so it has an error and a pull of its own.
_SPREAD, _BACK, _TREND, _ANY_ERROR, _ERROR, _PULL = 0, 1, 2, 3, 4, 6
_GAP_PULL, _GAP_SCALE = 8, 8 + _BANDS


class Patient(TypedDict):
    """What is kept for one patient in one stream."""

    previous: float  # The latest result, as reported.
    mean: float
    time: int  # Of the latest result that was learned; 0 if it is not known.
    lead: Single  # last − m
    error: Single  # The faded mean of the errors, had there been no trend.
    absolute_error: Single
    count: Small  # It stops at `_MEAN_MEMORY`.
    signed: Small  # The stream's `signed` when these were learned.
    doubted: Small  # Whether the latest result was passed over.


class Cohort(TypedDict):
    """What is kept for the patients of one group, or of the whole stream."""

    total: float  # The faded sum of y.
    weight: float
    signed: int
    first_results: Ranks


class Population(TypedDict):
    """What a stream keeps about all its patients."""

    ratios: Annotated[Floats, "<f8", (_GAP_SCALE + _BANDS, 2)]  # Faded numerators and denominators.
    count: int
    negatives: int
    signed: int  # Whether y is the result itself.
    smallest: float  # Of the positive results.
    rounding: Rounding
    errors: Ranks  # Of e.
    timed_errors: Ranks  # The same, where the gap was allowed for.
    everyone: Cohort


class Expected(NamedTuple):
    """The centre and scale of a patient's next y. Both are NaN for someone with no result."""

    centre: float
    scale: float
    timed: bool  # Whether they allow for the gap.


@routine
def learn(
    population: Population,
    cohort: Cohort,
    patient: Patient,
    result: tuple[float, int, int, bool],
    decay: float,
) -> None:
    """Learn a result, given its value, kind and time, and whether it is implausible.

    An implausible result is passed over, unless the patient's last was too. So is a negative one
    while the stream is on the log scale.
    """
    value, kind, time, implausible = result
    passed_over = implausible and not patient["doubted"]
    if not passed_over:
        _note_format(population, value, kind)
    passed_over |= value < 0.0 and not population["signed"]
    patient["previous"], patient["doubted"] = value, implausible or passed_over
    if passed_over:
        return
    y, everyone = _y_of(population, value, kind), population["everyone"]
    mean = mean_of(population, cohort)
    expected = forecast(population, patient, mean)
    first = math.isnan(expected.centre)
    if first:
        patient["count"], patient["signed"], patient["mean"] = 0, population["signed"], y
        patient["error"] = patient["absolute_error"] = 0.0
    else:
        _learn_gap(population, _band_of(patient, time), expected, mean, y, decay)
        _learn_error(population, patient, expected, mean, y, decay)
    _join(population, everyone, y, ranks.key_of(value, kind) if first else 0, decay)
    _add(population, _SPREAD, abs(y - everyone["total"] / everyone["weight"]), 1.0, decay)
    count = min(int(patient["count"]) + 1, _MEAN_MEMORY)
    patient["mean"] += (y - patient["mean"]) / count
    patient["lead"], patient["count"] = y - patient["mean"], count
    patient["time"] = 0 if time == NO_TIME else time


@formula
def join_group(
    population: Population, cohort: Cohort, patient: Patient, kind: int, decay: float
) -> None:
    """Let a group learn the result that `learn` has just taken."""
    if not patient["doubted"]:
        key = ranks.key_of(patient["previous"], kind) if patient["count"] == 1 else 0
        _join(population, cohort, patient["mean"] + real(patient["lead"]), key, decay)


@formula
def mean_of(population: Population, cohort: Cohort) -> float:
    """μ for a group, which is the stream's until the group has results of its own."""
    everyone = population["everyone"]
    overall = everyone["total"] / everyone["weight"]
    if cohort["signed"] != population["signed"]:
        return overall
    return (cohort["total"] + 2.0 * overall) / (cohort["weight"] + 2.0)


@routine
def forecast(population: Population, patient: Patient, mean: float) -> Expected:
    """What to expect of a patient's next result, whenever it comes."""
    count = int(patient["count"])
    if count == 0 or patient["signed"] != population["signed"]:
        return Expected(math.nan, math.nan, False)
    guess = 0.75 * _ratio(population, _SPREAD, 0.0, 0.0)
    anyone = _ratio(population, _ANY_ERROR, guess if guess > 1e-100 else 0.01, 1.0)
    usual, own = _ratio(population, _ERROR + int(count > 1), anyone, 4.0), count - 1
    own = min(own, _SCALE_MEMORY)
    scale = (own * real(patient["absolute_error"]) + _STREAM_WEIGHT * usual) / (
        own + _STREAM_WEIGHT
    )
    back, pull, trend = _coefficients(population, patient)
    centre = patient["mean"] + (1.0 - back) * real(patient["lead"])
    return Expected(
        centre + pull * (mean - patient["mean"]) + trend * real(patient["error"]), scale, False
    )


@formula
def forecast_at(population: Population, patient: Patient, mean: float, time: int) -> Expected:
    """What to expect of a patient's next result, if it comes at this time."""
    centre, scale, _ = forecast(population, patient, mean)
    band = _band_of(patient, time)
    pull, stretch = _after_gap(population, band)
    return Expected(centre + pull * (mean - centre), scale * stretch, band >= 0)


@routine
def chance(
    population: Population, cohort: Cohort, expected: Expected, side: float, limit: float
) -> float:
    """The chance that the next result, as reported, lies strictly beyond a limit.

    For someone with no result, it is that among the cohort's first results, if there are enough.
    """
    if math.isnan(limit):
        return math.nan
    border = border_of(grid_of(population["rounding"]), side, limit)
    if math.isnan(expected.centre):
        table = cohort["first_results"]
        enough = ranks.weight_of(table) > FEW
        return share_beyond(table, side, limit, border) if enough else math.nan
    y = border if population["signed"] else log(max(border, 0.0))
    e = min(max((y - expected.centre) / expected.scale, -1e100), 1e100)
    return share_beyond(_errors_of(population, expected), side, e, e)


@routine
def quantile(
    population: Population, cohort: Cohort, expected: Expected, side: float, tail: float
) -> float:
    """The value that the next result lies beyond with this chance."""
    if math.isnan(expected.centre):
        if ranks.weight_of(cohort["first_results"]) <= FEW:
            return math.nan
        value, is_edge = value_at(cohort["first_results"], side, tail)
        value = from_table(grid_of(population["rounding"]), value, is_edge)
        return value if population["signed"] else max(value, 0.0)
    y = expected.centre + expected.scale * value_at(_errors_of(population, expected), side, tail)[0]
    return y if population["signed"] else exp(y)


@formula
def _errors_of(population: Population, expected: Expected) -> Ranks:
    return population["timed_errors"] if expected.timed else population["errors"]


@formula
def _rank_error(population: Population, table: Ranks, e: float, decay: float) -> float:
    """Add an error to a table, and return as much of it as is to teach anything else."""
    # The first errors are measured in scales that are little more than guesses.
    most = _MOST_ERROR * (0.9 + population["ratios"][_ANY_ERROR, 1] / 150.0)
    ranks.add(table, ranks.key_of(_held(e, most), EXACT), decay)
    return _held(e, _MOST_ERROR)


@formula
def _band_of(patient: Patient, time: int) -> int:
    """The band of the gap since a patient's last result, or −1 if that is not known."""
    band = 0
    for border in _GAPS:
        band += int(abs(real(time) - real(patient["time"])) > border)
    return -1 if time == NO_TIME or patient["time"] == 0 else band


@formula
def _after_gap(population: Population, band: int) -> tuple[float, float]:
    """The further pull, and the factor on the scale. Each band starts from the one before it."""
    pull, stretch = 0.0, 1.0
    for each in range(band + 1):
        pull = _ratio(population, _GAP_PULL + each, pull, 10.0)
        stretch = _ratio(population, _GAP_SCALE + each, stretch * (1.2 if each else 1.0), 3.0)
    doubt = 1.0 / (population["ratios"][_GAP_SCALE + band, 1] + 4.0) if band >= 0 else 0.0
    return min(max(pull, -0.3), 1.0), stretch * (1.0 + _UNSURE * doubt)


@formula
def _coefficients(population: Population, patient: Patient) -> tuple[float, float, float]:
    """`back`, `pull` and `trend`, by least squares between 0 and 1.

    A patient whose errors are plainly all one way is followed, though no other has had a trend.
    """
    back = _ratio(population, _BACK, 0.5, 10.0)
    pull = _ratio(population, _PULL + int(patient["count"] > 1), 0.2, 10.0)
    noise = _PLAIN * _ratio(population, _ANY_ERROR, 0.0, 0.0) / real(patient["error"])
    trend = max(
        _ratio(population, _TREND, 0.0, 20.0), 1.0 - noise * noise if abs(noise) < 1.0 else 0.0
    )
    return min(max(back, 0.0), 1.0), min(max(pull, 0.0), 1.0), min(max(trend, 0.0), 1.0)


@formula
def _learn_gap(
    population: Population, band: int, expected: Expected, mean: float, y: float, decay: float
) -> None:
    if band >= 0:
        pull, stretch = _after_gap(population, band)
        inverse = 1.0 / (expected.scale * stretch)
        towards = (mean - expected.centre) * inverse
        e = (y - expected.centre) * inverse - pull * towards
        e = _rank_error(population, population["timed_errors"], e, decay)
        _regress(population, _GAP_PULL + band, pull, towards, e, decay)
        _add(population, _GAP_SCALE + band, abs(e) * stretch, 1.0, decay)


@formula
def _learn_error(
    population: Population,
    patient: Patient,
    expected: Expected,
    mean: float,
    y: float,
    decay: float,
) -> None:
    """Let the stream and the patient learn from an error."""
    count, scale, inverse = int(patient["count"]), expected.scale, 1.0 / expected.scale
    e = _rank_error(population, population["errors"], (y - expected.centre) * inverse, decay)
    size, error = real(patient["absolute_error"]), real(patient["error"])
    back, pull, trend = _coefficients(population, patient)
    _regress(population, _BACK, back, -real(patient["lead"]) * inverse, e, decay)
    _regress(population, _PULL + int(count > 1), pull, (mean - patient["mean"]) * inverse, e, decay)
    _regress(population, _TREND, trend, error * inverse, e, decay)
    _add(population, _ANY_ERROR, abs(e) * scale, 1.0, decay)
    _add(population, _ERROR + int(count > 1), abs(e) * scale, 1.0, decay)
    patient["absolute_error"] = size + (abs(e) * scale - size) / min(count, _SCALE_MEMORY)
    patient["error"] = error + (e * scale + trend * error - error) / _TREND_MEMORY


@formula
def _join(population: Population, cohort: Cohort, y: float, first: int, decay: float) -> None:
    """Add a result to a cohort. `first` is its key if it is a patient's first, and otherwise 0."""
    if cohort["signed"] != population["signed"]:
        cohort["total"], cohort["weight"], cohort["signed"] = 0.0, 0.0, population["signed"]
    cohort["total"], cohort["weight"] = cohort["total"] * decay + y, cohort["weight"] * decay + 1.0
    if first != 0:
        ranks.add(cohort["first_results"], first, decay)


@formula
def _y_of(population: Population, value: float, kind: int) -> float:
    """A censored result counts as half a step of rounding beyond its limit.

    On the log scale, a zero counts as half the smallest positive result.
    """
    if kind != EXACT:
        value += (0.5 if kind == ABOVE else -0.5) * population["rounding"]["step"]
    if population["signed"]:
        return _held(value, 1e30)  # A patient's errors are kept in single precision.
    return log(value if value > 0.0 else 0.5 * (population["smallest"] or 1.0))


@formula
def _note_format(population: Population, value: float, kind: int) -> None:
    """Learn how results are rounded, and leave the log scale once negative ones are common."""
    if kind == EXACT:
        note_rounding(population["rounding"], value)
    if value > 0.0 and not 0.0 < population["smallest"] <= value:
        population["smallest"] = value
    population["count"] += 1
    population["negatives"] += value < 0.0
    common = population["negatives"] > 2 and 50 * population["negatives"] > population["count"]
    if (common and not population["signed"]) or population["errors"]["unit"] == 0.0:
        population["signed"] |= int(common)
        start_errors(population)


@routine
def start_errors(population: Population) -> None:
    """Forget all that was learned of patients' errors."""
    erase(population["errors"])
    for e in _SEED:
        ranks.add(population["errors"], ranks.key_of(e, EXACT), 1.0)
    copy(population["errors"], population["timed_errors"])
    for which in range(len(population["ratios"])):
        _add(population, which, 0.0, 0.0, 0.0)


@formula
def _held(number: float, most: float) -> float:
    return min(max(number, -most), most)


@formula
def _ratio(population: Population, which: int, prior: float, prior_weight: float) -> float:
    ratios = population["ratios"]
    return real((ratios[which, 0] + prior * prior_weight) / (ratios[which, 1] + prior_weight))


@formula
def _regress(
    population: Population, which: int, coefficient: float, x: float, e: float, decay: float
) -> None:
    """Learn one coefficient, from the error that remains with the others as they are."""
    _add(population, which, (e + coefficient * x) * x, x * x, decay)


@formula
def _add(population: Population, which: int, above: float, below: float, decay: float) -> None:
    """Fade a ratio's numerator and denominator, and add to them."""
    ratios = population["ratios"]
    ratios[which, 0] = ratios[which, 0] * decay + above
    ratios[which, 1] = ratios[which, 1] * decay + below
