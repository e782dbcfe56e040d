import numpy as np
import pyarrow as pa
import pytest

from benchmarks.checks import delays_by_hand
from benchmarks.monitor_baselines import hospital
from nextpatient import ConjugateNormalUpdater, InputError, SettingsError, read, simulate
from nextpatient.engine import compiler

SODIUM = np.random.default_rng(0).normal(140, 3, 4000).round()


def alarm_rows(values, **settings):
    emitted = ConjugateNormalUpdater(monitor=True, **settings).update_batch(values)
    return np.flatnonzero(emitted["alarm"].is_valid())


def test_it_agrees_with_replaying_each_biased_history():
    # Every whole number in the range is reported, so rounding leaves a whole bias as it is.
    values = np.r_[np.arange(110.0, 171), SODIUM[:1964]]
    settings = {"false_alarm_every": 300}
    none, row = simulate(values, bias=2, points=21, horizon=525, **settings).to_pylist()
    for found, bias in ((none, 0), (row, 2)):
        delays = []
        for start in range(500, 1501, 50):
            rows = alarm_rows(values + bias * (np.arange(len(values)) >= start), **settings)
            delays.append(min([*rows[rows >= start] - start + 1, 10_000]))
        assert found["mean"] == pytest.approx(np.minimum(delays, 525).mean())
        assert found["missed"] == np.mean(np.array(delays) > 525)
        assert found["median"] == (np.median(delays) if found["missed"] < 0.5 else None)
    assert (none["trials"], none["results"]) == (21, 2025)
    assert none["false_alarms"] == len(alarm_rows(values, **settings))
    assert none["false_alarms_promised"] == 2025 / 300


def test_larger_errors_are_caught_sooner_and_one_lost_in_rounding_is_missed():
    table = simulate(SODIUM, bias=[0.01, 1.5, 3, 6], false_alarm_every=1e6).to_pydict()
    assert table["missed"] == [1, 1, 0, 0, 0]
    assert table["median"][:2] == table["p95"][:2] == [None, None]
    assert table["mean"][1] == 1000 > table["mean"][2] > table["mean"][3] > table["mean"][4]


def test_batches_and_unusable_rows_do_not_matter():
    table = pa.table({"value": [str(row) for value in SODIUM for row in (value, "lost")]})
    assert simulate(iter(table.to_batches(777))) == simulate(SODIUM)


def test_resent_and_withdrawn_results_do_not_count():
    ids = [*range(1000), *range(500), *range(900, 1000)]
    statuses = ["final"] * 1500 + ["withdrawn"] * 100
    data = {"value": SODIUM[ids], "id": ids, "state": statuses}
    assert simulate(data, id="id", result_status="state", sds=1) == simulate(SODIUM[:900], sds=1)


def test_patients_are_allowed_for():
    data = hospital(20_000, 10, np.random.default_rng(0))
    without, with_ = (simulate(data, sds=1, patient=p).to_pylist()[1] for p in (None, "patient"))
    assert without["false_alarms"] > 5 * with_["false_alarms"]
    assert without["median"] > with_["median"]


@pytest.mark.parametrize("role", ["adjust_for", "patient"])
def test_groups_and_patients_give_the_delays_of_replaying_each_history(role):
    generator = np.random.default_rng(3)
    wards = np.arange(2025) // 40 % 3
    data = {"ward": wards, "value": generator.normal(140 + 4 * wards, 3)}
    settings, delays = {role: "ward", "false_alarm_every": 300, "calibrate": False}, []
    for start in range(500, 1501, 100):
        biased = data | {"value": data["value"] + 3 * (np.arange(2025) >= start)}
        rows = alarm_rows(biased, **settings)
        delays.append(min([*rows[rows >= start] - start + 1, 525]))
    none, row = simulate(data, bias=3, points=11, horizon=525, **settings).to_pylist()
    assert row["mean"] == pytest.approx(np.mean(delays))
    assert none["false_alarms"] == len(alarm_rows(data, **settings))


def test_an_error_has_the_same_delays_whatever_others_are_tried():
    alone, among = simulate(SODIUM, imprecision=1), simulate(SODIUM, sds=[1, 2], imprecision=1)
    assert alone.to_pylist()[-1] == among.to_pylist()[-1]


def test_each_key_has_its_own_settings_and_short_ones_say_so():
    keys = ["a", "b", "off"] * 1000 + ["few"] * 99 + ["flat"] * 200
    data = {"size": keys, "value": np.r_[SODIUM[:1000].repeat(3), SODIUM[:99], np.ones(200)]}
    overrides = {"b": {"false_alarm_every": 1e9}, "off": {"monitor": False}}
    table = simulate(data, key="size", overrides=overrides, sds=2).to_pydict()
    assert table["input_size"] == ["a", "a", "b", "b", "few", "flat"]
    assert table["trials"][-2:] == [0, 0]
    assert table["median"][1] < table["median"][3]


def test_a_source_brings_its_settings(root):
    table = simulate(read(root / "streams/laboratory.csv", key="analyte"), sds=1)
    assert len(table) == 12


@pytest.mark.parametrize(
    "given",
    [
        {"percent": -100},
        {"imprecision": 0},
        {"bias": np.nan},
        {"sds": "1"},
        {"points": 0},
        {"horizon": 1.5},
    ],
)
def test_impossible_requests_are_refused(given):
    with pytest.raises(SettingsError, match=next(iter(given))):
        simulate(SODIUM, **given)


@pytest.mark.parametrize("data", [[], SODIUM[:50], ["x"] * 500, iter([])])
def test_too_little_history_is_refused(data):
    with pytest.raises(InputError, match=r"longer history|no rows|most rows"):
        simulate(data)


def test_delays_are_those_of_restoring_an_updater_for_each_trial():
    values = np.random.default_rng(2).normal(140, 3, 2_500)
    assert simulate(values, bias=3)["mean"][1].as_py() == delays_by_hand(values, [3])[0]


def test_plain_python_gives_the_same_table_with_limits_and_restarts(monkeypatch):
    values = ["<136" if value < 136 else str(value) for value in [*SODIUM[:80], *SODIUM[:80] + 9]]
    asked = {"sds": -3, "imprecision": 3, "points": 3, "transform": "log", "restart_on_alarm": True}
    compiled = simulate(values, **asked)
    monkeypatch.setattr(compiler, "mode", "interpreted")
    assert simulate(values, **asked) == compiled
    assert compiled["false_alarms"][0].as_py() == 1


def test_the_validation_gives_false_alarms_a_week_and_the_share_under_them():
    hours = np.datetime64("2024-01-01T00:00:00") + np.arange(4000) * np.timedelta64(1, "h")
    settings = {"false_alarm_every": 300, "time": "at"}
    data = {"value": SODIUM, "at": hours}
    emitted = ConjugateNormalUpdater(monitor=True, **settings).update_batch(data)
    row = simulate(data, bias=3, **settings).to_pylist()[0]
    alarms = 4000 - emitted["alarm"].null_count
    assert row["false_alarms_a_week"] == pytest.approx(alarms / (3999 / 168))
    assert row["under_alarm"] == pytest.approx(1 - emitted["drift"].null_count / 4000)


def test_the_allowable_bias_is_tried_unasked():
    table = simulate(SODIUM, bias=[3, 12], allowable_bias=3).to_pydict()
    assert table["size"] == [None, -3, 3, 12]
    assert table["allowable"] == [False, True, True, False]


def test_the_ewma_is_no_straw_man():
    """On independent Normal results a tuned EWMA is nearly the best chart that there is."""
    table = simulate(SODIUM, sds=[1, 3], false_alarm_every=1000)[1:].to_pydict()
    assert table["ewma_median"] == pytest.approx(table["median"], rel=0.4)
    assert table["ewma_missed"] == pytest.approx([0, 0], abs=0.05)
