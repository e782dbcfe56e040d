"""A table of results with ids, on its way into a ledger in memory or in a store."""

import numpy as np
import pyarrow as pa

from nextpatient.engine.keys import texts_of
from nextpatient.engine.rows import INVALID, Slots
from nextpatient.engine.streams import Streams
from nextpatient.errors import InvalidRowError
from nextpatient.ledger.entries import Received, stage_of
from nextpatient.ledger.flow import BaseLedger
from nextpatient.ledger.rules import UNKNOWN
from nextpatient.model.types import Record
from nextpatient.settings import Settings
from nextpatient.updater.rows import codes_of, rows_of
from nextpatient.updater.tables import value_column, whole


def emit(
    ledger: BaseLedger,
    table: pa.Table | pa.RecordBatch,
    settings: Settings,
    columns: tuple[str, ...],
) -> tuple[pa.RecordBatch, Slots]:
    """Give a table to a ledger, within a transaction of its streams.

    Returns these emitted columns, and the slot of each row, which is empty if there are no keys.
    """
    batches, slots = [], []
    for start in range(0, max(len(table), 1), ledger.chunk_rows):
        chunk = table if len(table) <= ledger.chunk_rows else table.slice(start, ledger.chunk_rows)
        emitted, entries = ledger.add(_received(chunk, settings, ledger.streams), columns)
        if settings.strict:
            for row in np.flatnonzero(emitted["status"].indices.to_numpy() == INVALID).tolist():
                value = chunk[value_column(settings, chunk.schema.names)][row].as_py()
                raise _refusal(start + row, value, entries[row], settings)
        batches.append(emitted.select(columns))
        slots.append(entries["slot"][: None if settings.key else 0])
    return batches[0] if len(batches) == 1 else pa.concat_batches(batches), np.concatenate(slots)


def _received(table: pa.Table | pa.RecordBatch, settings: Settings, streams: Streams) -> Received:
    """Read the columns that `settings` name, and open a stream for each new key."""
    rows, count, stages = (
        rows_of(table, settings, streams),
        len(table),
        np.zeros(len(table), np.int8),
    )
    ids = texts_of(whole(table, settings.id)) if settings.id else pa.nulls(count, pa.large_binary())
    if settings.result_status and count:
        stages[:] = codes_of(whole(table, settings.result_status), stage_of)
    return Received(rows, stages, ids, (table, settings))


def _refusal(row: int, value: object, entry: Record, settings: Settings) -> InvalidRowError:
    """What `strict` raises for an entry, with the ledger's own reason if that found the fault."""
    error = InvalidRowError(row, value, keyless=bool(settings.key) and entry["slot"] == 0)
    if entry["verdict"] == INVALID:
        fault = (
            "has a result_status other than final, preliminary, corrected or withdrawn"
            if entry["stage"] == UNKNOWN
            else "corrects or withdraws a result, but has no id to find it by"
        )
        error.reason = f"the row {fault}. Mend it, or turn strict off to have it marked invalid"
    return error
