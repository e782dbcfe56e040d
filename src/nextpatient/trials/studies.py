"""A prior for a new study's mean, from the means of earlier studies.

This is the meta-analytic predictive prior of Neuenschwander et al. (2010, Clinical Trials 7, 5):

    ȳᵢ ~ N(θᵢ, seᵢ²)        θᵢ ~ N(θ, τ²)        τ ~ half-Normal(tau_scale)

Given the between-study sd τ everything is Normal, so one quadrature over τ replaces MCMC.
"""

import math

import numpy as np
from numpy.typing import ArrayLike
from scipy import optimize, special

from nextpatient.errors import InputError
from nextpatient.model.types import Floats
from nextpatient.settings.stream import MOST_COMPONENTS

_FEWEST_COMPONENTS = 4
_RAREST = 1e-5  # The tails are kept out to this chance.
_CLOSE = 0.04  # An error of the log density that does not matter.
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
        Each mean's standard error, in place of `n`, `sd` or both.
    overall_mean : (float, float), optional
        Mean and sd of a Normal prior on the mean over all studies. Without it that prior is flat.

    Returns
    -------
    list of dict
        The `weight`, `mean` and `variance` of four to eight Normal components, heaviest first.
        Unless only `se` is given, each also has the `n` that a learned variance needs.

    Examples
    --------
    >>> prior = prior_from_studies(n=[74, 166], mean=[-51, -49], sd=88, tau_scale=44)
    >>> round(sum(each["weight"] * each["mean"] for each in prior), 1)
    -49.8
    """
    means = _numbers("mean", mean, positive=False)
    given = {"n": n, "sd": sd, "se": se}
    known = {k: _numbers(k, each, len(means)) for k, each in given.items() if each is not None}
    if len(known) != 2 and known.keys() != {"se"}:
        raise InputError("give the studies' n and sd, or else their se with at most one of those")
    errors = known["se"] if se is not None else known["sd"] / np.sqrt(known["n"])
    _numbers("tau_scale", tau_scale, 1)
    centre, width = (0.0, math.inf) if overall_mean is None else overall_mean
    if not (math.isfinite(centre) and width > 0):
        raise InputError(f"overall_mean is a mean and a positive sd, not {overall_mean!r}")

    exact = _by_quadrature(means, errors, tau_scale, centre, width)
    components = sorted(zip(*(each.tolist() for each in _reduced(*exact)), strict=True))
    parts = [{"weight": w, "mean": m, "variance": v} for w, m, v in reversed(components)]
    if len(known) == 1:
        return parts
    counts = known["n"] if n is not None else (known["sd"] / errors) ** 2
    of_results = float(np.average(counts * errors**2, weights=counts))
    return [part | {"n": of_results / part["variance"]} for part in parts]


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
    """A mixture of a few Normals with the same mean and variance, and nearly the same density.

    The peak decides how many patients the prior is worth, and the tails how soon it gives way.
    Neither has much mass, so it is the log density that is fitted, on a grid that is fine at the
    peak and reaches far out. Components are added until it is close everywhere.
    """
    likely = weights > 1e-3 * _RAREST
    centre = weights @ means
    sd = math.sqrt(weights @ (variances + (means - centre) ** 2))
    weights, means, variances = weights[likely], (means - centre)[likely] / sd, variances[likely]
    variances = variances / sd**2
    peak = np.argmax(weights / variances)
    unit = math.sqrt(variances[peak])
    reach = math.asinh(np.max(np.abs(means - means[peak]) + 6 * np.sqrt(variances)) / unit)
    steps = np.linspace(-reach, reach, _NODES)
    points = means[peak] + unit * np.sinh(steps)
    exact = np.logaddexp.reduce(_log_terms(points, weights, means, variances))
    masses = special.softmax(exact + np.log(np.cosh(steps)))
    inside = np.minimum(np.cumsum(masses), np.cumsum(masses[::-1])[::-1]) > _RAREST
    # A point matters for its share of the mass or of the information, p′²/p.
    information = masses * np.gradient(exact, points) ** 2
    cares = (masses / masses.max() + information / information.max())[inside] ** 0.2
    points, exact = points[inside], exact[inside]

    order = np.argsort(variances)
    for count in range(_FEWEST_COMPONENTS, MOST_COMPONENTS + 1):
        start = _binned(weights[order], means[order], variances[order], count)
        fitted, misfit = _fitted(start, points, exact, cares)
        if misfit < _CLOSE:
            break
    weights, means, variances = fitted
    means = means - weights @ means
    sd /= math.sqrt(weights @ (variances + means**2))
    return weights, centre + sd * means, sd**2 * variances


def _binned(weights: Floats, means: Floats, variances: Floats, count: int) -> Floats:
    """A first guess: ln weight, mean and ln variance of runs of components, narrowest first."""
    along = np.cumsum(weights**0.3)
    along = (along / along[-1] - 0.5 * weights**0.3 / along[-1]) * count
    runs = weights * np.exp(-8 * (along - np.arange(0.5, count)[:, None]) ** 2) + 1e-300
    totals = runs.sum(axis=1)
    return np.array([np.log(totals), runs @ means / totals, np.log(runs @ variances / totals)])


def _fitted(
    start: Floats, points: Floats, exact: Floats, cares: Floats
) -> tuple[tuple[Floats, Floats, Floats], float]:
    """The mixture whose log density is nearest to `exact`, and its largest weighted error."""

    def mixture(flat: Floats) -> tuple[Floats, Floats, Floats]:
        logs, means, log_variances = flat.reshape(3, -1)
        return special.softmax(logs), means, np.exp(log_variances)

    def errors(flat: Floats) -> Floats:
        logs: Floats = np.logaddexp.reduce(_log_terms(points, *mixture(flat)))
        return cares * (logs - exact)

    def slopes(flat: Floats) -> Floats:
        weights, means, variances = (each[:, None] for each in mixture(flat))
        shares = special.softmax(_log_terms(points, *mixture(flat)), axis=0)
        pulls = (points - means) / variances
        by_parameter = shares - weights, shares * pulls, shares * (pulls**2 * variances - 1) / 2
        return np.transpose(cares * np.concatenate(by_parameter))

    scales = np.concatenate([np.ones_like(start[0]), np.exp(start[2] / 2), np.ones_like(start[0])])
    with np.errstate(all="ignore"):
        found = optimize.least_squares(
            errors, start.ravel(), slopes, x_scale=scales, max_nfev=40, ftol=1e-3
        )
    return mixture(found.x), float(np.abs(found.fun).max())


def _log_terms(points: Floats, weights: Floats, means: Floats, variances: Floats) -> Floats:
    """ln of each component's weighted density at each point, less a constant."""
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
