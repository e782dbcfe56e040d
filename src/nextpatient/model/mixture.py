"""A prior on the mean that is a weighted mixture of conjugate priors.

Each component is updated as in conjugate.py, and they share one prior on the variance. Its weight
is then multiplied by how likely it made the results:

    conflict = κ₀·n/κ · (ȳ − prior mean)²
    known σ²:    w ∝ w₀·√(κ₀/κ)·exp(−conflict/2σ²)
    learned σ²:  w ∝ w₀·√(κ₀/κ)·(prior_squares + S + conflict)^(−ν/2)

So a component that the results contradict drops out. A chance or a density is the weighted sum
of the components' own. `learned` is None if the variance is known, as in tails.py.
"""

import math
from typing import Annotated, TypedDict

import numpy as np

from nextpatient.model.conjugate import Moments, conflict, posterior, variance_ratio
from nextpatient.model.elementary import exp, log, log1p, sqrt
from nextpatient.model.marks import routine
from nextpatient.model.tails import log_density, log_upper_tail
from nextpatient.model.types import Floats
from nextpatient.settings.stream import MOST_COMPONENTS

_Parts = Annotated[Floats, "<f8", MOST_COMPONENTS + 1]


class Mixture(TypedDict):
    """A prior: the first `size` weights, means and κ₀, which share prior_df and prior_squares."""

    size: int
    df: float
    squares: float
    weights: _Parts
    means: _Parts
    ns: _Parts


@routine
def summary(prior: Mixture, moments: Moments) -> tuple[float, float, float, float]:
    """As `posterior`, for the Student-t's that have the mixture's means and variances.

        m = Σ wₖ·mₖ          scale² = Σ wₖ·scaleₖ² + Σ wₖ·(mₖ − m)²·(ν − 2)/ν

    The last term is left out while ν ≤ 2, since there is then no variance to match.
    """
    scaling = _log_total(prior, moments)
    _, centre, _, _, df = _component(prior, moments, scaling, 0)
    total = of_mean = of_next = between = 0.0
    for k in range(prior["size"]):
        log_weight, own_centre, own_of_mean, own_of_next, _ = _component(prior, moments, scaling, k)
        weight, gap = exp(log_weight), own_centre - centre
        if weight != 0.0:
            share = weight / (total + weight)
            centre, between = centre + share * gap, between + share * total * gap * gap
            of_mean, of_next = of_mean + weight * own_of_mean, of_next + weight * own_of_next
            total += weight
    between = between / variance_ratio(df) if df > 2.0 else 0.0
    return centre, (of_mean + between) / total, (of_next + between) / total, df + 0.0 * of_next


@routine
def beyond(
    prior: Mixture, moments: Moments, y: float, side: float, of_result: bool, learned: bool | None
) -> tuple[float, float]:
    """ln of the chance above y (`side` 1) or below it (−1), and ln of the density at y.

    They are the next result's if `of_result`, and otherwise the true mean's.
    """
    scaling, tail, density = _log_total(prior, moments), -math.inf, -math.inf
    for k in range(prior["size"]):
        log_weight, centre, of_mean, of_next, df = _component(prior, moments, scaling, k)
        scale = sqrt(of_next if of_result else of_mean)
        t = side * (y - centre) / scale
        tail = _log_sum(tail, log_weight + log_upper_tail(t, df, learned))
        density = _log_sum(density, log_weight + log_density(t, df, learned) - log(scale))
    return 0.0 if tail > 0.0 else tail, density


@routine
def interval_end(
    prior: Mixture, moments: Moments, t: float, side: float, learned: bool | None
) -> float:
    """The upper (`side` 1) or lower (−1) quantile of the next result that matches the standard t.

    It lies among the components' own. Newton's method on ln P finds it, and the bracket is halved
    whenever a step would leave it or has not shrunk.
    """
    scaling = _log_total(prior, moments)
    low, high, y, unit, df = math.inf, -math.inf, 0.0, math.inf, math.nan
    for k in range(prior["size"]):
        log_weight, centre, _, of_next, df = _component(prior, moments, scaling, k)
        own = centre + side * t * sqrt(of_next)
        low, high, unit = min(low, own), max(high, own), min(unit, sqrt(of_next))
        y += exp(log_weight) * own
    target, last_step = log_upper_tail(t, df, learned), math.inf
    for _ in range(200 if low < high and not math.isnan(y) else 0):
        tail, density = beyond(prior, moments, y, side, True, learned)
        step = side * (tail - target) * exp(tail - density)
        if abs(step) < 1e-7 * unit:  # The error that remains is about the square of this.
            return y + step
        low, high = (y, high) if side * (tail - target) > 0.0 else (low, y)
        if not (low < y + step < high and abs(step) < 0.7 * last_step):
            step = 0.5 * (low + high) - y
        if y + step == y:
            break
        y, last_step = y + step, abs(step)
    return y


@routine
def _component(
    prior: Mixture, moments: Moments, total: float, k: int
) -> tuple[float, float, float, float, float]:
    """ln of a component's weight, given `_log_total`, and then all that `posterior` gives."""
    centre, of_mean, of_next, df = posterior(
        moments, prior["ns"][k], prior["means"][k], prior["df"], prior["squares"]
    )
    return _log_weight(prior, moments, k) - total, centre, of_mean, of_next, df


@routine
def _log_total(prior: Mixture, moments: Moments) -> float:
    total = -math.inf
    for k in range(prior["size"]):
        total = _log_sum(total, _log_weight(prior, moments, k))
    return total


@routine
def _log_weight(prior: Mixture, moments: Moments, k: int) -> float:
    if prior["size"] == 1:  # It may be flat, and then has no likelihood.
        return 0.0
    n, _, squares = moments
    prior_share = prior["ns"][k] / (prior["ns"][k] + n)
    own, shared = conflict(moments, prior["ns"][k], prior["means"][k]), prior["squares"] + squares
    if prior["df"] == math.inf:
        misfit = min(own / prior["squares"], 1e300)
    else:  # The power of `shared` is the same for all. Left in, it would swallow digits.
        misfit = (prior["df"] + n) * (log1p(own / shared) if shared > 0.0 else log(own))
    return log(prior["weights"][k]) + 0.5 * (log(prior_share) - misfit)


def weights_of(heights: Floats, conflicts: Floats, variances: Floats, dfs: Floats) -> Floats:
    """The weights that `_log_weight` leads to, for arrays whose last axis runs over components.

    `heights` are w₀·√(κ₀/κ) up to any common factor, and `variances` are each component's s².
    """
    if heights.shape[-1] == 1:
        return np.ones(1)
    if np.isinf(dfs).all():
        misfits = np.minimum(conflicts / variances, 1e300)
    else:
        misfits = dfs * np.log(variances / variances.min(axis=-1, keepdims=True))
    logs = np.log(heights) - 0.5 * misfits
    weights: Floats = np.exp(logs - logs.max(axis=-1, keepdims=True))
    weights /= weights.sum(axis=-1, keepdims=True)
    return weights


@routine
def _log_sum(first: float, second: float) -> float:
    """ln(e^first + e^second)."""
    larger = second if second > first or math.isnan(second) else first
    return larger if math.isinf(larger) else larger + log1p(exp(-abs(first - second)))
