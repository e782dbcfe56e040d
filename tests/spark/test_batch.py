import datetime as dt
import math
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from nextpatient import ConjugateNormalUpdater
from nextpatient.spark import batch, final_state, forecast
from nextpatient.spark.plan import plan_of

pytestmark = pytest.mark.xdist_group("spark")


def test_shuffled_rows_with_skewed_keys_equal_one_machine(frame, laboratory, assert_rows):
    table, settings = laboratory
    df, machine = frame(table).repartition(3), ConjugateNormalUpdater(**settings)
    assert_rows(forecast(df, **settings).toArrow(), table, machine)
    state = final_state(df, **settings)
    assert state.to_bytes() == machine.to_bytes()
    assert "mean_up" in state.alarms()["kind"].to_pylist()


def test_a_job_carries_on_from_a_saved_state(frame, laboratory, assert_rows, tmp_path):
    table, settings = laboratory
    machine, path = ConjugateNormalUpdater(**settings), tmp_path / "saved.state"
    machine.update_batch(table[:500])
    machine.update(1.0, key=("never again", 0))
    machine.save(path)
    df = frame(table[500:])
    state = final_state(df, start_from=machine)
    assert machine.to_bytes() == path.read_bytes()
    assert_rows(forecast(df, start_from=path).toArrow(), table[500:], machine)
    assert state.to_bytes() == machine.to_bytes()


def test_without_a_key_there_is_one_stream(frame, assert_rows):
    values = np.random.default_rng(1).normal(size=3000)
    table = pa.table({"seq": np.arange(3000), "value": values})
    machine = ConjugateNormalUpdater(threshold=1, columns=["n", "p_exceed", "df", "outlier"])
    machine.update_batch([4.0, 5.0])
    df, start = frame(table), ConjugateNormalUpdater.from_bytes(machine.to_bytes())
    assert_rows(forecast(df, start_from=start).toArrow(), table, machine)
    assert final_state(df, start_from=start).to_bytes() == machine.to_bytes()
    assert final_state(df.filter("seq < 0"), start_from=start).to_bytes() == start.to_bytes()


def test_keys_have_the_text_that_they_have_on_one_machine(frame):
    keys = {
        "double": [1.0, 1e10, -0.0, 0.0, math.nan],
        "day": [dt.date(2024, 3, 1)] * 5,
        "switch": [True] * 5,
        "decimal": pa.array([Decimal("1e-8")] * 5, pa.decimal128(20, 9)),
        "bytes": [b"Na"] * 5,
    }
    table = pa.table({"seq": range(5), "value": range(5), **keys})
    machine = ConjugateNormalUpdater(key=list(keys))
    machine.update_batch(table)
    assert final_state(frame(table), key=list(keys)).to_bytes() == machine.to_bytes()


def test_a_collation_neither_joins_keys_nor_makes_ties(frame):
    df = frame(
        {"seq": [1, 1, 1], "id": ["a", "B", "a"], "key": ["k", "k", "K"], "value": [1, 2, 3]}
    )
    df = df.selectExpr("seq", "value", *(f"{c} collate UTF8_LCASE as {c}" for c in ("id", "key")))
    found = forecast(df, ["seq", "id"], key="key").sort("value").select("n").collect()
    assert [row.n for row in found] == [2, 1, 1]


def test_names_are_found_and_kept_apart_as_spark_does(frame):
    df = frame({"SEQ": [1, 2], "Lab.`Value`": [3.0, 5.0], "Status": ["F", "F"], "N": ["a", "a"]})
    found = forecast(df, value="lab.`value`", key="n", columns=["status", "n"])
    assert found.columns == ["SEQ", "Lab.`Value`", "input_Status", "input_N", "status", "n"]
    assert sorted(found.collect()) == [(1, 3, "F", "a", "used", 1), (2, 5, "F", "a", "used", 2)]


def test_keys_may_share_a_place_and_rows_without_a_key_need_none(frame):
    table = {"seq": [1, 1, 2, 2, None], "key": ["a", "b", None, None, ""], "value": range(5)}
    found = forecast(frame(table), key="key").sort("value").collect()
    assert [row.status for row in found] == ["used", "used", "invalid", "invalid", "invalid"]


@pytest.mark.parametrize(
    ("seq", "value", "message"),
    [
        ([1, 2, 2], ["1", "2", "3"], "two rows whose seq is 2, so their order is unknown"),
        ([1, None, 2], ["1", "2", "3"], "a row whose seq is None has no place"),
        ([1, 2, 3], ["1", "lost", "3"], "the row whose seq is 2: the value 'lost'"),
    ],
)
def test_a_job_fails_rather_than_guess(frame, seq, value, message):
    df = frame({"seq": seq, "value": value, "patient": ["Doe"] * 3})
    with pytest.raises(Exception, match=message) as refusal:
        forecast(df, key="patient", strict=True).collect()
    assert "Doe" not in str(refusal.value)


def test_a_huge_key_is_never_held(frame):
    def batches():
        for start in range(0, 2_000_000, 10_000):
            numbers = pa.array(range(start, start + 10_000))
            yield pa.record_batch({"c0": numbers, "c1": numbers})

    plan = plan_of(frame({"seq": [1], "value": [1]}), "seq", None, None, {})
    before = most = pa.total_allocated_bytes()
    for emitted in batch._rows(plan, ("n",), batches()):
        most, last = max(most, pa.total_allocated_bytes()), emitted["n"][-1].as_py()
    assert last == 2_000_000
    assert most - before < 1_000_000


def test_a_task_with_one_core_gets_no_second_thread(spark):
    def cores(_):
        yield pa.record_batch({"cores": [pa.cpu_count()]})

    assert spark.range(1, numPartitions=1).mapInArrow(cores, "cores long").collect() == [(1,)]


def test_the_final_state_hears_from_one_attempt(frame, laboratory, monkeypatch):
    states = batch._states

    def failing_at_first(plan, batches):
        from pyspark import TaskContext

        yield from states(plan, batches)
        assert TaskContext.get().attemptNumber() > 0

    monkeypatch.setattr(batch, "_states", failing_at_first)
    table, settings = laboratory
    start, machine = ConjugateNormalUpdater(**settings), ConjugateNormalUpdater(**settings)
    start.update_batch(table[:1000])
    machine.update_batch(table)
    assert final_state(frame(table[1000:]), start_from=start).to_bytes() == machine.to_bytes()


def test_a_killed_executor_loses_and_doubles_no_row(
    frame, laboratory, assert_rows, killing_an_executor, tmp_path
):
    table, settings = laboratory
    emitted = forecast(frame(table).repartition(3), **settings)
    killing_an_executor(emitted, lambda df: df.write.parquet(str(tmp_path / "out")))
    assert_rows(pq.read_table(tmp_path / "out"), table, ConjugateNormalUpdater(**settings))


def test_float32_results_and_counted_times_are_read_as_on_one_machine(frame):
    values = np.random.default_rng(2).normal(4.5, 0.4, 1500).round(1)
    values[1400:] += 2
    values[::100] = 999.9
    table = pa.table({"seq": 1_700_000_000 + np.arange(1500), "value": values.round(1)})
    settings = {"threshold": 5.3, "missing_values": [999.9], "time": "seq", "monitor": True}
    machine = ConjugateNormalUpdater(**settings)
    machine.update_batch(table)
    narrow = frame(table.set_column(1, "value", table["value"].cast(pa.float32())))
    assert final_state(narrow, **settings).to_bytes() == machine.to_bytes()
    assert machine.alarms()["time"][0].as_py().year == 2023


def test_limits_that_only_stresc_has_are_read(frame):
    table = {"seq": [1, 2], "LBSTRESN": [4.0, None], "LBSTRESC": ["4", "<1"]}
    found = forecast(frame(table), value="LBSTRESN").toArrow().sort_by("seq")
    assert found["status"].to_pylist() == ["used", "censored"]
