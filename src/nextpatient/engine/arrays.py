"""Arrow arrays to and from Python and NumPy, by their buffers.

`pyarrow.array`, `pyarrow.scalar` and `Array.to_numpy` import pandas, which takes longer than a
small run does.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

Mask = NDArray[np.bool_]
Integers = NDArray[np.int64]


def _bits(mask: Mask) -> pa.Buffer:
    return pa.py_buffer(np.packbits(mask, bitorder="little"))


def as_bytes(records: NDArray[np.void]) -> NDArray[np.uint8]:
    """A view with a row of bytes for each record, which NumPy copies many times faster."""
    return records.view(np.uint8).reshape(-1, records.itemsize)


def from_numpy(values: NDArray[Any], valid: Mask | None = None) -> pa.Array:
    """An array of numbers or switches, null where not `valid`."""
    data = _bits(values) if values.dtype == bool else pa.py_buffer(np.ascontiguousarray(values))
    buffers = [None if valid is None else _bits(valid), data]
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), buffers)


def to_numpy(array: pa.Array, dtype: type[np.generic]) -> NDArray[Any]:
    """A view of a fixed-width array. What stands in the place of a null is arbitrary."""
    return np.frombuffer(array.buffers()[1] or b"", dtype, array.offset + len(array))[
        array.offset :
    ]


def filled(array: pa.Array, dtype: type[np.generic], null: float) -> NDArray[Any]:
    """A fixed-width array with `null` in place of its nulls. It is a view if there are none."""
    values = to_numpy(array, dtype)
    return np.where(to_mask(array.is_valid()), values, null) if array.null_count else values


def entries_of(column: pa.DictionaryArray) -> NDArray[np.integer]:
    """Each row's place in the dictionary, where a null has the place after the last."""
    return filled(column.indices.cast(pa.int64()), np.int64, len(column.dictionary))


def to_mask(switches: pa.Array) -> Mask:
    """Where a boolean array is true and not null."""
    mask: Mask = to_numpy(switches.cast(pa.uint8()), np.bool_)
    return mask & to_mask(switches.is_valid()) if switches.null_count else mask


def from_texts(cells: Sequence[str | None]) -> pa.Array:
    """A string array."""
    valid = None
    present: Sequence[Any] = cells
    if None in cells:
        valid = _bits(np.array([cell is not None for cell in cells]))
        present = [cell or "" for cell in cells]
    joined = "".join(present)
    if not joined.isascii():
        present = [cell.encode(errors="replace") for cell in present]
    offsets = np.zeros(len(cells) + 1, np.int32)
    np.cumsum(np.fromiter(map(len, present), np.int32, len(cells)), out=offsets[1:])
    buffers = [valid, pa.py_buffer(offsets), pa.py_buffer(joined.encode(errors="replace"))]
    return pa.Array.from_buffers(pa.string(), len(cells), buffers)


@lru_cache(maxsize=256)
def literal(text: str) -> pa.Scalar:
    """A string scalar."""
    return from_texts([text])[0]


def literal_bytes(content: bytes) -> pa.Scalar:
    """A large binary scalar."""
    buffers = [None, pa.py_buffer(np.array([0, len(content)], np.int64)), pa.py_buffer(content)]
    return pa.Array.from_buffers(pa.large_binary(), 1, buffers)[0]


def offsets(texts: pa.Array) -> NDArray[np.int32]:
    """Where each cell of a string array starts, and then where the last one ends."""
    if not len(texts):
        return np.zeros(1, np.int32)
    return np.frombuffer(texts.buffers()[1], np.int32, len(texts) + 1, 4 * texts.offset)


def content(texts: pa.Array) -> NDArray[np.uint8]:
    """The bytes of all the cells of a string array, end to end."""
    bounds = offsets(texts)
    return np.frombuffer(texts.buffers()[2] or b"", np.uint8)[bounds[0] : bounds[-1]]


def spans(data: bytes, bounds: NDArray[np.int32], first: int = 0, step: int = 1) -> pa.Array:
    """Pieces of UTF-8 as a string array. `bounds` has the start and end of each, all in order."""
    buffers = [None, pa.py_buffer(bounds), pa.py_buffer(data)]
    with_gaps = pa.Array.from_buffers(pa.string(), len(bounds) - 1, buffers)
    places = np.arange(2 * first, len(bounds), 2 * step, dtype=np.int32)
    return pc.take(with_gaps, from_numpy(places), boundscheck=False)


def first_bytes(texts: pa.Array) -> NDArray[np.uint8]:
    """The first byte of each cell of a string array, and 0 for an empty one."""
    bounds, data = offsets(texts), np.frombuffer(texts.buffers()[2] or b"\0", np.uint8)
    first: NDArray[np.uint8] = data.take(bounds[:-1], mode="clip") * (bounds[1:] != bounds[:-1])
    return first


def only(texts: pa.Array, kept: Mask) -> pa.Array:
    """A string array with nulls where not `kept`."""
    if kept.all():
        return texts
    if texts.null_count:
        kept = kept & to_mask(texts.is_valid())
    buffers = [_bits(kept), pa.py_buffer(offsets(texts)), texts.buffers()[2]]
    return pa.Array.from_buffers(pa.string(), len(texts), buffers)


def empty_as_null(texts: pa.Array) -> pa.Array:
    bounds = offsets(texts)
    return only(texts, bounds[1:] != bounds[:-1])


def trimmed(texts: pa.Array) -> pa.Array:
    """A string array without the spaces, or the NULs of a fixed-width export, round its cells."""
    if content(texts).min(initial=255) > ord(" "):
        return texts
    return pc.ascii_trim(texts, " \t\r\n\0")


def rewritten(texts: pa.Array, rewrite: Callable[[str], str | None]) -> pa.Array:
    """A string array with a function applied, once to each distinct cell."""
    coded = texts.dictionary_encode()
    return from_texts([rewrite(cell) for cell in coded.dictionary.to_pylist()]).take(coded.indices)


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
    return from_texts([_spelled(cell) for cell in column.to_pylist()])


def _spelled(cell: object) -> str | None:
    if isinstance(cell, list | dict):
        import json

        return json.dumps(cell, default=_spelled, ensure_ascii=False)
    return None if cell is None else cell.hex() if isinstance(cell, bytes) else str(cell)
