"""The conjugate Normal model: what a stream keeps, and the forecast that follows from it."""

import math
from typing import Any, NamedTuple, TypedDict

from nextpatient.model.elementary import sqrt
from nextpatient.model.marks import formula


class Moments(NamedTuple):
    """Total weight n, mean ȳ and centred sum of squares S of some results."""

    weight: float
    mean: float
    squares: float


class Sums(TypedDict):
    """`Moments` as a record."""

    weight: float
    mean: float
    squares: float


class Learned(Sums):
    """What a stream keeps: its moments, and how many results they are of."""

    count: float


class Prior(TypedDict):
    """The prior as `posterior` takes it."""

    prior_n: float
    prior_mean: float
    prior_df: float
    prior_squares: float


LARGEST = 1e140
"""The square of a larger value could overflow S, and ruin every later forecast."""


@formula
def moments_of(stream: Sums) -> Moments:
    """The moments in a record."""
    return Moments(stream["weight"], stream["mean"], stream["squares"])


@formula
def keep(stream: Sums, moments: Moments) -> None:
    """Put moments into a record."""
    stream["weight"], stream["mean"], stream["squares"] = moments


@formula
def pool(first: Moments, second: Moments) -> Moments:
    """The moments of two sets of results together. One result is ``Moments(1, y, 0)``.

    Only differences from the mean are squared: raw sums of squares fail at a large offset.
    """
    weight, mean, squares = first
    added_weight, added_mean, added_squares = second
    total = weight + added_weight
    share = added_weight / total
    gap = added_mean - mean
    between = gap * gap * (weight * share)
    return Moments(total, mean + gap * share, squares + (added_squares + between))


@formula
def together(first: Moments, second: Moments) -> Moments:
    """`pool`, where both sets may be empty."""
    return pool(first, second) if second.weight > 0.0 else first


@formula
def fade(moments: Moments, decay: float) -> Moments:
    """The same results, each worth `decay` times as much."""
    return Moments(moments.weight * decay, moments.mean, moments.squares * decay)


@formula
def posterior(
    moments: Moments, prior_n: float, prior_mean: float, prior_df: float, prior_squares: float
) -> tuple[float, float, float, float]:
    """Centre m, squared scales of μ and of the next result, and ν; all NaN with no forecast yet.

        κ = κ₀ + n                  m = (κ₀·prior_mean + n·ȳ) / κ
        ν = prior_df + n            s² = (prior_squares + S + κ₀·n·(ȳ − prior_mean)² / κ) / ν
        μ ~ t_ν(m, s²/κ)            next ~ t_ν(m, s² + s²/κ)

    `prior_df` is ν₀, less 1 where the mean has no prior, and `prior_squares` is ν₀ times the
    guess at the variance. A known variance has infinite `prior_df`, and is `prior_squares`.
    """
    centre, kappa, df, variance, exists = updated(
        moments, prior_n, prior_mean, prior_df, prior_squares
    )
    null = 0.0 if exists else math.nan
    of_mean = variance / kappa + null
    return centre + null, of_mean, variance + of_mean, df + null


@formula
def updated(
    moments: tuple[Any, Any, Any],
    prior_n: Any,
    prior_mean: Any,
    prior_df: float,
    prior_squares: Any,
) -> tuple[Any, Any, Any, Any, Any]:
    """The m, κ, ν and s² of `posterior`, and whether they make a forecast. It takes arrays too."""
    weight, mean, squares = moments
    kappa = prior_n + weight
    centre = prior_n / kappa * prior_mean + weight / kappa * mean
    df = prior_df + weight
    learned = (prior_squares + squares + conflict(moments, prior_n, prior_mean)) / df
    variance = prior_squares if prior_df == math.inf else learned
    return centre, kappa, df, variance, (kappa > 0.0) & (df > 0.0) & (variance > 0.0)


@formula
def conflict(moments: tuple[Any, Any, Any], prior_n: Any, prior_mean: Any) -> Any:
    """κ₀·n·(ȳ − prior_mean)² / κ: what the gap between results and prior adds to the squares."""
    weight, mean, _ = moments
    gap = mean - prior_mean
    return prior_n / (prior_n + weight) * weight * gap * gap


@formula
def centre_and_scale(moments: Moments, prior: Prior) -> tuple[float, float]:
    """Those of the next result, given a record with the prior that `posterior` takes."""
    centre, _, variance, _ = posterior(
        moments, prior["prior_n"], prior["prior_mean"], prior["prior_df"], prior["prior_squares"]
    )
    return centre, sqrt(variance)


@formula
def variance_ratio(df: float) -> float:
    """A Student-t's variance over its squared scale: ν / (ν − 2), and NaN while ν ≤ 2."""
    return 1.0 + 2.0 / (df - 2.0) if df > 2.0 else math.nan
