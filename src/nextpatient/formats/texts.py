"""Columns of text."""

import json

import pyarrow as pa
import pyarrow.compute as pc

from nextpatient.engine.arrays import FEW_ROWS
from nextpatient.errors import InputError
from nextpatient.updater.labels import is_plain

# Arrow takes longer to convert a Python argument than to work on a short column.
_EMPTY, _NULL = pa.scalar(""), pa.scalar(None, pa.string())


def as_text(column: pa.Array) -> pa.Array:
    """Any column as a string array."""
    if column.type == pa.string():
        return column
    if pa.types.is_dictionary(column.type):
        return as_text(column.dictionary).take(column.indices)
    if not isinstance(column.type, pa.BaseExtensionType):
        try:
            return column.cast(pa.string())
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
            pass
    try:
        return pa.array(map(_spelled, column.to_pylist()), pa.string())
    except (ValueError, KeyError):  # Python's own times lack nanoseconds, or know no such zone.
        raise InputError(
            f"a column of {column.type} cannot be written as text: write Parquet or Arrow"
        ) from None


def _spelled(cell: object) -> str | None:
    if isinstance(cell, list | dict):
        return json.dumps(cell, default=_spelled, ensure_ascii=False)
    return None if cell is None else cell.hex() if isinstance(cell, bytes) else str(cell)


def empty_as_null(texts: pa.Array) -> pa.Array:
    if len(texts) <= FEW_ROWS and "" not in texts.to_pylist():
        return texts
    empty = pc.equal(texts, _EMPTY)
    return pc.if_else(empty, _NULL, texts) if empty.true_count else texts


def trimmed(texts: pa.Array) -> pa.Array:
    """A string array without the spaces, or the NULs of a fixed-width export, round its cells."""
    return texts if is_plain(texts) else pc.ascii_trim(texts, " \t\r\n\0")
