"""How many of the next patients cross a limit. They share μ and σ, so are not independent.

Given μ and σ the count is binomial with chance Φ(δ), where δ = (μ − limit)/σ. That binomial is
averaged over the posterior of δ by quadrature.
"""

import math

import numpy as np
from scipy import special, stats

from nextpatient.model.types import Floats

_REACH = 9.0  # In sds. A Normal has no mass that a float can show beyond this.
_NEGLIGIBLE = 1e-18
_LEAST_PRECISION = 1e-12
_CELLS = 1 << 20


def count_chances(distance: float, kappa: float, df: float, patients: int) -> Floats:
    """The chance of each count from 0 to `patients`, where `distance` is (m − limit)/s."""
    nodes, weights = _nodes(distance, kappa, df, patients)

    counts = np.arange(patients + 1)
    log_ways = -math.log1p(patients) - special.betaln(counts + 1, patients - counts + 1)
    chances = np.zeros(patients + 1)
    at_once = _CELLS // len(counts)
    for start in range(0, len(nodes), at_once):
        some = nodes[start : start + at_once, None]
        logs = counts * special.log_ndtr(some) + (patients - counts) * special.log_ndtr(-some)
        chances += weights[start : start + at_once] @ np.exp(log_ways + logs)

    # Beyond the nodes' reach, all cross or none does. One patient's chance says how often.
    for end, shares, side in ((-1, counts / patients, 1), (0, 1 - counts / patients, -1)):
        if not len(nodes) or side * nodes[end] > _REACH - 1:
            one = special.stdtr(df, side * distance / math.sqrt(1 + 1 / kappa))
            chances[end] += max(one - chances @ shares, 0.0)
    chances /= chances.sum()
    return chances


def _nodes(distance: float, kappa: float, df: float, patients: int) -> tuple[Floats, Floats]:
    """The trapezoid rule for δ = distance·(s/σ) + Z/√κ, on an even grid within `_REACH`.

    The rule converges exponentially once its step is below the width of every smooth factor.
    """
    of_mean, of_count = 1 / math.sqrt(kappa), 1 / math.sqrt(patients)
    step = min(of_mean, of_count) / 2
    precisions, shares = _precisions(df, distance, of_mean, max(of_mean, of_count))
    centres = distance * precisions[:, None]
    band = math.ceil(_REACH * min(of_mean, 2.0) / step)
    places = np.rint(centres.clip(-2 * _REACH, 2 * _REACH) / step) + np.arange(-band, band + 1)
    if of_mean > 1:
        places = np.broadcast_to(np.arange(-band, band + 1), places.shape)
    weights = shares[:, None] * stats.norm.pdf(places * step, centres, of_mean) * step
    kept = (np.abs(places * step) <= _REACH) & (weights > 0)
    distinct, which = np.unique(places[kept], return_inverse=True)
    return distinct * step, np.bincount(which, weights[kept]).astype(np.float64)


def _precisions(df: float, distance: float, of_mean: float, width: float) -> tuple[Floats, Floats]:
    """Nodes and weights for s/σ = √(χ²(ν)/ν), evenly spaced in its logarithm."""
    if df > 1e15:
        return np.ones(1), np.ones(1)
    lowest = math.sqrt(2 * special.gammaincinv(df / 2, _NEGLIGIBLE) / df)
    highest = math.sqrt(2 * special.gammainccinv(df / 2, _NEGLIGIBLE) / df)
    furthest = min(abs(distance) * highest, _REACH * (1 + of_mean))
    step = min(0.1, 0.4 / math.sqrt(df), width / (2 * furthest + _NEGLIGIBLE))
    logs = np.arange(math.log(max(lowest, _LEAST_PRECISION)), math.log(highest) + step, step)
    weights = np.exp(df * (logs - np.expm1(2 * logs) / 2))
    if lowest < _LEAST_PRECISION:  # The nodes left out have weights in a geometric series.
        weights[0] /= -math.expm1(-df * step)
    return np.exp(logs), weights / weights.sum()
