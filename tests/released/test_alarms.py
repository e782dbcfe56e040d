"""The alarms of formats 1 and 2 stay as they were, whatever this release's monitor finds."""

import json
import shutil
import sqlite3
from contextlib import closing

import pytest

from nextpatient import Store
from nextpatient.service.board import Board
from tests.released.alarms.make import HERE, results
from tests.released.make import HERE as FORMATS
from tests.released.make import history
from tests.released.test_released import rows

THEN = json.loads((HERE / "2.json").read_text())


def record_of(store):
    alarms = rows(store.alarms().select([*THEN["alarms"][0]]))
    return alarms, [store.affected(each["alarm_id"])["id"].to_pylist() for each in alarms]


@pytest.mark.parametrize("read_only", [True, False])
def test_format_2_keeps_its_alarms_their_lists_and_what_was_done(tmp_path, read_only):
    with Store(shutil.copy(HERE / "2.db", tmp_path), read_only=read_only) as store:
        assert record_of(store) == (THEN["alarms"], THEN["lists"])
        ids = [each["alarm_id"] for each in THEN["alarms"]]
        assert store.actions()["alarm_id"].to_pylist() == [ids[0], ids[2], ids[3]]
        assert store.affected(THEN["moved"]).equals(store.affected(ids[0]))
        shown = Board(store).alarms()[1].select(["outcome", "acknowledged_by", "needs_attention"])
    assert [tuple(row.values()) for row in shown.to_pylist()] == [
        ("recovered", "Ana", False),
        ("recovered", None, False),
        ("accepted", None, False),
        (None, None, True),
    ]


def test_the_alarm_that_stood_in_format_2_can_end_and_another_follow(tmp_path):
    with Store(shutil.copy(HERE / "2.db", tmp_path)) as store:
        store.update_batch(results(369, 370, 19, "C"))
        store.rebuild()
        assert record_of(store) == (THEN["alarms"], THEN["lists"])
        assert store.update_batch(results(370, 520, 8))["drift"][-1].as_py() is None
        store.update_batch(results(520, 550, -4))
        assert store.alarms()["outcome"].to_pylist()[2:] == ["accepted", "recovered", None]


def test_what_format_1_accepted_never_stands_again(tmp_path):
    with Store(shutil.copy(FORMATS / "1.db", tmp_path)) as store:
        before = record_of(store)
        assert {each["outcome"] for each in before[0]} == {"accepted"}
        correction = history(599, 600).to_pylist()[0] | {"state": "corrected", "value": "15"}
        for change in (lambda: store.update_batch([correction]), store.rebuild):
            change()
            assert (record_of(store), store.forecasts()["drift"].null_count) == (before, 2)
        assert "mean_up" not in store.update_batch(history(600, 800))["drift"].to_pylist()
        shifted = [row | {"value": "60"} for row in history(800, 860).to_pylist()]
        assert "mean_up" in store.update_batch(shifted)["alarm"].to_pylist()
        assert store.alarms("K")["outcome"][-1].as_py() is None


def test_a_damaged_stream_does_not_stop_an_upgrade(tmp_path, caplog):
    path = shutil.copy(HERE / "2.db", tmp_path)
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute("UPDATE streams SET head = 7")
    with Store(path) as store:
        assert (store.forecast().n, "damaged streams" in caplog.text) == (369, True)
        assert store.alarms()["outcome"].to_pylist()[-2:] == ["accepted", None]
