"""What any release has stored opens whole, and carries on as an unbroken run would."""

import shutil
import sqlite3
from contextlib import closing

import pyarrow as pa
import pytest

from nextpatient import ConjugateNormalUpdater, SettingsError, Store
from tests.released.make import HERE, SETTINGS, history

RELEASED = sorted(int(path.stem) for path in HERE.glob("*.state"))


def rows(table):
    return [
        {name: pytest.approx(v) if isinstance(v, float) else v for name, v in row.items()}
        for row in table.to_pylist()
    ]


def carries_on(opened):
    unbroken = ConjugateNormalUpdater(**SETTINGS)
    unbroken.update_batch(history(0, 600))
    assert len(unbroken.alarms()) > 0
    assert opened.forecasts().to_pylist() == rows(unbroken.forecasts())
    assert opened.alarms().to_pylist() == rows(unbroken.alarms())
    later = history(590, 700)  # With resends, and a correction of a stored result.
    assert opened.update_batch(later).to_pylist() == rows(unbroken.update_batch(later))


@pytest.mark.parametrize("version", RELEASED)
def test_state(version):
    carries_on(ConjugateNormalUpdater.load(HERE / f"{version}.state"))


@pytest.mark.parametrize("version", RELEASED)
def test_store(version, tmp_path):
    with Store(shutil.copy(HERE / f"{version}.db", tmp_path)) as store:
        ids = [name for batch in store.audit() for name in batch["id"].to_pylist()]
        assert ids == history(0, 600)["id"].to_pylist()
        carries_on(store)


def format_of(path):
    with closing(sqlite3.connect(path)) as connection:
        return connection.execute("PRAGMA user_version").fetchone()[0]


def test_readers_leave_format_1_as_it_is_and_follow_its_migration(tmp_path):
    path = shutil.copy(HERE / "1.db", tmp_path / "lab.db")
    unbroken = ConjugateNormalUpdater(**SETTINGS)
    emitted = unbroken.update_batch(history(0, 600)).select(["status", "n", "p_exceed", "alarm"])
    with Store(path, read_only=True) as reader:
        trail = pa.Table.from_batches(reader.audit())
        assert trail.select(emitted.column_names).to_pylist() == rows(emitted)
        assert reader.forecast("K").sample_mean == pytest.approx(unbroken.forecast("K").sample_mean)
        assert reader.recent("K", 1)["id"].to_pylist() == ["R599"]
        assert len(reader.alarms()) == len(unbroken.alarms())
    with pytest.raises(SettingsError):
        Store(path, threshold=99)  # The migration is rolled back with the rest.
    assert path.read_bytes() == (HERE / "1.db").read_bytes()

    with Store(path, read_only=True) as reader, Store(path) as writer:
        assert format_of(path) == 2
        writer.update_batch(history(600, 610))
        assert pa.Table.from_batches(reader.audit())[:600].equals(trail)
        assert (len(reader), reader.forecast("K")) == (610, writer.forecast("K"))
        before = writer.forecasts()
        writer.rebuild()
        assert writer.forecasts().to_pylist() == rows(before)
