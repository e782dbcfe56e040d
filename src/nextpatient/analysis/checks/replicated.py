"""Posterior predictive checks: statistics of the results, against those of replicated results.

Parameters are drawn from the posterior. Given those, each built-in statistic has a known
distribution, so a replicate costs the same for a million results as for ten.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from scipy import special

from nextpatient.analysis.checks import finding
from nextpatient.analysis.checks.finding import (
    RUN_FIT,
    Finding,
    count_p_value,
    count_ratio,
    mean_of,
    nearest,
    ratio,
    two_sided,
    variance_p_value,
)
from nextpatient.analysis.checks.survey import Crossings, Series, Survey
from nextpatient.analysis.sentences import on_scale
from nextpatient.errors import InputError
from nextpatient.model.scale import in_reported_units
from nextpatient.model.types import Floats
from nextpatient.updater.forecast import Forecast
from nextpatient.updater.numerals import figure, percent

Statistic = Callable[[Floats], float]
Draws = tuple[Floats, Floats]

REPLICATES = 1_000
_MIXED_OVER = 250  # Tails are exact given the parameters, so few draws of those are enough.
_OUT_OF_REACH = 0.01
_STANDARD: Draws = (np.zeros(1), np.ones(1))
_ERRORS = "Look for errors among those results, and shut them out with valid_range."
_MOVES = f"The level moves, or results come in runs by patient (see `fit --patient`). {RUN_FIT}"
_RUNS = (
    "Results come in runs that this half_life does not follow. Try a shorter one or, if the runs "
    "are patients in one stream, `nextpatient fit --patient COLUMN`."
)


def against_posterior(
    survey: Survey, forecast: Forecast, extremes: tuple[float, float], random: np.random.Generator
) -> Iterator[Finding]:
    """For a model that stands still. `extremes` are the lowest and highest reported values."""
    posterior = forecast.distribution
    draws = posterior.posterior_draws((_MIXED_OVER,), random)
    spread, df = posterior.sd, float(posterior.dfs[0])
    yield _extreme(survey, -1, draws, extremes[0])
    yield _extreme(survey, 1, draws, extremes[1])
    yield _sd(survey, survey.results, spread, df, f"The sd{on_scale(survey.settings.power)}")
    yield _skewness(survey.results, 0.0)
    for crossings in survey.crossings:
        yield _share(survey.results.count, crossings, (draws[0], survey.unrounded(draws[1])))
    yield _correlation(survey.results, 0.0, _MOVES)


def against_forecasts(survey: Survey, steady: Survey | None) -> Iterator[Finding]:
    """For a model that moves: the same checks on each result's Normal score in its forecast."""
    scores = survey.scores
    yield _extreme(survey, -1, _STANDARD, None)
    yield _extreme(survey, 1, _STANDARD, None)
    intended = nearest(scores.sd, 1.0, steady.scores.sd) if steady else 1.0
    yield _sd(survey, scores, intended, math.inf, "The sd of standardised forecast errors")
    skewness = nearest(scores.skewness, 0.0, steady.scores.skewness) if steady else 0.0
    yield _skewness(scores, skewness)
    correlation = nearest(scores.correlation, 0.0, steady.scores.correlation) if steady else 0.0
    yield _correlation(scores, correlation, _RUNS if steady else _MOVES)


def by_simulation(
    name: str, statistic: Statistic, observed: Floats, datasets: Iterator[Floats]
) -> Finding:
    """A user's statistic. Any misfit that is real is taken to matter."""
    value = float(statistic(observed.copy()))
    replicates = np.array([float(statistic(dataset)) for dataset in datasets])
    if math.isnan(value) or np.isnan(replicates).any():
        raise InputError(f"the statistic {name!r} gave NaN: it must give a number for any results")
    beyond = (np.count_nonzero(replicates <= value), np.count_nonzero(replicates >= value))
    low, middle, high = map(float, np.quantile(replicates, [0.025, 0.5, 0.975], method="nearest"))
    sd = (high - low) / 4
    return Finding(
        name,
        observed=value,
        expected=middle,
        p_value=two_sided(*((count + 1) / (len(replicates) + 1) for count in beyond)),
        misfit=abs(value - middle) / sd if sd else math.inf if value != middle else 0.0,
        tolerance=0.0,
        statement=f"The {name} of the latest {len(observed):,} results is {figure(value, sd)}, and "
        f"in 95% of replicated data {figure(low, sd)} to {figure(high, sd)}.",
        remedy=RUN_FIT,
        replicate=lambda _: replicates,
    )


def _extreme(survey: Survey, side: int, draws: Draws, reported: float | None) -> Finding:
    """One-sided, since limits of measurement and valid_range pull extremes in."""
    count = (survey.scores if reported is None else survey.results).count
    furthest, (mean, sd) = survey.furthest(side), draws
    all_within = count * special.log_ndtr((furthest.max() - side * mean) / sd)

    def quantile(chance: Any, mean: Any, sd: Any) -> Any:
        """That of the extreme, times its side."""
        return side * mean - sd * special.ndtri(-np.expm1(np.log(chance) / count))

    def shown(outward: Floats) -> Floats:
        if reported is None:
            return side * outward
        return survey.rounding.reported(in_reported_units(side * outward, survey.settings.power))

    def replicate(random: np.random.Generator) -> Floats:
        chosen = random.integers(len(mean), size=REPLICATES)
        return shown(quantile(random.random(REPLICATES), mean[chosen], sd[chosen]))

    centre, spread = mean_of(mean), mean_of(sd)
    strays = int(np.count_nonzero(furthest > quantile(1 - _OUT_OF_REACH, centre, spread)))
    expected = float(shown(np.array([quantile(0.5, centre, spread)]))[0])
    observed = side * float(furthest.max()) if reported is None else reported
    word, gap = "highest" if side > 0 else "lowest", abs(observed - expected)
    what = "standardised forecast error" if reported is None else "result"
    return Finding(
        "maximum" if side > 0 else "minimum",
        observed=observed,
        expected=expected,
        p_value=abs(mean_of(np.expm1(all_within))),
        misfit=strays / count,
        tolerance=finding.STRAY_SHARE,
        statement=f"The {word} {what} is {figure(observed, gap)}, and in replicated data about "
        f"{figure(expected, gap)}.",
        remedy=f"{_ERRORS} If they are real, the tail is longer than the model's. {RUN_FIT}",
        replicate=replicate,
    )


def _sd(survey: Survey, series: Series, expected: float, df: float, subject: str) -> Finding:
    observed, own_df = series.sd, series.count - 1

    def replicate(random: np.random.Generator) -> Floats:
        of_sigma = 1.0 if df == math.inf else df / random.chisquare(df, REPLICATES)
        return expected * np.sqrt(of_sigma * random.chisquare(own_df, REPLICATES) / own_df)

    known = "Correct variance, or leave it out to have it learned."
    return Finding(
        "sd",
        observed=observed,
        expected=expected,
        p_value=variance_p_value((observed / expected) ** 2, own_df, df),
        misfit=ratio(observed, expected),
        tolerance=finding.SD_RATIO,
        statement=f"{subject} is {figure(observed)}, and in replicated data {figure(expected)}.",
        remedy=known if survey.settings.variance else RUN_FIT,
        replicate=replicate,
    )


def _skewness(series: Series, intended: float) -> Finding:
    """D'Agostino's (1970) transform makes the skewness of 8 or more Normal results Normal."""
    n, observed = float(series.count), series.skewness
    error = math.sqrt(6 * (n - 2) / ((n + 1) * (n + 3)))
    excess = 36 * (n - 7) * (n * n + 2 * n - 5) / ((n - 2) * (n + 5) * (n + 7) * (n + 9))
    width = excess / (math.sqrt(1 + excess / 2) + 1)  # W² − 1, in a form that does not cancel.
    shape, unit = 1 / math.sqrt(math.log1p(width) / 2), error * math.sqrt(2 / width)
    return Finding(
        "skewness",
        observed=observed,
        expected=intended,
        p_value=float(2 * special.ndtr(-shape * math.asinh(abs(observed - intended) / unit))),
        misfit=abs(observed - intended),
        tolerance=finding.SKEWNESS,
        statement=f"The skewness is {observed:.2f}, and in replicated data "
        f"{intended:z.2f} ± {2 * error:.2g}.",
        remedy=f"Forecasts understate the {'upper' if observed > 0 else 'lower'} tail. {RUN_FIT}",
        replicate=lambda random: intended + unit * np.sinh(random.normal(0, 1 / shape, REPLICATES)),
    )


def _share(count: int, crossings: Crossings, draws: Draws) -> Finding:
    chances = special.ndtr(crossings.side * (draws[0] - crossings.edge) / draws[1])
    observed, expected = crossings.total / count, mean_of(chances)
    word, column = ("above", "p_exceed") if crossings.side > 0 else ("below", "p_below")
    return Finding(
        f"share {word}",
        observed=observed,
        expected=expected,
        p_value=count_p_value(crossings.total, count, chances),
        misfit=count_ratio(observed, expected, 1),
        tolerance=finding.COUNT_RATIO,
        statement=f"{observed:.2%} of results are {word} {crossings.threshold:.15g}, and in "
        f"replicated data {percent(expected)}.",
        remedy=f"Do not act on {column}, which is too {'low' if observed > expected else 'high'}. "
        f"{RUN_FIT}",
        replicate=lambda random: random.binomial(count, random.choice(chances, REPLICATES)) / count,
    )


def _correlation(series: Series, intended: float, remedy: str) -> Finding:
    n, observed = series.count, series.correlation
    expected, error = intended - 1 / n, (n - 2) / (n * math.sqrt(n - 1))
    if observed < expected:
        remedy = "Results alternate. If they come from two sources, give each its own key."
    return Finding(
        "lag-1 correlation",
        observed=observed,
        expected=expected,
        p_value=float(2 * special.ndtr(-abs(observed - expected) / error)),
        misfit=abs(observed - expected),
        tolerance=finding.CORRELATION,
        statement=f"The correlation between neighbours is {observed:.2f}, and in replicated data "
        f"{expected:z.2f} ± {2 * error:.2g}.",
        remedy=remedy,
        replicate=lambda random: random.normal(expected, error, REPLICATES),
    )
