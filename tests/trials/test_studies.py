import math

import numpy as np
import pytest
from scipy import integrate, stats

from nextpatient import InputError, Settings
from nextpatient.trials.prior import Prior
from nextpatient.trials.studies import prior_from_studies
from tests.trials.published import KNOWN, MIXTURE, ROBUST, STUDIES


def arrays(prior):
    return (np.array([part[name] for part in prior]) for name in ("weight", "mean", "variance"))


def mean_and_sd(prior):
    weights, means, variances = arrays(prior)
    mean = weights @ means
    return mean, math.sqrt(weights @ (variances + (means - mean) ** 2))


def test_six_published_studies():
    prior = prior_from_studies(**STUDIES, tau_scale=44, overall_mean=(0, 88))
    assert mean_and_sd(prior) == pytest.approx((-49.8, 19.4), abs=0.05)


@pytest.mark.parametrize(
    ("means", "errors", "tau_scale"),
    [([-51, -49, -36, -90], [10, 7, 5, 18], 44), ([3], [0.1], 2), ([0, 30, 5], [1, 0.1, 2], 1)],
)
def test_the_small_mixture_is_near_the_prior_found_by_brute_force(means, errors, tau_scale):
    prior = prior_from_studies(mean=means, se=errors, tau_scale=tau_scale)
    centre, sd = mean_and_sd(prior)
    tau = (np.arange(600)[:, None] + 0.5) / 600 * 9 * tau_scale
    overall = centre + sd * np.sinh(np.linspace(-3.5, 3.5, 3001)) / 1.5
    logs = stats.norm.logpdf(tau, 0, tau_scale) + sum(
        stats.norm.logpdf(mean, overall, np.hypot(error, tau))
        for mean, error in zip(means, errors, strict=True)
    )
    joint = np.exp(logs - logs.max())

    def expected(values):
        return integrate.simpson((joint * values).sum(axis=0), x=overall)

    assert centre == pytest.approx(expected(overall) / expected(1), abs=1e-3 * sd)
    assert sd**2 == pytest.approx(expected((overall - centre) ** 2 + tau**2) / expected(1), 1e-3)
    weights, centres, variances = arrays(prior)
    for x in centre + sd * np.array([-3, -1, -0.2, 0.5, 2]):
        exact = expected(stats.norm.cdf(x, overall, tau)) / expected(1)
        assert weights @ stats.norm.cdf(x, centres, variances**0.5) == pytest.approx(
            exact, abs=0.01
        )


def test_the_prior_does_not_depend_on_the_unit_or_its_zero():
    mean, sd = mean_and_sd(prior_from_studies(**STUDIES, tau_scale=44))
    means = 5 + 1e-6 * np.array(STUDIES["mean"])
    moved = mean_and_sd(prior_from_studies(n=STUDIES["n"], mean=means, sd=88e-6, tau_scale=44e-6))
    assert ((moved[0] - 5) * 1e6, moved[1] * 1e6) == pytest.approx((mean, sd))


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"se": 3}, "or else their se"),
        ({"sd": None}, "n and sd"),
        ({"n": [5, 6]}, "one number for each study"),
        ({"sd": 0}, "sd must hold positive"),
        ({"mean": [math.nan] * 6}, "mean must hold finite"),
        ({"tau_scale": -1}, "tau_scale"),
        ({"overall_mean": (0, 0)}, "positive sd"),
    ],
)
def test_unusable_studies_are_refused(change, words):
    with pytest.raises(InputError, match=words):
        prior_from_studies(**STUDIES | {"tau_scale": 44} | change)


@pytest.mark.parametrize(("mixture", "worth"), [(MIXTURE, 39.00), (ROBUST, 28.14)])
def test_published_effective_sample_sizes(mixture, worth):
    prior = Prior.of_settings(Settings.parse(**KNOWN, prior_mixture=mixture))
    assert prior.effective_n(88**2) == pytest.approx(worth, abs=0.005)


@pytest.mark.parametrize("se", [0.3, 0.01, 0.001])
def test_the_prior_from_one_study_keeps_its_peak_and_its_tails(se):
    """Given τ the new mean is N(0, se² + 2τ²), and one study says nothing of τ."""
    steps = (np.arange(2000) + 0.5) / 2000 * math.asinh(4.5 / se)
    taus = se * np.sinh(steps)
    weights = stats.norm.pdf(taus, 0, 0.5) * np.cosh(steps)
    weights, sds = weights / weights.sum(), np.sqrt(se**2 + 2 * taus**2)
    x = se * np.sinh(np.linspace(0, math.asinh(9 / se), 1000))[:, None]
    densities = stats.norm.pdf(x, 0, sds) * weights
    slopes = (densities * x / sds**2).sum(axis=1)
    worth = 2 * integrate.trapezoid(slopes**2 / densities.sum(axis=1), x[:, 0])

    mixture = prior_from_studies(mean=0, se=se, tau_scale=0.5)
    prior = Prior.of_settings(Settings.parse(variance=1, prior_mixture=mixture))
    assert prior.effective_n(1) == pytest.approx(worth, rel=0.05)
    limits = np.array([0.5, 2, 3.5, 4.5])  # The last has a chance of about 1e-4.
    exact = stats.norm.sf(limits[:, None], 0, sds) @ weights
    assert prior.after(0, 0.0).true_mean.above(limits) == pytest.approx(exact, rel=0.05)


def test_known_and_learned_variances_take_the_prior_as_it_is():
    def worths(prior, **settings):
        return [n for *_, n in Settings.parse(prior_mixture=prior, **settings).prior_components]

    prior = prior_from_studies(**STUDIES, tau_scale=44)
    expected = np.array([88**2 / part["variance"] for part in prior])
    assert worths(prior) == pytest.approx(expected)
    assert worths(prior, variance=44**2) == pytest.approx(expected / 4)
    studies = {"mean": STUDIES["mean"], "se": 88 / np.sqrt(STUDIES["n"]), "tau_scale": 44}
    for more in ({"n": STUDIES["n"]}, {"sd": 88}):
        assert worths(prior_from_studies(**studies, **more)) == pytest.approx(expected)
    guess = {"variance_guess": 88**2, "variance_df": 4}
    assert worths(prior_from_studies(**studies), **guess) == pytest.approx(expected)
