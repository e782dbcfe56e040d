"""The calibrated forecast: the model's, corrected by how results have really fallen.

One number, the trust w, is the posterior probability that results follow the model. It comes from
comparing their whole distribution with the model's, which reveals a poor fit long before the few
results beyond a limit could. Then:

- A chance is a mixture, by w, of the model's chance and the share of results that were beyond.
- A quantile is the model's, held between two order statistics that close in as w falls.
- Results beyond an end of the interval may come in runs, as from one very ill patient. A CUSUM of
  them notices that, and moves that end outwards until they stop.

Everything here is in reported units, except the model's `moments`, and its `centre` and `scale`,
which are NaN while it has no forecast. `settings` has the prior, `upper_limit` and `lower_limit`
(NaN for none), `level`, `decay` and `power`. A `side` is 1 for above a limit and −1 for below it.
"""

import math

import numpy as np

from nextpatient.model import ranks
from nextpatient.model.conjugate import Moments, centre_and_scale
from nextpatient.model.elementary import exp, log, sqrt
from nextpatient.model.marks import formula, routine
from nextpatient.model.scale import to_model, to_reported
from nextpatient.model.tails import log_above, normal_tail
from nextpatient.model.types import ABOVE, BELOW, EXACT, Record

FEW = 8
"""A stream has a table only once it has more results than this."""

COUNTS = np.dtype(
    [
        ("count", "<i8"),
        ("weight", "<f8"),  # The count after fading. The next three are parts of it.
        ("above", "<f8"),
        ("below", "<f8"),
        ("negative", "<f8"),
        ("first", "<i8", (FEW,)),  # The keys of the first results, until there is a table.
    ]
)
"""What every stream keeps."""

LOWER, MEDIAN, UPPER = range(3)
TABLE = np.dtype(
    [
        ("ranks", ranks.RANKS),
        ("due", "<i8"),  # The count at which the trust and the bands are worked out again.
        ("trust", "<f8"),
        ("bands", "<f8", (3, 2)),  # The least and the most that LOWER, MEDIAN and UPPER may be.
        ("tails", "<f8", (2,)),  # The share of results that the lower and upper bands leave out.
        ("level", "<f8"),  # The setting that those were worked out for.
        ("misses", "<f8", (2,)),  # The CUSUM of results in each tail.
    ]
)
"""What a stream keeps as well once it has more than `FEW` results."""

_ROUNDING = 1e-12  # Converting a result's unit must not carry it over a limit.

# These were chosen to minimise log loss on the benchmark's development series.
_ODDS_AGAINST = 2.0
_LIKENESS = 100.0  # How many results the model's shape is still worth where it does not hold.
_PRIOR_COUNT = 0.4

# These were chosen on the benchmark's export, in time order.
_MISSES_BY_CHANCE = 1.5  # A stable stream's CUSUM is above this a few percent of the time.
_CLOSING = 0.1  # The share of its excess that the CUSUM loses at each ordinary result.

_BORDERS = np.array([-2.25, -1.5, -0.75, 0.0, 0.75, 1.5, 2.25])  # Of bins, in the model's scales.
# Rounding hides the last digits, in which maths libraries differ.
_BIN_SHARES = np.diff([0, *(round(math.erfc(-z / math.sqrt(2)) / 2, 6) for z in _BORDERS), 1])


@formula
def count_result(
    counts: Record, settings: Record, value: float, kind: int, moments: Moments
) -> None:
    """Fade the counts and add a result. Past `FEW` results, `rank_result` must follow."""
    rounding = _ROUNDING * abs(value)
    above = 1.0 * (value - rounding > settings["upper_limit"])
    below = 1.0 * (value + rounding < settings["lower_limit"])
    if kind != EXACT:
        centre, scale = centre_and_scale(moments, settings)
        normal = centre, scale, settings["power"]
        above = share_beyond(1.0, settings["upper_limit"], value, kind, normal)
        below = share_beyond(-1.0, settings["lower_limit"], value, kind, normal)
    decay = settings["decay"]
    counts["weight"] = counts["weight"] * decay + 1.0
    counts["above"] = counts["above"] * decay + above
    counts["below"] = counts["below"] * decay + below
    counts["negative"] = counts["negative"] * decay + (value < 0.0)
    if counts["count"] < FEW:
        counts["first"][counts["count"]] = ranks.key_of(value, kind)
    counts["count"] += 1


@formula
def rank_result(
    table: Record, counts: Record, settings: Record, value: float, kind: int, moments: Moments
) -> None:
    """Add to the table the result that was just counted."""
    if table["due"] == 0:
        rank_first_results(table, counts, settings)
    share = ranks.add(table["ranks"], ranks.key_of(value, kind), settings["decay"], True)
    _follow_misses(table, counts, settings, 0, share)
    _follow_misses(table, counts, settings, 1, 1.0 - share)
    if counts["count"] >= table["due"]:
        centre, scale = centre_and_scale(moments, settings)
        refresh(table, counts, settings, centre, scale)


@formula
def _follow_misses(
    table: Record, counts: Record, settings: Record, end: int, beyond: float
) -> None:
    """Add to the lower end's CUSUM, or the upper's, a result with this share of others beyond."""
    usual = share_of(LOWER, settings["level"])
    # No band covers the two most extreme results, however far it has moved.
    missed = beyond < max(table["tails"][end], min(2.0 / counts["weight"], usual))
    misses = max(table["misses"][end] + missed - 2.0 * usual, 0.0)
    if misses > _MISSES_BY_CHANCE and beyond > 2.0 * usual:  # The run may be over.
        misses -= _CLOSING * (misses - _MISSES_BY_CHANCE)
    table["misses"][end] = misses
    if misses > _MISSES_BY_CHANCE or table["tails"][end] < usual:
        _place_end(table, settings, end)


@routine
def _place_end(table: Record, settings: Record, end: int) -> None:
    excess = max(table["misses"][end] - _MISSES_BY_CHANCE, 0.0)
    tail = table["tails"][end] = share_of(LOWER, settings["level"]) * exp(-excess)
    table["bands"][2 * end, 0], table["bands"][2 * end, 1] = band(table, abs(end - tail))


@routine
def refresh(table: Record, counts: Record, settings: Record, centre: float, scale: float) -> None:
    """Work out the trust and the bands again. They stand until chance alone could move them."""
    table["due"] = counts["count"] + int(1.5 * sqrt(counts["weight"]))
    table["level"] = settings["level"]
    table["trust"] = _trust(table["ranks"], centre, scale, settings["power"])
    table["bands"][MEDIAN, 0], table["bands"][MEDIAN, 1] = band(table, 0.5)
    for end in range(2):
        _place_end(table, settings, end)


@formula
def share_of(which: int, level: float) -> float:
    """The share of results below LOWER, MEDIAN or UPPER."""
    return 0.5 + 0.5 * (which - MEDIAN) * level


@formula
def early_trust(counts: Record) -> float:
    """The trust of a stream that has too few results for a table. It starts at 1.

    No evidence on shape is weighed yet, so the doubt that a table would start with comes slowly.
    """
    along = float(counts["count"]) / (FEW + 1.0)
    return 1.0 / (1.0 + along * along * _odds_against(counts["weight"]))


@formula
def chance(
    limit: float, model_chance: float, z: float, beyond: float, weight: float, trust: float
) -> float:
    """The chance of a result beyond a limit, which lies `z` of the model's scales out.

    With k of n results beyond it, and the model's chance p, that is

        w·p + (1 − w)·(k + a) / (n + a + b)

    where a and b are 0.4, but the one for the far side falls like 1/z² beyond 10 scales. The model
    may be right in the middle and wrong at this limit, so the chance is also held within Wilson's
    interval for k of n, of ½ + w standard errors. Every step is monotone in the limit.
    """
    unmodelled = math.isnan(model_chance)
    z = 0.0 if unmodelled else z
    far = _PRIOR_COUNT / (1.0 + 0.01 * z * z)
    counted = (beyond + (far if z > 0.0 else _PRIOR_COUNT)) / (weight + _PRIOR_COUNT + far)
    mixed = counted if unmodelled else trust * model_chance + (1.0 - trust) * counted

    errors = 0.5 + trust
    middle = beyond + 0.5 * errors * errors
    reach = errors * sqrt(beyond * (weight - beyond) / max(weight, 1e-300) + 0.25 * errors * errors)
    inverse = 1.0 / (weight + errors * errors)
    held = min(max(mixed, (middle - reach) * inverse), (middle + reach) * inverse, 1.0)
    return math.nan if math.isnan(limit) | (unmodelled & (weight <= FEW)) else held


@routine
def band(table: Record, share: float) -> tuple[float, float]:
    """The least and the most that the quantile with this share of results below it may be.

    They are the order statistics at (n + 1)·share ± (½ + 3w standard errors of that place).
    Neither pushes a quantile out as far as the most extreme result, which may be a wild value.
    """
    order = table["ranks"]
    weight = ranks.weight_of(order)
    place = share * (weight + 1.0)
    reach = 0.5 + 3.0 * table["trust"] * sqrt(weight * share * (1.0 - share))
    least, most = min(place - reach, weight - 1.0), max(place + reach, 2.0)
    return _bound(order, least, BELOW), _bound(order, most, ABOVE)


@formula
def floor(counts: Record, share: float, df: float) -> float:
    """The least that a quantile may be: 0 if less than its share of results were negative.

    Most measurements cannot be negative, and in those that can this costs one miss, by the first
    negative result. If the model has a prior or other results (`df` ≥ n), it is believed until a
    result below the quantile is overdue.
    """
    overdue = (counts["count"] > FEW) & (counts["count"] * share > 1.0)
    applies = (counts["count"] > df) | overdue
    return 0.0 if applies & (counts["negative"] < share * counts["weight"]) else -math.inf


@formula
def quantile(model_quantile: float, least: float, most: float) -> float:
    """The model's quantile, held within a band. With no model, only a closed band gives one."""
    held = most if (model_quantile > most) | (least == most) else model_quantile
    return least if held < least else held


@routine
def _bound(order: Record, place: float, outwards: int) -> float:
    """An order statistic, or no bound if results there are known only to lie further out."""
    value, kind = ranks.order_statistic(order, place, True)
    end = -math.inf if outwards == BELOW else math.inf
    return (
        end if kind == outwards and value == ranks.order_statistic(order, end, True)[0] else value
    )


@routine
def _trust(order: Record, centre: float, scale: float, power: float) -> float:
    """The posterior probability of the model, from the counts O in bins where it expects E.

    The alternative is a Dirichlet prior worth m results around the model's shares. For d + 1 bins,

        ln(Bayes factor against the model) ≈ Σ O·ln(O/E) · n/(n + m) − (d/2)·ln(1 + n/m)
    """
    if math.isnan(scale):
        return 0.0
    weight, deviance, passed = ranks.weight_of(order), 0.0, 0.0
    for at in range(len(_BIN_SHARES)):
        reached = weight
        if at < len(_BORDERS):
            border = centre + scale * _BORDERS[at]
            border = border if math.isnan(power) else to_reported(border, power)
            reached = ranks.weight_below(order, ranks.key_of(border, BELOW))
        observed, passed = reached - passed, reached
        if observed > 0.0:
            deviance += observed * log(observed / (weight * _BIN_SHARES[at]))
    evidence = deviance * weight / (weight + _LIKENESS)
    evidence -= 0.5 * len(_BORDERS) * log(1.0 + weight / _LIKENESS)
    return 1.0 / (1.0 + _odds_against(weight) * exp(evidence))


@formula
def _odds_against(weight: float) -> float:
    """The prior odds against the model. They start at 0, since few results say nothing of shape."""
    return _ODDS_AGAINST * weight / (weight + FEW)


@routine
def share_beyond(
    side: float, limit: float, value: float, kind: int, normal: tuple[float, float, float]
) -> float:
    """How much of a result lies beyond a limit. Where censoring hides that, the model says."""
    direction = 1.0 * (kind == ABOVE) - 1.0 * (kind == BELOW)
    limit = value if abs(limit - value) <= _ROUNDING * abs(value) else limit
    if not direction * (limit - value) > 0.0:
        return 1.0 * (side * (value - limit) > 0.0 or (value == limit and direction == side))
    centre, scale, power = normal
    near = direction * (to_model(value, power) - centre) / scale
    far = direction * (to_model(limit, power) - centre) / scale
    past = exp(log_above(far, *normal_tail(far)) - log_above(near, *normal_tail(near)))
    past = 0.5 if math.isnan(past) else past
    return past if direction == side else 1.0 - past


@routine
def rank_first_results(table: Record, counts: Record, settings: Record) -> None:
    """Begin a table with the results that the counts hold."""
    for at in range(min(int(counts["count"]), FEW)):
        ranks.add(table["ranks"], int(counts["first"][at]), settings["decay"], True)
