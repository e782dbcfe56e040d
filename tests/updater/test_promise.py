"""The monitor is never blind, and raises no alarm for a stream's usual wandering. All synthetic."""

import shutil

import numpy as np
import pytest

from benchmarks.monitor_baselines import autoregression, hospital, mixed_hospital
from benchmarks.monitor_promise import FURTHER, STREAMS, USUAL, caught
from nextpatient import Store
from tests.released.alarms.make import HERE, results
from tests.updater.test_alarm_life import monitor, raised, steps


def runs_of(values):
    """A batch with a key for each row of a matrix."""
    return {"run": np.arange(values.size) // values.shape[1], "value": values.ravel()}


def alarms_in(values, **settings):
    """Which results of each run raise an alarm."""
    updater = monitor(key="run", **settings)
    return raised(updater.update_batch(runs_of(values))).reshape(values.shape)


@pytest.mark.parametrize("stream", STREAMS)
def test_a_further_shift_raises_a_new_alarm_whatever_has_gone_before(stream):
    """The benchmark draws enough histories to measure the shares. These allow for chance."""
    runs, promised = 300, np.array([share for *_, share in FURTHER])
    chance = 2.5 * np.sqrt(promised * (1 - promised) / runs)
    assert (caught(STREAMS[stream], runs, USUAL, seed=1) >= promised - chance).all()


@pytest.mark.parametrize("then", [2, -4, 20])
@pytest.mark.parametrize("past", ["accepted", "stands", "recovered"])
def test_patients_hide_no_later_shift(past, then):
    for seed in range(10):
        ward = hospital(1000, 20, np.random.default_rng(seed))
        after = 2 * (past != "recovered")
        ward["value"] += np.repeat([0, 2, after, after + then], [580, 30, 290, 100])
        updater = monitor({name: each[:610] for name, each in ward.items()}, patient="patient")
        assert updater.forecast().drift == "mean_up"
        if past == "accepted":
            updater.accept()
        emitted = updater.update_batch({name: each[610:] for name, each in ward.items()})
        assert raised(emitted)[290:320].any()


@pytest.mark.parametrize("wait", [0, 2, 5])
@pytest.mark.parametrize("restart", [False, True])
def test_a_level_that_was_accepted_at_once_is_watched(restart, wait):
    for seed in range(16):
        values = steps((500, 0), (100, 3), seed=seed)
        n = 501 + raised(monitor().update_batch(values))[500:].argmax()
        updater = monitor(values[: n + wait], restart_on_alarm=restart)
        updater.accept()
        emitted = updater.update_batch(steps((10, -17), seed=seed))
        assert emitted["alarm"].drop_null().to_pylist()[0] == "mean_down"


@pytest.mark.parametrize("shift", [8, -8])
@pytest.mark.parametrize("accepted", [False, True])
def test_an_upgraded_store_is_not_blind(tmp_path, accepted, shift):
    with Store(shutil.copy(HERE / "2.db", tmp_path)) as store:
        store.update_batch(results(370, 380, 20))
        if accepted:
            store.accept(by="Ana")
        assert raised(store.update_batch(results(380, 410, 20 + shift))).any()


@pytest.mark.parametrize("correlation", [0.3, 0.7, 0.9])
def test_results_that_depend_on_one_another_keep_the_promise(correlation):
    values = autoregression(1_600_000, correlation, np.random.default_rng(5)).reshape(40, -1)
    assert alarms_in(values).sum() <= 2 * 160


@pytest.mark.parametrize("correlation", [0.3, 0.7, 0.9])
def test_a_fault_still_shows_among_them(correlation):
    values = autoregression(300_000, correlation, np.random.default_rng(6)).reshape(100, -1)
    values[:, -30:] += 4
    assert alarms_in(values)[:, -30:].any(axis=1).mean() >= 0.9


def test_patients_and_groups_keep_the_promise_together():
    ward = mixed_hospital(1_000_000, np.random.default_rng(7))
    ward["run"] = np.arange(1_000_000) // 50_000
    updater = monitor(key="run", patient="patient", adjust_for="source")
    assert 50 <= raised(updater.update_batch(ward)).sum() <= 150


@pytest.mark.parametrize("sds", [0.75, 1.5, 3])
@pytest.mark.parametrize("as_share", [False, True])
def test_an_allowable_bias_is_caught_and_a_third_of_it_is_not(sds, as_share):
    allowed = f"{2 * sds}%" if as_share else 2 * sds
    usual = np.random.default_rng(8).normal(100, 2, (300, 2000))
    fault = 2 * sds * (np.arange(2000) >= 1000) * np.resize([1, -1], (300, 1))
    assert alarms_in(usual + fault / 3, allowable_bias=allowed)[:, 1000:].any(axis=1).mean() <= 0.1
    with_it, without = (
        alarms_in(usual + fault, allowable_bias=each)[:, 1000:] for each in (allowed, None)
    )
    assert with_it.any(axis=1).all()
    delays = [1 + each.argmax(axis=1) for each in (with_it, without)]
    assert np.median(delays[0]) <= 3 * np.median(delays[1])


@pytest.mark.parametrize("every", [50, 1000])
def test_small_steps_that_add_up_to_an_allowable_bias_are_caught(every):
    creep = np.r_[np.zeros(1000), np.repeat(np.linspace(0.1, 1, 10), every), np.ones(100)]
    alarms = alarms_in(
        np.random.default_rng(9).normal(creep, 1, (50, len(creep))), allowable_bias=1
    )
    assert alarms[:, 1000:].any(axis=1).all()
    assert alarms[:, 3 * every : 1000 + 3 * every].any(axis=1).mean() <= 0.1


def test_an_allowable_bias_can_differ_by_key():
    values = np.stack([steps((1000, 0), (500, 1), seed=1)] * 2)
    alarms = alarms_in(values, allowable_bias=4, overrides={"1": {"allowable_bias": 1}})
    assert alarms.sum(axis=1).tolist() == [0, 1]


def patients_alarms(values, patients):
    updater = monitor(key="run", patient="patient")
    emitted = updater.update_batch(runs_of(values) | {"patient": patients.ravel()})
    return raised(emitted).reshape(values.shape)


@pytest.mark.parametrize("population", [400, 10**9])
def test_patients_who_seldom_come_twice_keep_the_promise_in_a_young_stream(population):
    generator = np.random.default_rng(10)
    values = generator.normal(size=(1000, 800))
    assert patients_alarms(values, generator.integers(population, size=values.shape)).sum() < 100


def test_a_fault_shows_among_patients_who_come_one_after_another():
    generator = np.random.default_rng(11)
    patients = np.cumsum(generator.random((200, 3000)) < 1 / 12, axis=1)
    usual = np.take_along_axis(generator.normal(0, 0.87, patients.shape), patients, axis=1)
    values = generator.normal(usual, 0.5) + 4 * (np.arange(3000) >= 2900)
    alarms = patients_alarms(values, patients)
    assert alarms[:, :2900].sum() < 1.5 * 58
    assert alarms[:, 2900:].any(axis=1).mean() > 0.97


@pytest.mark.parametrize("before", [110, 1500])
@pytest.mark.parametrize("population", [1, 2, 5, 10, 20])
def test_a_fault_shows_though_the_same_few_patients_give_every_result(population, before):
    generator = np.random.default_rng(12)
    patients = generator.integers(population, size=(200, before + 30))
    usual = np.take_along_axis(generator.normal(0, 0.7, (200, population)), patients, axis=1)
    values = generator.normal(usual, 0.7) + 4 * (np.arange(before + 30) >= before)
    assert patients_alarms(values, patients)[:, before:].any(axis=1).mean() >= 0.98


def test_many_young_groups_of_patients_keep_the_promise():
    generator = np.random.default_rng(13)
    patients = generator.integers(300, size=(400, 1500))
    usual = np.take_along_axis(generator.normal(0, 0.87, (400, 300)), patients, axis=1)
    data = runs_of(generator.normal(usual, 0.5)) | {"patient": patients.ravel()}
    updater = monitor(key="run", patient="patient", adjust_for="ward")
    assert raised(updater.update_batch(data | {"ward": data["patient"] % 30})).sum() < 75
