"""Densities, histograms and the calibration curve, in reported units and ready to draw."""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from nextpatient.analysis.checks import KeyChecks
from nextpatient.errors import InputError
from nextpatient.model.distribution import Distribution
from nextpatient.model.predictive import Predictive
from nextpatient.model.types import Floats
from nextpatient.trials.prior import posteriors
from nextpatient.updater.forecast import Forecast

_POINTS = 300
_STRETCH = 3.0  # A view widens by at most this many times itself, to take in a limit or a prior.
_WIDE_RATIO = 10.0
_LARGEST_LOG = 690.0  # A log-t density grows without limit towards 0.
_DATASETS = 200
_MOST_BINS = 30
_FAR = 2.0  # In widths of the bulk of the results.


class Densities(NamedTuple):
    """Densities per reported unit at `points`. A prior that has no density is None."""

    points: Floats
    now: Floats
    prior: Floats | None


class Histogram(NamedTuple):
    """Observed counts in bins, and the range that holds 95% of replicated counts."""

    edges: Floats
    observed: Floats
    fewest: Floats
    most: Floats
    logarithmic: bool


def predictive_densities(forecast: Forecast) -> Densities:
    """The next result, now and before any result. Each threshold in view is one of the points.

    Examples
    --------
    >>> from nextpatient import ConjugateNormalUpdater
    >>> forecast = ConjugateNormalUpdater(variance=0.1, transform="log").update(50)
    >>> points, density, _ = predictive_densities(forecast)
    >>> round(float(np.trapezoid(density, points)), 2)
    1.0
    """
    settings = forecast.settings
    limits = [each for each in (settings.lower_threshold, settings.threshold) if each is not None]
    prior = prior_of(forecast)
    return _densities(
        forecast.distribution.next_result, prior.next_result if prior else None, limits
    )


def posterior_densities(forecast: Forecast) -> Densities:
    """The true mean, which in reported units is the true median if there is a transform."""
    prior = prior_of(forecast)
    landmarks = prior.true_mean.quantile([0.025, 0.975]) if prior else []
    return _densities(
        forecast.distribution.true_mean, prior.true_mean if prior else None, landmarks
    )


def replicated_histogram(checks: KeyChecks) -> Histogram:
    """The latest results against datasets drawn from the posterior and reported in the same way."""
    if checks.forecast is None:
        raise InputError("a pool of short streams has no replicated data: choose one key")
    observed, datasets = checks.latest, np.array([*checks.datasets(_DATASETS)])
    typical = np.quantile(datasets, [0.002, 0.998], method="nearest")
    power = checks.forecast.settings.power
    observed = observed.clip(*in_view(observed, power))
    ends = np.concatenate([observed, typical[np.isfinite(typical)]])
    ends = ends if power is None else ends[ends > 0]
    low, high = float(ends.min()), float(ends.max())
    bins = min(round(2 * len(observed) ** 0.4) + 2, _MOST_BINS)
    logarithmic = spans_decades(low, high, power)
    edges = (np.geomspace if logarithmic else np.linspace)(low, high, bins + 1)
    if step := checks.resolution:  # Bins that hold unequal numbers of grid points show false teeth.
        if logarithmic:
            edges = np.unique(np.rint((edges - low) / step)) * step + low - min(step, low) / 2
            edges = np.append(edges[:-1], max(edges[-1], high) + step)
        else:
            width = step * max(math.ceil((high - low) / bins / step), 1)
            edges = low - step / 2 + width * np.arange((high - low + step / 2) // width + 2)
    elif low == high:
        edges = low + (abs(low) or 1.0) * np.array([-0.01, 0.01])
    counts = np.diff([np.searchsorted(each, edges) for each in np.sort(datasets)])
    fewest, most = np.quantile(counts, [0.025, 0.975], axis=0)
    seen = np.histogram(observed, edges)[0].astype(np.float64)
    return Histogram(edges, seen, fewest, most, logarithmic)


def in_view(results: Floats, power: float | None) -> tuple[float, float]:
    """The range of some results, but for a few so far out that they would flatten a plot.

    Examples
    --------
    >>> in_view(np.array([0.9, 1.2, 138, 0.7, 1.0, 1.4, 0.8]), None)
    (0.7, 1.4)
    """
    results = np.sort(results[~np.isnan(results)])
    places = np.log(results) if power is not None and power < 1 else results
    few = min(max(len(results) // 50, 3), (len(results) - 1) // 4)
    low, high = places[few], places[-1 - few]
    reach = _FAR * (high - low) * (1 + 10 / len(results)) or math.inf
    near = results[(places >= low - reach) & (places <= high + reach)]
    return float(near[0]), float(near[-1])


def calibration_margin(checks: KeyChecks) -> float:
    """About how far the calibration curve may stray from the diagonal and still pass."""
    finding = checks.findings["calibration"]
    return max(float(special.kolmogi(finding.level)) / math.sqrt(checks.n), finding.tolerance)


def spans_decades(low: float, high: float, power: float | None) -> bool:
    """Whether results of this range, on this scale, are better laid along a logarithmic axis."""
    return power is not None and power < 1 and bool(0 < low < high / _WIDE_RATIO)


def prior_of(forecast: Forecast) -> Predictive | None:
    """The model before any result, if its prior is enough for a forecast."""
    prior = posteriors(forecast.settings, 0.0, 0.0, 0.0)
    return None if math.isnan(prior.sd) else prior


def prior_chance(forecast: Forecast, side: str, limit: float) -> float | None:
    """The chance of a result "above" or "below" a limit before any result, if there was one."""
    prior = prior_of(forecast)
    return float(getattr(prior.next_result, side)(limit)) if prior else None


def _densities(now: Distribution, prior: Distribution | None, landmarks: Any) -> Densities:
    (low, high), power = _view(now), now.power
    reach = _STRETCH * (high - low)
    near = [mark for mark in landmarks if low - reach < mark < high + reach]
    start, stop = min([low, *near]), max([high, *near])
    margin = (stop - start) / 25
    start = start - margin if power is None else max(start - margin, start / 2)
    crowded = now.quantile(np.linspace(0.001, 0.999, _POINTS))
    points = np.concatenate([np.linspace(start, stop + margin, _POINTS), crowded, near])
    points = np.unique(points[(points >= start) & (points <= stop + margin)])
    points = points if power is None else points[points > 0]

    def density(distribution: Distribution) -> Floats:
        finite: Floats = np.exp(np.minimum(distribution.log_density(points), _LARGEST_LOG))
        return finite

    return Densities(points, density(now), None if prior is None else density(prior))


def _view(distribution: Distribution) -> tuple[float, float]:
    """Nearly all of the mass, unless a long tail would squeeze the bulk out of sight."""
    chances = [0.0005, 0.25, 0.5, 0.75, 0.9995]
    low, first, middle, third, high = distribution.quantile(chances).tolist()
    middle = middle if middle < math.inf else first if first < math.inf else 1.0
    reach = 5 * (third - first) if third < math.inf else 10 * middle
    reach = max(reach, 1e-12 * abs(middle)) or 1.0
    return min(max(low, middle - reach), middle), min(high, middle + reach) or reach
