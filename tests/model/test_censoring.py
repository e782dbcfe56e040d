import numpy as np
import pytest
from scipy import stats

from nextpatient import ConjugateNormalUpdater
from nextpatient.model.censoring import beyond


def reported(results, low=-np.inf, high=np.inf):
    return [f"<{low}" if y < low else f">{high}" if y > high else str(y) for y in results]


def learned(results, **settings):
    updater = ConjugateNormalUpdater(**settings)
    updater.update_batch(results)
    return updater.forecast()


@pytest.mark.parametrize("z", [-50, -3, -0.1, 0, 0.1, 2, 9, 25])
@pytest.mark.parametrize("side", [1.0, -1.0])
def test_conditional_moments(z, side):
    mean, variance = beyond(np.float64(5 + 2 * side * z), side, 5.0, 2.0)
    exact = stats.truncnorm(z, np.inf)
    assert mean == pytest.approx(5 + 2 * side * exact.mean(), rel=1e-10)
    assert variance == pytest.approx(4 * exact.var(), rel=1e-6)


def test_one_limit_moves_a_known_variance_prior_to_the_exact_posterior_mean(engine):
    updater = ConjugateNormalUpdater(prior_mean=0, prior_variance=3, variance=1)
    forecast = updater.update("<1")
    assert (forecast.status, forecast.n, forecast.pit) == ("censored", 1, None)
    assert forecast.posterior_mean == pytest.approx(0.75 * 2 * stats.truncnorm(-np.inf, 0.5).mean())
    assert forecast.log_score == pytest.approx(stats.norm.logcdf(0.5))


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(("below", "over"), [(0.3, 0), (0, 0.3), (0.15, 0.15), (0.7, 0)])
def test_recovers_the_population(below, over, seed):
    results = np.random.default_rng(seed).normal(10, 2, 20_000)
    forecast = learned(reported(results, *stats.norm.ppf([below, 1 - over], 10, 2)))
    assert forecast.predictive_mean == pytest.approx(10, abs=0.05 * 2)
    assert forecast.predictive_sd == pytest.approx(2, rel=0.05)


def test_agrees_with_maximum_likelihood_even_if_the_limits_all_come_first():
    results = np.random.default_rng(0).normal(10, 2, 3000)
    exact = results[results >= 9]
    count = len(results) - len(exact)
    mean, sd = stats.norm.fit(stats.CensoredData(exact, left=[9] * count))
    forecast = learned(["<9"] * count + list(exact))
    assert (forecast.predictive_mean, forecast.predictive_sd) == pytest.approx((mean, sd), rel=2e-3)


@pytest.mark.parametrize("limits", [[8, 9, 10], np.linspace(7, 10, 500)])
def test_limits_that_change_from_result_to_result(limits):
    random = np.random.default_rng(0)
    pairs = zip(random.normal(10, 2, 20_000), random.choice(limits, 20_000), strict=True)
    forecast = learned([f"<{limit}" if y < limit else y for y, limit in pairs])
    assert (forecast.predictive_mean, forecast.predictive_sd) == pytest.approx((10, 2), abs=0.1)


@pytest.mark.parametrize("seed", range(3))
def test_two_analysers_that_censor_nine_results_in_ten(seed):
    random = np.random.default_rng(seed)
    results, limits = random.normal(0, 1, 20_000), random.choice([1.2, 1.4], 20_000)
    below = results < limits
    mean, sd = stats.norm.fit(stats.CensoredData.left_censored(np.maximum(results, limits), below))
    forecast = learned(np.where(below, np.char.add("<", limits.astype(str)), results.astype(str)))
    assert (forecast.predictive_mean, forecast.predictive_sd) == pytest.approx((mean, sd), abs=0.02)


def test_more_limits_than_pools_before_any_forecast(engine):
    many = learned(["<1", "<1.1", "<3", ">9", ">8", "<2", 4, 5, 7])
    assert many.n == 9
    assert many.sample_mean == pytest.approx(
        learned(["<1.1", "<1.1", "<3", ">8", ">8", "<2", 4, 5, 7]).sample_mean
    )


def test_limits_alone_make_up_no_forecast(engine):
    rows = ConjugateNormalUpdater(threshold=1).update_batch(["<0.01", "<0.02", 0.05, 0.03])
    assert rows["n"].to_pylist() == [1, 2, 3, 4]
    assert [p is None for p in rows["p_exceed"].to_pylist()] == [True, True, True, False]
    assert rows["predictive_mean"][3].as_py() < (0.02 + 0.02 + 0.05 + 0.03) / 4


@pytest.mark.parametrize("limit", [50, 1e4, 1e12])
def test_a_limit_far_out_counts_as_a_result_at_the_limit(limit, engine):
    results = list(np.random.default_rng(0).normal(0, 1, 50))
    censored, exact = learned([*results, f">{limit}"]), learned([*results, limit])
    assert censored.predictive_mean == pytest.approx(exact.predictive_mean, rel=1e-3)
    assert censored.predictive_sd == pytest.approx(exact.predictive_sd, rel=1e-3)


def test_a_limit_that_says_nothing_moves_nothing(engine):
    results = list(np.random.default_rng(0).normal(0, 1, 50))
    assert learned([*results, "<1e9"]).sample_mean == pytest.approx(np.mean(results))


def test_a_long_run_of_limits_under_forgetting_stays_finite_and_is_forgotten():
    results = list(np.random.default_rng(0).normal(10, 2, 2000))
    assert 0 < learned(results + ["<5"] * 20_000, half_life=20).predictive_sd < 10
    after = learned(results + ["<5"] * 20_000 + results, half_life=20)
    assert after.predictive_sd == pytest.approx(learned(results, half_life=20).predictive_sd)
