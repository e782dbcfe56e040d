"""What a store has committed: its streams, and its ledger as tables."""

from collections.abc import Iterator, Sequence
from itertools import chain
from operator import attrgetter
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nextpatient.engine import keys
from nextpatient.formats.writing import beside
from nextpatient.ledger.rules import ACCEPT, RESET, STAGES
from nextpatient.ledger.times import INSTANT
from nextpatient.model.types import ABOVE, BELOW, NO_TIME, Integers
from nextpatient.settings import Settings
from nextpatient.store import actions, results
from nextpatient.store.cells import AUDIT_BLANK, AUDITED, emitted_of, records_in, states_in
from nextpatient.store.database import Columns, Database
from nextpatient.store.indexes import look_up_among
from nextpatient.store.ledger import STREAMS_AT_ONCE, StoredLedger
from nextpatient.store.schema import STREAMS, VERSIONS
from nextpatient.store.settings import editions, of_the_model, read_settings
from nextpatient.updater.thresholds import THRESHOLDS
from nextpatient.updater.updater import ConjugateNormalUpdater

# A correction to another key changes the stream of its earlier version too.
_CHANGED = """SELECT name FROM results WHERE number > ?1
UNION SELECT name FROM results WHERE id IS NOT NULL AND version AND until > ?1
    AND id IN (SELECT id FROM results WHERE number > ?1)
UNION SELECT name FROM actions WHERE serial > ?2 AND name IS NOT NULL"""
_LOADS = """SELECT first, last, group_concat(name, ', ') FROM files
WHERE last >= first AND last >= ? AND first <= ? GROUP BY first ORDER BY first"""


def states(database: Database, names: Sequence[bytes] | None = None) -> Iterator[pa.RecordBatch]:
    """Some of the stored streams or all, as `Streams.restore` takes them."""
    chunks = database.chunks(STREAMS_AT_ONCE, "SELECT * FROM streams")
    if names is not None:
        starts = range(0, len(names), STREAMS_AT_ONCE)
        chunks = (look_up_among(database, STREAMS, names[at:][:STREAMS_AT_ONCE]) for at in starts)
    for rows in chunks:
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
    ledger.open_names(names)
    return ledger.updater


def states_since(database: Database, number: int, serial: int) -> Iterator[pa.RecordBatch]:
    """The streams that rows after a number or actions after a serial concern. After 0, all."""
    if not number:
        return states(database)
    return states(database, [name for (name,) in database.all(_CHANGED, number, serial)])


def last_received(database: Database) -> float | None:
    """The Unix time at which the last row came that was not an action."""
    for rows in database.chunks(8, "SELECT * FROM results ORDER BY number DESC"):
        records = records_in(database, database.checked("results", rows), AUDIT_BLANK)
        for received in records["received"][~np.isin(records["stage"], [ACCEPT, RESET])]:
            return int(received) / 1e6
    return None


def late_counts(database: Database) -> pa.Table:
    """The key columns and `late`, for each stream that has had late results."""
    found = database.all("SELECT * FROM streams WHERE late > 0 ORDER BY name")
    rows = database.checked("streams", found)
    counts = pa.record_batch({"late": pa.array(rows["late"], pa.int64())})
    return pa.Table.from_batches([after_keys(rows["name"], counts, read_settings(database))])


def recent(database: Database, name: bytes, count: int) -> pa.Table:
    """One stream's last rows of the ledger, oldest first, as the audit trail has them."""
    head = results.heads_of(database, [name]).get(name, 0)
    rows = database.all(results.CHAIN, head, 0, max(count, 0))[::-1]
    done = actions.of_streams(database, [name])
    in_ledger = [action for action in done if action.stage in actions.IN_LEDGER]
    return pa.Table.from_batches([_audited(database, rows, in_ledger)])


def audit(database: Database) -> Iterator[pa.RecordBatch]:
    """The whole audit trail, in at least one batch."""
    chunks = database.chunks(StoredLedger.chunk_rows, "SELECT * FROM results ORDER BY number")
    done, before = actions.read(database), -1
    for rows in chain([next(chunks, [])], chunks):
        last = rows[-1][0] if rows else 0
        yield _audited(database, rows, [each for each in done if before < each.number <= last])
        before = last


def described(database: Database, rows: Columns) -> pa.RecordBatch:
    """What some rows of `results` said, and what was emitted for them."""
    records, number = records_in(database, rows, AUDIT_BLANK), np.array(rows["number"], np.int64)
    loads = database.all(_LOADS, number.min(initial=2**62).item(), number.max(initial=0).item())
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
    return pa.record_batch(columns)


def with_patients_named(database: Database, rows: Columns) -> pa.RecordBatch:
    """`described`, with the patient that a release or a correction left to an earlier version."""
    batch, hashes = described(database, rows), records_in(database, rows, AUDIT_BLANK)["patient"]
    ids = batch["id"].filter(pc.and_(pc.is_null(batch["patient"]), pa.array(hashes != 0)))
    found = look_up_among(database, VERSIONS, ids.to_pylist(), "patient")
    named = pa.array([name for (name,) in found], pa.string())
    earlier = named.take(pc.index_in(hashes.copy(), pa.array(keys.hashes_of(named))))
    place = batch.schema.get_field_index("patient")
    return batch.set_column(place, "patient", pc.coalesce(batch["patient"], earlier))


def _audited(
    database: Database, found: Sequence[Any], done: list[actions.Action]
) -> pa.RecordBatch:
    """Some rows of `results` with the thresholds in force, and some actions in their places."""
    rows = database.checked("results", found)
    columns = dict(zip((batch := described(database, rows)).schema.names, batch, strict=True))
    numbers, names = np.array(rows["number"], np.int64), [*rows["name"]]
    columns |= _thresholds(editions(database), numbers, names)

    in_ledger = [action for action in done if action.stage in actions.IN_LEDGER]
    own = pc.index_in(columns["number"], pa.array([each.number for each in in_ledger], pa.int64()))
    details = actions.as_batch(in_ledger).take(own)
    columns |= {name: details[name] for name in details.schema.names if name not in columns}
    batch = pa.record_batch(columns)
    if others := [action for action in done if action.stage not in actions.IN_LEDGER]:
        tables = [pa.table(batch), pa.table(actions.as_batch(others))]
        order = np.argsort([*numbers, *(action.number for action in others)], kind="stable")
        merged = pa.concat_tables(tables, promote_options="default").take(order)
        batch = pa.record_batch([each.combine_chunks() for each in merged.columns], batch.schema)
        names += [action.name for action in others]
        names = [names[at] for at in order]
    return after_keys(names, batch, read_settings(database))


def _thresholds(
    settings: list[tuple[int, Settings]], numbers: Integers, names: Sequence[bytes]
) -> dict[str, pa.Array]:
    """The limits that were in force for some rows."""
    edition = np.searchsorted([first for first, _ in settings], numbers, "right") - 1
    coded = pa.array(names, pa.large_binary()).dictionary_encode()
    firsts = [next(iter(keys.parts_of(name)), None) for name in coded.dictionary.to_pylist()]
    limits = np.full((len(numbers), len(THRESHOLDS)), np.nan)
    for at in np.unique(edition):
        of_key = [attrgetter(*THRESHOLDS)(settings[at][1].stream(first)) for first in firsts]
        limits[edition == at] = np.array(of_key, float)[coded.indices.to_numpy()[edition == at]]
    return {name: pa.array(limits[:, at], from_pandas=True) for at, name in enumerate(THRESHOLDS)}


def after_keys(
    names: Sequence[bytes | None], batch: pa.RecordBatch, stored: Settings
) -> pa.RecordBatch:
    """A batch after the key columns of its rows' streams."""
    if not stored.key:
        return batch
    parts = keys.split(
        pa.array([name or None for name in names], pa.large_binary()), len(stored.key)
    )
    return beside(pa.record_batch(parts, list(stored.key)), batch)
