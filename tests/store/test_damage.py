"""A flipped bit is found, and never becomes a wrong forecast."""

import random
import shutil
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


def pages_of(path, index):
    """The bytes of an index that are in use: its pages' headers, pointers and cells."""
    with closing(sqlite3.connect(path)) as connection:
        (size,) = connection.execute("PRAGMA page_size").fetchone()
        query = "SELECT rootpage FROM sqlite_master WHERE name = ?"
        waiting, content, used = (
            [*connection.execute(query, [index]).fetchone()],
            path.read_bytes(),
            [],
        )
    while waiting:
        start = (waiting.pop() - 1) * size

        def number(at, width, start=start):
            return int.from_bytes(content[start + at : start + at + width])

        head, cells = 12 if number(0, 1) == 2 else 8, number(3, 2)
        if head == 12:
            waiting += [number(8, 4), *(number(number(12 + 2 * at, 2), 4) for at in range(cells))]
        used.append(
            (range(start, start + head + 2 * cells), range(start + number(5, 2), start + size))
        )
    return used


@pytest.mark.parametrize("index", ["versions", "sqlite_autoindex_streams_1", "blocks_by_place"])
def test_a_flipped_bit_in_an_index_is_harmless_or_refused_and_rebuild_mends_it(tmp_path, index):
    rows = [
        {"key": f"K{at % 8}", "id": f"R{at}", "value": at % 7, "state": "F"} for at in range(800)
    ]
    later = rows + [row | {"value": 9, "state": "C"} for row in rows[:8]]
    settings = {"key": "key", "id": "id", "result_status": "state", "calibrate": False}
    with Store(whole := tmp_path / "whole.db", **settings) as store:
        store.update_batch(rows)

    def carry_on(store):
        forecasts = [store.forecast(f"K{at}").n for at in range(8)]
        return forecasts, store.update_batch(later).to_pylist()

    with Store(shutil.copy(whole, tmp_path / "unharmed.db")) as store:
        expected = carry_on(store)
    draw, refusals = random.Random(index), 0
    for turn in range(12):
        content = bytearray(whole.read_bytes())
        content[draw.choice(draw.choice(pages_of(whole, index))[turn % 2])] ^= 1 << draw.randrange(
            8
        )
        (path := tmp_path / f"{turn}.db").write_bytes(content)
        with Store(path) as store:
            try:
                found = carry_on(store)
            except StateError as error:
                found, refusals = str(error), refusals + 1
            if isinstance(found, str):
                assert "`nextpatient rebuild`" in found
                store.rebuild()
                found = carry_on(store)
        assert found == expected
    assert refusals >= 4
