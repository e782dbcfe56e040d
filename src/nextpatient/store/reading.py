"""What a store has committed: its streams, and its ledger as tables."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nextpatient.engine import keys
from nextpatient.engine.rows import NO_TIME
from nextpatient.formats.times import INSTANT
from nextpatient.formats.writing import beside
from nextpatient.ledger.rules import STAGES
from nextpatient.model.types import ABOVE, BELOW
from nextpatient.settings import Settings
from nextpatient.store.cells import AUDIT_BLANK, AUDITED, emitted_of, records_in, states_in
from nextpatient.store.database import Database
from nextpatient.store.ledger import CHAIN, STREAMS_AT_ONCE, StoredLedger
from nextpatient.store.settings import of_the_model, read_settings
from nextpatient.updater.updater import ConjugateNormalUpdater

# A correction to another key changes the stream of its earlier version too.
_CHANGED = """WHERE name IN (
    SELECT name FROM results WHERE number > ?1 UNION
    SELECT name FROM results WHERE id IS NOT NULL AND version AND until > ?1
    AND id IN (SELECT id FROM results WHERE number > ?1)
)"""


def states(database: Database, where: str = "", *parameters: object) -> Iterator[pa.RecordBatch]:
    """Some of the stored streams, as `Streams.restore` takes them."""
    for rows in database.chunks(STREAMS_AT_ONCE, f"SELECT * FROM streams {where}", *parameters):
        yield from states_in(database, database.checked("streams", rows))


def without_patients(database: Database) -> ConjugateNormalUpdater:
    """An updater with every stream, which knows none of their patients."""
    updater = ConjugateNormalUpdater(of_the_model(read_settings(database)))
    for some in states(database):
        updater.streams.restore(some)
    return updater


def with_patients(database: Database, names: list[bytes]) -> ConjugateNormalUpdater:
    """An updater with some streams, whole."""
    ledger = StoredLedger(database, read_settings(database))
    ledger.streams.open_names(pa.array(names, pa.large_binary()))
    ledger.load_opened()
    return ledger.updater


def states_since(database: Database, number: int) -> Iterator[pa.RecordBatch]:
    """The streams that rows after a number have changed. After 0, that is all."""
    return states(database, _CHANGED, number) if number else states(database)


def late_counts(database: Database) -> pa.Table:
    """The key columns and `late`, for each stream that has had late results."""
    found = database.all("SELECT * FROM streams WHERE late > 0 ORDER BY name")
    rows = database.checked("streams", found)
    counts = pa.record_batch({"late": pa.array(rows["late"], pa.int64())})
    return pa.Table.from_batches([_after_keys(rows["name"], counts, read_settings(database))])


def recent(database: Database, name: bytes, count: int) -> pa.Table:
    """The last rows of one stream's audit trail, oldest first."""
    stream = database.checked("streams", database.all("SELECT * FROM streams WHERE name = ?", name))
    rows = database.all(CHAIN, max(stream["head"], default=0), 0, max(count, 0))[::-1]
    batch = _audited(database, rows, read_settings(database), _loads(database))
    return pa.Table.from_batches([batch])


def audit(database: Database) -> Iterator[pa.RecordBatch]:
    """The whole audit trail, in at least one batch."""
    stored, loads = read_settings(database), _loads(database)
    chunks = database.chunks(StoredLedger.chunk_rows, "SELECT * FROM results ORDER BY number")
    yield _audited(database, next(chunks, []), stored, loads)
    for rows in chunks:
        yield _audited(database, rows, stored, loads)


def _loads(database: Database) -> list[tuple[int, int, str]]:
    """The first and last number of each replay, and its files."""
    return database.all(
        "SELECT first, last, group_concat(name, ', ') FROM files WHERE last >= first "
        "GROUP BY first ORDER BY first"
    )


def _audited(
    database: Database, found: Sequence[Any], stored: Settings, loads: list[Any]
) -> pa.RecordBatch:
    rows = database.checked("results", found)
    records, number = records_in(database, rows, AUDIT_BLANK), np.array(rows["number"], np.int64)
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
        "id": texts(rows["id"]),
        "stage": texts(STAGES).take(records["stage"].copy()),
        "value": pc.coalesce(
            texts(rows["unreadable"]), pc.binary_join_element_wise(marks, value, "")
        ),
        "unit": texts(rows["unit"]),
        "patient": texts(rows["patient"]),
        "time": unless(records["time"], NO_TIME).view(INSTANT),
        "late": pa.array(records["late"].astype(np.bool_)),
        "place": unless(records["place"], 0),
        "replaced_by": unless(rows["until"], 0),
    }
    columns |= {name: emitted_of(records, name) for name in AUDITED}
    return _after_keys(rows["name"], pa.record_batch(columns), stored)


def _after_keys(names: Sequence[bytes], batch: pa.RecordBatch, stored: Settings) -> pa.RecordBatch:
    if not stored.key:
        return batch
    parts = keys.split(
        pa.array([name or None for name in names], pa.large_binary()), len(stored.key)
    )
    return beside(pa.record_batch(parts, list(stored.key)), batch)
