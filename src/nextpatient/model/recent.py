"""What recent results say of the next one, as a Normal score.

Each result has a score by its rank among all earlier ones. Eight forecasts of the next score run
side by side: N(0, 1), which says that nothing has changed, and Normals with the faded mean and
variance of the scores at seven memories. Each gains weight by how well it forecast each score:

    weight ← weight · density(score)

A little weight then goes back to where it started, so that a forecast can always come back. The
answer is the Normal that has the mixture's mean and variance. Results that stray far from it, as
when one patient follows another, are counted apart, and are taken to fall anywhere.
"""

from typing import Annotated, NamedTuple, TypedDict

import numpy as np
from numpy.typing import NDArray

from nextpatient.model.elementary import real, sqrt
from nextpatient.model.marks import formula, routine

# These were chosen on the benchmark's development series.
_HALF_LIVES = np.array([0.7, 2, 6, 20, 60, 200, 800])
_UNCHANGED = 0.85  # The starting weight of N(0, 1).
_TAIL = 2.4  # A long-run score.
_FORGETTING, _LASTING = 0.05, 0.15  # The second is a squared score.
_SLOWLY, _SLIGHT = 0.13, 0.008  # The same for a slight change, in the longest memory.
_RETURNING = np.float32(0.003)
_FAR, _STRAY_MEMORY, _STRAY_WEIGHT, _FEWEST_STRAYS, _MOST_STRAYS = 3.0, 50.0, 4.0, 0.01, 0.2

_COUNT = 1 + len(_HALF_LIVES)
_RISING = 1.3 ** np.arange(7)
_START = np.array([_UNCHANGED, *(1 - _UNCHANGED) * _RISING / _RISING.sum()], np.float32)
_MEAN_GAIN = np.array([0, *1 - 0.5 ** (1 / _HALF_LIVES)], np.float32)
_VARIANCE_GAIN = np.array([0, *1 - 0.5 ** (1 / (_HALF_LIVES + 2))], np.float32)
_MEAN_KEPT = 1 / (1 + 0.4 * _MEAN_GAIN)  # Both are shrunk towards N(0, 1).
_VARIANCE_KEPT = 1 / (1 + 0.5 * _VARIANCE_GAIN)
# An error counts as 2 sds at most, which would shrink a Normal's variance by this much.
_MOST_ERROR, _UNSHRINK = np.float32(4.0), np.float32(1 / 0.9205)
_ONE, _FIFTEENTH = np.float32(1.0), np.float32(1 / 15)

_Each = Annotated[NDArray[np.float32], "<f4", _COUNT]


class Recent(TypedDict):
    """Weights and variances are kept as their excess over those at the start."""

    weights: _Each
    means: _Each
    variances: _Each
    mean: float  # Of the answer.
    excess_sd: float
    strays: float


class Outlook(NamedTuple):
    """The next score is N(mean, sd²), but a share `strays` of scores are N(0, 1)."""

    mean: float
    sd: float
    strays: float


@formula
def outlook_of(recent: Recent) -> Outlook:
    """The forecast of the next score."""
    return Outlook(recent["mean"], 1.0 + recent["excess_sd"], _FEWEST_STRAYS + recent["strays"])


@formula
def standardised(score: float, mean: float, sd: float) -> float:
    """The z that has as much chance above it as a long-run score now has.

    Recent results say how often the next will reach a tail, but not how far into it. So beyond
    `_TAIL`, z grows at the rate that keeps the chance in proportion to the long-run share, or more
    slowly if results have spread out.
    """
    within = min(max(score, -_TAIL), _TAIL)
    z = (within - mean) / sd
    return z + (score - within) * _slope(z if score > 0.0 else -z, sd)


@formula
def score_at(z: float, mean: float, sd: float) -> float:
    """The inverse of `standardised`."""
    if abs(mean + sd * z) <= _TAIL:
        return mean + sd * z
    within = min(max(z, (-_TAIL - mean) / sd), (_TAIL - mean) / sd)
    return mean + sd * within + (z - within) / _slope(within if z > within else -within, sd)


@formula
def _slope(z: float, sd: float) -> float:
    """The Normal density at z, over the chance above it, is about (z + √(z² + 2.5)) / 2."""
    return (_TAIL + sqrt(_TAIL * _TAIL + 2.5)) / ((z + sqrt(z * z + 2.5)) * max(sd, 1.0))


@formula
def favours_tail(mean: float, sd: float) -> bool:
    """Whether the upper tail is now over about three times as likely as in the long run."""
    return _TAIL - mean < 1.97 * sd


@formula
def steadiness(recent: Recent) -> float:
    """How far the scores look unchanged, from 0 to 1."""
    return min(1.0 + real(recent["weights"][0]) / _UNCHANGED, 1.0)


@formula
def staleness(recent: Recent) -> float:
    """The share of the long-run table to forget with each result, after a lasting change."""
    weights, lasting = recent["weights"], real(recent["means"][_COUNT - 2]) * recent["mean"]
    long_memories = real(weights[-4] + weights[-3] + weights[-2] + weights[-1])
    mean, variance = real(recent["means"][-1]), real(recent["variances"][-1])
    slow = _SLOWLY * max(min(mean * mean + 0.5 * variance * variance, 0.1) - _SLIGHT, 0.0)
    return (_FORGETTING * max(min(lasting, 1.0) - _LASTING, 0.0) + slow) * max(long_memories, 0.0)


@routine
def follow(recent: Recent, score: float) -> None:
    """Learn from a score. Densities are those of a Student-t with 15 df, which needs no exp."""
    outlook = outlook_of(recent)
    strayed = _STRAY_WEIGHT * (abs(score - outlook.mean) > _FAR * outlook.sd)
    strays = recent["strays"] + (strayed - recent["strays"]) * (1.0 / _STRAY_MEMORY)
    recent["strays"] = min(strays, _MOST_STRAYS)

    weights, means, variances = recent["weights"], recent["means"], recent["variances"]
    z, anywhere = np.float32(score), np.float32(outlook.strays)
    usual = anywhere * _density(z * z)
    for k in range(_COUNT):
        variance = _ONE + variances[k] * _VARIANCE_KEPT[k]
        error, precision = z - means[k] * _MEAN_KEPT[k], _ONE / variance
        density = _density(error * error * precision) * np.sqrt(precision)
        weights[k] = (_START[k] + weights[k]) * ((_ONE - anywhere) * density + usual)
        squared = _UNSHRINK * min(error * error, _MOST_ERROR * variance)
        variances[k] += _VARIANCE_GAIN[k] * (squared - _ONE - variances[k])
        means[k] += _MEAN_GAIN[k] * (z - means[k])
    total = np.float32(0.0)
    for k in range(_COUNT):
        total += weights[k]
    inverse, first, second = _ONE / total, np.float32(0.0), np.float32(0.0)
    for k in range(_COUNT):
        weights[k] = (_ONE - _RETURNING) * (weights[k] * inverse - _START[k])
        weight, mean = _START[k] + weights[k], means[k] * _MEAN_KEPT[k]
        first += weight * mean
        second += weight * (mean * mean + variances[k] * _VARIANCE_KEPT[k])
    recent["mean"] = real(first)
    recent["excess_sd"] = sqrt(max(1.0 + real(second) - real(first) * real(first), 1e-4)) - 1.0


@formula
def _density(squared: np.float32) -> np.float32:
    root = _ONE / (_ONE + squared * _FIFTEENTH)
    fourth = (root * root) * (root * root)
    return np.float32(fourth * fourth)
