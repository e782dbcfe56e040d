"""How the table and the Normal model share the calibrated forecast, on stable streams."""

import numpy as np
import pytest
from scipy import stats

from nextpatient import ConjugateNormalUpdater, InputError

SKEWED = np.random.default_rng(0).lognormal(0, 1, 2000).round(1)


def after(values, **settings):
    updater = ConjugateNormalUpdater(**settings)
    updater.update_batch(values)
    return updater.forecast()


def test_with_no_results_the_chance_is_the_models():
    forecast = after([], prior_mean=0, prior_n=1e30, variance=1)
    assert forecast.chance_above(1) == pytest.approx(stats.norm.sf(1), rel=1e-12)


@pytest.mark.parametrize("transform", ["none", "log"])
def test_results_that_are_normal_on_its_scale_keep_the_model(transform):
    values = np.random.default_rng(1).normal(4, 1, 1000)
    report = np.exp if transform == "log" else np.array
    forecast = after(report(values), threshold=float(report(6)), transform=transform)
    assert forecast.calibrated_p_exceed == pytest.approx(forecast.p_exceed, rel=0.05)
    assert forecast.calibrated_upper == pytest.approx(forecast.upper, rel=0.02)


def test_skewed_results_overrule_the_model():
    forecast = after(SKEWED, threshold=8)
    assert forecast.calibrated_p_exceed == pytest.approx(np.mean(SKEWED > 8), rel=0.1)
    ends = [forecast.calibrated_lower, forecast.calibrated_median, forecast.calibrated_upper]
    assert ends == pytest.approx(np.quantile(SKEWED, [0.025, 0.5, 0.975]), rel=0.1)
    assert ends == [round(end, 1) for end in ends]


@pytest.mark.parametrize("side", [1, -1])
def test_any_limit_has_the_chance_of_a_reported_result(side):
    forecast = after(SKEWED)
    limits = np.r_[-np.inf, -1e9, np.arange(0, 60) / 10, 7.95, 8, 8.05, 20, 1e9, np.inf]
    chances = np.array([*map(forecast.chance_above if side > 0 else forecast.chance_below, limits)])
    assert (side * np.diff(chances) <= 0).all()
    assert chances == pytest.approx((side * SKEWED > side * limits[:, None]).mean(1), abs=0.015)
    assert chances.min() == 0


@pytest.mark.parametrize("count", [5, 12, 40, 2000])
@pytest.mark.parametrize("shape", [np.array, np.exp, lambda z: z + (np.arange(len(z)) > 1900)])
def test_chances_and_quantiles_are_each_others_inverse(count, shape):
    forecast = after(shape(np.random.default_rng(5).normal(size=count)))
    shares = np.r_[1e-4, 1e-3, np.arange(1, 40) / 40, 0.999, 0.9999]
    found = np.array([*map(forecast.quantile, shares)])
    assert (np.diff(found) >= 0).all()
    back = np.array([*map(forecast.chance_below, found)])
    assert back[found != 0] == pytest.approx(shares[found != 0], rel=1e-6)


def test_converting_a_unit_does_not_carry_a_result_over():
    assert after([0.1 * 3, 0.1, 0.2] * 100, threshold=0.3).calibrated_p_exceed < 0.01


def test_below_a_detection_limit_the_model_speaks():
    true = np.random.default_rng(2).permutation(stats.norm(10).ppf(np.arange(1, 600) / 600))
    forecast = after(["<9.5" if value < 9.5 else str(value) for value in true])
    assert forecast.calibrated_lower == forecast.lower == pytest.approx(10 - 1.96, abs=0.1)
    limits = (8, 9, 9.5, 9.6)
    chances = [*map(forecast.chance_below, limits)]
    assert chances == pytest.approx(stats.norm(10).cdf(limits), abs=0.02)


def test_old_results_fade():
    generator = np.random.default_rng(3)
    values = np.r_[generator.normal(100, 1, 1000), generator.normal(0, 1, 1500)]
    forecast = after(values, half_life=100)
    assert [forecast.calibrated_lower, forecast.calibrated_upper] == pytest.approx([-2, 2], abs=0.5)


@pytest.mark.parametrize("count", [40, 50, 80])
def test_a_wild_value_does_not_become_the_end_of_an_interval(count):
    values = np.r_[9999999, np.random.default_rng(4).lognormal(0, 1, count)]
    assert after(values).calibrated_upper < 30


def test_positive_results_have_no_negative_end_unless_a_prior_expects_one():
    assert after([3, 40]).calibrated_lower == 0
    assert after([3, 40], prior_mean=0, prior_n=1, variance=900).calibrated_lower < 0
    assert after([3, -1]).calibrated_lower < 0


def test_results_that_give_no_model_are_still_counted():
    with pytest.raises(InputError, match="no forecast yet"):
        after([5.1] * 3).chance_above(5)
    forecast = after([5.1] * 200)
    assert forecast.chance_above(5) > 0.99
    assert forecast.calibrated_lower == forecast.calibrated_upper == 5.1
