"""The calibrated forecast: how results have fallen in the long run, and how they fall now.

A table gives the long-run share of results beyond any limit (`shares`), and so its Normal score.
Recent results say where the next score will lie (`recent`), and that gives the chance. A quantile
takes the same way back, so each is the other's inverse. After a lasting shift the table fades.

While the Normal model is plausible it is the better guide, since it knows the prior and the shape.
So the answer is the model's own for a result as it is rounded, held within a band around that
chance. The band narrows as results gather, and closes as the *trust* in the model falls.

Values and limits are in reported units. A `side` is 1 for above a limit and −1 for below it.
"""

import math
from typing import NamedTuple, TypedDict

import numpy as np

from nextpatient.model import ranks
from nextpatient.model.conjugate import Moments, Prior, centre_and_scale
from nextpatient.model.elementary import exp, log, sqrt
from nextpatient.model.exceedance import past
from nextpatient.model.marks import formula, routine
from nextpatient.model.ranks import Dice, Ranks
from nextpatient.model.reach import TIMES_SHARE, Reach, furthest, limit_for, most_beyond, note_reach
from nextpatient.model.recent import (
    Outlook,
    Recent,
    favours_tail,
    follow,
    outlook_of,
    score_at,
    staleness,
    standardised,
    steadiness,
)
from nextpatient.model.rounding import (
    Grid,
    Rounding,
    border_of,
    from_table,
    grid_of,
    note_rounding,
    tidy,
)
from nextpatient.model.scale import to_model, to_reported
from nextpatient.model.shares import hidden_beyond, share_beyond, value_at
from nextpatient.model.tails import normal_above, normal_score, score_of
from nextpatient.model.types import EXACT

FEW = 8
"""A stream has a table only once it has more results than this. Until then the model answers."""

# These were chosen to minimise log loss on the benchmark's development series.
_ODDS_AGAINST = 2.0
_LIKENESS = 100.0  # How many results the model's shape is still worth where it does not hold.
_BAND = 3.5  # Its half-width in Normal scores, times √n.
_FULL_TRUST = 0.6  # The trust at which the band is as wide as it gets.
_NO_TRUST = 0.01
_SWAYED = 200  # Among fewer results, a new extreme may ruin the model, and is reviewed at once.
_OVERDUE = 40  # Results after which a negative one is overdue, whatever the prior says.

_BORDERS = np.array([-2.25, -1.5, -0.75, 0.0, 0.75, 1.5, 2.25])  # Of bins, in the model's scales.
# Rounding hides the last digits, in which maths libraries differ.
_BIN_SHARES = np.diff([0, *(round(math.erfc(-z / math.sqrt(2)) / 2, 6) for z in _BORDERS), 1])


class Calibration(TypedDict):
    count: int
    due: int  # The count at which the trust is worked out again.
    band: float  # The half-width that the trust allows, in Normal scores.
    dice: Dice
    recent: Recent
    reach: Reach
    rounding: Rounding
    ranks: Ranks


class Calibrating(Prior):
    """The settings that calibration needs."""

    decay: float
    power: float


class Basis(NamedTuple):
    """What the calibrated chance at any limit follows from, besides the long-run share."""

    mean: float  # The `Outlook`.
    sd: float
    strays: float
    band: float  # Infinite while there is no table.
    negative: float  # The most that the chance of a negative result may be.


@formula
def calibrate(calibration: Calibration, value: float, kind: int, decay: float, stray: bool) -> None:
    """Rank a result. Unless it is implausible (a `stray`), its score is a recent one too."""
    decay *= 1.0 - staleness(calibration["recent"])
    low, high = ranks.add(calibration["ranks"], ranks.key_of(value, kind), decay)
    if kind == EXACT:
        note_rounding(calibration["rounding"], value)
    share = low + ranks.draw(calibration["dice"], low) * (high - low)
    if not stray:
        follow(calibration["recent"], score_of(share))
        note_reach(calibration["reach"], value)
    calibration["count"] += 1
    if (low == 0.0 or high == 1.0) and calibration["count"] < _SWAYED:
        calibration["due"] = 0


@routine
def review(calibration: Calibration, moments: Moments, settings: Calibrating) -> None:
    """Work out the trust again. It stands until chance alone could have moved it."""
    weight = ranks.weight_of(calibration["ranks"])
    calibration["due"] = calibration["count"] + int(1.5 * sqrt(weight))
    calibration["band"] = band_for(_trust(calibration, moments, settings), weight)


@formula
def band_for(trust: float, weight: float) -> float:
    """The half-width of the band, in Normal scores, after so many results."""
    return _BAND * min(trust / _FULL_TRUST, 1.0) / sqrt(weight) if trust > _NO_TRUST else 0.0


@formula
def basis_of(calibration: Calibration, count: float, lowest: float, prior_n: float) -> Basis:
    """The basis of a stream's forecast, given how many results it has had and the lowest of them.

    Most measurements cannot be negative, and in those that can, to assume so costs one miss. A
    prior that allows a negative result is believed until one is overdue.
    """
    recent, table = calibration["recent"], calibration["ranks"]
    outlook, band = outlook_of(recent), math.inf
    if calibration["count"] > 0:
        count, lowest = calibration["count"], ranks.value_of(table["edges"][0])
    if calibration["count"] > FEW:
        band = calibration["band"] * steadiness(recent)
    positive = lowest >= 0.0 and count > (_OVERDUE if prior_n > 0.0 else 0)
    return Basis(outlook.mean, outlook.sd, outlook.strays, band, 0.02 / count if positive else 1.0)


@formula
def long_run_share(calibration: Calibration, side: float, limit: float) -> float:
    """The share of results beyond a limit.

    Where censored results hide that, it is the most that the share may be, with a minus sign. If
    they lie on the other side of the limit, it is 1 more than the least.
    """
    table = calibration["ranks"]
    if calibration["count"] <= FEW or math.isnan(limit):
        return 0.5
    end, hidden = hidden_beyond(table, side)
    if side * (limit - past(end, side)) > 0.0:
        return -hidden
    end, hidden = hidden_beyond(table, -side)
    if side * (limit - past(end, -side)) < 0.0:
        return 2.0 - hidden
    border = border_of(grid_of(calibration["rounding"]), side, limit)
    return share_beyond(table, side, limit, border)


@formula
def share_in_reach(calibration: Calibration, side: float, limit: float) -> float:
    """The `long_run_share`, made smaller where recent results would favour it out of reach."""
    share, outlook = long_run_share(calibration, side, limit), outlook_of(calibration["recent"])
    reach, end = calibration["reach"], 1.0 if limit > calibration["reach"]["last"] else -1.0
    if not (0.0 < share < 1.0 and favours_tail(end * outlook.mean, outlook.sd)):
        return share
    limit = border_of(grid_of(calibration["rounding"]), side, limit)
    if not end * (limit - furthest(reach, end)) > 0.0:
        return share
    tail = share if end == side else 1.0 - share
    most = most_beyond(reach, end, ranks.middle_of(calibration["ranks"], end), limit)
    most = min(max(most, TIMES_SHARE * tail), 1.0 - 1e-9)
    tail = min(tail, normal_above(score_at(normal_score(most), end * outlook.mean, outlook.sd)))
    return tail if end == side else 1.0 - tail


@formula
def once_rounded(
    grid: Grid, side: float, limit: float, model_chance: float, sd: float, power: float
) -> float:
    """The model's chance beyond a limit, moved to where results are reported as beyond it."""
    further = side * (to_model(border_of(grid, side, limit), power) - to_model(limit, power)) / sd
    moved = normal_above(normal_score(model_chance) + further)
    return moved if abs(further) > 0.0 else model_chance


@formula
def chance(basis: Basis, side: float, limit: float, share: float, model_chance: float) -> float:
    """The chance of a result beyond a limit, given its `share_in_reach` and the model's chance."""
    at_most, at_least = share < 0.0, share > 1.0
    share = abs(share) - 1.0 * at_least
    z = standardised(normal_score(share), side * basis.mean, basis.sd)
    least = 0.0 if at_most else normal_above(z + basis.band)
    most = 1.0 if at_least else normal_above(z - basis.band)
    held = 0.5 * (least + most) if math.isnan(model_chance) else min(max(model_chance, least), most)
    strays = basis.strays if basis.band < math.inf else 0.0
    held = max(held, 0.0 if at_most else strays * share)
    held = min(held, 1.0 if at_least else 1.0 - strays * (1.0 - share))
    if side > 0.0:
        held = max(held, 1.0 - basis.negative) if limit < 0.0 else held
    else:
        held = min(held, basis.negative) if limit <= 0.0 else held
    unknown = math.isnan(limit) | (math.isnan(model_chance) & (basis.band == math.inf))
    return math.nan if unknown else held


@formula
def bounds(
    calibration: Calibration, basis: Basis, side: float, tail: float, z: float
) -> tuple[float, float]:
    """The least and the most that a value may be which has the chance `tail` beyond it.

    `z` is the Normal score that has that chance above it.
    """
    inner, outer = -side * math.inf, side * math.inf
    if basis.band < math.inf:
        outlook = Outlook(side * basis.mean, basis.sd, basis.strays)
        inner, hidden = _value_at(calibration, outlook, side, tail, z - basis.band)
        outer = inner
        if basis.band > 0.0:
            outer, hidden = _value_at(calibration, outlook, side, tail, z + basis.band)
        outer = side * math.inf if hidden else outer
    least, most = (inner, outer) if side > 0.0 else (outer, inner)
    if (1.0 - tail if side > 0.0 else tail) >= basis.negative:
        return max(least, 0.0), max(most, 0.0)
    return least, most


@formula
def quantile(model_quantile: float, least: float, most: float) -> float:
    """The model's quantile, held within its `bounds`. With no model, a table's bound stands in."""
    held = most if (model_quantile > most) | math.isnan(model_quantile) else model_quantile
    held = least if (held < least) | ((held == math.inf) & (least > 0.0)) else held
    return math.nan if math.isnan(model_quantile) & math.isinf(held) else held


@routine
def _value_at(
    calibration: Calibration, outlook: Outlook, side: float, tail: float, z: float
) -> tuple[float, bool]:
    """The value at a score, and whether censored results hide how much further out it may be."""
    table = calibration["ranks"]
    share = min(normal_above(score_at(z, outlook.mean, outlook.sd)), tail / outlook.strays)
    share = max(share, 1.0 - (1.0 - tail) / outlook.strays, 1e-300)
    end, hidden = hidden_beyond(table, side)
    if share <= hidden:
        return tidy(end, abs(end)), True
    value, is_edge = value_at(table, side, share)
    if favours_tail(outlook.mean, outlook.sd) and share < 0.5:
        most = normal_above(standardised(normal_score(share), outlook.mean, outlook.sd))
        near = limit_for(calibration["reach"], side, ranks.middle_of(table, side), most)
        if side * near < side * value and most / TIMES_SHARE > share:
            value, is_edge = value_at(table, side, most / TIMES_SHARE)
            if side * near > side * value:
                value, is_edge = near, False
    return from_table(grid_of(calibration["rounding"]), value, is_edge), False


@formula
def _trust(calibration: Calibration, moments: Moments, settings: Calibrating) -> float:
    """The posterior probability of the model, from the counts O in bins where it expects E.

    The alternative is a Dirichlet prior worth m results around the model's shares. For d + 1 bins,

        ln(Bayes factor against the model) ≈ Σ O·ln(O/E) · n/(n + m) − (d/2)·ln(1 + n/m)

    The prior odds against the model start at 0, since few results say nothing of shape.
    """
    centre, scale = centre_and_scale(moments, settings)
    if math.isnan(scale):
        return 0.0
    weight, deviance, passed, expected = ranks.weight_of(calibration["ranks"]), 0.0, 0.0, 0.0
    for at in range(len(_BIN_SHARES)):
        reached, expected = 1.0, expected + _BIN_SHARES[at]
        if at < len(_BORDERS):
            border = to_reported(centre + _BORDERS[at] * scale, settings["power"])
            reached = long_run_share(calibration, -1.0, border)
        if 0.0 <= reached <= 1.0:  # Otherwise censoring hides the border, and two bins are one.
            if reached > passed:
                deviance += weight * (reached - passed) * log((reached - passed) / expected)
            passed, expected = max(reached, passed), 0.0
    evidence = deviance * weight / (weight + _LIKENESS)
    evidence -= 0.5 * len(_BORDERS) * log(1.0 + weight / _LIKENESS)
    return 1.0 / (1.0 + _ODDS_AGAINST * weight / (weight + FEW) * exp(evidence))
