"""Takes rows into a store: judges them, steps through them, and writes them in the ledger."""

import functools
import logging
import time
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from nextpatient.engine import arrays
from nextpatient.engine.keys import texts_of
from nextpatient.engine.layout import CENSORED, Slots
from nextpatient.errors import InputError, InvalidRowError
from nextpatient.formats import table
from nextpatient.formats.times import INSTANT, TimeReader
from nextpatient.ledger import revising
from nextpatient.ledger.memory import reset_of
from nextpatient.ledger.results import results_of
from nextpatient.ledger.rules import Numbers, mark_late
from nextpatient.ledger.versions import Versions
from nextpatient.model.types import UNREADABLE, Records
from nextpatient.settings import Settings
from nextpatient.store.book import StoredBook
from nextpatient.store.records import LOGGED, NO_TIME, cells_of, records_of
from nextpatient.updater.tables import value_column, whole

Data: TypeAlias = pa.Table | pa.RecordBatch
Texts = list[str | None]

# This bounds the memory of a batch, and how far back a correction finds a snapshot.
_CHUNK_ROWS = 16_384

_log = logging.getLogger("nextpatient")


def take(
    book: StoredBook, settings: Settings, data: Data, columns: tuple[str, ...]
) -> tuple[pa.RecordBatch, Slots]:
    """Within a transaction, add rows. Returns these emitted columns, and each row's slot."""
    parts = []
    for start in range(0, max(len(data), 1), _CHUNK_ROWS):
        try:
            parts.append(_take_chunk(book, data.slice(start, _CHUNK_ROWS), settings, columns))
        except InvalidRowError as error:
            error.row = start + (error.row or 0)
            raise
    batches, slots = zip(*parts, strict=True)
    return parts[0] if len(parts) == 1 else (pa.concat_batches(batches), np.concatenate(slots))


def take_reset(book: StoredBook, slot: int) -> None:
    """Within a transaction, start a stream over."""
    with Versions(False).entering(reset_of(slot), book.next_number, book.heads) as entered:
        book.streams.start_over(entered.rows.slots)
        write(book, entered.entries, records_of(entered.entries, None), {})


def write(book: StoredBook, entries: Records, records: Records, texts: dict[str, Texts]) -> None:
    """Add entries to the ledger. A column that has only its default is left to SQLite."""
    records["received"] = time.time_ns() // 1000
    slots = np.ascontiguousarray(entries["slot"])
    columns: dict[str, list[Any]] = {"previous": entries["previous"].tolist(), **texts}
    columns["record"] = cells_of(records)
    if book.streams.settings.key:
        columns["name"] = book.names_of(slots)
    if entries["unit"].any():
        columns["unit"] = [*map(book.streams.units.names.__getitem__, entries["unit"].tolist())]
    if "id" in texts and not entries["version"].all():
        columns["version"] = entries["version"].view(np.int8).tolist()
    if entries["until"].any():
        columns["until"] = entries["until"].tolist()
    book.database.insert("results", columns)
    book.next_number += len(entries)
    book.changed(slots, book.next_number - 1)


def _take_chunk(
    book: StoredBook, data: Data, settings: Settings, columns: tuple[str, ...]
) -> tuple[pa.RecordBatch, Slots]:
    streams = book.streams
    results = results_of(data, settings, streams)
    book.load_opened()
    texts = {"id": texts_in(results.ids)} if settings.id else {}
    versions = book.versions_for(results, texts.get("id", []))
    earlier, known = versions.count, versions.entries["until"][: versions.count].copy()
    if settings.patient:
        texts["patient"] = texts_in(whole(data, settings.patient))
    if (unreadable := results.rows.kinds == UNREADABLE).any():
        values = texts_of(whole(data, value_column(settings, data.schema.names)))
        texts["unreadable"] = texts_in(
            values.take(pa.array(np.arange(len(data)), mask=~unreadable))
        )

    with versions.entering(results, book.next_number, book.heads) as entered:
        entries, given = entered.entries, slice(None) if entered.given is None else entered.given
        if earlier > 1:
            book.end(versions.entries[:earlier][versions.entries["until"][:earlier] != known])
        book.batch = entries
        wanted = _with_logged(columns, streams.settings.available)
        emitted = revising.advance(streams, book, versions, entered, wanted)
        own = emitted if entered.given is None else emitted.take(entered.given)
        if settings.strict:
            revising.refuse_invalid(own, entered, data, settings)

        records = records_of(entries, emitted)
        if settings.time and len(data):
            records["time"][given] = _instants(whole(data, settings.time), settings)
            _mark_late(book, records, entered.rows.slots)
        if entered.given is not None:
            for name, cells in texts.items():
                spread = np.full(len(entries), None, object)
                spread[given] = cells
                texts[name] = spread.tolist()
            texts["id"] = texts_in(versions.ids_of(entries))
        write(book, entries, records, texts)
        slots = entered.rows.slots[given]
    return own.select(columns), slots if settings.key else slots[:0]


def texts_in(column: pa.Array) -> Texts:
    """A column as text, with None where it is empty."""
    if column.type != pa.string():
        column = texts_of(column).view(pa.large_string())
    cells: Texts = column.to_pylist()
    return [cell or None for cell in cells] if "" in cells else cells


@functools.cache
def _with_logged(columns: tuple[str, ...], available: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(dict.fromkeys((*columns, *(name for name in LOGGED if name in available))))


def _mark_late(book: StoredBook, records: Records, slots: Slots) -> None:
    learned = np.flatnonzero((records["status"] <= CENSORED) & (records["time"] != NO_TIME))
    late, slots = np.empty(len(learned), np.bool_), slots[learned]
    mark_late.sized(len(late))(slots, records["time"][learned], book.latest_times, late)
    records["late"][learned] = late
    np.add.at(book.late, slots[late], 1)
    book.late_added += int(np.count_nonzero(late))


def _instants(column: pa.Array, settings: Settings) -> Numbers:
    """A time does not decide a live result's place, so one that cannot be read is only unknown."""
    if column.type != INSTANT:
        rows = table.Rows(pa.RecordBatch.from_arrays([column], ["time"]), range(len(column)))
        source = table.Table("input", rows.batch.schema, lambda: iter([rows]), clinical=True)
        try:
            column = TimeReader(source, "time", settings, {}).read(rows)
        except InputError:
            _warn_of_dates()
            return np.full(len(column), NO_TIME)
    times: Numbers = arrays.to_numpy(column, np.int64)
    return (
        np.where(arrays.to_mask(column.is_valid()), times, NO_TIME) if column.null_count else times
    )


@functools.cache
def _warn_of_dates() -> None:
    _log.warning("Some dates can be read in two ways, and are not kept: give --date-order.")
