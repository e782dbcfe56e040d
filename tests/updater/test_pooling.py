import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

from nextpatient import ConjugateNormalUpdater, InputError, SettingsError

PRIOR = {"prior_mean": 1, "prior_n": 5, "variance_guess": 2, "variance_df": 4, "threshold": 6}
PRIOR |= {"calibrate": False}  # A summary says nothing of how its results fell.
RESULTS = np.random.default_rng(0).lognormal(1.5, 0.3, 40)


def taught(data, **settings):
    updater = ConjugateNormalUpdater(**settings)
    updater.update_batch(data)
    return updater


def rows(updater):
    def close(value):
        return pytest.approx(value, rel=1e-12) if isinstance(value, float) else value

    forecasts = updater.forecasts().to_pylist()
    return [{name: close(value) for name, value in row.items()} for row in forecasts]


@pytest.mark.parametrize(
    ("transform", "scaled"),
    [("none", RESULTS), ("log", np.log(RESULTS)), (0.5, 2 * (np.sqrt(RESULTS) - 1))],
)
def test_a_summary_teaches_what_its_results_would(transform, scaled, engine):
    updater = taught(RESULTS[:10], transform=transform, **PRIOR)
    forecast = updater.update_summary(30, scaled[10:].mean(), scaled[10:].std(ddof=1))
    assert forecast == updater.forecast()
    assert updater.forecasts().to_pylist() == rows(taught(RESULTS, transform=transform, **PRIOR))


def test_a_summary_is_forgotten_as_its_results_would_be():
    updater = taught([1, 2], half_life=3, calibrate=False)
    updater.update_summary(5, 7, 0)
    assert updater.forecasts().to_pylist() == rows(
        taught([1, 2, *[7] * 5], half_life=3, calibrate=False)
    )


@pytest.mark.parametrize(
    "summary", [(0, 1, 1), (-2.5, 1, 1), (3, np.nan, 1), (3, 1, -1), (3, 1, None), (3, "1", 1)]
)
def test_an_impossible_summary_changes_nothing(summary):
    updater = ConjugateNormalUpdater(key="key")
    with pytest.raises(InputError):
        updater.update_summary(*summary, key="a")
    assert len(updater.forecasts()) == 0


def test_merging_counts_the_prior_once_and_leaves_the_sites_alone(engine):
    keys = np.array(list("ab" * 10 + "bc" * 10))
    settings = PRIOR | {"key": "key", "overrides": {"c": {"prior_mean": 9}}}
    parts = (slice(0, 15), slice(15, 15), slice(15, 40))
    sites = [taught({"key": keys[at], "value": RESULTS[at]}, **settings) for at in parts]
    before = [site.to_bytes() for site in sites]
    pooled = ConjugateNormalUpdater.merge(*sites)
    assert pooled.forecasts().to_pylist() == rows(
        taught({"key": keys, "value": RESULTS}, **settings)
    )
    assert [site.to_bytes() for site in sites] == before


def test_a_site_with_nothing_but_limits_still_counts(engine):
    pooled = taught(["<3"] * 10).merge(taught(RESULTS)).forecast()
    together = taught(["<3"] * 10 + list(RESULTS)).forecast()
    assert pooled.n == 50
    assert pooled.sample_mean == pytest.approx(together.sample_mean, abs=0.01 * RESULTS.std())


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        ({"key": "k", "overrides": {"a": {"half_life": 9}}}, {"key": "k"}, "half_life"),
        ({"variance": 1}, {"variance": 2}, "variance differs"),
        ({"key": "k"}, {}, "numbers of key columns"),
    ],
)
def test_refuses_settings_that_cannot_be_merged(first, second, message):
    with pytest.raises(SettingsError, match=message):
        ConjugateNormalUpdater(**first).merge(ConjugateNormalUpdater(**second))


@pytest.mark.parametrize("given", [{"half_life": 9}, {"monitor": True, "patient": "who"}])
def test_where_order_matters_only_workers_with_keys_of_their_own_can_be_merged(given):
    values = np.random.default_rng(0).normal(size=900) + 4 * (np.arange(900) > 700)
    rows = pa.table({"k": np.arange(900) % 3, "who": np.arange(900) // 9, "value": values})
    whole, first, second = (ConjugateNormalUpdater(key="k", **given) for _ in range(3))
    whole.update_batch(rows)
    first.update_batch(rows.filter(pc.field("k") == 1))
    second.update_batch(rows.filter(pc.field("k") != 1))
    assert first.merge(second).to_bytes() == whole.to_bytes()
    second.update(1.0, 1)
    with pytest.raises(SettingsError, match="order of results matters"):
        first.merge(second)


def test_refuses_one_site_twice_and_sites_in_different_units():
    first, second = ConjugateNormalUpdater(), ConjugateNormalUpdater()
    first.update(1.0, unit="mg/dL")
    second.update(88.4, unit="µmol/L")
    with pytest.raises(SettingsError, match="twice"):
        first.merge(first)
    with pytest.raises(InputError, match="mg/dL and in µmol/L"):
        first.merge(second)


def test_a_summary_in_reported_units_is_not_taken_for_logarithms():
    with pytest.raises(InputError, match="on the model's scale"):
        ConjugateNormalUpdater(transform="log").update_summary(50, 140, 3)
