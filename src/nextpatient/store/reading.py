"""What a store has committed: its streams, and its ledger as tables."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nextpatient.engine import keys
from nextpatient.engine.layout import Slots
from nextpatient.errors import StateError
from nextpatient.formats.times import INSTANT
from nextpatient.formats.writing import beside
from nextpatient.ledger.rules import STAGES
from nextpatient.model.types import ABOVE, BELOW
from nextpatient.settings import Settings
from nextpatient.store.book import CHAIN
from nextpatient.store.database import Database
from nextpatient.store.records import LOGGED, NO_TIME, emitted_of, records_in, unpacked
from nextpatient.store.settings import of_the_model, read_settings
from nextpatient.updater.updater import ConjugateNormalUpdater, Key

_AUDITED = "number, until, record, name, id, unit, patient, unreadable"
_ROWS_AT_ONCE = 16_384
_STREAMS_AT_ONCE = 2048
_STATES = "SELECT state FROM streams"
# A correction to another key changes the stream of its earlier version too.
_CHANGED = f"""{_STATES} WHERE name IN (
    SELECT name FROM results WHERE number > ?1 UNION
    SELECT name FROM results WHERE id IS NOT NULL AND version AND until > ?1
    AND id IN (SELECT id FROM results WHERE number > ?1)
)"""


class Reader:
    """Sees a store as it was last committed, from any thread, and never holds up its writer."""

    def __init__(self, path: Path) -> None:
        self._path, self._lock, self._closed = path, threading.Lock(), False
        self._database: Database | None = None
        self._edition: tuple[int, Settings, ConjugateNormalUpdater] | None = None

    @contextmanager
    def at_length(self) -> Iterator[tuple[Database, Settings]]:
        """A connection of its own, which sees one commit throughout."""
        self.check_open()
        with closing(Database(self._path, writer=False)) as database, database.transaction():
            yield database, read_settings(database)

    @contextmanager
    def briefly(self) -> Iterator[tuple[Database, Settings, ConjugateNormalUpdater]]:
        """The connection that short reads share, with an updater to work out forecasts in."""
        with self._lock:
            self.check_open()
            database = self._database = self._database or Database(self._path, writer=False)
            with database.transaction():
                (number,) = database.one("SELECT max(rowid) FROM settings")
                if not self._edition or self._edition[0] != number:
                    stored = read_settings(database)
                    self._edition = number, stored, ConjugateNormalUpdater(of_the_model(stored))
                yield database, *self._edition[1:]

    @contextmanager
    def stream(self, key: Key) -> Iterator[tuple[ConjugateNormalUpdater, Slots]]:
        """An updater in which one stream is up to date, and its slot if the store has it."""
        with self.briefly() as (database, _, updater):
            rows = database.all("SELECT state FROM streams WHERE name = ?", updater.name_of(key))
            yield updater, updater.streams.restore(unpacked([state for (state,) in rows]))

    def check_open(self) -> None:
        if self._closed:
            raise StateError(f"{self._path.name} has been closed: open it again")

    def close(self) -> bool:
        """Let go of the file, and say whether it was still open."""
        with self._lock:
            was_open, self._closed = not self._closed, True
            if self._database:
                self._database.close()
            return was_open


def updater_of(database: Database, stored: Settings) -> ConjugateNormalUpdater:
    """An updater with every stream as it stands."""
    updater = ConjugateNormalUpdater(of_the_model(stored))
    for states in states_since(database, 0):
        updater.streams.restore(states)
    return updater


def states_since(database: Database, number: int) -> Iterator[pa.RecordBatch]:
    """The exported streams that rows after a number have changed. After 0, that is all."""
    cursor = database.connection.execute(*((_CHANGED, [number]) if number else (_STATES, [])))
    while rows := cursor.fetchmany(_STREAMS_AT_ONCE):
        yield unpacked([state for (state,) in rows])


def late_counts(database: Database, stored: Settings) -> pa.Table:
    """The key columns and `late`, for each stream that has had late results."""
    rows = database.all("SELECT name, late FROM streams WHERE late > 0 ORDER BY name")
    counts = pa.record_batch({"late": pa.array([row[1] for row in rows], pa.int64())})
    return pa.Table.from_batches([_after_keys([row[0] for row in rows], counts, stored)])


def recent(database: Database, stored: Settings, name: bytes, count: int) -> pa.Table:
    """The last rows of one stream's audit trail, oldest first."""
    head = database.one("SELECT head FROM streams WHERE name = ?", name) or (0,)
    rows = database.all(CHAIN.format(_AUDITED), head[0], 0, max(count, 0))[::-1]
    return pa.Table.from_batches([_audited(rows, stored, _loads(database))])


def audit(database: Database, stored: Settings) -> Iterator[pa.RecordBatch]:
    """The whole audit trail, in at least one batch."""
    loads = _loads(database)
    cursor = database.connection.execute(f"SELECT {_AUDITED} FROM results ORDER BY number")
    yield _audited(cursor.fetchmany(_ROWS_AT_ONCE), stored, loads)
    while rows := cursor.fetchmany(_ROWS_AT_ONCE):
        yield _audited(rows, stored, loads)


def _loads(database: Database) -> list[tuple[int, int, str]]:
    """The first and last number of each replay, and its files."""
    return database.all(
        "SELECT first, last, group_concat(name, ', ') FROM files WHERE last >= first "
        "GROUP BY first ORDER BY first"
    )


def _audited(rows: Sequence[Any], stored: Settings, loads: list[Any]) -> pa.RecordBatch:
    numbers, until, cells, names, ids, units, patients, unreadable = [*zip(*rows, strict=True)] or [
        ()
    ] * 8
    records, number = records_in(cells), np.array(numbers, np.int64)
    firsts, lasts, files = zip((0, 0, None), *loads, strict=True)
    load = np.searchsorted(firsts, number, "right") - 1

    def texts(column: Sequence[str | None]) -> pa.Array:
        return pa.array([cell or None for cell in column], pa.string())

    def unless(column: Any, nothing: int) -> pa.Array:
        whole = np.array(column, np.int64)
        return pa.array(whole, mask=whole == nothing)

    marks = np.select([records["kind"] == BELOW, records["kind"] == ABOVE], ["<", ">"], "")
    value = pa.array(records["value"].copy(), from_pandas=True).cast(pa.string())
    columns = {
        "number": pa.array(number),
        "received": pa.array(records["received"].copy()).view(INSTANT),
        "file": texts(files).take(np.where(number <= np.array(lasts)[load], load, 0)),
        "id": texts(ids),
        "stage": texts(STAGES).take(records["stage"].copy()),
        "value": pc.coalesce(texts(unreadable), pc.binary_join_element_wise(marks, value, "")),
        "unit": texts(units),
        "patient": texts(patients),
        "time": unless(records["time"], NO_TIME).view(INSTANT),
        "late": pa.array(records["late"].astype(np.bool_)),
        "place": unless(records["place"], 0),
        "replaced_by": unless(until, 0),
    }
    columns |= {name: emitted_of(records, name) for name in LOGGED}
    return _after_keys(names, pa.record_batch(columns), stored)


def _after_keys(names: Sequence[bytes], batch: pa.RecordBatch, stored: Settings) -> pa.RecordBatch:
    if not stored.key:
        return batch
    parts = keys.split(
        pa.array([name or None for name in names], pa.large_binary()), len(stored.key)
    )
    return beside(pa.record_batch(parts, list(stored.key)), batch)
