import math

import mpmath
import numpy as np
import pytest
from scipy import integrate, stats

from nextpatient import InputError
from nextpatient.model.predictive import Predictive
from nextpatient.model.scale import in_reported_units, on_model_scale

WEIGHTS, CENTRES, SDS, KAPPAS = [0.7, 0.25, 0.05], [1, 1.2, 3], [0.2, 0.3, 0.25], [30, 5, 1.5]


def mixture(df, power=None):
    return Predictive(WEIGHTS, CENTRES, SDS, KAPPAS, df, power)


def upper_tail(t, df):
    if df == math.inf:
        return mpmath.ncdf(-t)
    far = mpmath.betainc(df / 2, 0.5, 0, df / (df + mpmath.mpf(t) ** 2), regularized=True) / 2
    return far if t > 0 else 1 - far


@pytest.mark.parametrize("df", [1.5, 12, math.inf])
@pytest.mark.parametrize("power", [None, 0, 0.5])
def test_tails_match_mpmath_and_the_density_and_quantile_match_the_tails(df, power):
    for distribution, own in (
        (mixture(df, power).next_result, 1),
        (mixture(df, power).true_mean, 0),
    ):
        for x in (0.5, 2.0, 9.0):
            y = x if power is None else math.log(x) if power == 0 else 2 * (math.sqrt(x) - 1)
            expected = sum(
                w * upper_tail((y - m) / (s * math.sqrt(own + 1 / kappa)), df)
                for w, m, s, kappa in zip(WEIGHTS, CENTRES, SDS, KAPPAS, strict=True)
            )
            assert distribution.above(x) == pytest.approx(float(expected), rel=1e-10, abs=0)
            assert distribution.below(x) == pytest.approx(float(1 - expected), abs=1e-14)
        between, _ = integrate.quad(distribution.density, 1.1, 3.5)
        assert between == pytest.approx(distribution.above(1.1) - distribution.above(3.5))
        chances = np.array([0.02, 0.5, 0.94, 0.96, 0.999])
        assert distribution.below(distribution.quantile(chances)) == pytest.approx(chances, 1e-10)


@pytest.mark.parametrize("df", [3, math.inf])
def test_a_frozen_mixture_is_a_scipy_distribution(df):
    frozen = mixture(df, 0).next_result.frozen()
    mean, _ = integrate.quad(lambda y: y * frozen.pdf(y), -np.inf, np.inf)
    variance, _ = integrate.quad(lambda y: (y - mean) ** 2 * frozen.pdf(y), -np.inf, np.inf)
    assert (frozen.mean(), frozen.var()) == pytest.approx((mean, variance))
    assert frozen.sf(frozen.isf(1e-30)) == pytest.approx(1e-30, rel=1e-9, abs=0)
    assert frozen.cdf(frozen.interval(0.9)) == pytest.approx([0.05, 0.95])
    assert stats.kstest(frozen.rvs(2_000, random_state=1), frozen.cdf).statistic < 0.04
    assert mixture(df).next_result.quantile([0, 1]).tolist() == [-math.inf, math.inf]


@pytest.mark.parametrize("df", [6, math.inf])
def test_draws_follow_the_distributions_and_the_counts(df):
    predictive = mixture(df, 0)
    results = predictive.sample_predictive(8, 10_000, 4, seed=0)["result"].reshape(-1, 8)
    for draws, distribution in (
        (results[:, 0], predictive.next_result),
        (predictive.next_result.draws(40_000, 1), predictive.next_result),
        (stats.gmean(results, axis=1), predictive.next_mean(8)),
        (np.exp(predictive.sample_posterior(40_000, 1, 2)["mu"][0]), predictive.true_mean),
    ):
        assert stats.kstest(draws, distribution.below).statistic < 0.01
    shares = np.bincount((results < 3).sum(axis=1)) / len(results)
    assert predictive.next_crossings(8, 3, True).pmf(range(9)) == pytest.approx(shares, abs=0.008)


def test_one_component_draws_the_same_numbers_as_the_first_release():
    random = np.random.default_rng(5)
    sigma = 2 * np.sqrt(7 / random.chisquare(7, (2, 3)))
    mu = 1 + sigma / 3 * random.standard_normal((2, 3))
    drawn = Predictive(1, 1, 2, 9, 7).sample_posterior(3, 2, seed=5)
    assert (drawn["mu"].tolist(), drawn["sigma"].tolist()) == (mu.tolist(), sigma.tolist())


def test_many_posteriors_answer_as_each_does_alone():
    centres = np.add.outer([0, 5, -40], CENTRES)
    together = Predictive(WEIGHTS, centres, SDS, KAPPAS, 4).next_result.quantile(0.9)
    alone = [Predictive(WEIGHTS, own, SDS, KAPPAS, 4).next_result.quantile(0.9) for own in centres]
    assert together == pytest.approx(alone, rel=1e-12)


@pytest.mark.parametrize("power", [-49 / 10, -1, 0, 0.3, 49 / 10])
def test_the_scale_goes_both_ways_and_stops_at_its_ends(power):
    values = np.array([0.3, 1, 7])
    assert in_reported_units(on_model_scale(values, power), power) == pytest.approx(values)
    assert in_reported_units(np.array([-1e300, 1e300]), power).clip(1e-50, 1e50).tolist() == [
        1e-50,
        1e50,
    ]
    assert on_model_scale(-1.0, power) == (-1 / power if power > 0 else -math.inf)


def test_a_scale_that_has_lost_its_digits_is_refused():
    with pytest.raises(InputError, match="larger unit"):
        Predictive(1, 0.5, 1e-14, 9, 8, -2).sample_posterior(10, 1)
