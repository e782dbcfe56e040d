"""How entries and streams are written in SQLite's cells."""

import math
from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from nextpatient.engine.emission import labels_of
from nextpatient.engine.streams import EXPORT
from nextpatient.model.types import Records
from nextpatient.settings import COLUMNS

NO_TIME = np.iinfo(np.int64).min

JUDGED = ("place", "patient", "value", "kind", "stage", "verdict")
"""The fields of an entry that its record holds."""

LOGGED = (
    *("status", "n", "sample_mean", "posterior_mean", "posterior_sd", "predictive_mean"),
    *("predictive_sd", "lower", "upper", "p_exceed", "p_below", "pit", "drift_score", "alarm"),
    *("result", "censoring"),
)
"""The emitted columns that are kept for each row, whichever of them were asked for."""

RECORD = np.dtype(
    [
        *((name, "<i8") for name in ("received", "time", "place", "patient")),
        ("value", "<f8"),
        *((name, "i1") for name in ("kind", "stage", "verdict", "late")),
        *((name, "i1" if COLUMNS[name].labels else "<f8") for name in LOGGED),
    ]
)
"""The numbers of one row of `results`. Times are in microseconds, and a null label is -1."""

_BLANK = np.zeros(1, RECORD)
_BLANK["time"] = NO_TIME
_BLANK[list(LOGGED)] = tuple(-1 if COLUMNS[name].labels else math.nan for name in LOGGED)

_PLAIN, _COMPRESSED = b"m", b"z"
_WORTH_COMPRESSING = 4000
_SIZE_BYTES = 4


def records_of(entries: Records, emitted: pa.RecordBatch | None) -> Records:
    """The records of some entries, with what was emitted for them if that is known."""
    records: Records = _BLANK.view(f"V{RECORD.itemsize}").repeat(len(entries)).view(RECORD)
    for name in JUDGED:
        records[name] = entries[name]
    for name, column in zip(emitted.schema.names, emitted.columns, strict=True) if emitted else ():
        if name in LOGGED and column.null_count < len(column):
            if COLUMNS[name].labels:
                column = column.indices.fill_null(-1) if column.null_count else column.indices
            records[name] = column.to_numpy(zero_copy_only=False)
    return records


def emitted_of(records: Records, name: str) -> pa.Array:
    """One of the `LOGGED` columns of some records."""
    numbers = records[name].copy()
    if COLUMNS[name].labels:
        return pa.DictionaryArray.from_arrays(numbers, labels_of(name), mask=numbers < 0)
    column = pa.array(numbers, from_pandas=True)
    return column.cast(pa.int64()) if COLUMNS[name].kind == "count" else column


def cells_of(records: Records) -> list[bytes]:
    """Each record as bytes."""
    cells: list[bytes] = records.view(f"V{RECORD.itemsize}").tolist()
    return cells


def records_in(cells: Sequence[bytes]) -> Records:
    """The reverse of `cells_of`."""
    return np.frombuffer(b"".join(cells), RECORD)


def packed(exported: pa.RecordBatch) -> list[bytes]:
    """Each exported stream as a MessagePack array, under Zstandard if it is large."""
    rows = zip(*(column.to_pylist() for column in exported.columns), strict=True)
    return [_framed(msgspec.msgpack.encode(row)) for row in rows]


def unpacked(states: Sequence[bytes]) -> pa.RecordBatch:
    """The reverse of `packed`."""
    rows: list[Any] = [msgspec.msgpack.decode(_unframed(state)) for state in states]
    columns = [pa.array([row[at] for row in rows], kind) for at, kind in enumerate(EXPORT.types)]
    return pa.RecordBatch.from_arrays(columns, schema=EXPORT)


def _framed(state: bytes) -> bytes:
    if len(state) < _WORTH_COMPRESSING:
        return _PLAIN + state
    compressed: bytes = pa.compress(state, "zstd", asbytes=True)
    return _COMPRESSED + len(state).to_bytes(_SIZE_BYTES, "little") + compressed


def _unframed(cell: bytes) -> bytes:
    if cell.startswith(_PLAIN):
        return cell[1:]
    size = int.from_bytes(cell[1 : 1 + _SIZE_BYTES], "little")
    state: bytes = pa.decompress(cell[1 + _SIZE_BYTES :], size, "zstd", asbytes=True)
    return state
