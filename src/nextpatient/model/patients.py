"""What a patient's earlier results say about their next one.

The model is of y, the log of a result, or the result itself in a stream with negative results.
For a patient whose faded mean is m, in a stream whose mean is μ:

    centre = m + carry·(last − m) + pull·(μ − m) + trend
    next   = centre + scale·e

`carry` and `pull` are regression coefficients that the stream learns from all its patients. The
trend is the patient's recent mean error, where that stands out from their noise. The scale mixes
the patient's mean absolute error with the stream's. No shape is assumed for e: the stream keeps a
table of its past values. Nothing bounds y, so a patient is followed beyond all earlier results.

Values and limits are in reported units. A `side` is 1 for above a limit and −1 for below it.
"""

import math

import numpy as np

from nextpatient.model import ranks
from nextpatient.model.elementary import exp, log, sqrt
from nextpatient.model.marks import formula, routine
from nextpatient.model.types import ABOVE, BELOW, EXACT, Record

PATIENT = np.dtype(
    [
        ("previous", "<f8"),  # The latest result, as reported.
        ("mean", "<f8"),
        ("lead", "<f4"),  # last − m
        ("error", "<f4"),  # The faded mean of the errors, had there been no trend.
        ("absolute_error", "<f4"),
        ("count", "i1"),  # It stops at `_MEAN_MEMORY`.
        ("signed", "i1"),  # The stream's `signed` when these were learned.
        ("doubted", "i1"),  # Whether the latest result was implausible.
    ],
    align=True,
)
"""What is kept for one patient in one stream."""

# A second result is forecast from one result alone, so it has an error and a pull of its own.
_MEAN, _SPREAD, _CARRY, _ERROR, _SECOND_ERROR, _PULL, _SECOND_PULL = _LEARNED = range(7)
POPULATION = np.dtype(
    [
        ("residuals", ranks.RANKS),  # Of e.
        ("first_results", ranks.RANKS),
        ("ratios", "<f8", (len(_LEARNED), 2)),  # The faded numerator and denominator of each.
        ("count", "<i8"),
        ("negatives", "<i8"),
        ("signed", "<i8"),  # Whether y is the result itself.
        ("decimals", "<i8"),  # The most that a result has had.
        ("smallest", "<f8"),  # Of the positive results.
    ]
)
"""What a stream keeps about all its patients."""

# How many of a patient's latest results each of their faded means is worth.
_MEAN_MEMORY, _SCALE_MEMORY, _TREND_MEMORY = 8, 5, 3
_STREAM_WEIGHT = 4.0  # How many of a patient's own errors the stream's mean error is worth.
_MOST_ERROR = 4.0  # In scales. A larger error teaches no more than this.
_POWERS_OF_TEN = np.array([*(float(10**decimals) for decimals in range(10)), math.inf])


@routine
def learn(
    population: Record, patient: Record, value: float, kind: int, implausible: bool, decay: float
) -> int:
    """Learn a result, and return the level of its residual, for the monitor.

    A first result is ranked among first results, which often differ from later ones. A row that
    names no patient is given a fresh record. An implausible result is only ranked, unless the
    patient's last was implausible too.
    """
    ignored = implausible and not patient["doubted"]
    patient["previous"], patient["doubted"] = value, implausible
    if not ignored:
        _note_format(population, value)
    y = _y_of(population, value, kind)
    centre, scale = forecast(population, patient)
    first = math.isnan(centre)
    order = population["first_results"] if first else population["residuals"]
    key = ranks.key_of(value, kind) if first else ranks.key_of((y - centre) / scale, EXACT)
    level = ranks.level_of(ranks.add(order, key, decay, True))
    if ignored:
        return level
    if first:
        patient["count"], patient["signed"], patient["mean"] = 0, population["signed"], y
        patient["error"] = patient["absolute_error"] = 0.0
    else:
        _learn_error(population, patient, (y - centre) / scale, scale, decay)
    _add(population, _MEAN, y, 1.0, decay)
    _add(population, _SPREAD, abs(y - _ratio(population, _MEAN, 0.0, 0.0)), 1.0, decay)
    count = min(int(patient["count"]) + 1, _MEAN_MEMORY)
    patient["mean"] += (y - patient["mean"]) / count
    patient["lead"], patient["count"] = y - patient["mean"], count
    return level


@routine
def forecast(population: Record, patient: Record) -> tuple[float, float]:
    """The centre and scale of a patient's next y; NaN for a patient who has no result."""
    count = int(patient["count"])
    if count == 0 or patient["signed"] != population["signed"]:
        return math.nan, math.nan
    guess = 0.5 * _ratio(population, _SPREAD, 0.0, 0.0)
    which = _SECOND_ERROR if count == 1 else _ERROR
    typical = _ratio(population, which, guess if guess > 1e-100 else 0.01, 1.0)
    own = min(count - 1, _SCALE_MEMORY)
    scale = own * np.float64(patient["absolute_error"]) + _STREAM_WEIGHT * typical
    scale /= own + _STREAM_WEIGHT
    carry, lead, pull, gap = _regression(population, patient)
    return patient["mean"] + carry * lead + pull * gap + _trend(patient, scale), scale


@routine
def chance(population: Record, centre: float, scale: float, side: float, limit: float) -> float:
    """The chance that the next result, as reported, lies strictly beyond a limit.

    The table of residuals is joined by four from a Student-t with 2 df, which supply far tails.
    """
    border = ranks.rounding_border(limit, side, _POWERS_OF_TEN[population["decimals"]])
    if math.isnan(border + centre):
        return math.nan
    y = border if population["signed"] else log(max(border, 0.0))
    e = min(max((y - centre) / scale, -1e100), 1e100)
    weight = ranks.weight_of(population["residuals"])
    below = ranks.weight_below(population["residuals"], ranks.key_of(e, BELOW))
    beyond = weight - below if side > 0.0 else below
    return max(beyond + 2.0 - 2.0 * side * e / sqrt(2.0 + e * e), 0.0) / (weight + 4.0)


@routine
def quantile(population: Record, centre: float, scale: float, share: float) -> float:
    """The value that the next result lies below with this chance."""
    e = (2.0 * share - 1.0) / sqrt(2.0 * share * (1.0 - share))  # Of the Student-t with 2 df.
    weight = ranks.weight_of(population["residuals"])
    # The first residuals were measured in scales that were little more than guesses.
    most = max(abs(e), _MOST_ERROR) * (1.0 + population["count"] / 500.0)
    if weight > 0.0:
        ranked, kind = ranks.order_statistic(population["residuals"], share * (weight + 1.0), False)
        e = ranked if kind == EXACT else max(e, ranked) if kind == ABOVE else min(e, ranked)
    y = centre + scale * min(max(e, -most), most)
    return float(y if population["signed"] else exp(y))


@routine
def pit(population: Record, patient: Record, value: float) -> float:
    """P(a result ≤ this one), before it is learned. A first result is set among first results."""
    centre, scale = forecast(population, patient)
    if not math.isnan(centre):
        return 1.0 - chance(population, centre, scale, 1.0, value)
    order = population["first_results"]
    weight = ranks.weight_of(order)
    at_most = ranks.weight_below(order, ranks.key_of(value, ABOVE))
    return (at_most + 0.5) / (weight + 1.0) if weight > 0.0 else math.nan


@formula
def _y_of(population: Record, value: float, kind: int) -> float:
    """A censored result counts as half a step of rounding beyond its limit.

    On the log scale, a zero counts as half the smallest positive result.
    """
    if kind != EXACT:
        value += (0.5 if kind == ABOVE else -0.5) / _POWERS_OF_TEN[population["decimals"]]
    if population["signed"]:
        return min(max(value, -1e30), 1e30)  # A patient's errors are kept in single precision.
    return log(value if value > 0.0 else 0.5 * (population["smallest"] or 1.0))


@formula
def _note_format(population: Record, value: float) -> None:
    """Learn how results are rounded, and leave the log scale if one in 500 is negative."""
    while population["decimals"] < len(_POWERS_OF_TEN) - 1:
        steps = value * _POWERS_OF_TEN[population["decimals"]]
        if abs(steps - np.rint(steps)) <= 1e-14 * abs(steps):
            break
        population["decimals"] += 1
    if value > 0.0 and not 0.0 < population["smallest"] <= value:
        population["smallest"] = value
    population["count"] += 1
    population["negatives"] += value < 0.0
    if not population["signed"] and 500 * population["negatives"] > population["count"]:
        population["signed"] = 1
        ranks.forget_ranks(population["residuals"])
        for which in range(len(population["ratios"])):
            _add(population, which, 0.0, 0.0, 0.0)


@formula
def _regression(population: Record, patient: Record) -> tuple[float, float, float, float]:
    """`carry` and `pull`, by least squares between 0 and 1, each with what it multiplies."""
    carry = min(max(_ratio(population, _CARRY, 0.5, 10.0), 0.0), 1.0)
    which = _SECOND_PULL if patient["count"] == 1 else _PULL
    pull = min(max(_ratio(population, which, 0.2, 10.0), 0.0), 1.0)
    gap = _ratio(population, _MEAN, 0.0, 0.0) - patient["mean"]
    return carry, np.float64(patient["lead"]), pull, gap


@formula
def _trend(patient: Record, scale: float) -> float:
    """The patient's mean error d, shrunk by d² / (d² + 2·scale²)."""
    error = np.float64(patient["error"])
    return error * (error * error / (error * error + 2.0 * scale * scale))


@formula
def _learn_error(population: Record, patient: Record, e: float, scale: float, decay: float) -> None:
    """Let the stream and the patient learn from a residual."""
    count, e = int(patient["count"]), min(max(e, -_MOST_ERROR), _MOST_ERROR)
    carry, lead, pull, gap = _regression(population, patient)
    lead, gap = lead / scale, gap / scale
    _add(population, _CARRY, (e + carry * lead) * lead, lead * lead, decay)
    _add(
        population, _SECOND_PULL if count == 1 else _PULL, (e + pull * gap) * gap, gap * gap, decay
    )
    _add(population, _SECOND_ERROR if count == 1 else _ERROR, abs(e) * scale, 1.0, decay)
    size, error = np.float64(patient["absolute_error"]), np.float64(patient["error"])
    patient["absolute_error"] = size + (abs(e) * scale - size) / min(count, _SCALE_MEMORY)
    patient["error"] = error + (e * scale + _trend(patient, scale) - error) / _TREND_MEMORY


@formula
def _ratio(population: Record, which: int, prior: float, prior_weight: float) -> float:
    ratios = population["ratios"]
    return float((ratios[which, 0] + prior * prior_weight) / (ratios[which, 1] + prior_weight))


@formula
def _add(population: Record, which: int, above: float, below: float, decay: float) -> None:
    """Fade a ratio's numerator and denominator, and add to them."""
    ratios = population["ratios"]
    ratios[which, 0] = ratios[which, 0] * decay + above
    ratios[which, 1] = ratios[which, 1] * decay + below
