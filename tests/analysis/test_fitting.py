import numpy as np
import pandas as pd
import pytest
from scipy import special

import nextpatient
from benchmarks.checks import below, fit_in_numpy
from nextpatient import ConjugateNormalUpdater, InputError, SettingsError


@pytest.fixture
def random():
    return np.random.default_rng(3)


def passes(data, settings):
    rows = nextpatient.check(data, settings).to_pylist()
    return all(row["passed"] for row in rows if row["question"] != "remark")


def drifting(random, size):
    return random.normal(0, 0.1, size).cumsum() + random.normal(size=size)


def test_each_key_gets_its_own_scale_and_half_life_and_then_passes(random):
    streams = {
        "normal": random.normal(140, 3, 3_000).round(),
        "log": below(random.lognormal(2, 0.8, 3_000).round(1), 4),
        "root": special.inv_boxcox(random.normal(4, 1.5, 3_000), 0.5),
        "drift": drifting(random, 3_000),
        "both": np.exp(drifting(random, 3_000) / 3),
    }
    frame = pd.DataFrame(streams).melt(var_name="k").sample(frac=1, random_state=0).sort_index()
    fitted = nextpatient.fit(frame, key="k")
    chosen = {each.name: (each.model.transform, bool(each.model.half_life)) for each in fitted.keys}
    assert chosen == {
        "normal": ("none", False),
        "log": ("log", False),
        "root": (0.5, False),
        "drift": ("none", True),
        "both": ("log", True),
    }
    assert passes(frame, fitted.settings)
    assert fitted.settings.stream("log").prior_mean == pytest.approx(2, abs=0.05)
    assert fitted.settings.stream("root").prior_mean == pytest.approx(4, abs=0.1)
    assert fitted.settings.stream("drift").variance_guess == pytest.approx(1, rel=0.25)
    assert fitted.settings.stream("drift").prior_n < 5
    both = fitted.settings.stream("both")
    assert fit_in_numpy(streams["both"]) == (0, both.half_life)


@pytest.mark.parametrize("length", [30, 1_000])
def test_noise_seldom_picks_a_transform_or_forgetting(length, random):
    data = {"k": np.arange(200).repeat(length), "value": random.normal(10, 1.5, 200 * length)}
    models = [each.model for each in nextpatient.fit(data, key="k").keys]
    assert np.mean([model[:2] != ("none", None) for model in models]) < 0.05


def half_lives(values, **columns):
    keys = np.arange(len(values)).repeat(len(values[0]))
    data = {"k": keys, "value": np.ravel(values), **columns}
    fitted = nextpatient.fit(data, key="k", **{name: name for name in columns})
    return [each.model.half_life for each in fitted.keys]


def test_heavy_tails_are_not_drift(random):
    assert half_lives(random.standard_t(1.5, (10, 2_000))) == [None] * 10


def test_runs_of_one_patient_are_not_drift(random):
    patients = np.repeat(np.arange(2_000), random.geometric(1 / 20, 2_000))[:20_000]
    values = random.normal(size=2_000)[patients] + random.normal(0, 0.3, 20_000)
    assert half_lives(values.reshape(10, -1)) == [None] * 10
    drifted = values + np.tile(np.linspace(0, 4, 2_000), 10)
    assert min(half_lives(drifted.reshape(10, -1))) >= 20


def test_even_long_stays_are_not_drift_once_patients_are_named(random):
    patients = np.arange(20_000) // 250
    values = (random.normal(size=80)[patients] + random.normal(0, 0.3, 20_000)).reshape(10, -1)
    assert any(half_lives(values))
    assert half_lives(values, patient=patients) == [None] * 10
    five_each = np.arange(1_000) // 20
    values = (random.normal(size=50)[five_each] + random.normal(0, 0.2, 1_000)).reshape(10, -1)
    assert half_lives(values, patient=five_each) == [None] * 10


def test_the_prior_is_the_history_at_the_stated_worth(random):
    y = random.normal(1e7, 0.1, 400)
    settings = nextpatient.fit(y, worth=25).settings
    assert (settings.prior_n, settings.variance_df) == (25, 25)
    assert settings.prior_mean == pytest.approx(y.mean(), abs=1e-4)
    assert settings.variance_guess == pytest.approx(y.var(ddof=1), rel=1e-3)
    assert nextpatient.fit(y, worth=1e6).settings.prior_n == 400


def test_a_stray_zero_allows_a_transform_but_negative_numbers_do_not(random):
    y = random.lognormal(0, 1, 500)
    with_zero = nextpatient.fit([0.0, *y])
    assert with_zero.settings.transform == "log"
    assert "0 is invalid" in with_zero.toml.replace("\n# ", " ")
    assert nextpatient.fit([-1.0, *y]).settings.transform == "none"
    assert nextpatient.fit([0.0] * 50 + [*y]).settings.transform == "none"
    assert nextpatient.fit(y, lower_threshold=0).settings.transform == "none"


def test_other_settings_carry_over_and_keys_stay_text(random):
    names = ['a"\n[x]\ny = 1 #', "b\\\x1b\x7f\u2028c", "001", "Ünï.cöde"]
    data = {"k": names * 30 + ["rare"], "value": random.normal(9, 1, 121), "u": ['m"g\\L'] * 121}
    overrides = {
        names[0]: {"threshold": 11, "valid_range": [0, float("inf")], "variance": 50},
        "rare": {"transform": "log"},
        "absent": {"half_life": 30, "expected_unit": "g", "unit_factors": {"m g": 1e-3}},
    }
    given = {"key": "k", "unit": "u", "level": 0.9, "monitor": True, "half_life": 3}
    fitted = nextpatient.fit(data, overrides=overrides, **given)
    settings = fitted.settings
    assert settings.overrides.keys() == {*names, "rare", "absent"}
    assert all(line.isprintable() for line in fitted.toml.split("\n"))
    first = settings.stream(names[0])
    assert (first.threshold, first.valid_range, first.level) == (11, (0, float("inf")), 0.9)
    assert (first.variance, first.half_life, first.monitor) == (None, None, True)
    before = nextpatient.Settings.parse(overrides=overrides, **given)
    assert [settings.stream(name) == before.stream(name) for name in ("rare", "absent")] == [1, 1]
    statuses = ConjugateNormalUpdater(settings).update_batch(data)["status"].to_pylist()
    assert set(statuses) == {"used"}


def test_a_prior_is_tied_to_its_unit(random):
    data = {"k": ["a"] * 60, "site": ["x", "y"] * 30, "value": random.normal(9, 1, 60)}
    fitted = nextpatient.fit(data | {"u": ["g"] * 60}, key=["k", "site"], unit="u")
    assert (
        ConjugateNormalUpdater(fitted.settings).update(9, ("a", "z"), "mg").status == "wrong_unit"
    )
    mixed = nextpatient.fit(data | {"u": ["g", "mg"] * 30}, key=["k", "site"], unit="u")
    assert mixed.settings.stream("a").prior_mean is None


def test_a_fit_of_many_streams_finds_both_variances_and_narrows(random):
    patients = random.integers(1_500, size=9_000)
    values = np.exp(random.normal(1, 0.6, 1_500)[patients] + random.normal(0, 0.2, 9_000))
    data = {"analyte": ["x"] * 9_000, "p": [None, *patients[1:].tolist()], "value": values}
    fitted = nextpatient.fit(data, key=["analyte", "p"])
    [fit] = fitted.keys
    assert (fit.n, fit.model.transform, fit.model.half_life) == (8_999, "log", None)
    assert (fit.within, fit.between) == pytest.approx((0.04, 0.36), rel=0.1)
    updater = ConjugateNormalUpdater(fitted.settings)
    start = updater.forecast(("x", "new"))
    end = [updater.update(value, ("x", "new")) for value in (2.5, 3, 2.2, 3.3, 2.7)][-1]
    assert end.upper - end.lower < (start.upper - start.lower) / 3
    pooled = nextpatient.fit(data, key="analyte", patient="p").settings
    assert (pooled.key, pooled.patient) == (("analyte",), "p")
    assert nextpatient.fit(data, key=["analyte", "p"], patient="p").settings.patient is None


def test_patients_with_nothing_but_limits_still_count_in_the_population(random):
    patients = random.integers(3_000, size=6_000)
    values = random.normal(0, 0.8, 3_000)[patients] + random.normal(0, 0.6, 6_000)
    data = {"k": ["x"] * 6_000, "p": patients, "value": below(values, -0.25)}
    fitted = nextpatient.fit(data, key=["k", "p"], threshold=1)
    [fit] = fitted.keys
    assert (fit.model.prior_mean, fit.within, fit.between) == pytest.approx(
        (0, 0.36, 0.64), abs=0.06
    )


def test_what_cannot_be_fitted_is_refused():
    for values in ([1, 2, 3], [4] * 50, [None] * 50):
        with pytest.raises(InputError, match="nothing to fit"):
            nextpatient.fit(values)
    with pytest.raises(SettingsError, match="worth"):
        nextpatient.fit(range(50), worth=0)
