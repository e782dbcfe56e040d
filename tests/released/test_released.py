"""What any release has stored opens whole, and carries on as an unbroken run would."""

import hashlib
import json
import shutil
import sqlite3
from contextlib import closing

import pyarrow as pa
import pytest

from nextpatient import ConjugateNormalUpdater, SettingsError, Store
from nextpatient.updater.serial import VERSION
from tests.released.make import HERE, SETTINGS, history

RELEASED = sorted(int(path.stem) for path in HERE.glob("*.state"))
CONJUGATE = ["status", "n", "sample_mean", "predictive_sd", "lower", "upper", "p_exceed", "pit"]
RELEARNED = ("calibrated_", "drift_score")


def rows(table):
    return [
        {name: pytest.approx(v) if isinstance(v, float) else v for name, v in row.items()}
        for row in table.to_pylist()
    ]


def unbroken(stop):
    updater = ConjugateNormalUpdater(**SETTINGS)
    updater.update_batch(history(0, stop))
    return updater


def carries_on(opened, version):
    """The Normal model goes on as in an unbroken run, and the monitor keeps its baseline."""
    answers = json.loads((HERE / f"{version}.json").read_text())
    recorded = answers.pop("recorded", answers["alarms"])  # No correction rewrites a store's.
    for name, then in (
        answers | {"alarms": recorded} if isinstance(opened, Store) else answers
    ).items():
        now = getattr(opened, name)()
        kept = [n for n in then[0] if version == VERSION or not n.startswith(RELEARNED)]
        assert rows(now.select(kept)) == [{n: row[n] for n in kept} for row in then]
        if "calibrated_p_exceed" in then[0] and not isinstance(opened, Store):
            expected = [row["calibrated_p_exceed"] for row in then]
            assert now["calibrated_p_exceed"].to_pylist() == pytest.approx(expected, abs=0.02)
    later = history(590, 700)  # With resends, and a correction of a stored result.
    expected, emitted = (each.update_batch(later) for each in (unbroken(600), opened))
    assert emitted["status"].to_pylist() == expected["status"].to_pylist()
    assert emitted.select(CONJUGATE)[10:].to_pylist() == rows(expected.select(CONJUGATE)[10:])


@pytest.mark.parametrize("version", RELEASED)
def test_state(version):
    carries_on(ConjugateNormalUpdater.load(HERE / f"{version}.state"), version)


@pytest.mark.parametrize("version", RELEASED)
def test_store(version, tmp_path):
    with Store(shutil.copy(HERE / f"{version}.db", tmp_path)) as store:
        ids = [name for batch in store.audit() for name in batch["id"].to_pylist()]
        assert ids == history(0, 600)["id"].to_pylist()
        carries_on(store, version)


def test_a_state_of_format_1_starts_from_the_model_and_watches_its_last_level():
    updater = ConjugateNormalUpdater.load(HERE / "1.state")
    forecast = updater.forecast("K", patient="P1")
    assert forecast.patient_p_exceed == forecast.calibrated_p_exceed == forecast.p_exceed
    assert {*updater.alarms()["outcome"].to_pylist()} == {"accepted"}

    same, lower = history(600, 800).drop(["id", "state"]), history(0, 90).drop(["id", "state"])
    no_ids = ConjugateNormalUpdater(updater.settings, id=None, result_status=None)
    no_ids.streams.restore(updater.streams.export(updater.streams.in_order()))
    assert no_ids.update_batch(same)["drift"].null_count == len(same)
    assert {*no_ids.update_batch(lower)["alarm"].to_pylist()} == {None, "mean_down"}


def test_a_store_of_format_1_learns_calibration_and_patients_from_its_ledger(tmp_path):
    path = shutil.copy(HERE / "1.db", tmp_path)
    Store(path).close()
    with Store(path, read_only=True) as store:
        learned, expected = (each.forecast("K", patient="P1") for each in (store, unbroken(600)))
    for name in ("calibrated_p_exceed", "calibrated_lower", "patient_p_exceed", "patient_upper"):
        assert learned[name] == expected[name]


def test_a_store_knows_the_state_that_it_started_from_by_the_files_bytes(tmp_path):
    with Store(tmp_path / "lab.db", start_from=HERE / "1.state") as store:
        (digest,) = store.writer.database.one("SELECT started_from FROM settings")
    assert digest == hashlib.sha256((HERE / "1.state").read_bytes()).hexdigest()


def format_of(path):
    with closing(sqlite3.connect(path)) as connection:
        return connection.execute("PRAGMA user_version").fetchone()[0]


def test_readers_leave_format_1_as_it_is_and_follow_its_migration(tmp_path):
    path = shutil.copy(HERE / "1.db", tmp_path / "lab.db")
    fresh = ConjugateNormalUpdater(**SETTINGS)
    emitted = fresh.update_batch(history(0, 600)).select(CONJUGATE)
    then = json.loads((HERE / "1.json").read_text())
    with Store(path, read_only=True) as reader:
        trail = pa.Table.from_batches(reader.audit())
        assert trail.select(CONJUGATE).to_pylist() == rows(emitted)
        assert len(trail["alarm"].drop_null()) >= len(reader.alarms()) == len(then["alarms"])
        for patient in (None, "P1"):
            mean = reader.forecast("K", patient).sample_mean
            assert mean == pytest.approx(fresh.forecast("K").sample_mean)
        assert reader.recent("K", 1)["id"].to_pylist() == ["R599"]
    with pytest.raises(SettingsError):
        Store(path, threshold=99)  # The migration is rolled back with the rest.
    assert path.read_bytes() == (HERE / "1.db").read_bytes()

    with Store(path, read_only=True) as reader, Store(path) as writer:
        assert format_of(path) == 3
        writer.update_batch(history(600, 610))
        assert pa.Table.from_batches(reader.audit())[:600].equals(trail)
        assert (len(reader), reader.forecast("K")) == (610, writer.forecast("K"))
        before = writer.forecasts().select(CONJUGATE[1:-1])
        writer.rebuild()
        assert writer.forecasts().select(CONJUGATE[1:-1]).to_pylist() == rows(before)
