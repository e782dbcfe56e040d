import math

import numpy as np
import pytest

from benchmarks.monitor_baselines import case_mix, hospital
from nextpatient.engine import compiler
from nextpatient.model import patients
from nextpatient.model.monitor.alarm import (
    ACCEPTED,
    RECOVERED,
    RESET,
    STANDING,
    SUPERSEDED,
    reported_shift,
)
from nextpatient.model.monitor.history import first_recent, recent_result
from nextpatient.model.monitor.tables import MEAN_DOWN, MEAN_UP, SPREAD_DOWN, SPREAD_UP
from nextpatient.model.monitor.watch import RAISED, moments_since
from nextpatient.model.ranks import quantile, weight_of
from nextpatient.model.types import BELOW, EXACT
from tests.model.monitor.driver import Monitor, alarms_of, steps


def raised(rows):
    return (rows.happened == RAISED) | (rows.happened == SUPERSEDED)


def moments(values):
    return pytest.approx((len(values), values.mean(), values.var() * len(values)))


def faults(runs, *change):
    """Monitors that have just alarmed on a change after 500 results, each with a new seed."""
    for seed in range(runs):
        values = steps((500, 0), (200, *change), seed=seed)
        n = raised(Monitor().take(values)).argmax() + 1
        if n > 500:
            monitor = Monitor()
            monitor.take(values[:n])
            yield monitor, runs + seed


@pytest.mark.parametrize("promise", [100, 1000])
@pytest.mark.parametrize("watch", [["level", "spread"], ["level"], ["spread"]])
def test_false_alarms_are_as_promised(promise, watch):
    rows = Monitor(promise, watch).take(steps((1000 * promise, 0)))
    assert 900 < raised(rows).sum() < 1100
    assert (raised(rows) == (rows.score >= 1)).all()
    kinds = {"level": {MEAN_UP, MEAN_DOWN}, "spread": {SPREAD_UP, SPREAD_DOWN}}
    assert set(np.unique(rows.drift)) == {-1}.union(*(kinds[name] for name in watch))


def test_the_shortest_promise_is_kept():
    assert 1800 < raised(Monitor(50).take(steps((100_000, 0)))).sum() < 2200


def test_ties_and_censoring_keep_the_promise():
    values = steps((500_000, 0))
    rounded = Monitor(500).take((values / 2).round())
    censored = Monitor(500).take(values.clip(1.3), kind=np.where(values < 1.3, BELOW, EXACT))
    assert [raised(rows).sum() for rows in (rounded, censored)] == pytest.approx(
        [1000] * 2, rel=0.1
    )


def test_a_false_alarm_clears_itself_and_costs_no_history():
    monitor = Monitor(2000)
    rows = monitor.take(steps((200_000, 0)))
    assert (monitor.ended["outcome"] == RECOVERED).mean() > 0.97
    assert (rows.drift >= 0).mean() < 0.06
    assert weight_of(monitor.groups[0]["baseline"]) > 170_000


@pytest.mark.parametrize(
    ("change", "kind"),
    [((1,), MEAN_UP), ((-2,), MEAN_DOWN), ((0, 3), SPREAD_UP), ((0, 0.3), SPREAD_DOWN)],
)
def test_a_lasting_change_is_one_alarm_whose_size_sharpens(change, kind):
    values, monitor = steps((500, 0), (1000, *change)) + 140, Monitor()
    rows = monitor.take(values)
    [alarm] = monitor.alarms()
    assert (alarm["kind"], alarm["outcome"]) == (kind, STANDING)
    assert ((rows.drift >= 0) == (np.arange(1, 1501) >= alarm["n"])).all()
    for n, time in (
        ("n", "time"),
        ("start", "start_time"),
        ("earliest_start", "earliest_start_time"),
    ):
        assert alarm[time] == 10 * alarm[n]
    before, since = np.split(values, [alarm["start"] - 1])
    assert alarm["before"].item()[:3] == moments(before)
    assert moments_since(monitor.watch) == moments(since)
    assert alarm["shift"] == pytest.approx(since.mean() - before.mean())
    assert alarm["shift_sds"] == pytest.approx(alarm["shift"] / before.std(ddof=1))
    assert alarm["sd_ratio"] == pytest.approx(since.std(ddof=1) / before.std(ddof=1))


def test_a_fault_that_is_left_stands():
    fates = [m.take(steps((500, 1.25), seed=seed)).happened.any() for m, seed in faults(300, 1.25)]
    assert np.mean(fates) < 0.05


def test_a_mended_fault_clears_without_an_alarm():
    fates = [m.take(steps((60, 0), seed=seed)).happened for m, seed in faults(600, 1.25)]
    assert np.mean([fate[fate != 0].tolist() == [RECOVERED] for fate in fates]) > 0.95


def test_an_overcorrection_supersedes_the_alarm():
    fates = []
    for monitor, seed in faults(300, 1.25):
        monitor.take(steps((100, -1.25), seed=seed))
        fates.append(monitor.alarms()[["outcome", "kind"]].tolist())
    assert (
        np.mean([each == [(SUPERSEDED, MEAN_UP), (STANDING, MEAN_DOWN)] for each in fates]) > 0.95
    )


@pytest.mark.parametrize("then", [0, 1.5, 8])
def test_sizes_are_from_the_baseline_and_frozen_when_results_move_on(then):
    first, *later = alarms_of(steps((500, 0), (30_000, 4), (300, then)))
    assert first["outcome"] == (SUPERSEDED if then else RECOVERED)
    assert 30_500 < first["ended"] == first["ended_time"] / 10 < 30_560
    assert first["since"]["weight"] == pytest.approx(30_000, abs=10)
    assert [(alarm["start"], alarm["shift"]) for alarm in later] == (
        [(pytest.approx(30_501, abs=5), pytest.approx(then, abs=0.2))] if then else []
    )


def test_a_slight_drift_still_clears_after_a_long_time():
    [alarm] = alarms_of(steps((20_000, 0), (60_000, 0.5), (1000, 0)), 1e9)
    assert (alarm["outcome"], alarm["ended"] > 80_000) == (RECOVERED, True)


@pytest.mark.parametrize("before", [40, 500])
def test_the_baseline_is_free_of_the_results_that_raised_the_alarm(before):
    monitor = Monitor()
    monitor.take(steps((before, 0), (100, 20), (100, 0)))
    assert monitor.alarms()["outcome"].tolist() == [RECOVERED]
    assert quantile(monitor.groups[0]["ranks"], 1 - 3 / (before + 70)) < 5


@pytest.mark.parametrize("change", [(0.5,), (1,), (0, 2)])
def test_the_start_is_as_often_early_as_late_and_the_earliest_is_in_time(change):
    alarms = np.concatenate([monitor.alarms() for monitor, _ in faults(400, *change)])
    assert abs(np.sign(alarms["start"] - 501).mean()) < 0.4
    assert 0.94 < (alarms["earliest_start"] <= 501).mean() < 0.995


def test_the_kind_never_contradicts_the_size():
    monitor = Monitor(50)
    for values in np.random.default_rng(0).standard_cauchy((3000, 7)):
        monitor.take(values)
        for alarm in monitor.alarms()[-2:]:
            size = alarm["shift"] if alarm["kind"] < SPREAD_UP else alarm["sd_ratio"] - 1
            assert not size * (1 if alarm["kind"] in (MEAN_UP, SPREAD_UP) else -1) <= 0
    assert len(monitor.ended) > 300


def test_a_wider_spread_that_first_looked_like_a_shift_is_renamed():
    monitor = Monitor()
    rows = monitor.take(np.r_[steps((500, 0)), [3.0, 3.5, 3.2, 3.8], steps((200, 0, 2), seed=1)])
    assert rows.drift[raised(rows)].tolist() == [MEAN_UP]
    assert monitor.alarms()["kind"].tolist() == [SPREAD_UP]


def test_accepting_makes_the_drift_the_baseline():
    monitor = Monitor()
    assert not monitor.accept()
    monitor.take(steps((500, 0), (300, 2)))
    assert monitor.accept()
    assert (monitor.take(steps((20, 2), (100, 0), seed=1)).drift[:20] == -1).all()
    accepted, standing = monitor.alarms()
    assert (accepted["outcome"], accepted["ended"], standing["kind"]) == (ACCEPTED, 800, MEAN_DOWN)
    assert standing["shift"] == pytest.approx(-2, abs=0.3)
    assert standing["n"] < 835


def test_a_reset_forgets_the_baseline_but_counts_on():
    monitor = Monitor()
    monitor.take(steps((500, 0), (100, 2)))
    assert monitor.reset()
    assert not monitor.reset()
    monitor.take(steps((300, 100), (100, 130), seed=1))
    ended, standing = monitor.alarms()
    assert (ended["outcome"], standing["start"], standing["before"]["weight"]) == (RESET, 901, 300)


@pytest.mark.parametrize(
    ("place", "implausible"), [(0, False), (250, True), (503, True), (700, True)]
)
def test_one_wild_value_ruins_no_size(place, implausible):
    values = steps((500, 0), (500, 1.5))
    values[place] = 1e12
    [alarm] = alarms_of(values, implausible=(values > 1e6) & implausible)
    assert (alarm["shift"], alarm["sd_ratio"]) == pytest.approx((1.5, 1), abs=0.2)


def test_a_huge_shift_is_placed_exactly_though_its_first_results_were_set_aside():
    values, monitor = steps((499, 0), (1, 2.5, 0), (5, 50)), Monitor()
    monitor.take(values, implausible=np.isin(range(505), [500, 501]))
    [alarm], history = monitor.alarms(), monitor.watch["history"]
    assert (alarm["kind"], alarm["start"], alarm["earliest_start"]) == (MEAN_UP, 501, 501)
    assert moments_since(monitor.watch) == moments(values[500:])
    walked = [recent_result(history, index) for index in range(first_recent(history), 505)]
    assert walked == [(value, value, EXACT) for value in values[500:]]


def test_censored_results_are_imputed_in_the_size():
    values = steps((500, 0), (1000, 1.25))
    [alarm] = alarms_of(values.clip(0), kind=np.where(values < 0, BELOW, EXACT))
    assert (alarm["shift"], alarm["sd_ratio"]) == pytest.approx((1.25, 1), abs=0.12)


def test_a_constant_stream_has_no_evidence_until_it_moves():
    assert not Monitor(50).take([4.0] * 3000).score.any()
    [alarm] = alarms_of([4.0] * 500 + [6.0] * 500 + [4.0] * 100)
    assert alarm[["kind", "start", "outcome"]].item() == (MEAN_UP, 501, RECOVERED)
    assert alarm["shift"] == pytest.approx(2, abs=0.02)


def test_the_shift_of_a_logged_stream_is_reported_in_its_units():
    [alarm] = alarms_of(steps((2000, math.log(80), 0.2), (2000, math.log(100), 0.2)), 1e6)
    assert reported_shift(alarm, 0.0) == pytest.approx(20, abs=1.5)
    assert reported_shift(alarm, math.nan) == alarm["shift"]


def test_groups_keep_the_promise_under_a_case_mix():
    [source], [values] = case_mix(1, 500_000, np.random.default_rng(0))
    assert raised(Monitor(1000).take(values)).sum() > 2000
    assert 430 < raised(Monitor(1000, groups=20).take(values, group=source)).sum() < 570


def test_a_shift_is_sized_within_groups_and_a_new_group_does_not_clear_it():
    monitor = Monitor(groups=3)
    monitor.take(
        steps((300, 0), (300, 10), (100, 2), (200, -8)),
        group=np.repeat([0, 1, 0, 2], [300, 300, 100, 200]),
    )
    [alarm] = monitor.alarms()
    assert (alarm["kind"], alarm["outcome"]) == (MEAN_UP, STANDING)
    monitor.take(steps((60, 10), seed=1), group=1)
    assert monitor.alarms()["outcome"].tolist() == [RECOVERED]

    monitor = Monitor(groups=2)
    monitor.take(steps((300, 0), (300, 10), (200, 2)), group=np.repeat([0, 1, 0], [300, 300, 200]))
    assert monitor.alarms()["shift"] == pytest.approx([2], abs=0.3)


@pytest.mark.parametrize(("then", "outcomes"), [(0, [RECOVERED]), (-1, [SUPERSEDED, STANDING])])
def test_patients_who_adapt_to_a_bias_neither_clear_it_nor_alarm_again(monkeypatch, then, outcomes):
    monkeypatch.setattr(compiler, "mode", "interpreted")
    ward = hospital(2000, 20, np.random.default_rng(2))
    values = ward["value"] + np.repeat([0, 1, then], [1000, 500, 500])
    [population], records = np.zeros(1, patients.POPULATION), np.zeros(1000, patients.PATIENT)
    with np.errstate(all="ignore"):
        residuals = [
            patients.learn(population, records[patient], value, EXACT, False, 1.0)
            for patient, value in zip(ward["patient"], values, strict=True)
        ]
    monitor = Monitor(patients=True)
    monitor.take(values, residual=residuals)
    alarms = monitor.alarms()
    assert alarms["outcome"].tolist() == outcomes
    assert 1000 < alarms["n"][0] < 1025
    assert 1500 < alarms["ended"][0] < 1700


def test_interpreted_and_compiled_kernels_give_the_same_bits(monkeypatch):
    values, states = steps((600, 0), (200, 2), (200, -2), (500, 0, 3)).round(1), []
    for mode in ("interpreted", "compiled"):
        monkeypatch.setattr(compiler, "mode", mode)
        monitor = Monitor(50, groups=3)
        kinds = np.where(values < -2, BELOW, EXACT)
        rows = monitor.take(values.clip(-2), kind=kinds, group=np.arange(1500) % 3)
        states.append(
            [
                part.tobytes()
                for part in (rows.score, monitor.watches, monitor.groups, monitor.ended)
            ]
        )
    assert states[0] == states[1]
