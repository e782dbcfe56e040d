"""The verdict and the next step, on synthetic results. Following any step must help."""

import re
import sys
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest

import nextpatient
from nextpatient.analysis.checks import check_results
from nextpatient.analysis.results import Results


def verdict(data, base=None, **settings):
    results = Results(nextpatient.ConjugateNormalUpdater(base, **settings))
    results.learn(data)
    return check_results(results)


def distrusted(checks):
    return sum(len(key.distrusted) for key in checks.keys)


@pytest.fixture
def random():
    return np.random.default_rng(5)


def histories(random):
    noise = random.normal(10, 1, 3_000)
    return {
        "uncalibrated": (np.exp(noise / 2), {"threshold": 480, "calibrate": False}, "calibrate"),
        "forgetful": (noise, {"threshold": 12, "half_life": 4}, "Remove `half_life`"),
    }


@pytest.mark.parametrize("name", ["uncalibrated", "forgetful"])
def test_following_the_step_improves_the_verdict_and_it_is_not_given_again(name, random):
    values, given, advised = histories(random)[name]
    settings = nextpatient.Settings.parse(**given)
    before = verdict(values, settings)
    assert (before.outcome, advised in before.next_step) == ("failed", True)
    settings = settings.replace(calibrate=True, half_life=None)
    after = verdict(values, settings)
    assert distrusted(after) < distrusted(before)
    assert after.next_step != before.next_step


def test_a_shift_or_a_wandering_level_needs_no_change_of_settings(random):
    noise = random.normal(10, 1, 3_000)
    assert verdict(noise + 1.5 * (np.arange(3_000) >= 2_000), threshold=12).keys[0].trusts("chance")
    wandering = verdict(noise + random.normal(0, 0.1, 3_000).cumsum())
    assert wandering.keys[0].findings["calibrated coverage"].passed
    assert "half" not in wandering.next_step


def test_where_the_model_leads_and_fails_the_calibrated_forecast_is_advised(random):
    checks = verdict(random.lognormal(3, 0.5, 2_000), threshold=70, prior_mean=22, prior_n=1)
    assert checks.outcome == "failed"
    assert checks.next_step.startswith("Use the columns that begin with `calibrated_`, which hold")


def stays(random):
    """A hospital with one bed, whose last patient reads high."""
    patients = np.arange(150).repeat(random.geometric(1 / 3, 150))
    patients = np.r_[patients, np.full(60, 150)]
    levels = np.r_[random.normal(140, 3, 150), 149]
    return patients, levels[patients] + random.normal(0, 1.5, len(patients))


def test_a_column_of_patients_is_named_and_is_advised_only_if_it_helps(random, command, tmp_path):
    patients, values = stays(np.random.default_rng(1))
    table = pa.table({"hadm": patients // 2, "subject_id": patients, "value": values})
    table.to_pandas().to_csv(path := tmp_path / "in.csv", index=False)
    said = " ".join(command("check", path, "--monitor").out.split())
    assert "Next step: Set `patient` to `subject_id`" in said
    assert "Check the analyser" not in said
    assert "alarm" not in command("check", path, "--monitor", "--patient", "subject_id").out

    faulty = random.normal(140, 3, 600) + 9 * (np.arange(600) >= 500)
    table = nextpatient.check({"MRN": np.arange(600), "value": faulty}, monitor=True)
    step = table.schema.metadata[b"next_step"].decode()
    assert step.startswith("Check the analyser.")
    assert step.endswith("`MRN` seems to hold patients, but explains no alarm.")


def test_a_second_change_gives_its_own_step(random):
    values = random.normal(140, 1, 1_200) + np.repeat([0, 10, 16], 400)
    step = verdict(values, monitor=True).next_step
    assert re.search(
        r"rose by about (5\.9|6)\S* \(.*\), to (15\.9|16)\S* \(.*\) above the baseline", step
    )


def test_where_nothing_helps_nothing_is_advised(random):
    # Ever higher bursts. Negative results rule out a transform, and a mixed prior the monitor.
    values, bursts = random.normal(size=1_200), np.arange(1_200) % 60 >= 50
    values[bursts] += np.linspace(4, 9, 200)
    checks = verdict(values, prior_mean=0, prior_n=1, robust_weight=0.1)
    assert checks.outcome == "failed"
    assert checks.next_step.startswith("Do not act on")


def test_a_few_failures_among_many_keys_are_put_down_to_chance_unless_gross(random):
    keys, values = np.arange(400).repeat(150), random.normal(size=60_000)
    rows, given = {"k": keys, "value": values}, {"key": "k", "calibrate": False}
    assert "by chance" in verdict(rows, **given).next_step
    values[100:150] += 4
    assert "by chance" not in verdict(rows, **given).next_step


def test_runs_of_one_patient_are_only_a_remark(random):
    patients = np.repeat(np.arange(20_000), random.geometric(1 / 6, 20_000))[:60_000]
    values = random.normal(size=20_000)[patients] + random.normal(0, 0.4, 60_000)
    checks = verdict({"k": np.arange(60_000) // 1_500, "value": values}, key="k", threshold=2)
    assert np.mean([not key.trusts("chance") for key in checks.keys]) <= 0.05
    assert all(
        f.check.endswith("coverage") and f.observed < 0.94 for k in checks.keys for f in k.failed
    )
    assert all("correlation" in " ".join(key.remarks("model")) for key in checks.keys)
    assert any("runs, as one patient's" in key.answers["model"].reason for key in checks.keys)


def test_with_a_standing_alarm_the_step_is_to_check_the_analyser(random):
    values = random.normal(140, 3, 1_500) + 6 * (np.arange(1_500) >= 1_000)
    rows = {"k": ["Na"] * 1_500, "value": values}
    checks = verdict(rows, key="k", monitor=True)
    assert (checks.passed, checks.headline) == (False, "An alarm still stands for Na.")
    assert checks.next_step.startswith("Check the analyser for Na. Level rose by about")
    mended = {"k": ["Na"] * 2_500, "value": [*values, *random.normal(140, 3, 1_000)]}
    assert not verdict(mended, key="k", monitor=True).alarms


def test_lost_rows_outrank_a_good_fit_until_the_step_is_followed(random):
    values = random.normal(5, 1, 330)
    rows = {"unit": ["g"] * 30 + ["mg"] * 300, "value": [*values[:30], *1_000 * values[30:]]}
    checks = verdict(rows, unit="unit")
    assert not distrusted(checks)
    assert (checks.passed, checks.headline[:33]) == (False, "300 of 330 rows could not be used")
    assert checks.table.select(["check", "passed"]).to_pylist()[0] == {
        "check": "lost rows",
        "passed": False,
    }
    assert "unit_factors" in checks.next_step
    assert verdict(rows, unit="unit", expected_unit="g", unit_factors={"mg": 0.001}).passed


def test_rows_lost_a_few_to_a_key_add_up(random):
    values = np.where(np.arange(600) % 4, random.normal(size=600).astype(str), "n/c")
    rows = {"k": np.arange(600) // 16, "value": values}
    checks = verdict(rows, key="k")
    assert checks.headline.startswith("150 of 600 rows could not be used")
    assert "missing_values" in checks.next_step
    assert not verdict(rows, key="k", missing_values="n/c").lost


def test_a_notebook_shows_the_table_as_text_and_leaves_others_alone(random, monkeypatch):
    class Formatter(dict):
        for_type = dict.__setitem__

    formatters = {"text/html": Formatter()}
    shell = SimpleNamespace(display_formatter=SimpleNamespace(formatters=formatters))
    monkeypatch.setitem(sys.modules, "IPython", SimpleNamespace(get_ipython=lambda: shell))
    table = nextpatient.check({"k": ["<i>"] * 50, "value": random.normal(size=50)}, key="k")
    show = formatters["text/html"][pa.Table]
    assert type(table) is pa.Table
    assert "can be trusted for &lt;i&gt;. Nothing needs changing." in show(table)
    assert "intervals held" in show(table)
    assert show(pa.table({"a": [1]})) is None


def test_patients_are_held_against_their_own_previous_forecast(random):
    patients = random.integers(150, size=600)
    values = random.normal(size=150)[patients] + random.normal(0, 0.5, 600)
    data = {"p": [None, None, *patients[2:].tolist()], "value": values}
    settings = {"patient": "p", "threshold": 1.5}
    emitted = nextpatient.ConjugateNormalUpdater(**settings).update_batch(data).to_pandas()[2:]
    chances = emitted.patient_p_exceed.groupby(patients[2:]).shift().dropna()
    [key] = verdict(data, **settings).keys
    found = key.findings["patient exceedances"]
    assert found.expected == pytest.approx(chances.sum())
    assert found.observed == (values[chances.index] > 1.5).sum()
    assert key.answers["patient"].trusted


def test_a_patient_forecast_that_fails_is_the_next_step(random):
    # Each patient's results agree closely, until their last one.
    levels = random.normal(size=(400, 4))[:, [0, 0, 0, 3]] + random.normal(0, 0.01, (400, 4))
    order = np.argsort(np.sort(random.random((400, 4))).ravel())
    data = {"p": order // 4, "value": levels.ravel()[order]}
    checks = verdict(data, patient="p", threshold=1)
    assert checks.passed
    assert checks.next_step.endswith("Those that begin with `patient_` do not hold.")


def test_a_standing_alarm_is_dated_where_times_are_known(random):
    values = random.normal(size=400) + 3 * (np.arange(400) >= 300)
    values[295:300] = 0
    times = np.datetime64("2024-03-01T06:00", "s") + np.arange(400) * np.timedelta64(1, "D")
    checks = verdict({"value": values, "t": times}, time="t", monitor=True, timezone="Asia/Tokyo")
    assert checks.next_step.endswith("from about 26 Dec 2024, 06:00 (result 301).")
