"""A flipped bit is found, and never becomes a wrong forecast."""

import sqlite3
from contextlib import closing

import pytest

from nextpatient import StateError, Store
from tests.histories import VERSIONED, faultless, history, state_of

SENT, TRUE = history(11, 700, "A", revised=0.02)
CORRECTION = [{"id": "r690", "state": "C", "value": "9"}]


@pytest.fixture
def path(tmp_path):
    with Store(tmp_path / "lab.db", **VERSIONED, threshold=11) as store:
        store.update_batch(SENT[:400])
        store.update_batch(SENT[400:])
    return tmp_path / "lab.db"


def flip(path, table, column):
    def flipped(cell):
        if isinstance(cell, int):
            return cell ^ 1
        if isinstance(cell, str):
            return cell.replace("11", "10")
        return cell[:-2] + bytes([cell[-2] ^ 16]) + cell[-1:]

    with closing(sqlite3.connect(path)) as connection, connection:
        connection.create_function("flipped", 1, flipped)
        connection.execute(f"UPDATE {table} SET {column} = flipped({column})")


def correct(store):
    store.update_batch([row | {"key": "A"} for row in CORRECTION])


@pytest.mark.parametrize(
    ("table", "column"),
    [("streams", "state"), ("streams", "head"), ("snapshots", "state"), ("blocks", "record")],
)
def test_rebuild_mends_a_damaged_state(path, table, column):
    flip(path, table, column)
    with Store(path) as store:
        with pytest.raises(StateError, match=f"damaged in its {table}: run `nextpatient rebuild`"):
            correct(store)
        if table == "streams":
            with pytest.raises(StateError, match="damaged"):
                store.forecast("A")
        store.rebuild()
        assert state_of(store.updater()) == faultless(TRUE, threshold=11)
        assert store.recent("A", 1)["number"].to_pylist() == [len(SENT)]
        correct(store)


@pytest.mark.parametrize(
    ("table", "column"),
    [("settings", "settings"), ("layouts", "layout"), ("results", "record"), ("results", "until")],
)
def test_what_cannot_be_mended_is_refused(path, table, column):
    flip(path, table, column)
    for use in (correct, Store.rebuild, lambda store: [*store.audit()]):
        with pytest.raises(StateError, match=f"in its {table}: restore"), Store(path) as store:
            use(store)
