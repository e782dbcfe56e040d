"""Checks of the forecasts that were made before each result, and of the prior."""

import math
from collections.abc import Iterator

import numpy as np
from scipy import special

from nextpatient.analysis.checks import finding
from nextpatient.analysis.checks.finding import (
    RUN_FIT,
    Finding,
    count_p_value,
    count_ratio,
    nearest,
    ratio,
    variance_p_value,
)
from nextpatient.analysis.checks.survey import EVEN, Crossings, Survey
from nextpatient.analysis.rounding import normal_scores
from nextpatient.analysis.sentences import on_scale
from nextpatient.model.distribution import Distribution
from nextpatient.model.scale import on_model_scale
from nextpatient.updater.numerals import figure, percent, stated_percent

_MOST_EXCUSED = 2.0  # A prior that never fades can bias forecasts, but a worse miss still fails.
_NOTABLE, _NEGLIGIBLE = 1.2, 1e-4
_NEW_PRIOR = (
    "Correct the prior, give it less weight, or run `nextpatient fit` for one from history."
)


def one_step_ahead(survey: Survey, steady: Survey | None) -> Iterator[Finding]:
    """Calibration, coverage and crossings of each threshold.

    Forgetting makes forecasts cautious by design. `steady` shows by how much, on replicated
    results, and anything from there to perfect calibration is as the model intends.
    """
    yield _calibration(survey, steady)
    yield _coverage(survey, steady)
    for place in range(len(survey.crossings)):
        yield _crossings(survey, steady, place)


def latest_level(survey: Survey) -> Finding:
    """A recent shift spoils today's forecast, while a long history hides it from other checks."""
    count = len(survey.latest_pits)
    shift = float(normal_scores(survey.latest_pits).sum()) / count
    return Finding(
        "latest level",
        observed=shift,
        expected=0.0,
        p_value=math.erfc(abs(shift) * math.sqrt(count / 2)),
        misfit=abs(shift),
        tolerance=finding.SHIFT_IN_SDS,
        statement=f"The latest {count} results lay {abs(shift):.2f} sd "
        f"{'above' if shift > 0 else 'below'} their forecasts on average.",
        remedy="Today's forecast may be out of date. Look for a change with `--monitor`, and "
        "follow one with `--restart-on-alarm` or `--half-life`.",
    )


def _calibration(survey: Survey, steady: Survey | None) -> Finding:
    curve, allowed = survey.calibration, EVEN
    if steady:
        intended = steady.calibration
        allowed = curve.clip(np.minimum(EVEN, intended), np.maximum(EVEN, intended))
    at = np.abs(curve - allowed).argmax()
    gap, root = float(abs(curve[at] - allowed[at])), math.sqrt(survey.forecasts)
    certain = max(gap - survey.rounding.in_doubt, 0.0)
    stephens = root + 0.12 + 0.11 / root  # His form of √n suits short histories too.
    log_score = float(survey.log_scores / survey.forecasts)
    return Finding(
        "calibration",
        observed=gap,
        expected=0.0,
        p_value=float(special.kolmogorov(certain * stephens)),
        misfit=certain,
        tolerance=finding.CALIBRATION,
        statement=f"At worst, {curve[at]:.1%} of results lay under a level that the forecasts "
        f"put {allowed[at]:.1%} under (mean log score {figure(log_score)}).",
        remedy=f"The forecasts have the wrong shape or place. {RUN_FIT}",
        log_score=log_score,
    )


def _coverage(survey: Survey, steady: Survey | None) -> Finding:
    trials, level = survey.forecasts, survey.settings.level
    missed = survey.outside / trials
    intended = steady.outside / steady.forecasts if steady else 1 - level
    due = nearest(missed, 1 - level, min(intended, _MOST_EXCUSED * (1 - level)))
    return Finding(
        "coverage",
        observed=1 - missed,
        expected=level,
        p_value=count_p_value(survey.outside, trials, due),
        misfit=count_ratio(missed, due, 1),
        tolerance=finding.COUNT_RATIO,
        statement=f"The {stated_percent(level)} intervals held {1 - missed:.1%} of {trials:,} "
        "results.",
        remedy=f"They are too {'narrow' if missed > due else 'wide'}. {RUN_FIT}",
        note=_on_forgetting(due, 1 - level, "a stated miss rate"),
    )


def _crossings(survey: Survey, steady: Survey | None, place: int) -> Finding:
    crossings, trials = survey.crossings[place], survey.forecasts
    side, observed = crossings.side, crossings.observed
    expected = due = float(crossings.expected)
    if steady:  # Caution moves the rarer outcome by a factor, so it is carried over as odds.
        own = steady.crossings[place]
        true = special.ndtr(side * (steady.results.mean - own.edge) / steady.results.sd)
        chances = np.clip(
            [expected / trials, true, own.expected / steady.forecasts], 1e-12, 1 - 1e-12
        )
        intended = trials * special.expit(special.logit(chances) @ [1, 1, -1])
        most, least = _MOST_EXCUSED * expected, trials - _MOST_EXCUSED * (trials - expected)
        due = nearest(observed, expected, nearest(float(intended), least, most))
    brier = float(crossings.squared_errors / trials)
    name, column = ("exceedances", "p_exceed") if side > 0 else ("shortfalls", "p_below")
    notes = (
        _on_forgetting(due / trials, expected / trials, f"a {column}"),
        _on_rounding(survey, crossings, column),
    )
    word = "above" if side > 0 else "below"
    return Finding(
        name,
        observed=observed,
        expected=expected,
        p_value=count_p_value(observed, trials, min(due / trials, 1.0)),
        misfit=count_ratio(observed, due, trials),
        tolerance=finding.COUNT_RATIO,
        statement=f"The forecasts expected {figure(expected)} results "
        f"({percent(expected / trials)}) {word} {crossings.threshold:.15g}, and {observed:,} "
        f"({observed / trials:.2%}) came (Brier score {figure(brier)}).",
        remedy=f"Do not act on {column}, which is too {'low' if observed > due else 'high'}. "
        f"{RUN_FIT}",
        brier_score=brier,
        note=" ".join(filter(None, notes)),
    )


def _on_forgetting(due: float, forecast: float, what: str) -> str:
    if count_ratio(due, forecast, 1) < _NOTABLE:
        return ""
    return (
        f"This half_life is allowed for: even on steady results, {what} of {percent(forecast)} "
        f"can stand for {percent(due)}. A longer one narrows that gap."
    )


def _on_rounding(survey: Survey, crossings: Crossings, column: str) -> str:
    """Rounding can hide a true result's crossing, which is what the forecast is of."""
    side, threshold, results = crossings.side, crossings.threshold, survey.results
    if not (survey.rounding.found and results.sd):
        return ""
    ends = np.array([on_model_scale(threshold, survey.settings.power), crossings.edge])
    true, reported = special.ndtr(side * (results.mean - ends) / results.sd)
    if max(true, reported) < _NEGLIGIBLE or ratio(true, reported) < _NOTABLE:
        return ""
    edge = f"{survey.rounding.edge(threshold, side):.10g}"
    return (
        f"Rounding is allowed for: a result must pass {edge} to be reported past {threshold:.15g}. "
        f"For {column} to be the chance of such a report, make the threshold {edge}."
    )


def prior_conflict(survey: Survey) -> Iterator[Finding]:
    """Whether the results' mean and sd are ones that the prior allowed for."""
    settings, results = survey.settings, survey.results
    count: float = results.count
    scale = on_scale(settings.power)
    sd = local_sd(survey) if settings.half_life else results.sd
    if settings.half_life:  # A moving level is never known better than its latest results show.
        count = min(count, max(settings.half_life / math.log(2), 2.0))
    guess, guess_df = settings.variance_guess or 0.0, settings.variance_df or 0.0
    if settings.has_prior:
        df = math.inf if settings.variance else guess_df + count - 1
        variance = settings.variance or (guess_df * guess + (count - 1) * sd * sd) / df
        weights, means, ns = np.array(settings.prior_components).T
        errors = np.sqrt(variance / ns + variance / count)
        foreseen = Distribution(weights, means, errors, np.full(len(ns), df))
        expected = float(foreseen.mean)
        error = math.sqrt(weights @ (errors**2 + (means - expected) ** 2))
        gap = abs(results.mean - expected)
        with np.errstate(all="ignore"):
            tail = min(foreseen.below(results.mean), foreseen.above(results.mean))
        yield Finding(
            "prior mean",
            observed=results.mean,
            expected=expected,
            p_value=float(2 * tail) if variance else float(not gap),
            misfit=gap / math.sqrt(variance) if variance else math.inf,
            tolerance=finding.SHIFT_IN_SDS,
            statement=f"The results' mean{scale} is {figure(results.mean, sd)}, and "
            f"the prior expected {figure(expected, sd)} ± {figure(2 * error)}.",
            remedy=_NEW_PRIOR,
        )
    if guess:
        yield Finding(
            "prior sd",
            observed=sd,
            expected=math.sqrt(guess),
            p_value=variance_p_value(sd * sd / guess, count - 1, guess_df),
            misfit=ratio(sd, math.sqrt(guess)),
            tolerance=finding.SD_RATIO,
            statement=f"The results' sd{scale} is {figure(sd)}, and the prior "
            f"expected about {figure(math.sqrt(guess))}.",
            remedy=_NEW_PRIOR,
        )


def local_sd(survey: Survey) -> float:
    """The sd from differences between neighbours, to which a slowly moving level adds little."""
    return survey.results.sd * math.sqrt(1 - survey.results.correlation)
