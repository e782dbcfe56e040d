import hashlib
import math
import random

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from benchmarks.monitor_baselines import hospital
from nextpatient import ConjugateNormalUpdater, InputError, SettingsError, read
from nextpatient.engine import compiler, running, storage


def noise(count, seed=0):
    return np.random.default_rng(seed).normal(size=count)


def shifted(shift, before=500, after=500, sd=1.0, seed=0):
    values = noise(before + after, seed)
    values[before:] = values[before:] * sd + shift
    return values


def watched(data, **given):
    updater = ConjugateNormalUpdater(monitor=True, **given)
    return updater, updater.update_batch(data)


def alarms_of(data, **given):
    return watched(data, **given)[0].alarms().to_pylist()


def alarm_count(data, **given):
    alarms = watched(data, columns="alarm", **given)[1]["alarm"]
    return len(alarms) - alarms.null_count


@pytest.mark.parametrize(
    ("shift", "sd", "kind"),
    [(-2, 1, "mean_down"), (1, 1, "mean_up"), (0, 3, "spread_up"), (0, 0.3, "spread_down")],
)
def test_one_lasting_change_gives_one_alarm(engine, shift, sd, kind):
    updater, emitted = watched(shifted(shift, sd=sd))
    [alarm] = updater.alarms().to_pylist()
    assert alarm["kind"] == kind
    assert 500 < alarm["n"] < 545
    assert abs(alarm["start"] - 501) < 15
    assert alarm["mixed"]
    assert emitted["alarm"].drop_null().to_pylist() == [kind]
    assert np.flatnonzero(emitted["drift_score"].to_numpy() >= 1).tolist() == [alarm["n"] - 1]


def test_an_alarm_stands_until_results_return():
    updater, emitted = watched(np.r_[shifted(2), noise(300, 1)])
    [alarm] = updater.alarms().to_pylist()
    assert (alarm["kind"], alarm["outcome"]) == ("mean_up", "recovered")
    assert 1000 < alarm["ended"] < 1060
    drifting = np.flatnonzero(emitted["drift"].is_valid()) + 1
    assert drifting.tolist() == [*range(alarm["n"], alarm["ended"])]


@pytest.mark.parametrize("ids", [{}, {"id": "id"}])
def test_an_accepted_level_is_watched(ids):
    values = np.r_[shifted(2), noise(300, 1)]
    table = pa.table({"value": values, "id": np.arange(len(values))})
    updater, _ = watched(table[:1000], **ids)
    assert updater.forecast().drift == "mean_up"
    updater.accept()
    assert updater.forecast().drift is None
    updater.update_batch(table[1000:])
    assert updater.alarms().select(["kind", "outcome"]).to_pylist() == [
        {"kind": "mean_up", "outcome": "accepted"},
        {"kind": "mean_down", "outcome": None},
    ]


def test_the_monitor_changes_no_forecast():
    data = hospital(3000, 20, np.random.default_rng(0))
    data["value"] += np.repeat([0, 2, 0], 1000)
    updater, emitted = watched(data, threshold=2, patient="patient")
    assert updater.alarms()["outcome"].to_pylist() == ["recovered"]
    plain = ConjugateNormalUpdater(threshold=2, patient="patient").update_batch(data)
    assert emitted.select(plain.column_names) == plain


def test_an_alarm_has_the_times_of_its_results():
    times = np.datetime64("2024-01-01T00") + np.arange(1000)
    updater, _ = watched({"value": shifted(3), "at": times.astype("M8[s]")}, time="at")
    singly = ConjugateNormalUpdater(monitor=True, time="at")
    for value, time in zip(shifted(3), times.tolist(), strict=True):
        singly.update(value, time=time)
    [alarm] = updater.alarms().to_pylist()
    assert singly.alarms() == updater.alarms()
    assert alarm["time"].replace(tzinfo=None) == times[alarm["n"] - 1]
    assert alarm["start_time"].replace(tzinfo=None) == times[alarm["start"] - 1]


def test_adjust_for_allows_for_a_daily_mix():
    ward = np.arange(20_000) // 40 % 2
    data = {"value": noise(20_000) + 2 * ward, "ward": ward, "site": ["A", None] * 10_000}
    given = {"false_alarm_every": 2000, "adjust_for": ["ward", "site"]}
    assert alarm_count(data, **given) < 20
    biased = data | {"value": data["value"] + (np.arange(20_000) >= 19_950)}
    assert alarms_of(biased, **given)[-1]["n"] > 19_950 > alarms_of(biased)[-1]["n"]

    rows = pa.table(data)[:100]
    singly = ConjugateNormalUpdater(monitor=True, **given)
    for row in rows.to_pylist():
        singly.update(row["value"], adjust_for=(row["ward"], row["site"]))
    assert singly.to_bytes() == watched(rows, **given)[0].to_bytes()


def test_the_sample_alarms_once_near_its_shift(root):
    updater = ConjugateNormalUpdater.from_config(root / "configs/shift.toml")
    list(updater.replay(read(root / "streams/shift.csv", updater.settings)))
    [alarm] = updater.alarms().to_pylist()
    assert (alarm["kind"], alarm["start"]) == ("mean_up", pytest.approx(601, abs=5))
    assert 601 < alarm["n"] < 630


@pytest.mark.parametrize("shift", [0.4, 1, -3])
def test_estimates_are_those_of_the_results_on_each_side(shift):
    values = shifted(shift, 2000, 1000) * 3 + 140
    [alarm] = alarms_of(values, threshold=145, false_alarm_every=1e6)
    before, since = values[: alarm["start"] - 1], values[alarm["start"] - 1 :]
    assert alarm["shift"] == pytest.approx(since.mean() - before.mean())
    assert alarm["shift_sds"] == pytest.approx(alarm["shift"] / before.std(ddof=1))
    assert alarm["sd_ratio"] == pytest.approx(since.std(ddof=1) / before.std(ddof=1))
    for name, part in (("before", before), ("since", since)):
        scale = part.std(ddof=1) * math.sqrt(1 + 1 / len(part))
        assert alarm[f"p_exceed_{name}"] == pytest.approx(
            stats.t.sf(145, len(part) - 1, part.mean(), scale)
        )


def test_a_huge_shift_is_placed_exactly_though_a_high_result_precedes_it():
    values = shifted(50)
    values[499] = 2.5
    assert [alarm["start"] for alarm in alarms_of(values)] == [501]


@pytest.mark.parametrize("promise", [200, 500, 5000])
@pytest.mark.parametrize("shape", ["normal", "skewed", "heavy", "rounded", "censored"])
def test_false_alarms_are_as_promised(promise, shape):
    values = noise(promise * 400, promise)
    data = {
        "normal": lambda: values,
        "skewed": lambda: np.exp(2 * values),
        "heavy": lambda: values / np.roll(values[::-1], 1),
        "rounded": lambda: (values / 2).round(),
        "censored": lambda: pa.DictionaryArray.from_arrays(
            np.digitize(values, [1.3, 1.6, 2]), ["<1", "1", "2", "3"]
        ),
    }[shape]()
    assert 330 < alarm_count(data, false_alarm_every=promise) < 470


@pytest.mark.parametrize("value", [4.0, 0.0, "<5"])
def test_a_constant_stream_has_no_evidence_until_it_moves(value):
    updater, emitted = watched([value] * 3000, false_alarm_every=50)
    assert not emitted["drift_score"].to_numpy().any()
    updater, _ = watched([value] * 500 + [6.0] * 500)
    assert updater.alarms().select(["kind", "start"]).to_pylist() == [
        {"kind": "mean_up", "start": 501}
    ]


@pytest.mark.parametrize("place", [0, 250])
def test_one_wild_value_is_not_drift_and_hides_none(place):
    values = shifted(1.5)
    values[place] = 1e12
    [alarm] = alarms_of(values)
    assert 500 < alarm["n"] < 520
    assert 0.8 < alarm["shift"] < 2.5
    assert 0.8 < alarm["shift_sds"] < 2.5


@pytest.mark.parametrize(("shift", "kind"), [(2, "mean_up"), (-2, "mean_down")])
def test_censored_results_inform_the_monitor(shift, kind):
    texts = [f"{value:.1f}" if value >= 0 else "<0" for value in shifted(shift)]
    [alarm] = alarms_of(texts)
    assert alarm["kind"] == kind
    assert 500 < alarm["n"] < 560
    assert alarm["shift"] * shift > 0


def test_rows_that_are_not_learned_change_nothing():
    values = shifted(2, 200, 50).tolist()
    updater, clean = watched(values)
    rough, emitted = watched([row for value in values for row in (value, None, "x", math.inf)])
    assert rough.to_bytes() == updater.to_bytes()
    scores = emitted["drift_score"].to_numpy().reshape(-1, 4)
    assert scores[:, 0].tolist() == clean["drift_score"].to_pylist()
    assert scores[:, 3].tolist() == np.where(scores[:, 0] < 1, scores[:, 0], 0).tolist()
    assert emitted["alarm"].drop_null().to_pylist() == ["mean_up"]


@pytest.mark.parametrize("factor", [1e-6, 1e6])
@pytest.mark.parametrize("patient", [None, "patient"])
def test_the_unit_does_not_matter(factor, patient):
    data = hospital(20_000, 30, np.random.default_rng(0))
    values = (data["value"] + 10).round(1)
    (one, first), (other, second) = (
        watched(
            data | {"value": values * f}, threshold=11 * f, patient=patient, false_alarm_every=300
        )
        for f in (1, factor)
    )
    assert first["alarm"] == second["alarm"]
    assert first["drift_score"].to_numpy() == pytest.approx(second["drift_score"].to_numpy())
    assert one.alarms()["start"] == other.alarms()["start"]
    assert other.alarms()["shift"].to_numpy() == pytest.approx(
        one.alarms()["shift"].to_numpy() * factor
    )


@pytest.mark.parametrize(("shift", "extra"), [(0.4, {}), (3, {}), (3, {"half_life": 10})])
def test_restart_gives_the_forecast_of_the_results_since_the_change(shift, extra):
    values, given = shifted(shift, 2000, 1000), {"prior_mean": 1, "prior_n": 2, **extra}
    updater, emitted = watched(values, restart_on_alarm=True, false_alarm_every=1e6, **given)
    [alarm] = updater.alarms().to_pylist()
    assert not alarm["mixed"]
    fresh = ConjugateNormalUpdater(**given).update_batch(values[alarm["start"] - 1 :])
    for name in ("n", "predictive_mean", "predictive_sd"):
        expected = fresh[name].to_numpy()[alarm["n"] - alarm["start"] :]
        assert emitted[name].to_numpy()[alarm["n"] - 1 :] == pytest.approx(expected, rel=1e-9)


def test_restart_keeps_censored_results_censored():
    texts = [f"{value:.2f}" if value >= -3 else "<-3" for value in shifted(-3)]
    updater, _ = watched(texts, restart_on_alarm=True)
    fresh = ConjugateNormalUpdater()
    fresh.update_batch(texts[updater.alarms()["start"][0].as_py() - 1 :])
    assert updater.forecast().predictive_mean == fresh.forecast().predictive_mean


def test_alarms_count_results_through_restarts_and_resets():
    updater, first = watched(np.r_[shifted(4), noise(300, 1)], restart_on_alarm=True)
    updater.reset()
    assert (updater.forecast().n, updater.forecast().drift_score) == (0, 0)
    second = updater.update_batch(shifted(-4, seed=2) + 100)
    rows = np.flatnonzero(pa.concat_tables([first, second])["alarm"].is_valid()) + 1
    assert updater.alarms()["n"].to_pylist() == rows.tolist()
    assert updater.alarms()["start"].to_numpy() == pytest.approx([501, 1001, 1801], abs=3)


def test_a_forecast_stops_being_mixed_once_it_is_reset_or_has_forgotten():
    updater, _ = watched(shifted(3, after=50), half_life=20)
    assert updater.alarms()["mixed"].to_pylist() == [True]
    updater.update_batch(noise(200) + 3)
    assert updater.alarms()["mixed"].to_pylist() == [False]
    updater, _ = watched(shifted(3))
    updater.reset()
    assert updater.alarms()["mixed"].to_pylist() == [False]


def test_overrides_set_the_monitor_by_key():
    data = {"k": ["off", "on", "eager", None] * 1000, "value": shifted(3).repeat(4)}
    overrides = {
        "off": {"monitor": False},
        "eager": {"false_alarm_every": 50, "restart_on_alarm": True},
    }
    updater, emitted = watched(data, key="k", overrides=overrides)
    keys = updater.alarms()["k"].to_pylist()
    assert (keys.count("off"), keys.count("on")) == (0, 1)
    assert keys.count("eager") > 10
    assert emitted["drift_score"].is_valid().to_pylist() == [False, True, True, False] * 1000
    assert updater.forecast("on").n == 1000 > updater.forecast("eager").n
    assert updater.forecast("new").drift_score == 0


def test_the_list_of_alarms_is_bounded():
    updater, emitted = watched(noise(150_000), false_alarm_every=100)
    rows = np.flatnonzero(emitted["alarm"].is_valid()) + 1
    assert len(rows) > storage.Log.MOST
    kept = storage.Log.MOST + (updater.forecast().drift is not None)
    assert updater.alarms()["n"].to_pylist() == rows[-kept:].tolist()


def test_no_alarms_is_an_empty_table_and_no_monitor_a_refusal():
    alarms = ConjugateNormalUpdater(monitor=True, key=["site", "n"]).alarms()
    assert (len(alarms), alarms.column_names[:4]) == (0, ["site", "input_n", "n", "kind"])
    with pytest.raises(SettingsError, match="set monitor"):
        ConjugateNormalUpdater().alarms()
    with pytest.raises(SettingsError, match="set patient"):
        ConjugateNormalUpdater(monitor=True).update(1.0, patient="P1")
    assert ConjugateNormalUpdater().update(1.0).drift_score is None


def test_a_failed_batch_leaves_monitors_and_alarms_as_they_were():
    def rows(keys, values):
        return {
            "k": keys * len(values),
            "p": ["P1"] * len(values) * len(keys),
            "value": np.repeat(values, len(keys)),
        }

    failing, sound = (
        watched(rows(["a"], shifted(0)), key="k", patient="p", strict=True, false_alarm_every=50)[0]
        for _ in range(2)
    )
    with pytest.raises(InputError):
        failing.update_batch(rows(["a", "b"], np.r_[shifted(5), math.inf]))
    for updater in (failing, sound):
        updater.update_batch(rows(["c"], noise(50)))
    assert failing.to_bytes() == sound.to_bytes()


def test_one_stream_rewinds_to_its_export():
    data = {"k": ["a", "b"] * 1000, "value": noise(2000)}
    updater, _ = watched(data, key="k", false_alarm_every=50)
    state, slots = updater.to_bytes(), updater.streams.in_order()
    exported = updater.streams.export(slots).slice(1)
    updater.update_batch({"k": ["b"] * 500, "value": noise(500, 1)})
    updater.streams.restore(exported)
    assert updater.to_bytes() == state


@pytest.mark.parametrize("restless", [False, True])
def test_patients_keep_the_promise_in_a_hospital(restless):
    data = hospital(1_000_000, 20, np.random.default_rng(1), restless=restless)
    assert 250 < alarm_count(data, false_alarm_every=2000, patient="patient") < 750


def test_patients_show_a_bias_soon_and_once():
    data = hospital(4000, 50, np.random.default_rng(2))
    data["value"][3000:] += 1
    [alarm] = alarms_of(data, patient="patient", false_alarm_every=1e5)
    assert alarm["kind"] == "mean_up"
    assert 3000 < alarm["n"] < 3025


@pytest.mark.parametrize("extra", [{}, {"restart_on_alarm": True}, {"patient": "patient"}])
def test_a_batch_for_two_threads_gives_what_one_would(monkeypatch, extra):
    data = hospital(5000, 30, np.random.default_rng(3))
    data["k"] = data["patient"] % 3
    one, expected = watched(data, key="k", false_alarm_every=100, **extra)
    monkeypatch.setattr(running, "CHUNK_ROWS", 128)
    monkeypatch.setattr(pa, "cpu_count", lambda: 2)
    two, emitted = watched(data, key="k", false_alarm_every=100, **extra)
    assert emitted == expected
    assert two.to_bytes() == one.to_bytes()


def rough_rows(seed, count):
    """From Python's generator, whose `random` gives the same numbers in every version."""
    draw = random.Random(seed).random
    rows = []
    for row in range(count):
        value = round(5 + draw() + draw() + draw() + 2 * (row > count / 2), 1)
        text = "<5.8" if value < 5.8 else ">9" if value > 9 else str(value)
        patient = None if draw() < 0.1 else f"P{int(draw() * 20)}"
        rows.append(
            {"k": "ab"[draw() < 0.3], "p": patient, "value": text if draw() > 0.05 else None}
        )
    return rows


@settings(max_examples=25)
@given(
    seed=st.integers(0, 1000),
    cuts=st.lists(st.integers(1, 599), max_size=5, unique=True).map(sorted),
    extra=st.fixed_dictionaries(
        {"false_alarm_every": st.sampled_from([50, 1000]), "restart_on_alarm": st.booleans()},
        optional={"patient": st.just("p"), "half_life": st.just(30), "transform": st.just("log")},
    ),
)
def test_state_and_alarms_depend_on_nothing_but_each_streams_results(seed, cuts, extra):
    rows, given = rough_rows(seed, 600), {"key": "k", "threshold": 7, **extra}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(compiler, "mode", "interpreted")
        whole, emitted = watched(rows, **given)
        patch.setattr(compiler, "mode", "compiled")

        singly = ConjugateNormalUpdater(monitor=True, **given)
        records = [
            singly.update(row["value"], row["k"], patient=row["p"] if "patient" in extra else None)
            for row in rows
        ]
        pieces, regrouped = (
            ConjugateNormalUpdater(monitor=True, **given),
            sorted(rows, key=lambda row: row["k"], reverse=True),
        )
        for start, stop in zip([0, *cuts], [*cuts, 600], strict=True):
            pieces.update_batch(regrouped[start:stop])
            pieces = ConjugateNormalUpdater.from_bytes(pieces.to_bytes())

    assert len(whole.alarms()) or extra["false_alarm_every"] > 50
    assert singly.to_bytes() == pieces.to_bytes() == whole.to_bytes()
    assert pieces.alarms() == whole.alarms()
    for name in ("drift_score", "alarm"):
        assert [getattr(record, name) for record in records] == emitted[name].to_pylist()


def test_state_is_the_same_on_every_platform(engine):
    """A new digest means that saved states carry on differently, which needs a new version."""
    updater, _ = watched(
        rough_rows(0, 1500), key="k", patient="p", threshold=7, false_alarm_every=200
    )
    exported = updater.streams.export(updater.streams.in_order())
    state = repr(exported.to_pylist()).encode()
    assert hashlib.sha256(state).hexdigest()[:16] == "c5129bf50d9436d8"


def test_a_restart_after_a_huge_shift_keeps_no_result_from_before_it():
    results = np.random.default_rng(0).normal(100, 1, (700, 300))
    results[500:] += 50
    updater = ConjugateNormalUpdater(key="key", monitor=True, restart_on_alarm=True)
    updater.update_batch({"value": results.ravel(), "key": np.tile(range(300), 700)})
    assert (np.array(updater.forecasts()["predictive_sd"]) > 1.5).sum() <= 1
    kinds = [row["kind"] for row in updater.alarms().to_pylist() if 500 < row["n"] < 510]
    assert kinds.count("mean_up") >= 297
