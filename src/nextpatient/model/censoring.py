"""Learning from results that are known only to lie below or above a limit.

Each counts as its conditional mean and variance beyond the limit, under the current forecast.
Results at one limit wait together in a pool, and are imputed afresh at every step (one step of
EM), so that the poor forecasts of a young stream leave no lasting mark. While a pool is held,
a stream's `Limits` record has the moments of all its other results, and the stream's own moments
are those with the pools imputed.

A pool is a weight, negative for results below the limit, and that limit. Those in use come first.
"""

import math
from typing import Annotated

from nextpatient.model.conjugate import (
    Moments,
    Prior,
    Sums,
    fade,
    keep,
    moments_of,
    pool,
    posterior,
)
from nextpatient.model.elementary import erfcx, exp, sqrt
from nextpatient.model.marks import formula, routine
from nextpatient.model.tails import ROOT_HALF, above, normal_tail
from nextpatient.model.types import BELOW, EXACT, Floats

POOLS = 4

_ROOT_TWO_OVER_PI = math.sqrt(2 / math.pi)
_SETTLING_STEPS = 40  # For a first forecast or a merge, which start far from the answer.
_WEIGHT, _LIMIT = range(2)


class Limits(Sums):
    """A stream's pools, and the moments of all its other results."""

    pools: Annotated[Floats, "<f8", (POOLS, 2)]


class Learning(Prior):
    """The settings that learning needs."""

    decay: float


@formula
def holds_pool(limits: Limits) -> bool:
    """Whether a stream has censored results waiting."""
    return bool(limits["pools"][0, _WEIGHT] != 0.0)


@formula
def empty_pools(limits: Limits) -> None:
    """Forget the censored results that are waiting."""
    while holds_pool(limits):
        _drop(limits["pools"], 0)
    keep(limits, Moments(0.0, 0.0, 0.0))


@routine
def learn_beside_pools(
    moments: Moments, limits: Limits, model: Learning, y: float, kind: int
) -> Moments:
    """Forget, then learn a censored result, or any result of a stream that holds a pool."""
    exact = _fade(moments, limits, model["decay"])
    if kind == EXACT:
        exact = pool(exact, Moments(1.0, y, 0.0))
    else:
        exact = _hold(moments, limits["pools"], model, exact, -1.0 if kind == BELOW else 1.0, y)
    return _settle(moments, limits, model, exact, 1)


@routine
def absorb(
    moments: Moments,
    limits: Limits,
    model: Learning,
    their_moments: Moments,
    their_limits: Limits,
    decay: float,
) -> Moments:
    """Fade a stream by `decay`, then add all that another has learned."""
    exact, theirs = _fade(moments, limits, decay), their_limits["pools"]
    if _exact(their_moments, their_limits).weight > 0.0:
        exact = pool(exact, _exact(their_moments, their_limits))
    for at in range(_in_use(theirs)):
        weight, limit = theirs[at, _WEIGHT], theirs[at, _LIMIT]
        exact = _hold(moments, limits["pools"], model, exact, weight, limit)
    return _settle(moments, limits, model, exact, _SETTLING_STEPS)


@routine
def beyond(limit: float, side: float, centre: float, sd: float) -> tuple[float, float]:
    """Mean and variance of a Normal result given that it lies above (`side` 1) or below (−1)."""
    z = side * (limit - centre) / sd
    if z > 1e3:  # The general form cancels here, and these are its leading terms.
        return limit + side * sd / z, (sd / z) * (sd / z)
    if z > 0.0:  # Density over tail, with the exponential that they share left out.
        hazard = _ROOT_TWO_OVER_PI / erfcx(z * ROOT_HALF)
    else:
        exponent, factor = normal_tail(z)
        hazard = 0.5 * _ROOT_TWO_OVER_PI * exp(exponent) / above(z, exponent, factor)
    return centre + side * sd * hazard, sd * sd * (1.0 - hazard * (hazard - z))


@formula
def _exact(moments: Moments, limits: Limits) -> Moments:
    return moments_of(limits) if holds_pool(limits) else moments


@formula
def _in_use(pools: Floats) -> int:
    count = 0
    while count < POOLS and pools[count, _WEIGHT] != 0.0:
        count += 1
    return count


@routine
def _drop(pools: Floats, at: int) -> None:
    last = _in_use(pools) - 1
    pools[at, _WEIGHT], pools[at, _LIMIT] = pools[last, _WEIGHT], pools[last, _LIMIT]
    pools[last, _WEIGHT], pools[last, _LIMIT] = 0.0, 0.0


@routine
def _fade(moments: Moments, limits: Limits, decay: float) -> Moments:
    """Fade the pools, and return the other results' moments, faded."""
    exact, pools = fade(_exact(moments, limits), decay), limits["pools"]
    for at in range(_in_use(pools) - 1, -1, -1):
        if abs(pools[at, _WEIGHT]) * decay > 1e-16 * exact.weight:
            pools[at, _WEIGHT] *= decay
        else:
            _drop(pools, at)
    return exact


@routine
def _normal_forecast(moments: Moments, model: Learning) -> tuple[float, float]:
    """Centre and sd of the Normal that stands in for the predictive; NaN if there is none.

    A t's own conditional variance may be infinite. Dividing its squared scale by 1 + 2/ν gives
    the maximum-likelihood variance, with which repeated imputation cannot run away.
    """
    centre, _, variance, df = posterior(
        moments, model["prior_n"], model["prior_mean"], model["prior_df"], model["prior_squares"]
    )
    return centre, sqrt(variance / (1.0 + 2.0 / df))


@formula
def _impute(moments: Moments, pools: Floats, at: int, normal: tuple[float, float]) -> Moments:
    weight, side = abs(pools[at, _WEIGHT]), math.copysign(1.0, pools[at, _WEIGHT])
    mean, variance = beyond(pools[at, _LIMIT], side, normal[0], normal[1])
    return pool(moments, Moments(weight, mean, weight * variance))


@routine
def _hold(
    moments: Moments, pools: Floats, model: Learning, exact: Moments, weight: float, limit: float
) -> Moments:
    """Add to a limit's pool. If none is free, the lightest is imputed for good to make room."""
    lightest = 0
    for at in range(POOLS):
        held = pools[at, _WEIGHT]
        if held == 0.0 or (pools[at, _LIMIT] == limit and (held > 0.0) == (weight > 0.0)):
            pools[at, _WEIGHT], pools[at, _LIMIT] = held + weight, limit
            return exact
        lightest = at if abs(held) < abs(pools[lightest, _WEIGHT]) else lightest
    normal = _normal_forecast(moments, model)
    if math.isnan(normal[0]):
        _join_nearest(pools)
    else:
        exact = _impute(exact, pools, lightest, normal)
        _drop(pools, lightest)
    pools[POOLS - 1, _WEIGHT], pools[POOLS - 1, _LIMIT] = weight, limit
    return exact


@formula
def _join_nearest(pools: Floats) -> None:
    """With no forecast to impute from, join two pools at the looser limit: it is true of both."""
    loose, tight, least = 0, 0, math.inf
    for first in range(POOLS):
        for second in range(POOLS):
            side = math.copysign(1.0, pools[first, _WEIGHT])
            gap = side * (pools[second, _LIMIT] - pools[first, _LIMIT])
            if side * pools[second, _WEIGHT] > 0.0 and 0.0 < gap < least:
                loose, tight, least = first, second, gap
    pools[loose, _WEIGHT] += pools[tight, _WEIGHT]
    _drop(pools, tight)


@routine
def _settle(
    moments: Moments, limits: Limits, model: Learning, exact: Moments, steps: int
) -> Moments:
    """Impute the pools. Limits alone give no forecast: they wait until other results do."""
    if not holds_pool(limits):
        keep(limits, Moments(0.0, 0.0, 0.0))
        return exact
    keep(limits, exact)
    normal = _normal_forecast(moments, model)
    if math.isnan(normal[0]):
        normal, steps = _normal_forecast(exact, model), _SETTLING_STEPS
    moments = Moments(0.0, 0.0, 0.0)
    while steps > 0 and not math.isnan(normal[0]):
        moments, steps = exact, steps - 1
        for at in range(_in_use(limits["pools"])):
            moments = _impute(moments, limits["pools"], at, normal)
        if steps > 0:
            normal = _normal_forecast(moments, model)
    return moments
