"""Keys: text in one or more columns, joined into *names*, which an index numbers from 1."""

import os
from collections.abc import Sequence
from itertools import accumulate
from typing import TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from nextpatient.engine import threads
from nextpatient.engine.arrays import FEW_ROWS, empty, entries_of, filled
from nextpatient.engine.interning import PADDING, Offsets, Words, hash_names, intern, rehash
from nextpatient.engine.rows import Slots
from nextpatient.errors import InputError
from nextpatient.model.types import Integers

SEPARATOR = b"\xff"  # Joins the columns of a key into its name. UTF-8 never holds this byte.

_CHUNK_ROWS = 1 << 15
_STRING = pa.string()

T = TypeVar("T", bound=np.generic)


def text_column(column: pa.Array) -> pa.Array:
    """Any column as an Arrow column of large binary text, without guessing anything about it."""
    if len(column) <= FEW_ROWS and isinstance(column, pa.StringArray | pa.LargeStringArray):
        return pa.array(column.to_pylist(), pa.large_binary())
    if pa.types.is_dictionary(column.type):
        return text_column(column.dictionary).take(column.indices)
    if pa.types.is_floating(column.type):
        return _texts_of_floats(column)
    if isinstance(column.type, pa.BaseExtensionType):  # Its storage would name it meaninglessly.
        raise InputError(f"a column of {column.type} cannot name streams: turn it into text first")
    try:
        return column.cast(pa.large_string()).view(pa.large_binary())
    except pa.ArrowException:
        raise InputError(f"a column of {column.type} cannot be read as text") from None


def _texts_of_floats(column: pa.Array) -> pa.Array:
    """One null turns pandas' integers into floats, which must still name the same streams."""
    numbers = filled(column.cast(pa.float64()), np.nan)
    if (np.abs(numbers) > 2.0 ** (53 if column.type == pa.float64() else 24)).any():
        raise InputError(
            "these keys or ids are too long for floats to tell apart: read them as text"
        )
    whole = numbers == np.floor(numbers)
    integers = pa.array(np.where(whole, numbers, 0).astype(np.int64), mask=~whole)
    fractions = pa.array(numbers, mask=whole | np.isnan(numbers)).cast(column.type)
    return pc.coalesce(
        text_column(integers), fractions.cast(pa.large_string()).view(pa.large_binary())
    )


def join(columns: Sequence[pa.Array]) -> pa.Array:
    """Each row's name, which is null or empty if any part of its key is."""
    if len(columns) == 1:
        return text_column(columns[0])
    parts = [text_column(column) for column in columns]
    for index, part in enumerate(parts):
        present = pc.binary_length(part).cast(pa.bool_())
        if present.false_count:
            parts[index] = pc.if_else(present, part, None)
    return pc.binary_join_element_wise(*parts, pa.scalar(SEPARATOR, pa.large_binary()))


def split(names: pa.Array, columns: int) -> list[pa.Array]:
    """The reverse of `join`."""
    if columns == 1:
        return [names.cast(pa.string())]
    parts = pc.split_pattern(names, SEPARATOR)
    return [pc.list_element(parts, index).cast(pa.string()) for index in range(columns)]


def parts_of(name: bytes) -> tuple[str, ...]:
    """`split` for one name. The empty name has no parts."""
    return tuple(part.decode() for part in name.split(SEPARATOR)) if name else ()


def hashes_of(column: pa.Array) -> Integers:
    """A hash of each row's text, such as a patient's number, and 0 where there is none."""
    if pa.types.is_integer(column.type):
        column = pc.dictionary_encode(column)  # Far quicker than writing every number as text.
    if pa.types.is_dictionary(column.type) and len(column.dictionary) <= len(column):
        return np.append(hashes_of_names(text_column(column.dictionary)), 0).take(
            entries_of(column)
        )
    return hashes_of_names(column if column.type == _STRING else text_column(column))


def hashes_of_groups(columns: Sequence[pa.Array]) -> Integers:
    """`hashes_of` for several columns together. It is 0 only where they are all empty."""
    if len(columns) == 1:
        return hashes_of(columns[0])
    texts = [text_column(column).fill_null(b"") for column in columns]
    names = pc.binary_join_element_wise(*texts, pa.scalar(SEPARATOR, pa.large_binary()))
    hashes: Integers = hashes_of_names(names) * (filled(pc.binary_length(names), 0) >= len(columns))
    return hashes


def hashes_of_names(names: pa.Array | bytes) -> Integers:
    """`hashes_of` for names as large binary or as strings, or for one name."""
    words, offsets = _padded(names)
    hashes = empty(len(offsets) - 1, np.int64)
    hash_names.sized(len(hashes))(words, offsets, hashes)
    return hashes


def _words(content: NDArray[np.uint8] | bytes) -> Words:
    return np.ndarray((len(content) - 7,), np.uint64, content, strides=(1,))


def _joined(names: list[bytes]) -> tuple[Words, Offsets]:
    offsets = np.array([0, *accumulate(map(len, names))], np.int64)
    return _words(b"".join([*names, bytes(PADDING)])), offsets


def _padded(names: pa.Array | bytes) -> tuple[Words, Offsets]:
    """Names as `nextpatient.engine.interning` reads them, with nulls as empty names."""
    if isinstance(names, bytes):
        return _joined([names])
    if len(names) <= FEW_ROWS:
        cells = names.to_pylist()
        return _joined([cell.encode() if type(cell) is str else cell or b"" for cell in cells])
    _, offset_buffer, content = (names.fill_null("") if names.null_count else names).buffers()
    first = 0 if names.null_count else names.offset
    kind = np.dtype(np.int32 if names.type == _STRING else np.int64)
    offsets = np.frombuffer(offset_buffer, kind, len(names) + 1, first * kind.itemsize)
    start, size = int(offsets[0]), int(offsets[-1] - offsets[0])
    padded = empty(size + PADDING, np.uint8)
    if size:
        padded[:size] = np.frombuffer(content, np.uint8, size, start)
    return _words(padded), np.subtract(offsets, start, empty(len(offsets), np.int64))


class KeyIndex:
    """Names, and the number of each. Number 0 is the empty name.

    Whoever adds names within a transaction must `truncate` on rollback, which also mends an index
    that was interrupted at any point.
    """

    def __init__(self, limit: int, what: str = "keys") -> None:
        self.count = 1
        self._limit, self._what = limit, what
        self._seed = np.uint64(int.from_bytes(os.urandom(8)))  # No input can aim for collisions.
        self._table: Slots = np.zeros(64, np.uint32)
        self._offsets: Offsets = np.zeros(18, np.int64)
        self._content = np.zeros(256, np.uint8)

    def slots(self, columns: Sequence[pa.Array]) -> Slots:
        """The number of each row's key. New keys are added."""
        first = columns[0]
        if len(columns) == 1 and first.type == _STRING:
            return self.add(first)
        if len(columns) == 1 and pa.types.is_integer(first.type):
            first = first.dictionary_encode()  # Far quicker than writing every number as text.
        if len(columns) > 1 or not pa.types.is_dictionary(first.type):
            return self.add(join(columns))
        if len(first.dictionary) > len(first):
            return self.add(text_column(first))
        entries = entries_of(first)
        in_use = np.zeros(len(first.dictionary) + 1, np.bool_)
        in_use[entries] = True
        in_use[-1] = False
        slots = np.zeros(len(in_use), np.uint32)
        slots[in_use] = self.add(text_column(first.dictionary).filter(in_use[:-1]))
        return slots.take(entries)

    def add(self, names: pa.Array, *, mostly_new: bool = False) -> Slots:
        """The number of each name, as large binary or as a string. New names are added."""
        if (
            mostly_new and len(names) > FEW_ROWS
        ):  # Room for them all at once is quicker than growing by steps.
            self._reserve(self.count + len(names) + 1, names.nbytes)
        slots = empty(len(names), np.uint32)
        for start in range(0, len(names), _CHUNK_ROWS):
            stop, known = start + _CHUNK_ROWS, self.count
            self._add(*_padded(names[start:stop]), slots[start:stop])
            settled = 16 * (self.count - known) < _CHUNK_ROWS
            if settled and len(names) - stop > 4 * _CHUNK_ROWS:
                # Looking up changes nothing, so threads share it. New names then follow in order.
                slots[stop:] = self.find(names[stop:])
                unknown = stop + np.flatnonzero(slots[stop:] == 0)
                for first in range(0, len(unknown), _CHUNK_ROWS):
                    rows = unknown[first : first + _CHUNK_ROWS]
                    slots[rows] = self.add(names.take(rows))
                break
        return slots

    def find(self, names: pa.Array) -> Slots:
        """The number of each name, and 0 for one that is not known."""
        slots = empty(len(names), np.uint32)

        def look_up(number: int) -> None:
            chunk = slice(number * _CHUNK_ROWS, (number + 1) * _CHUNK_ROWS)
            self._intern(*_padded(names[chunk]), slots[chunk], 0)

        threads.share_out(-(-len(names) // _CHUNK_ROWS), (), look_up)
        return slots

    def slot(self, name: bytes, *, add: bool) -> int:
        """The number of one name. Without `add`, that of an unknown name is 0."""
        slots = np.zeros(1, np.uint32)
        if add:
            self._add(*_padded(name), slots)
        else:
            self._intern(*_padded(name), slots, 0)
        return int(slots[0])

    def names(self) -> pa.Array:
        """Every name, as large binary. Valid until the index next changes."""
        buffers = [None, pa.py_buffer(self._offsets), pa.py_buffer(self._content)]
        return pa.Array.from_buffers(pa.large_binary(), self.count, buffers)

    def truncate(self, count: int) -> None:
        """Forget the newest names."""
        self.count = count
        self._table[self._table >= count] = 0  # Older names never probed past newer ones.

    def _add(self, words: Words, offsets: Offsets, slots: Slots) -> None:
        self._reserve(0, offsets[-1])
        done = 0
        while True:
            room = min(len(self._offsets) - 1, len(self._table) // 2, self._limit + 1)
            added, self.count = self._intern(words, offsets[done:], slots[done:], room)
            done += added
            if done == len(slots):
                return
            if self.count > self._limit:
                raise InputError(
                    f"there are more than {self._limit:,} {self._what}, the limit with these "
                    "settings. Check that each column has the right role, or split the keys "
                    "between runs"
                )
            self._reserve(self.count + 1024, 0)

    def _intern(self, words: Words, offsets: Offsets, slots: Slots, room: int) -> tuple[int, int]:
        known = self._table, self._seed, _words(self._content), self._offsets, self.count
        return intern.sized(len(offsets))(words, offsets, slots, *known, room)

    def _reserve(self, count: int, more_bytes: int) -> None:
        size = self._offsets[self.count] + more_bytes + PADDING
        if size > len(self._content):
            self._content = grown(self._content, size)
        if count >= len(self._offsets):
            self._offsets = grown(self._offsets, count + 1)
        if count > len(self._table) // 2:
            sparseness = 4 if count < 1 << 16 else 2  # Fewer probes, while the table is small.
            table = np.zeros(1 << (sparseness * count).bit_length(), np.uint32)
            names = _words(self._content), self._offsets, self.count
            rehash.sized(self.count)(table, self._seed, *names)
            self._table = table


def grown(array: NDArray[T], length: int) -> NDArray[T]:
    """A copy with at least `length` elements. Growing by an eighth keeps spare room small."""
    larger = np.zeros(max(length, len(array) + len(array) // 8), array.dtype)
    larger.view(np.uint8)[: array.nbytes] = array.view(np.uint8)
    return larger
