"""What becomes of an alarm: it stands, recovers, is superseded or is accepted."""

import math

import numpy as np
import pytest

from benchmarks.monitor_baselines import case_mix, hospital
from nextpatient import ConjugateNormalUpdater


def steps(*parts, seed=0):
    """Normal results in parts, each given as (count, mean) or (count, mean, sd)."""
    generator = np.random.default_rng(seed)
    return np.concatenate([generator.normal(*(*part[1:], 1)[:2], part[0]) for part in parts])


def monitor(data=None, **settings):
    given = {"monitor": True, "calibrate": False, "columns": ["alarm", "drift", "drift_score"]}
    updater = ConjugateNormalUpdater(**given | settings)
    if data is not None:
        updater.update_batch(data)
    return updater


def alarms_of(data, **settings):
    return monitor(data, **settings).alarms().to_pylist()


def fates(updater):
    return [(alarm["kind"], alarm["outcome"]) for alarm in updater.alarms().to_pylist()]


def raised(emitted):
    return emitted["alarm"].is_valid().to_numpy(zero_copy_only=False)


def faults(runs, *change):
    """Monitors that have just alarmed on a change after 500 results, each with a new seed."""
    for seed in range(runs):
        values = steps((500, 0), (200, *change), seed=seed)
        n = raised(monitor().update_batch(values)).argmax() + 1
        if n > 500:
            yield monitor(values[:n]), runs + seed


@pytest.mark.parametrize("promise", [200, 1000])
@pytest.mark.parametrize("watch", [["level", "spread"], ["level"], ["spread"]])
def test_false_alarms_are_as_promised(promise, watch):
    updater = monitor(false_alarm_every=promise, watch=watch)
    emitted = updater.update_batch(steps((1000 * promise, 0)))
    assert 900 < raised(emitted).sum() < 1100
    assert (raised(emitted) == (emitted["drift_score"].to_numpy() >= 1)).all()
    kinds = {"level": {"mean_up", "mean_down"}, "spread": {"spread_up", "spread_down"}}
    assert set(emitted["drift"].unique().to_pylist()) == {None}.union(*map(kinds.get, watch))


@pytest.mark.parametrize("promise", [50, 100])
@pytest.mark.parametrize("watch", [["level", "spread"], ["level"], ["spread"]])
def test_the_shortest_promises_err_towards_fewer_alarms(promise, watch):
    """Such a stream is under a false alarm for much of the time, and then raises few others."""
    updater = monitor(false_alarm_every=promise, watch=watch)
    assert 350 < raised(updater.update_batch(steps((1000 * promise, 0)))).sum() < 1100


def test_ties_and_censoring_keep_the_promise():
    values = steps((500_000, 0))
    censored = np.where(values < 1.3, "<1.3", values.astype(str))
    for data in (values / 2).round(), censored:
        alarms = raised(monitor(false_alarm_every=500).update_batch(data)).sum()
        assert alarms == pytest.approx(1000, rel=0.1)


def test_a_false_alarm_clears_itself():
    updater = monitor(false_alarm_every=2000)
    emitted = updater.update_batch(steps((200_000, 0)))
    assert np.mean([outcome in ("recovered", None) for _, outcome in fates(updater)]) > 0.97
    assert emitted["drift"].null_count > 0.94 * 200_000


@pytest.mark.parametrize(
    ("change", "kind"),
    [((1,), "mean_up"), ((-2,), "mean_down"), ((0, 3), "spread_up"), ((0, 0.3), "spread_down")],
)
def test_a_lasting_change_is_one_alarm_whose_size_sharpens(change, kind):
    values, updater = steps((500, 0), (1000, *change)) + 140, monitor()
    drifting = updater.update_batch(values)["drift"].is_valid().to_pylist()
    [alarm] = updater.alarms().to_pylist()
    assert (alarm["kind"], alarm["outcome"]) == (kind, None)
    assert drifting == (np.arange(1, 1501) >= alarm["n"]).tolist()
    before, since = np.split(values, [alarm["start"] - 1])
    assert alarm["step"] == alarm["shift"] == pytest.approx(since.mean() - before.mean())
    assert alarm["shift_sds"] == pytest.approx(alarm["shift"] / before.std(ddof=1))
    assert alarm["sd_ratio"] == pytest.approx(since.std(ddof=1) / before.std(ddof=1))


def test_a_fault_that_is_left_stands():
    stood = []
    for updater, seed in faults(300, 1.25):
        updater.update_batch(steps((500, 1.25), seed=seed))
        stood.append(fates(updater) == [("mean_up", None)])
    assert np.mean(stood) > 0.95


def test_a_mended_fault_clears_without_an_alarm():
    cleared = []
    for updater, seed in faults(600, 1.25):
        updater.update_batch(steps((60, 0), seed=seed))
        cleared.append([outcome for _, outcome in fates(updater)] == ["recovered"])
    assert np.mean(cleared) > 0.95


def test_an_overcorrection_supersedes_the_alarm():
    turned = []
    for updater, seed in faults(300, 1.25):
        updater.update_batch(steps((100, -1.25), seed=seed))
        turned.append(fates(updater) == [("mean_up", "superseded"), ("mean_down", None)])
    assert np.mean(turned) > 0.95


@pytest.mark.parametrize("then", [0, 1.5, 8])
def test_a_second_change_has_its_own_step_and_its_distance_from_the_baseline(then):
    values = steps((500, 0), (30_000, 4), (300, then))
    first, *later = alarms_of(values, false_alarm_every=1e6)
    assert first["outcome"] == ("superseded" if then else "recovered")
    assert 30_500 < first["ended"] < 30_560
    assert first["shift"] == pytest.approx(
        values[500:30_500].mean() - values[:500].mean(), abs=0.01
    )
    assert [(alarm["start"], alarm["shift"], alarm["step"]) for alarm in later] == (
        [(pytest.approx(30_501, abs=5), *(pytest.approx(x, abs=0.2) for x in (then, then - 4)))]
        if then
        else []
    )


def test_a_slight_drift_stands_while_it_lasts_and_then_clears():
    [alarm] = alarms_of(steps((20_000, 0), (60_000, 0.5), (1000, 0)), false_alarm_every=1e9)
    assert (alarm["outcome"], alarm["ended"] > 80_000) == ("recovered", True)


def test_an_alarm_whose_change_proves_to_be_nothing_ends():
    updater = monitor(false_alarm_every=300)
    updater.update_batch(steps((150_000, 0)))
    alarms = updater.alarms().to_pandas().dropna(subset="ended")
    assert len(alarms) > 400
    assert (alarms["ended"] - alarms["n"]).max() < 600


@pytest.mark.parametrize("before", [40, 500])
def test_the_baseline_is_free_of_the_results_that_raised_the_alarm(before):
    updater = monitor(steps((before, 0), (100, 20), (100, 0), (50, 20)))
    assert fates(updater) == [("mean_up", "recovered"), ("mean_up", None)]
    assert updater.alarms()["shift_sds"].to_pylist() == pytest.approx([20, 20], rel=0.3)


@pytest.mark.parametrize("change", [(0.5,), (1,), (0, 2)])
def test_the_start_is_as_often_early_as_late_and_the_earliest_is_in_time(change):
    alarms = [updater.alarms().to_pylist()[0] for updater, _ in faults(400, *change)]
    assert abs(np.mean([np.sign(alarm["start"] - 501) for alarm in alarms])) < 0.4
    assert 0.94 < np.mean([alarm["earliest_start"] <= 501 for alarm in alarms]) < 0.995


def test_the_kind_never_contradicts_the_size():
    updater = monitor(false_alarm_every=50, learn_implausible=True)
    for values in np.random.default_rng(0).standard_cauchy((1000, 41)):
        updater.update_batch(values)
        alarms = updater.alarms()
        for alarm in alarms[max(len(alarms) - 2, 0) :].to_pylist():
            what, way = alarm["kind"].split("_")
            size = alarm["shift"] if what == "mean" else alarm["sd_ratio"] - 1
            assert size * (1 if way == "up" else -1) > 0, alarm
    assert len(alarms) > 300


def test_a_wider_spread_that_first_looked_like_a_shift_is_renamed():
    updater = monitor()
    values = np.r_[steps((500, 0)), [3.0, 3.5, 3.2, 3.8], steps((200, 0, 2), seed=1)]
    assert updater.update_batch(values)["alarm"].drop_null().to_pylist() == ["mean_up"]
    assert fates(updater) == [("spread_up", None)]


def test_accepting_makes_the_drift_the_baseline():
    updater = monitor(steps((500, 0)))
    calm = updater.to_bytes()
    updater.accept()
    assert updater.to_bytes() == calm
    updater.update_batch(steps((300, 2), seed=2))
    updater.accept()
    assert updater.update_batch(steps((20, 2), (100, 0), seed=1))["drift"][:20].null_count == 20
    accepted, standing = updater.alarms().to_pylist()
    assert (accepted["outcome"], accepted["ended"]) == ("accepted", 800)
    assert (standing["kind"], standing["shift"]) == ("mean_down", pytest.approx(-2, abs=0.3))
    assert standing["n"] < 835


def test_a_reset_forgets_the_baseline_but_counts_on():
    updater = monitor(steps((500, 0), (100, 2)))
    updater.reset()
    updater.update_batch(steps((300, 100), (100, 130), seed=1))
    ended, standing = updater.alarms().to_pylist()
    assert (ended["outcome"], standing["start"]) == ("reset", 901)
    assert standing["shift"] == pytest.approx(30, abs=0.3)


@pytest.mark.parametrize("place", [0, 250, 503, 700])
def test_one_wild_value_ruins_no_size(place):
    values = steps((500, 0), (500, 1.5))
    values[place] = 1e12
    [alarm] = alarms_of(values)
    assert (alarm["shift"], alarm["sd_ratio"]) == pytest.approx((1.5, 1), abs=0.2)


def test_a_huge_shift_is_placed_exactly_though_its_first_results_were_set_aside():
    values = steps((499, 0), (1, 2.5, 0), (5, 50))
    [alarm] = alarms_of(values)
    assert (alarm["kind"], alarm["start"], alarm["earliest_start"]) == ("mean_up", 501, 501)
    assert alarm["shift"] == pytest.approx(values[500:].mean() - values[:500].mean())


def test_censored_results_are_imputed_in_the_size():
    values = steps((500, 0), (1000, 1.25))
    [alarm] = alarms_of(np.where(values < 0, "<0", values.astype(str)))
    assert (alarm["shift"], alarm["sd_ratio"]) == pytest.approx((1.25, 1), abs=0.12)


@pytest.mark.parametrize("limit", [0, 1.3])
@pytest.mark.parametrize("shift", [2, 20])
def test_a_rise_from_mostly_censored_results_is_one_alarm(limit, shift):
    values = np.concatenate([steps((500, 0), (500, shift), seed=seed) for seed in range(50)])
    texts = np.where(values < limit, f"<{limit}", values.round(2).astype(str))
    alarms = alarms_of({"value": texts, "run": np.arange(50_000) // 1000}, key="run")
    assert 50 <= sum(alarm["n"] > 500 for alarm in alarms) <= 55


def test_a_constant_stream_that_moves_and_comes_back_recovers():
    [alarm] = alarms_of([4.0] * 500 + [6.0] * 500 + [4.0] * 100)
    assert (alarm["kind"], alarm["start"], alarm["outcome"]) == ("mean_up", 501, "recovered")
    assert alarm["shift"] == pytest.approx(2, abs=0.02)


def test_the_shift_of_a_logged_stream_is_reported_in_its_units():
    values = np.exp(steps((2000, math.log(80), 0.2), (2000, math.log(100), 0.2)))
    [alarm] = alarms_of(values, transform="log", false_alarm_every=1e6)
    assert alarm["reported_step"] == alarm["reported_shift"] == pytest.approx(20, abs=1.5)
    assert alarm["shift"] == pytest.approx(math.log(1.25), abs=0.02)


def test_groups_keep_the_promise_under_a_case_mix():
    [source], [values] = case_mix(1, 500_000, np.random.default_rng(0))
    adjusted = monitor(false_alarm_every=1000, adjust_for="source")
    assert 430 < raised(adjusted.update_batch({"value": values, "source": source})).sum() < 570


def test_a_shift_is_sized_within_groups_and_a_new_group_does_not_clear_it():
    values = steps((300, 0), (300, 10), (100, 2), (200, -8))
    data = {"value": values, "ward": np.repeat([0, 1, 0, 2], [300, 300, 100, 200])}
    updater = monitor({name: column[:700] for name, column in data.items()}, adjust_for="ward")
    assert updater.alarms()["shift"].to_pylist() == pytest.approx([2], abs=0.3)
    updater.update_batch({name: column[700:] for name, column in data.items()})
    assert fates(updater) == [("mean_up", None)]
    updater.update_batch({"value": steps((60, 10), seed=1), "ward": [1] * 60})
    assert fates(updater) == [("mean_up", "recovered")]


@pytest.mark.parametrize(("then", "outcomes"), [(0, ["recovered"]), (-1, ["superseded", None])])
def test_patients_who_adapt_to_a_bias_neither_clear_it_nor_alarm_again(then, outcomes):
    ward = hospital(2000, 20, np.random.default_rng(2))
    ward["value"] += np.repeat([0, 1, then], [1000, 500, 500])
    alarms = alarms_of(ward, patient="patient")
    assert [alarm["outcome"] for alarm in alarms] == outcomes
    assert 1000 < alarms[0]["n"] < 1025
    assert 1500 < alarms[0]["ended"] < 1700


@pytest.mark.parametrize("stuck", [139, 140, 143])
@pytest.mark.parametrize("allowed", [None, 3])
def test_a_stuck_analyser_has_one_alarm_that_stands(stuck, allowed):
    for seed in range(5):
        values = np.r_[steps((1000, 140, 3), seed=seed).round(), [stuck] * 3000]
        drift = monitor(allowable_bias=allowed).update_batch(values)["drift"]
        assert drift[1100:].null_count == 0


def test_results_that_never_varied_give_no_size_in_sds():
    [alarm] = alarms_of([5.0] * 500 + [*steps((100, 5)).round()])
    assert (alarm["kind"], alarm["sd_ratio"], alarm["shift_sds"]) == ("spread_up", None, None)


def test_an_allowable_bias_is_not_hidden_by_a_reporting_limit():
    for seed in range(10):
        values = np.r_[steps((1000, 90, 25), seed=seed).round(), [120] * 120]
        texts = np.where(values > 90, ">90", values.astype(str))
        assert raised(monitor(allowable_bias="10%").update_batch(texts))[1000:].any()


@pytest.mark.parametrize("then", [(0, 2.5), (2, 3)])
def test_a_wider_spread_soon_after_a_plain_shift_is_another_alarm(then):
    kept = []
    for seed in range(40):
        first, *later = alarms_of(steps((1000, 0), (100, 2), (300, *then), seed=seed))
        kept.append(later != [] and first["shift"] == pytest.approx(2, abs=0.5))
    assert np.mean(kept) >= 0.8


@pytest.mark.parametrize("typo", [14, 1400])
def test_a_typo_just_before_a_shift_does_not_change_its_size_and_seldom_its_kind(typo):
    runs = (steps((1000, 140, 3), (1, typo), (60, 146, 3), seed=seed) for seed in range(20))
    alarms = [alarms_of(values)[-1] for values in runs]
    assert [alarm["shift_sds"] for alarm in alarms] == pytest.approx([2] * 20, abs=0.6)
    assert sum(alarm["kind"] == "mean_up" for alarm in alarms) >= 16
