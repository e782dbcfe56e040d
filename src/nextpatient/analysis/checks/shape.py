"""Checks that show why a model misfits: its shape, and its prior.

The first five are posterior predictive checks, which hold a statistic of the results against that
of replicated results. Given the parameters, each statistic has a known distribution, so no dataset
has to be built.

A rounded or censored result is first *completed*: replaced by a draw from the model within what
its report allows. If the model is right, completed results are plain Normal ones.
"""

import math
from collections.abc import Callable, Iterator

import numpy as np
from scipy import special

from nextpatient.analysis.checks.finding import Finding
from nextpatient.analysis.rounding import Rounding, completed
from nextpatient.analysis.sentences import on_scale
from nextpatient.engine.rows import Rows
from nextpatient.errors import InputError
from nextpatient.model.distribution import Distribution
from nextpatient.model.scale import in_reported_units, on_model_scale
from nextpatient.model.types import Floats
from nextpatient.updater.forecast import Forecast
from nextpatient.updater.numerals import figure

Statistic = Callable[[Floats], float]

EVEN = np.linspace(0, 1, 201)
"""The chances at which the calibration curve is known."""

# Misfits smaller than these are let pass. Each moves a tail of a few per cent by about half.
_SD_RATIO = 1.1
_SKEWNESS = 0.25
_CORRELATION = 0.1
_SHIFT_IN_SDS = 0.15
_CALIBRATION = 0.03
_STRAY_SHARE = 1e-4

_DRAWS = 250  # Tails are exact given the parameters, so few draws of those are enough.


class Shape:
    """The results that a forecast describes, held against its posterior and its prior."""

    def __init__(
        self, rows: Rows, rounding: Rounding, forecast: Forecast, unit: str, seed: list[int]
    ) -> None:
        self._values, self._rounding, self._unit = rows.values, rounding, f" {unit}".rstrip()
        self._settings, self._posterior = forecast.settings, forecast.distribution
        random, power = np.random.default_rng(seed), self._settings.power
        self._draws = self._posterior.posterior_draws((_DRAWS,), random)
        self._low, self._high = (on_model_scale(ends, power) for ends in rounding.cells(rows))
        centre, self._n = float(self._posterior.true_mean.mean), len(rows.values)
        places = random.random(self._n)
        results = completed(self._low, self._high, places, centre, self._posterior.sd)
        self._mean, self._sd = float(results.mean()), float(results.std(ddof=1))
        self._scores = (results - self._mean) / (self._sd or 1.0)

    def findings(self) -> Iterator[Finding]:
        """The posterior predictive checks, and then those of any prior."""
        settings = self._settings
        yield from (self._extreme(-1), self._extreme(1))
        yield self._spread("sd", "the model", self._posterior.sd, float(self._posterior.dfs[0]))
        yield from (self._skewness(), self._correlation())
        if settings.has_prior:
            yield self._prior_mean()
        if settings.variance_guess and settings.variance_df:
            guess = math.sqrt(settings.variance_guess)
            yield self._spread("prior sd", "the prior", guess, settings.variance_df)

    def _extreme(self, side: int) -> Finding:
        """One-sided, since limits of measurement and valid_range pull extremes in."""
        means, sds = self._draws
        outward = self._low if side > 0 else -self._high  # How far out each result certainly lay.
        all_within = self._n * special.log_ndtr((outward.max() - side * means) / sds)
        reaches = -special.ndtri(-np.expm1(np.log([0.5, 0.99]) / self._n))
        usual, rare = side * means.mean() + sds.mean() * reaches
        expected = in_reported_units(np.array([side * usual]), self._settings.power)
        expected = float(self._rounding.reported(expected)[0])
        observed = side * float((side * self._values).max())
        gap = abs(observed - expected)
        return Finding(
            "maximum" if side > 0 else "minimum",
            observed=observed,
            expected=expected,
            p_value=abs(float(np.expm1(all_within).mean())),
            misfit=np.count_nonzero(outward > rare) / self._n,
            tolerance=_STRAY_SHARE,
            statement=f"The {'highest' if side > 0 else 'lowest'} result is {figure(observed, gap)}"
            f"{self._unit}, where the model would give about {figure(expected, gap)}.",
        )

    def _spread(self, name: str, whose: str, expected: float, df: float) -> Finding:
        ratio, own_df, power = self._sd / expected, self._n - 1, self._settings.power
        if df == math.inf:
            below = special.chdtr(own_df, own_df * ratio * ratio)
        else:
            below = special.fdtr(own_df, df, ratio * ratio)
        sd = f"{figure(self._sd)}{on_scale(power) or self._unit}"
        return Finding(
            name,
            observed=self._sd,
            expected=expected,
            p_value=float(2 * min(below, 1 - below)),
            misfit=max(ratio, 1 / ratio) if ratio else math.inf,
            tolerance=_SD_RATIO,
            statement=f"The results' sd is {sd}, where {whose} expected {figure(expected)}.",
            questions=("model",) if name == "sd" else (),
        )

    def _skewness(self) -> Finding:
        """D'Agostino's (1970) transform makes the skewness of 8 or more Normal results Normal."""
        n, scores = float(self._n), self._scores
        observed = float((scores * scores * scores).mean()) * (n / (n - 1)) ** 1.5
        error = math.sqrt(6 * (n - 2) / ((n + 1) * (n + 3)))
        excess = 36 * (n - 7) * (n * n + 2 * n - 5) / ((n - 2) * (n + 5) * (n + 7) * (n + 9))
        width = excess / (math.sqrt(1 + excess / 2) + 1)  # W² − 1, in a form that does not cancel.
        shape, unit = 1 / math.sqrt(math.log1p(width) / 2), error * math.sqrt(2 / width)
        return Finding(
            "skewness",
            observed=observed,
            expected=0.0,
            p_value=float(2 * special.ndtr(-shape * math.asinh(abs(observed) / unit))),
            misfit=abs(observed),
            tolerance=_SKEWNESS,
            statement=f"Results{on_scale(self._settings.power)} reach further to the "
            f"{'high' if observed > 0 else 'low'} side (skewness {observed:z.2f}), where the model "
            "has both sides alike.",
        )

    def _correlation(self) -> Finding:
        n, scores = self._n, self._scores
        observed = float((scores[1:] * scores[:-1]).sum()) / (n - 1)
        expected, error = -1 / n, (n - 2) / (n * math.sqrt(n - 1))
        statement = f"Each result has a correlation of {observed:z.2f} with the one before."
        return Finding(
            "lag-1 correlation",
            observed=observed,
            expected=expected,
            p_value=float(2 * special.ndtr(-abs(observed - expected) / error)),
            misfit=abs(observed - expected),
            tolerance=_CORRELATION,
            statement=statement,
        )

    def _prior_mean(self) -> Finding:
        settings, n, sd = self._settings, self._n, self._sd
        guess, guess_df = settings.variance_guess or 0.0, settings.variance_df or 0.0
        df = math.inf if settings.variance else guess_df + n - 1
        variance = settings.variance or (guess_df * guess + (n - 1) * sd * sd) / df
        weights, means, worths = np.array(settings.prior_components).T
        errors = np.sqrt(variance / worths + variance / n)
        foreseen = Distribution(weights, means, errors, np.full(len(worths), df))
        expected = float(foreseen.mean)
        error = math.sqrt(weights @ (errors**2 + (means - expected) ** 2))
        gap = abs(self._mean - expected)
        with np.errstate(all="ignore"):
            tail = min(foreseen.below(self._mean), foreseen.above(self._mean))
        return Finding(
            "prior mean",
            observed=self._mean,
            expected=expected,
            p_value=float(2 * tail) if variance else float(not gap),
            misfit=gap / math.sqrt(variance) if variance else math.inf,
            tolerance=_SHIFT_IN_SDS,
            statement=f"The results' mean is {figure(self._mean, sd)}"
            f"{on_scale(settings.power) or self._unit}, where the prior expected "
            f"{figure(expected, sd)} ± {figure(2 * error)}.",
        )


def by_simulation(
    name: str, statistic: Statistic, observed: Floats, datasets: Iterator[Floats]
) -> Finding:
    """A user's statistic. Any misfit that is real is taken to matter."""
    value = float(statistic(observed.copy()))
    replicates = np.array([float(statistic(dataset)) for dataset in datasets])
    if math.isnan(value) or np.isnan(replicates).any():
        raise InputError(f"the statistic {name!r} gave NaN: it must give a number for any results")
    beyond = min(np.count_nonzero(replicates <= value), np.count_nonzero(replicates >= value))
    low, middle, high = map(float, np.quantile(replicates, [0.025, 0.5, 0.975], method="nearest"))
    sd = (high - low) / 4
    return Finding(
        name,
        observed=value,
        expected=middle,
        p_value=min(2 * (int(beyond) + 1) / (len(replicates) + 1), 1.0),
        misfit=abs(value - middle) / sd if sd else math.inf if value != middle else 0.0,
        tolerance=0.0,
        statement=f"The {name} of the latest {len(observed):,} results is {figure(value, sd)}, and "
        f"in 95% of replicated data {figure(low, sd)} to {figure(high, sd)}.",
        questions=("model",),
    )


def calibration_curve(pits: Floats) -> Floats:
    """The share of `pits` up to each of the chances in `EVEN`."""
    return np.searchsorted(np.sort(pits), EVEN, "right") / len(pits)


def calibration(curve: Floats, count: int, log_score: float) -> Finding:
    """The Kolmogorov-Smirnov test that each result's place in its forecast is uniform."""
    at, root = np.abs(curve - EVEN).argmax(), math.sqrt(count)
    gap = float(abs(curve[at] - EVEN[at]))
    stephens = root + 0.12 + 0.11 / root  # His form of √n suits short histories too.
    return Finding(
        "calibration",
        observed=gap,
        expected=0.0,
        p_value=float(special.kolmogorov(gap * stephens)),
        misfit=gap,
        tolerance=_CALIBRATION,
        statement=f"The lowest {EVEN[at]:.1%} of the Normal model's forecast held {curve[at]:.1%} "
        "of results.",
        log_score=log_score,
    )
