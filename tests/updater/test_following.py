"""Forecasts follow a stream in time order, and far into its tails. All results are synthetic."""

import numpy as np
import pyarrow as pa
import pytest
from scipy import stats

from nextpatient import ConjugateNormalUpdater
from tests.updater.test_calibrated import SKEWED, taught, ward
from tests.updater.test_promise import runs_of

DAY = np.timedelta64(86_400, "s")


def chances(values, **settings):
    """Each run's final chance."""
    updater = taught(runs_of(values), key="run", **settings)
    return updater.forecasts()["calibrated_p_exceed"].to_numpy()


def next_results(data, **settings):
    """The forecasts for each patient's next result, beside that result."""
    updater = ConjugateNormalUpdater(patient="mrn", **settings)
    frame = updater.update_batch(data).to_pandas().assign(**pa.table(data).to_pydict())
    return frame.assign(next=frame.groupby("mrn")["value"].shift(-1)).dropna(subset="next")


@pytest.mark.parametrize(("count", "mean", "sd"), [(100, 143, 3), (300, 140, 6)])
def test_the_chance_follows_a_late_change(count, mean, sd):
    generator = np.random.default_rng(0)
    values = np.c_[generator.normal(140, 3, (30, 9700)), generator.normal(mean, sd, (30, count))]
    assert 0.159 / 1.5 < np.median(chances(values, threshold=146)) < 0.159 * 1.5


@pytest.mark.parametrize("shuffled", [False, True])
def test_the_far_tail_is_right_at_any_limit_that_twenty_results_have_passed(shuffled):
    generator = np.random.default_rng(1)
    values = generator.lognormal(-0.1, 0.25, 60_000)
    values[::200] *= generator.uniform(1.5, 12, 300)  # Kidney failure.
    values = (generator.permutation(values) if shuffled else values[:-100]).round(2)
    forecast = taught(values).forecast()
    for limit in np.sort(values)[[-21, -60, -200, -600, -6000]]:
        assert 1 / 1.5 < forecast.chance_above(limit) / np.mean(values > limit) < 1.5
    assert forecast.quantile(0.999) == pytest.approx(np.quantile(values, 0.999), rel=0.15)


def test_a_true_prior_is_kept_and_a_wrong_one_is_overruled():
    generator = np.random.default_rng(2)
    means = generator.normal(0, 200**-0.5, (500, 1))
    values, truth = generator.normal(means, 1, (500, 20)), stats.norm.sf(1.645, means[:, 0])
    prior = {"prior_mean": 0, "prior_n": 200, "variance": 1, "threshold": 1.645}
    assert np.mean(abs(np.log(chances(values, **prior) / truth)) > np.log(1.5)) <= 0.15
    assert np.median(chances(values + 1.645, **prior)) == pytest.approx(0.5, abs=0.15)


@pytest.mark.parametrize("way", ["update_summary", "merge"])
def test_summarised_patients_count(way):
    own = np.random.default_rng(3).normal(0, 1, 100)
    updater, other = taught(own, threshold=2), ConjugateNormalUpdater(threshold=2)
    for _ in range(4):
        (other if way == "merge" else updater).update_summary(100, 1.75, 1)
    updater = updater.merge(other) if way == "merge" else updater
    truth = 0.2 * stats.norm.sf(2) + 0.8 * stats.norm.sf(0.25)
    assert updater.forecast().calibrated_p_exceed == pytest.approx(truth, abs=0.03)


@pytest.mark.parametrize("factor", [10, 88.4, 1 / 18.016])
def test_a_patients_chance_is_the_same_in_any_unit(factor):
    data = ward(2000, 100).drop("id").to_pydict()
    values = (np.array(data["value"]) / 25).round(1)
    one, other = (
        next_results(data | {"value": values * each}, threshold=4.2 * each) for each in (1, factor)
    )
    assert other["patient_p_exceed"].to_numpy() == pytest.approx(
        one["patient_p_exceed"], abs=1e-4, nan_ok=True
    )


@pytest.mark.parametrize("odd", [4.123, -1])
def test_one_odd_result_does_other_patients_no_harm(odd):
    data = ward(2000, 100).drop("id").to_pydict()
    values = (np.array(data["value"]) / 25).round(1)
    one, other = (
        next_results(data | {"value": each}, threshold=4.2)[600:].query(
            f"mrn != {data['mrn'][500]}"
        )
        for each in (values, np.where(np.arange(2000) == 500, odd, values))
    )
    for name in ("patient_p_exceed", "patient_lower", "patient_upper"):
        assert other[name].to_numpy() == pytest.approx(one[name], abs=0.03)


def test_a_patients_interval_holds_after_any_gap():
    """Each patient's level wanders, and forgets itself in about a month."""
    generator = np.random.default_rng(4)
    gaps = generator.choice([1, 10, 90], (1500, 8))
    levels = generator.normal(size=gaps.shape)
    for test in range(1, 8):
        kept = np.exp(-gaps[:, test] / 30)
        levels[:, test] = kept * levels[:, test - 1] + np.sqrt(1 - kept**2) * levels[:, test]
    days = (gaps.cumsum(axis=1) + generator.integers(2000, size=(1500, 1))).ravel()
    order = days.argsort(kind="stable")
    data = {
        "value": np.exp(0.3 * levels.ravel() + generator.normal(0, 0.03, 12_000))[order],
        "mrn": order // 8,
        "time": np.datetime64("2020-01-01T00:00:00") + days[order] * DAY,
    }
    updater = ConjugateNormalUpdater(patient="mrn", time="time")
    outside = abs(updater.update_batch(data)["patient_pit"].to_numpy() - 0.5) > 0.475
    for gap in (1, 10, 90):
        assert 0.02 < outside[(gaps.ravel()[order] == gap) & (order % 8 > 0)].mean() < 0.08

    soon, late = (
        updater.forecast(patient=data["mrn"][-1], time=data["time"][-1] + gap * DAY)
        for gap in (1, 90)
    )
    assert late.patient_upper - late.patient_lower > 2 * (soon.patient_upper - soon.patient_lower)


def test_a_patients_first_forecast_is_their_groups():
    on_dialysis = np.arange(4000) % 5 == 0
    data = {"value": SKEWED + 20 * on_dialysis, "mrn": np.arange(4000), "dialysis": on_dialysis}
    updater = taught(data, patient="mrn", adjust_for="dialysis", threshold=15)
    assert updater.forecast(patient="new", adjust_for=True).patient_p_exceed > 0.97
    assert updater.forecast(patient="new", adjust_for=False).patient_p_exceed < 0.03


@pytest.mark.parametrize("extra", [{}, {"half_life": 50}, {"transform": "log"}])
def test_a_young_stream_that_looks_normal_allows_for_its_rounding(extra):
    values = np.random.default_rng(5).normal(140.3, 2.5, (300, 200)).round()
    updater = ConjugateNormalUpdater(key="run", threshold=144, **extra)
    emitted = updater.update_batch(runs_of(values))
    chance, lower = (
        emitted[name].to_numpy().reshape(values.shape)[:, 49:-1]
        for name in ("calibrated_p_exceed", "calibrated_lower")
    )
    assert chance.mean() == pytest.approx(np.mean(values[:, 50:] > 144), rel=0.2)
    assert np.mean(values[:, 50:] < lower) < 0.025


def test_a_change_of_spread_or_of_mix_long_ago_leaves_no_trace_in_the_tail():
    generator, early = np.random.default_rng(6), np.arange(5000) < 2500
    z = generator.normal(size=(40, 5000))
    for values in z / (1 + early), z + 3 * early * (generator.random(z.shape) < 0.2):
        assert np.median(chances(values, threshold=2)) == pytest.approx(0.0228, rel=0.3)


@pytest.mark.parametrize("side", [1, -1])
def test_a_shift_does_not_point_the_forecast_at_an_old_typo(side):
    values = np.random.default_rng(7).normal(140, 3, 700).round() + 6 * (np.arange(700) >= 500)
    values[100] = 1400
    updater = ConjugateNormalUpdater()
    for value in side * values[:500]:
        updater.update(value)
    for value in side * values[500:]:
        forecast = updater.update(value)
        beyond = forecast.chance_above if side > 0 else forecast.chance_below
        assert side * forecast.quantile(0.5 + side * 0.475) < 170
        assert beyond(side * 200) < 0.01
        end = forecast.quantile(0.5 + side * 0.49)
        assert beyond(end) < 0.0101
        assert beyond(end - side) > 0.0099


@pytest.mark.parametrize("size", [10, 100])
def test_many_small_summaries_add_up_to_whole_tails(size):
    updater = ConjugateNormalUpdater()
    for each in np.random.default_rng(8).normal(size=(2000 // size, size)):
        forecast = updater.update_summary(size, each.mean(), each.std(ddof=1))
    for limit in (1.5, 2, 2.3):
        assert 1 / 1.5 < forecast.chance_above(limit) / stats.norm.sf(limit) < 1.5


@pytest.mark.parametrize("small_first", [False, True])
@pytest.mark.parametrize("place", [3, 10])
def test_a_small_sites_wild_value_is_set_aside_in_a_merge(small_first, place):
    values = np.random.default_rng(9).normal(140, 3, 2010)
    sites = [taught(values[10:]), taught(np.insert(values[:10], place, 1400))]
    merged = sites[small_first].merge(sites[not small_first])
    assert merged.forecast().sample_mean == pytest.approx(values.mean())
    assert merged.update(400).status == "implausible"
