import math
import tomllib

import numpy as np
import pytest
from scipy import optimize, special, stats

from nextpatient import ConjugateNormalUpdater, InputError, Settings, SettingsError
from nextpatient.engine import compiler
from tests.trials.published import ACTIVE, KNOWN, MIXTURE, ROBUST

PARTS = [
    {"weight": 0.6, "mean": 1.0, "n": 25},
    {"weight": 0.4, "mean": 1.6, "n": 6},
]
LIMITS = {"threshold": 2.5, "lower_threshold": 0.8, "level": 0.9, "outlier_level": 0.8}
LEARNED = {"variance_guess": 0.2, "variance_df": 5}
VALUES = [1.3, 2.9, 2.2, 3.4, 2.6]


class BruteForce:
    """Bayes' rule on a grid over μ and σ, with no conjugate formula."""

    def __init__(self, settings, values, weights):
        if "variance" in settings:
            self.sd, logs = np.array([[settings["variance"] ** 0.5]]), 0.0
        else:
            self.sd = np.exp(np.linspace(-2.5, 4.5, 71))[:, None]
            logs = stats.invgamma.logpdf(self.sd**2, 2.5, scale=0.5) + 2 * np.log(self.sd)
        self.mu = 1.5 + self.sd * np.linspace(-11, 11, 440)
        parts = [(0.6 * 0.9, 1.0, 25), (0.4 * 0.9, 1.6, 6), (0.1, 1.24, 1)]
        priors = np.array([w * stats.norm.pdf(self.mu, m, self.sd / n**0.5) for w, m, n in parts])
        for value, weight in zip(values, weights, strict=True):
            logs = logs + weight * stats.norm.logpdf(value, self.mu, self.sd)
        joint = priors * np.exp(logs) * self.sd
        self.weights, self.joint = joint.sum(axis=(1, 2)) / joint.sum(), joint.sum(0) / joint.sum()

    def mean_of(self, values):
        return np.sum(self.joint * values)

    def below(self, y):
        return self.mean_of(special.ndtr((y - self.mu) / self.sd))

    def quantile(self, chance):
        return optimize.brentq(lambda y: self.below(y) - chance, -20, 20)


@pytest.mark.parametrize(
    "own", [{"variance": 0.3}, LEARNED, LEARNED | {"transform": 0.5, "half_life": 3}]
)
def test_every_column_matches_bayes_rule_on_a_grid(own):
    updater = ConjugateNormalUpdater(prior_mixture=PARTS, robust_weight=0.1, **LIMITS, **own)
    power, decay = own.get("transform"), 0.5 ** (1 / own.get("half_life", math.inf))
    scaled = (lambda x: special.boxcox(x, power)) if power else (lambda x: x)
    before = BruteForce(own, [], [])
    for n, value in enumerate(VALUES, 1):
        row, y = updater.update(value), scaled(value)
        now = BruteForce(own, scaled(np.array(VALUES[:n])), decay ** np.arange(n)[::-1])
        mean = now.mean_of(now.mu)
        density = before.mean_of(stats.norm.pdf(y, before.mu, before.sd))
        expected = {
            "posterior_mean": mean,
            "predictive_mean": mean,
            "posterior_sd": now.mean_of((now.mu - mean) ** 2) ** 0.5,
            "predictive_sd": now.mean_of((now.mu - mean) ** 2 + now.sd**2) ** 0.5,
            "p_exceed": 1 - now.below(scaled(2.5)),
            "log_p_exceed": math.log(1 - now.below(scaled(2.5))),
            "p_below": now.below(scaled(0.8)),
            "pit": before.below(y),
            "previous_p_exceed": 1 - before.below(scaled(2.5)),
            "previous_mean": before.mean_of(before.mu),
            "log_score": math.log(density * value ** ((power or 1) - 1)),
        }
        assert {name: getattr(row, name) for name in expected} == pytest.approx(expected, 1e-6)
        ends = now.quantile(0.05), now.quantile(0.95)
        assert (scaled(row.lower), scaled(row.upper)) == pytest.approx(ends, 1e-6)
        assert row.outlier == (abs(before.below(y) - 0.5) > 0.4)
        assert row.component_weights == pytest.approx(now.weights, 1e-6)
        assert row.p_mean_exceeds == pytest.approx(now.mean_of(now.mu > scaled(2.5)), abs=0.03)
        assert row.p_mean_exceeds == pytest.approx(row.distribution.true_mean.above(2.5), 1e-10)
        assert row.p_exceed == pytest.approx(row.predictive.sf(scaled(2.5)), 1e-10)
        before = now


def test_batches_compiled_code_merges_and_saved_states_agree(monkeypatch):
    overrides = {"a": {"prior_mixture": PARTS}, "b": {"variance": 1, "prior_mean": 0, "prior_n": 9}}
    overrides["b"]["robust_weight"] = 0.2
    settings = Settings.parse(key="arm", overrides=overrides, **LIMITS)
    settings = settings.replace(columns=settings.available)
    values = [1.0, None, 7.0, *map(float, VALUES * 3), 1e90, "<0.5", 2.0]
    data = {"arm": [*"abc" * 7], "value": [None if v is None else str(v) for v in values]}
    one_by_one = ConjugateNormalUpdater(settings)
    monkeypatch.setattr(compiler, "mode", "interpreted")
    rows = []
    for arm, value in zip(*data.values(), strict=True):
        rows.append(one_by_one.update(value, arm).to_dict())
        one_by_one = ConjugateNormalUpdater.from_bytes(one_by_one.to_bytes())
    plain = ConjugateNormalUpdater(**LIMITS, columns=settings.columns)
    monkeypatch.setattr(compiler, "mode", "compiled")
    assert ConjugateNormalUpdater(settings).update_batch(data).to_pylist() == rows
    monkeypatch.setattr(compiler, "mode", "interpreted")
    for row, value in zip(rows[2::3], values[2::3], strict=True):  # A stream with no mixture.
        numbers = {name: cell for name, cell in row.items() if isinstance(cell, float)}
        alone = plain.update(value)
        assert {name: alone[name] for name in numbers} == pytest.approx(numbers, 1e-12)
    sites = [ConjugateNormalUpdater(settings) for _ in range(2)]
    for at in range(18):
        sites[at % 2].update(values[at], data["arm"][at])
    assert sites[0].merge(sites[1]).forecast("a").lower == pytest.approx(rows[15]["lower"])


def test_intervals_are_found_between_distant_components_and_far_from_all():
    far = [{"weight": 0.97, "mean": 0, "n": 100}, {"weight": 0.03, "mean": 1e6, "n": 1e-4}]
    updater = ConjugateNormalUpdater(variance=1, prior_mixture=far, threshold=0)
    for row in (updater.forecast(), updater.update(5e5), updater.update(-1e9)):
        chances = row.predictive.cdf([row.lower, row.upper])
        assert chances == pytest.approx([0.025, 0.975], abs=1e-6)


def test_a_censored_result_counts_nearly_as_its_likelihood_says():
    updater = ConjugateNormalUpdater(**KNOWN, prior_mixture=ROBUST)
    values = np.random.default_rng(0).normal(-150, 88, 20)
    updater.update_batch([str(value) if value > -200 else "<-200" for value in values])
    mu = np.linspace(-400, 100, 2001)
    logs = ConjugateNormalUpdater(updater.settings).forecast().posterior.logpdf(mu)
    for value in values:
        logs += (
            stats.norm.logpdf(value, mu, 88) if value > -200 else stats.norm.logcdf(-200, mu, 88)
        )
    exact = special.softmax(logs) @ mu
    assert updater.forecast().posterior_mean == pytest.approx(exact, abs=3)


def test_the_calibrated_forecast_starts_as_the_mixtures():
    forecast = ConjugateNormalUpdater(prior_mixture=PARTS, variance=0.3, **LIMITS).forecast()
    ends = forecast.calibrated_lower, forecast.calibrated_median, forecast.calibrated_upper
    assert forecast.predictive.cdf(ends) == pytest.approx([0.05, 0.5, 0.95])
    assert forecast.calibrated_p_exceed == pytest.approx(forecast.p_exceed)


def test_published_conflict_with_the_prior():
    updater = ConjugateNormalUpdater(**KNOWN, prior_mixture=ROBUST, threshold=-100)
    forecast = updater.update_summary(20, -150)
    assert forecast.posterior_mean == pytest.approx(-143.008649, abs=1e-6)
    assert forecast.posterior_sd == pytest.approx(20.124154, abs=1e-6)
    assert forecast.p_exceed == pytest.approx(0.31681759, abs=1e-8)
    assert "worth 28.1 results, and its parts now weigh 0.0" in str(forecast)


def test_published_contrast():
    arms = {"placebo": KNOWN | {"prior_mixture": ROBUST}, "active": ACTIVE}
    trial = ConjugateNormalUpdater(key="arm", overrides=arms)
    trial.update_summary(mean=-63.1, se=13.9, key="placebo")
    trial.update_summary(mean=-29.2, se=14, key="active")
    contrast = trial.compare("placebo", "active")
    assert (contrast.p_exceeds(0), contrast.p_exceeds(50)) == pytest.approx(
        (0.06270104, 3.827361e-6)
    )


def test_published_chance_of_success():
    sd, prior = 0.7281795, {"prior_mean": math.log(20), "prior_variance": 0.47**2}
    trial = ConjugateNormalUpdater(key="arm", variance=sd**2, transform="log", **prior)
    trial.update_summary(mean=3.03, se=0.207, key="placebo")
    trial.update_summary(mean=2.96, se=0.193, key="active")
    contrast = trial.compare("placebo", "active")
    chance = contrast.chance_of_success(further=(7, 9), rule=[(0.9, 0), (0.5, 0.357)])
    assert chance == pytest.approx(0.0241325, abs=1e-5)
    # RBesT's figure is 8e-6 from the closed form.
    final = math.hypot(
        *(1 / (0.47**-2 + se**-2 + n / sd**2) ** 0.5 for se, n in [(0.207, 7), (0.193, 9)])
    )
    needed = max(stats.norm.ppf(0.9) * final, 0.357)
    exact = stats.norm.sf(needed, contrast.mean, math.sqrt(contrast.sd**2 - final**2))
    assert chance == pytest.approx(exact, abs=1e-8)


def test_the_priors_worth():
    def worth(**settings):
        return ConjugateNormalUpdater(**settings).forecast().prior_effective_n

    assert (worth(), worth(prior_mean=1, prior_n=7), worth(prior_mixture=PARTS)) == (0, 7, None)
    assert worth(**KNOWN, prior_mixture=MIXTURE) == pytest.approx(39.00, abs=0.005)
    assert worth(**KNOWN, prior_mixture=MIXTURE, robust_weight=0.2) == pytest.approx(
        28.14, abs=0.005
    )
    assert worth(prior_mixture=PARTS, **LEARNED) == pytest.approx(
        worth(prior_mixture=PARTS, variance=0.2)
    )


def test_a_summary_takes_a_standard_error_and_a_fractional_n():
    by_sd = ConjugateNormalUpdater().update_summary(6.25, 3, 5)
    assert ConjugateNormalUpdater().update_summary(6.25, 3, se=2) == by_sd
    assert (by_sd.n, by_sd.effective_n, by_sd.df) == (7, 6.25, 5.25)
    assert by_sd.posterior.interval(0.9) == pytest.approx(stats.t.interval(0.9, 5.25, 3, 2))
    assert ConjugateNormalUpdater(variance=1).update_summary(mean=0, se=4).posterior_sd == 4
    for settings, given, words in [
        ({"variance": 1}, {"n": 9, "se": 1}, "not both"),
        ({}, {"se": 1}, "give n"),
        ({}, {"n": 9, "se": 1, "sd": 3}, "either sd or se"),
        ({"variance": 1}, {"se": 0}, "se cannot be"),
    ]:
        with pytest.raises(InputError, match=words):
            ConjugateNormalUpdater(**settings).update_summary(mean=0, **given)


def test_streams_that_cannot_be_compared_are_refused():
    lab = ConjugateNormalUpdater(key="site", unit="unit", variance=1, prior_mean=0, prior_n=1)
    for site, unit in (("a", "mg/dL"), ("b", "mmol/L"), ("c", "mg/dL")):
        lab.update(1, site, unit)
    assert lab.compare("a", "c").mean == 0
    for other, words in (("b", "mg/dL with results in mmol/L"), ("C", "spelling"), ("a", "two")):
        with pytest.raises(InputError, match=words):
            lab.compare("a", other)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"overrides": {"bb": {"variance": 1}}}, "'bb' would be lost"),
        ({"patient": "mrn"}, "ignore"),
    ],
)
def test_a_contrast_loses_no_setting(settings, words):
    trial = ConjugateNormalUpdater(key="arm", **settings)
    trial.update_batch({"arm": [*"abab"], "value": [1, 2, 3, 5], "mrn": [1, 2, 3, 4]})
    with pytest.raises(ValueError, match=words):
        trial.compare("a", "b")


def test_a_transform_makes_the_true_mean_a_median():
    for transform, word in (("none", "mean"), ("log", "median")):
        settings = {"variance": 1, "threshold": 2, "columns": "p_mean_exceeds"}
        forecast = ConjugateNormalUpdater(transform=transform, **settings).update(3)
        assert f"P(true {word} > 2)" in str(forecast)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ("robust_weight = 0.2", "needs a prior"),
        ("prior_mixture = []", "from 1 to 8"),
        ("prior_mixture = [{weight=0.5, mean=0, n=1}]", "add up to 1"),
        ("prior_mixture = [{weight=1, mean=0, sd=1}]", "not an sd"),
        ("prior_mixture = [{weight=1, mean=0}]", "either"),
        ("prior_mixture = [{weight=1, mean=0, variance=1}]", "needs a known variance"),
        ("prior_mixture = [{weight=1, mean=0, n=1}]\nprior_mean = 0\nprior_n = 1", "give one"),
        ("prior_mean = 0\nprior_n = 9\nrobust_weight = 0.1\nmonitor = true", "monitor cannot go"),
    ],
)
def test_unusable_mixtures_are_refused(settings, words):
    with pytest.raises(SettingsError, match=words):
        Settings.parse(**tomllib.loads(settings))


def test_an_override_of_one_kind_of_prior_replaces_the_other():
    mixed, single = {"prior_mixture": PARTS}, {"prior_mean": 0, "prior_n": 2}
    for shared, own in ((mixed, single), (single, mixed)):
        stream = Settings.parse(key="arm", overrides={"a": own}, **shared).stream("a")
        assert stream.prior_components == Settings.parse(**own).prior_components
