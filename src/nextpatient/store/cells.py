"""How the numbers of a row and the state of a stream are written in SQLite's cells.

Each cell is stored with the number of its layout, which names its fields. So a later release can
add a field, and still read every earlier cell as it is.
"""

import functools
import math
from collections.abc import Iterator, Sequence
from itertools import groupby
from operator import itemgetter
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from nextpatient.engine.arrays import filled
from nextpatient.engine.emission import labels_of, schema_of
from nextpatient.engine.records import layout_of, read_records
from nextpatient.engine.rows import Slots
from nextpatient.engine.streams import Streams
from nextpatient.errors import StateError
from nextpatient.ledger.entries import PORTABLE, blank_entries, repeated
from nextpatient.model.types import Records
from nextpatient.settings import COLUMNS
from nextpatient.store.database import Columns, Database

IN_COLUMNS = ("number", "previous", "until", "version", "ordinal")
"""The fields of an entry that queries need. Its record holds the other portable ones."""

AUDITED = (*(name for name, column in COLUMNS.items() if column.usual), "result", "censoring")
"""The emitted columns of the audit trail. A record holds those that the settings made available."""

_IN_RECORD = [name for name in PORTABLE if name not in IN_COLUMNS]
_PLAIN, _COMPRESSED = b"m", b"z"
_WORTH_COMPRESSING = 4000
_SIZE_BYTES = 4


def _is_label(name: str) -> bool:
    """A replay also asks for numbers that are not columns."""
    return name in COLUMNS and bool(COLUMNS[name].labels)


@functools.cache
def blank_record(logged: tuple[str, ...]) -> Records:
    """The numbers of a row that says nothing. Times are in microseconds, and a null label is -1."""
    fields: dict[str, Any] = {"received": np.int64(0)}
    fields |= {name: blank_entries(1)[name][0] for name in _IN_RECORD} | {"late": np.int8(0)}
    fields |= {n: np.int8(-1) if _is_label(n) else np.float64(math.nan) for n in logged}
    return np.array([tuple(fields.values())], [(n, blank.dtype) for n, blank in fields.items()])


AUDIT_BLANK = blank_record(AUDITED)


def records_of(
    entries: Records, logged: tuple[str, ...], emitted: pa.RecordBatch | None
) -> Records:
    """The records of some entries, with what was emitted for them if that is known."""
    records = repeated(blank_record(logged), len(entries))
    for name in _IN_RECORD:
        records[name] = entries[name]
    if emitted is not None:
        for name in logged:
            if (column := emitted.column(name)).null_count < len(column):
                records[name] = filled(column, -1) if _is_label(name) else column.to_numpy(False)
    return records


def emitted_of(records: Records, name: str) -> pa.Array:
    """One of the emitted columns of some records."""
    numbers = records[name].copy()
    if _is_label(name):
        return pa.DictionaryArray.from_arrays(numbers, labels_of(name), mask=numbers < 0)
    column, kind = pa.array(numbers, from_pandas=True), schema_of([name]).types[0]
    return column if column.type == kind else column.cast(kind)


def record_cells(database: Database, records: Records) -> Columns:
    """The columns `record` and `layout` for some records."""
    layout = number_of(database, layout_of(records.dtype).encode())
    cells = records.view(f"V{records.itemsize}").tolist()
    return {"record": cells, "layout": [layout] * len(cells)}


def records_in(database: Database, rows: Columns, blank: Records) -> Records:
    """The reverse of `record_cells`, with the fields of `blank`."""
    parts = [
        read_records(bytearray().join(cells), layout.decode(), blank)
        for layout, cells in _by_layout(database, rows["layout"], rows["record"])
    ]
    return parts[0] if len(parts) == 1 else np.concatenate([blank[:0], *parts])


def state_cells(
    names: list[bytes], streams: Streams, slots: Slots, *, patients: bool
) -> list[bytes]:
    """The row that `Streams.export` would give each of some streams, as MessagePack."""
    units = map(streams.units.spelling, streams.units_of(slots).tolist())
    columns = streams.exported_cells(slots, patients=patients)
    rows = zip(names, units, *columns, strict=True)
    return [_compressed(msgspec.msgpack.encode(row)) for row in rows]


def state_layout(streams: Streams, *, patients: bool) -> bytes:
    """The layout of `state_cells`, which is the schema of `Streams.export`."""
    return bytes(streams.export(np.zeros(0, np.uint32), patients=patients).schema.serialize())


def states_in(database: Database, rows: Columns) -> Iterator[pa.RecordBatch]:
    """The reverse of `state_cells`. Each batch has the schema that it was stored under."""
    for layout, cells in _by_layout(database, rows["layout"], rows["state"]):
        schema = pa.ipc.read_schema(pa.py_buffer(layout))
        states = (msgspec.msgpack.decode(_decompressed(cell)) for cell in cells)
        columns = map(pa.array, zip(*states, strict=True), schema.types)
        yield pa.RecordBatch.from_arrays([*columns], schema=schema)


def number_of(database: Database, layout: bytes) -> int:
    """The number by which cells refer to a layout, or to the spelling of a unit."""
    if layout not in database.layout_numbers:
        query = "SELECT * FROM layouts WHERE layout = ?"
        if not database.one(query, layout):
            (number,) = database.one("SELECT coalesce(max(number), 0) + 1 FROM layouts")
            database.insert("layouts", {"number": [number], "layout": [layout]})
        (number,) = database.checked("layouts", database.all(query, layout))["number"]
        database.layout_numbers[layout] = number
    return database.layout_numbers[layout]


def layout_numbered(database: Database, number: int) -> bytes:
    """The reverse of `number_of`."""
    if not (found := database.all("SELECT * FROM layouts WHERE number = ?", number)):
        raise StateError(f"{database.path} is damaged in its layouts: restore it from a copy")
    return bytes(database.checked("layouts", found)["layout"][0])


def _by_layout(
    database: Database, numbers: Sequence[int], cells: Sequence[bytes]
) -> Iterator[tuple[bytes, Iterator[bytes]]]:
    """Each run of cells that have the same layout, after that layout."""
    for number, run in groupby(zip(numbers, cells, strict=True), itemgetter(0)):
        yield layout_numbered(database, number), map(itemgetter(1), run)


def _compressed(state: bytes) -> bytes:
    if len(state) < _WORTH_COMPRESSING:
        return _PLAIN + state
    compressed: bytes = pa.compress(state, "zstd", asbytes=True)
    return _COMPRESSED + len(state).to_bytes(_SIZE_BYTES, "little") + compressed


def _decompressed(cell: bytes) -> bytes:
    if cell.startswith(_PLAIN):
        return cell[1:]
    size = int.from_bytes(cell[1 : 1 + _SIZE_BYTES], "little")
    state: bytes = pa.decompress(cell[1 + _SIZE_BYTES :], size, "zstd", asbytes=True)
    return state
