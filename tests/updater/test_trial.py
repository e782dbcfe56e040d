import math

import numpy as np
import pytest
from scipy import integrate, special, stats

from nextpatient import ConjugateNormalUpdater, InputError, SettingsError

MIDGES = [1.64, 1.70, 1.72, 1.74, 1.82, 1.82, 1.82, 1.90, 2.08]
LIMITS = {"threshold": 1.9, "lower_threshold": 1.6}


def after(values, **settings):
    updater = ConjugateNormalUpdater(**LIMITS | settings)
    updater.update_batch(values)
    return updater.forecast()


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"variance": 0.02, "prior_mean": 2, "prior_variance": 0.01},
        {"transform": "log"},
        {"transform": -0.5, "half_life": 4},
    ],
)
def test_both_answers_match_patients_simulated_one_forecast_at_a_time(settings):
    forecast, random = after(MIDGES, **settings), np.random.default_rng(0)
    power, known = forecast.settings.power, "variance" in settings
    kappa = (forecast.predictive_scale / forecast.posterior.args[-1]) ** 2 - 1
    centre, df, patients = forecast.posterior_mean, forecast.df, []
    variance = forecast.posterior.args[-1] ** 2 * kappa
    for _ in range(12):  # Bayes' rule after each patient: no μ or σ is ever drawn.
        scores = random.standard_normal(40_000) if known else random.standard_t(df, 40_000)
        gap = np.sqrt(variance * (1 + 1 / kappa)) * scores
        patients.append(centre + gap)
        if not known:
            variance = (df * variance + gap**2 * kappa / (kappa + 1)) / (df + 1)
        centre, kappa, df = centre + gap / (kappa + 1), kappa + 1, df + 1
    patients = np.array(patients)
    assert stats.kstest(patients.mean(axis=0), forecast.next_mean(12).cdf).statistic < 0.01
    high, low = (x if power is None else special.boxcox(x, power) for x in LIMITS.values())
    for below, crossed in ((False, patients > high), (True, patients < low)):
        shares = np.bincount(crossed.sum(axis=0), minlength=13) / 40_000
        assert forecast.next_exceedances(12, below).pmf(range(13)) == pytest.approx(
            shares, abs=0.008
        )


def test_counts_match_adaptive_integration():
    forecast = after(MIDGES)
    distance = (forecast.posterior_mean - 1.9) / np.std(MIDGES, ddof=1)

    def density(z, squares, count):
        chance = special.ndtr(distance * math.sqrt(squares / 8) + z / 3)
        binomial = math.comb(20, count) * chance**count * (1 - chance) ** (20 - count)
        return binomial * math.exp(-z * z / 2 - squares / 2) * squares**3 / 96 / math.tau**0.5

    for count in (0, 5, 20):
        expected, _ = integrate.dblquad(density, 0, 120, -12, 12, (count,), 1e-12, 1e-10)
        assert forecast.next_exceedances(20).pmf(count) == pytest.approx(expected, rel=1e-8)


@pytest.mark.parametrize("prior_n", [1e-6, 0.3, 20, 1e9])
@pytest.mark.parametrize("df", [0.01, 1, 30, 1e8])
@pytest.mark.parametrize("threshold", [0, 1.5, -30])
def test_the_mean_count_is_p_exceed_for_each_patient_under_any_prior(prior_n, df, threshold):
    forecast = ConjugateNormalUpdater(
        prior_mean=0, prior_n=prior_n, variance_guess=1, variance_df=df, threshold=threshold
    ).forecast()
    assert forecast.next_exceedances(30).mean() == pytest.approx(30 * forecast.p_exceed, abs=1e-8)


def test_counts_are_wider_than_a_binomial_until_the_mean_is_known():
    few, many = after([2.0], variance=1), after([], variance=1, prior_mean=2, prior_n=1e12)
    assert few.next_exceedances(2_000).std() > 20 * stats.binom(2_000, few.p_exceed).std()
    binomial = stats.binom(50, many.p_exceed).pmf(range(51))
    assert many.next_exceedances(50).pmf(range(51)) == pytest.approx(binomial, abs=1e-10)


def test_draws_are_seeded_shaped_by_chain_and_share_their_parameters():
    updater = ConjugateNormalUpdater(key="arm", transform="log")
    updater.update_batch({"arm": ["a"] * 9, "value": MIDGES})
    forecast = updater.forecast("a")
    posterior = updater.sample_posterior(5_000, key="a", seed=1)
    results = updater.sample_predictive(40, 5_000, key="a", seed=1)["result"]
    assert (posterior["mu"].shape, results.shape) == ((4, 5_000), (4, 5_000, 40))
    assert (forecast.sample_posterior(5_000, seed=1)["sigma"] == posterior["sigma"]).all()
    assert (forecast.sample_posterior()["mu"] != forecast.sample_posterior()["mu"]).all()
    variance = stats.invgamma(4, scale=4 * np.log(MIDGES).var(ddof=1))
    scores = (np.log(results) - posterior["mu"][..., None]) / posterior["sigma"][..., None]
    for draws, distribution in (
        (posterior["mu"], forecast.posterior),
        (posterior["sigma"] ** 2, variance),
        (np.log(results[..., 0]), forecast.predictive),
        (scores[..., 0], stats.norm),
    ):
        assert stats.kstest(draws.ravel(), distribution.cdf).statistic < 0.015


def test_questions_without_an_answer_are_refused():
    with pytest.raises(InputError, match="no forecast yet"):
        after([1.0]).next_mean(5)
    with pytest.raises(SettingsError, match="no threshold"):
        after(MIDGES, threshold=None).next_exceedances(5)
    for patients in (0, 2.5, 10**9):
        with pytest.raises(InputError, match="patients"):
            after(MIDGES).next_exceedances(patients)
    with pytest.raises(InputError, match="at least one"):
        after(MIDGES).sample_posterior(0)
