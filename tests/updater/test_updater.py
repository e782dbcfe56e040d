import copy

import pandas as pd
import pytest

from nextpatient import ConjugateNormalUpdater, InputError, SettingsError
from nextpatient.settings import COLUMNS


def test_a_record_has_every_column_and_never_changes(engine):
    updater = ConjugateNormalUpdater(threshold=4)
    updater.update_batch([1, 2])
    record = updater.update(3)
    updater.update(100)
    assert all(hasattr(record, name) for name in COLUMNS)
    assert (record.df, record.p_below, record.result) == (2, None, 3)
    assert record.predictive.sf(4) == pytest.approx(record.p_exceed)
    assert record.predictive.interval(0.95) == pytest.approx((record.lower, record.upper))
    assert record.posterior.sf(4) == pytest.approx(record.p_mean_exceeds)
    assert copy.deepcopy(record) == record
    with pytest.raises(AttributeError):
        record.p_exceed = 0


def test_without_a_threshold_there_is_no_probability(engine):
    forecast = ConjugateNormalUpdater(variance=1).update(1)
    assert (forecast.p_exceed, forecast.log_p_exceed) == (None, None)
    assert "p_exceed" not in forecast.to_dict()


def test_a_row_that_is_not_learned_repeats_the_standing_forecast(engine):
    updater = ConjugateNormalUpdater(threshold=4, half_life=3)
    used, *others = updater.update_batch([1, 2, 3, None, "x"]).to_pylist()[2:]
    assert others == [used | {"status": status, "pit": None} for status in ("missing", "invalid")]


def test_asking_about_a_new_key_gives_its_prior_and_opens_no_stream(engine):
    overrides = {"b": {"prior_mean": 5}}
    updater = ConjugateNormalUpdater(
        key="k", variance=1, prior_mean=0, prior_n=1, overrides=overrides
    )
    assert [updater.forecast(key).predictive_mean for key in "ab"] == [0, 5]
    assert (updater.forecast("b").n, updater.forecast("b").status) == (0, None)
    assert len(updater.forecasts()) == 0


def test_reset_starts_one_stream_afresh(engine):
    updater = ConjugateNormalUpdater(key="k")
    updater.update(1, "a", "mg")
    updater.update(2, "b", "mg")
    updater.reset("a")
    assert (updater.update(9, "a", "g").sample_mean, updater.forecast("b").n) == (9, 1)


@pytest.mark.parametrize(
    ("key", "call", "message"),
    [
        ("k", lambda updater: updater.forecast(), "say which stream"),
        ("k", lambda updater: updater.reset("never seen"), "no stream"),
        (None, lambda updater: updater.update(1, "a"), "has no keys"),
        (["a", "b"], lambda updater: updater.update(1, "a"), "one part for each of a, b"),
        (None, lambda updater: updater.update([1, 2]), "update_batch"),
        (None, lambda updater: updater.update({"value": 1}), "update_batch"),
        (None, lambda updater: updater.update({1, 2}), "update_batch"),
    ],
)
def test_refusals(key, call, message):
    with pytest.raises(InputError, match=message):
        call(ConjugateNormalUpdater(key=key))


def test_a_key_that_just_misses_its_overrides_spoils_no_other_row(caplog):
    updater = ConjugateNormalUpdater(key="k", overrides={"creatinine": {"threshold": 1.2}})
    emitted = updater.update_batch({"k": ["Sodium", "Creatinine"], "value": [140, 1]})
    assert emitted["status"].to_pylist() == ["used", "invalid"]
    assert updater.update(1, "Creatinine").status == "invalid"
    assert "differs from 'creatinine' only in case or spaces" in caplog.text
    assert updater.forecasts()["k"].to_pylist() == ["Sodium"]
    assert ConjugateNormalUpdater(key="k", overrides={"CO": {}, "Co": {}}).update(1, "Co").n == 1


def test_a_list_of_forecasts_makes_a_frame_of_the_emitted_columns():
    updater = ConjugateNormalUpdater(variance=1, threshold=4)
    frame = pd.DataFrame([updater.update(1), updater.update(2)])
    assert tuple(frame.columns) == updater.settings.emitted
    assert frame.sample_mean.tolist() == [1, 1.5]


@pytest.mark.parametrize(
    "arrange",
    [
        lambda frame: frame[frame.value > 1],
        lambda frame: frame.sort_values("value"),
        lambda frame: frame.iloc[::-2],
        lambda frame: frame.set_index("n"),
        lambda frame: frame.set_index(["n", "site"]),
    ],
)
def test_emitted_rows_keep_the_index_of_a_pandas_frame(arrange):
    frame = arrange(pd.DataFrame({"value": [3, 1, 4, 2], "n": [*"aabc"], "site": [*"wxyz"]}))
    emitted = ConjugateNormalUpdater(columns=["n", "result"]).update_batch(frame).to_pandas()
    assert frame.assign(seen=emitted.result).seen.tolist() == frame.value.tolist()
    assert [*emitted.columns] == ["n", "result"]


def test_forecasts_gives_only_columns_that_the_settings_can():
    assert ConjugateNormalUpdater().forecasts("n").to_pylist() == [{"n": 0}]
    with pytest.raises(SettingsError, match="needs monitor"):
        ConjugateNormalUpdater().forecasts(["alarm"])


def test_draws_are_refused_where_a_box_cox_mean_has_lost_its_digits():
    updater = ConjugateNormalUpdater(transform=-3, threshold=257_500)
    updater.update_batch([245_000, 250_000, 255_000])
    with pytest.raises(InputError, match="larger unit"):
        updater.forecast().next_exceedances(1)
