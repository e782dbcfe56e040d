"""The calibrated forecast, implausible results and each patient's forecast, as users get them."""

import numpy as np
import pyarrow as pa
import pytest

from nextpatient import ConjugateNormalUpdater, InputError, SettingsError, Store

LIMITS = {"threshold": 8, "lower_threshold": 0.3}
SKEWED = np.random.default_rng(0).lognormal(0, 1, 4000).round(1)
SODIUM = np.random.default_rng(1).normal(140, 3, 600).round()


def taught(data, **settings):
    updater = ConjugateNormalUpdater(**settings)
    updater.update_batch(data)
    return updater


def ward(count, patients, seed=0):
    """Synthetic results that vary four times as much between patients as within one."""
    random = np.random.default_rng(seed)
    whose = random.integers(patients, size=count)
    values = 100 + random.normal(0, 12, patients)[whose] + random.normal(0, 3, count)
    return pa.table({"value": values.round(1), "mrn": whose, "id": np.arange(count)})


def test_skewed_results_get_their_true_chances_and_no_impossible_interval():
    forecast = taught(SKEWED, **LIMITS).forecast()
    assert forecast.lower < 0 < forecast.calibrated_lower
    assert forecast.p_exceed < np.mean(SKEWED > 8) / 3
    assert forecast.calibrated_p_exceed == pytest.approx(np.mean(SKEWED > 8), rel=0.03)
    assert forecast.calibrated_p_below == pytest.approx(np.mean(SKEWED < 0.3), rel=0.03)
    ends = forecast.calibrated_lower, forecast.calibrated_median, forecast.calibrated_upper
    assert ends == pytest.approx(np.quantile(SKEWED, [0.025, 0.5, 0.975]), rel=0.1)


def test_the_interval_opens_for_a_run_of_high_results_and_closes_again():
    run = np.random.default_rng(2).uniform(9, 14, 60).round(1)
    values = np.r_[SKEWED[:1500], run, SKEWED[1500:1560]]
    upper = ConjugateNormalUpdater().update_batch(values)["calibrated_upper"].to_numpy()
    assert upper[1499] < 9
    assert (run > upper[1499:1559]).sum() < 12
    assert upper[-1] == pytest.approx(np.quantile(values, 0.975), rel=0.1)


@pytest.mark.parametrize("count", [2, 8, 9, 500])
@pytest.mark.parametrize("extra", [{}, {"transform": 0.5, "half_life": 40}, {"calibrate": False}])
def test_any_limit_agrees_with_the_columns(count, extra):
    forecast = taught(SKEWED[:count] + 0.1, **LIMITS, **extra).forecast()
    prefix = "calibrated_" * extra.get("calibrate", True)
    asked = forecast.chance_above(8), forecast.chance_below(0.3), forecast.quantile(0.975)
    columns = [forecast[prefix + name] for name in ("p_exceed", "p_below", "upper")]
    assert asked == pytest.approx(columns, rel=1e-9)


def test_a_few_positive_results_do_not_overrule_a_prior_that_allows_negative_ones():
    updater = ConjugateNormalUpdater(prior_mean=0, prior_variance=0.1, variance=0.7)
    lower = updater.update_batch(SKEWED[:12] / 2 + 0.1)["calibrated_lower"].to_numpy()
    assert (lower < -0.5).all()


def test_short_streams_with_a_right_prior_keep_the_models_chances():
    random = np.random.default_rng(3)
    values = (random.normal(size=(400, 1)) + random.normal(size=(400, 4))).ravel()
    settings = {"prior_mean": 0, "prior_variance": 1, "variance": 1, "threshold": 2.5}
    updater = ConjugateNormalUpdater(key="key", **settings)
    emitted = updater.update_batch({"key": np.arange(1600) // 4, "value": values}).to_pandas()
    assert emitted["calibrated_p_exceed"].sum() == pytest.approx(emitted["p_exceed"].sum(), rel=0.2)


def test_a_question_with_no_answer_is_refused():
    with pytest.raises(InputError, match="no forecast yet"):
        ConjugateNormalUpdater().forecast().chance_above(1)
    with pytest.raises(InputError, match="between 0 and 1"):
        taught(SKEWED[:20]).forecast().quantile(95)
    with pytest.raises(SettingsError, match="set patient"):
        taught(SKEWED[:20]).forecast(patient="P1")


@pytest.mark.parametrize("first", [3, 8, 1500])
def test_merged_sites_keep_their_counts_and_ranks(first):
    merged = taught(SKEWED[:first], **LIMITS).merge(taught(SKEWED[first:], **LIMITS)).forecast()
    whole = taught(SKEWED, **LIMITS).forecast()
    assert merged.calibrated_p_exceed == pytest.approx(whole.calibrated_p_exceed, rel=0.03)
    assert merged.calibrated_upper == pytest.approx(whole.calibrated_upper, rel=0.1)


def test_a_store_that_started_from_a_state_recounts_under_a_new_threshold(tmp_path):
    with Store(tmp_path / "lab.db", start_from=taught(SKEWED, threshold=8)) as store:
        store.rebuild(level=0.8)
        assert store.forecast().calibrated_upper == pytest.approx(np.quantile(SKEWED, 0.9), rel=0.1)
        store.rebuild(threshold=3)
        assert store.forecast().calibrated_p_exceed == pytest.approx(np.mean(SKEWED > 3), rel=0.1)


def test_a_key_is_small():
    few = taught({"key": np.arange(5000) // 5, "value": np.resize(SODIUM, 5000)}, key="key")
    assert len(few.to_bytes()) / 1000 < 250
    streams = (taught(SODIUM, calibrate=on).streams for on in (True, False))
    larger, smaller = (each.size_of(each.in_order()) for each in streams)
    assert larger - smaller <= 1300


@pytest.mark.parametrize(
    ("wild", "transform"), [(1400, "none"), (-999, "none"), (9999999, "log"), (5.4e-79, "log")]
)
def test_one_wild_value_is_set_aside_and_still_ranked(wild, transform):
    settings = {"threshold": 145, "lower_threshold": 135, "transform": transform}
    clean, updater = taught(SODIUM, **settings).forecast(), taught(SODIUM, **settings)
    after = updater.update(wild)
    assert (after.status, after.n, after.p_exceed) == ("implausible", 600, clean.p_exceed)
    side = "calibrated_p_exceed" if wild > 145 else "calibrated_p_below"
    assert clean[side] < after[side] < clean[side] + 0.003
    assert taught([*SODIUM, wild], learn_implausible=True, **settings).forecast().n == 601


def test_three_wild_values_in_a_row_are_all_learned():
    values = [*SODIUM, 1400, 1410, 1390, 1405]
    updater = ConjugateNormalUpdater()
    statuses = updater.update_batch(values)["status"].to_pylist()[-4:]
    assert statuses == ["implausible", "implausible", "used", "used"]
    assert updater.forecast().sample_mean == pytest.approx(np.mean(values))


def test_a_patients_own_interval_is_narrower_and_holds():
    data = ward(6000, 300).select(["value", "mrn"])
    updater = ConjugateNormalUpdater(patient="mrn", threshold=120)
    frame = updater.update_batch(data).to_pandas().assign(**data.to_pydict())
    frame["next"] = frame.groupby("mrn")["value"].shift(-1)
    late = frame[1000:].dropna(subset="next")
    assert 0.93 < late["next"].between(late["patient_lower"], late["patient_upper"]).mean() < 0.975
    assert (late["patient_upper"] - late["patient_lower"]).mean() < 0.35 * 4 * 12.4
    assert late["patient_p_exceed"].sum() == pytest.approx((late["next"] > 120).sum(), rel=0.15)
    assert late["patient_pit"].quantile([0.1, 0.9]).tolist() == pytest.approx([0.1, 0.9], abs=0.02)

    last = frame.iloc[-1]
    assert updater.forecast(patient=last["mrn"]).patient_upper == last["patient_upper"]
    stranger = updater.forecast(patient="new")
    assert stranger.patient_p_exceed == stranger.calibrated_p_exceed


def test_a_streams_first_results_give_no_patient_a_narrow_interval():
    emitted = ConjugateNormalUpdater(patient="mrn").update_batch(ward(8, 2).drop("id"))
    assert emitted["patient_upper"] == emitted["calibrated_upper"]


def test_a_patient_is_the_same_however_the_column_comes():
    table = ward(60, 9).drop("id")
    expected = taught(table, patient="mrn").to_bytes()
    for kind in (pa.string(), pa.float64(), pa.dictionary(pa.int32(), pa.string())):
        column = table["mrn"].cast(pa.float64() if kind == pa.float64() else pa.string()).cast(kind)
        assert taught(table.set_column(1, "mrn", column), patient="mrn").to_bytes() == expected
    singly = ConjugateNormalUpdater(patient="mrn")
    for row in table.to_pylist():
        singly.update(row["value"], patient=row["mrn"])
    assert singly.to_bytes() == expected


def test_a_store_recalls_its_patients_across_restarts(tmp_path):
    data, settings = ward(1500, 40), {"patient": "mrn", "id": "id", "threshold": 120}
    unbroken = ConjugateNormalUpdater(**settings)
    for start in (0, 700, 1450):
        part = data[start : {0: 700, 700: 1450}.get(start)]
        with Store(tmp_path / "lab.db", **settings) as store:
            assert store.update_batch(part) == unbroken.update_batch(part)
    with Store(tmp_path / "lab.db", read_only=True) as store:
        expected = unbroken.forecast(patient=7)
        assert store.forecast(patient=7) == store.updater().forecast(patient=7) == expected
