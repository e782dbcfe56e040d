"""A prior for a new study's mean, from the means of earlier studies.

This is the meta-analytic predictive prior of Neuenschwander et al. (2010, Clinical Trials 7, 5):

    ȳᵢ ~ N(θᵢ, seᵢ²)        θᵢ ~ N(θ, τ²)        τ ~ half-Normal(tau_scale)

Given the between-study sd τ everything is Normal, so one quadrature over τ replaces MCMC.
"""

import math

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from nextpatient.errors import InputError
from nextpatient.model.types import Floats

_COMPONENTS = 4
_ROUNDS = 100
_NODES = 200


def prior_from_studies(
    *,
    mean: ArrayLike,
    tau_scale: float,
    n: ArrayLike | None = None,
    sd: ArrayLike | None = None,
    se: ArrayLike | None = None,
    overall_mean: tuple[float, float] | None = None,
) -> list[dict[str, float]]:
    """A `prior_mixture` for the true mean of a new study that resembles some earlier ones.

    Parameters
    ----------
    mean : array_like
        Each earlier study's mean, on the model's scale.
    tau_scale : float
        Scale of the half-Normal prior on the sd between studies' true means. Half the sd of
        results is a cautious choice.
    n, sd : array_like
        Each study's number of patients, and the sd of their results. One sd may serve for all.
    se : array_like
        Each mean's standard error, in place of `n` and `sd`.
    overall_mean : (float, float), optional
        Mean and sd of a Normal prior on the mean over all studies. Without it that prior is flat.

    Returns
    -------
    list of dict
        The `weight`, `mean` and `variance` of four Normal components, heaviest first.

    Examples
    --------
    >>> prior = prior_from_studies(n=[74, 166], mean=[-51, -49], sd=88, tau_scale=44)
    >>> round(sum(each["weight"] * each["mean"] for each in prior), 1)
    -49.8
    """
    means = _numbers("mean", mean, positive=False)
    if (n is None, sd is None) != (se is not None,) * 2:
        raise InputError("give the studies' n and sd, or else their se")
    given = {"se": se} if se is not None else {"sd": sd, "n": n}
    spread, *count = (_numbers(name, each, len(means)) for name, each in given.items())
    errors = spread / np.sqrt(count[0]) if count else spread
    _numbers("tau_scale", tau_scale, 1)
    centre, width = (0.0, math.inf) if overall_mean is None else overall_mean
    if not (math.isfinite(centre) and width > 0):
        raise InputError(f"overall_mean is a mean and a positive sd, not {overall_mean!r}")

    exact = _by_quadrature(means, errors, tau_scale, centre, width)
    components = sorted(zip(*(each.tolist() for each in _reduced(*exact)), strict=True))
    return [{"weight": w, "mean": m, "variance": v} for w, m, v in reversed(components)]


def _by_quadrature(
    means: Floats, errors: Floats, tau_scale: float, centre: float, width: float
) -> tuple[Floats, Floats, Floats]:
    """The weight of each τ, and the mean and variance of the new study's θ given that τ.

        pᵢ = 1/(seᵢ² + τ²)          P = Σ pᵢ          θ̂ = Σ pᵢ·ȳᵢ / P
        new θ | τ ~ N(θ̂, 1/P + τ²)
        p(τ | ȳ) ∝ p(τ)·√(∏ pᵢ / P)·exp(−½ Σ pᵢ·(ȳᵢ − θ̂)²)

    The prior on the overall mean enters as one more study, whose p does not depend on τ.
    """
    # Nodes are even in asinh τ: fine near 0, and reaching any τ that the prior or data allow.
    unit = min(float(errors.min()), tau_scale)
    gap = np.ptp([*means, centre] if width < math.inf else means)
    steps = (np.arange(_NODES) + 0.5) / _NODES * math.asinh((9 * tau_scale + gap) / unit)
    taus = unit * np.sinh(steps)
    precisions = 1 / (errors**2 + taus[:, None] ** 2)
    total = precisions.sum(axis=1) + width**-2
    pooled = (precisions @ means + centre * width**-2) / total
    misfit = np.sum(precisions * (means - pooled[:, None]) ** 2, axis=1)
    misfit += ((centre - pooled) / width) ** 2 + (taus / tau_scale) ** 2
    logs = 0.5 * (np.log(precisions).sum(axis=1) - np.log(total) - misfit) + np.log(np.cosh(steps))
    return special.softmax(logs), pooled, 1 / total + taus**2


def _reduced(weights: Floats, means: Floats, variances: Floats) -> tuple[Floats, Floats, Floats]:
    """The nearest mixture of a few Normals, by EM over a grid. It keeps the mean and variance."""
    centre = weights @ means
    squares = variances + (means - centre) ** 2
    starts = np.interp([0.15, 0.55, 0.87, 0.99], np.cumsum(weights), variances)
    unit = math.sqrt(starts[0])
    reach = math.asinh(9 * math.sqrt(squares[weights > 1e-12].max()) / unit)
    steps = np.linspace(-reach, reach, 2 * _NODES)
    points = unit * np.sinh(steps)
    masses = np.exp(_log_terms(points, weights, means - centre, variances)).sum(axis=0)
    masses *= np.cosh(steps) / (masses @ np.cosh(steps))

    weights, means, variances = np.ones(_COMPONENTS), np.zeros(_COMPONENTS), starts
    for _ in range(_ROUNDS):
        shares = special.softmax(_log_terms(points, weights, means, variances), axis=0) * masses
        weights = shares.sum(axis=1)
        means = shares @ points / weights
        variances = np.sum(shares * (points - means[:, None]) ** 2, axis=1) / weights
    return weights, means + centre, variances


def _log_terms(points: Floats, weights: Floats, means: Floats, variances: Floats) -> Floats:
    """ln of each component's weighted density at each point, less a constant."""
    with np.errstate(divide="ignore"):
        peaks = np.log(weights / np.sqrt(variances))
    terms: Floats = peaks[:, None] - 0.5 * (points - means[:, None]) ** 2 / variances[:, None]
    return terms


def _numbers(name: str, given: object, studies: int = 0, positive: bool = True) -> Floats:
    try:
        values = np.array(given, np.float64, ndmin=1)
        values = np.broadcast_to(values, studies or len(values))
    except (TypeError, ValueError):
        raise InputError(f"{name} must be a number, or one number for each study") from None
    if not (len(values) and np.isfinite(values).all()) or (positive and values.min() <= 0):
        kind = "positive" if positive else "finite"
        raise InputError(f"{name} must hold {kind} numbers, not {values.tolist()}")
    return values
