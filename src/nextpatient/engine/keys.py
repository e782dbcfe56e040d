"""Keys: text in one or more columns, numbered as *slots*. Slot 0 stands for no key."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from nextpatient.engine.arrays import entries_of, filled, from_numpy, literal_bytes
from nextpatient.engine.interning import PADDING, Offsets, Words, intern, rehash
from nextpatient.engine.layout import Slots
from nextpatient.errors import InputError

SEPARATOR = b"\xff"  # Joins the columns of a key into its name. UTF-8 never holds this byte.

_CHUNK_ROWS = 1 << 15

T = TypeVar("T", bound=np.generic)


def texts_of(column: pa.Array) -> pa.Array:
    """A column as large binary text, without guessing anything about it."""
    if pa.types.is_dictionary(column.type):
        return texts_of(column.dictionary).take(column.indices)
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
    numbers = filled(column.cast(pa.float64()), np.float64, np.nan)
    if (np.abs(numbers) > 2.0 ** (53 if column.type == pa.float64() else 24)).any():
        raise InputError(
            "these keys or ids are too long for floats to tell apart: read them as text"
        )
    whole = numbers == np.floor(numbers)
    integers = from_numpy(np.where(whole, numbers, 0).astype(np.int64), whole)
    fractions = from_numpy(numbers, ~whole & ~np.isnan(numbers)).cast(column.type)
    return pc.coalesce(
        texts_of(integers), fractions.cast(pa.large_string()).view(pa.large_binary())
    )


def join(columns: Sequence[pa.Array]) -> pa.Array:
    """Each row's name, which is null or empty if any part of its key is."""
    if len(columns) == 1:
        return texts_of(columns[0])
    parts = [texts_of(column) for column in columns]
    for index, part in enumerate(parts):
        present = pc.binary_length(part).cast(pa.bool_())
        if present.false_count:
            parts[index] = pc.if_else(present, part, pa.nulls(len(part), part.type))
    return pc.binary_join_element_wise(*parts, literal_bytes(SEPARATOR))


def split(names: pa.Array, columns: int) -> list[pa.Array]:
    """The reverse of `join`."""
    if columns == 1:
        return [names.cast(pa.string())]
    parts = pc.split_pattern(names, SEPARATOR)
    return [pc.list_element(parts, index).cast(pa.string()) for index in range(columns)]


def words_of(content: NDArray[np.uint8]) -> Words:
    """The view that `nextpatient.engine.interning` reads. `content` ends in its padding."""
    return np.ndarray((len(content) - 7,), np.uint64, content, strides=(1,))


def padded_text(names: pa.Array) -> tuple[Words, Offsets]:
    """Large binary names as the kernels read them, with nulls as empty names."""
    if names.null_count:
        names = pc.coalesce(names, literal_bytes(b""))
    _, offset_buffer, content = names.buffers()
    offsets = np.frombuffer(offset_buffer, np.int64, len(names) + 1, names.offset * 8)
    start, size = offsets[0], offsets[-1] - offsets[0]
    padded = np.empty(size + PADDING, np.uint8)
    if size:
        padded[:size] = np.frombuffer(content, np.uint8, size, start)
    return words_of(padded), offsets - start


def padded_name(name: bytes) -> tuple[Words, Offsets]:
    """`padded_text` for one name, without the cost of an Arrow array."""
    content = np.frombuffer(bytearray(name + bytes(PADDING)), np.uint8)
    return words_of(content), np.array([0, len(name)], np.int64)


class KeyIndex:
    """The names of streams, and the slot of each."""

    def __init__(self, limit: int) -> None:
        self.count = 1
        self._limit = limit
        self._seed = np.uint64(int.from_bytes(os.urandom(8)))  # No input can aim for collisions.
        self._table: Slots = np.zeros(64, np.uint32)
        self._offsets: Offsets = np.zeros(18, np.int64)
        self._content = np.zeros(256, np.uint8)
        self._words = words_of(self._content)

    def slots(self, columns: Sequence[pa.Array]) -> Slots:
        """The slot of each row's key. New keys are added."""
        first = columns[0]
        if len(columns) == 1 and pa.types.is_integer(first.type):
            first = first.dictionary_encode()  # Far quicker than writing every number as text.
        if len(columns) > 1 or not pa.types.is_dictionary(first.type):
            return self.add(join(columns))
        if len(first.dictionary) > len(first):
            return self.add(texts_of(first))
        entries = entries_of(first)
        in_use = np.zeros(len(first.dictionary) + 1, np.bool_)
        in_use[entries] = True
        in_use[-1] = False
        slots = np.zeros(len(in_use), np.uint32)
        slots[in_use] = self.add(texts_of(first.dictionary).filter(from_numpy(in_use[:-1])))
        return slots.take(entries)

    def add(self, names: pa.Array, *, mostly_new: bool = False) -> Slots:
        """The slot of each name, in a large binary array. New names are added."""
        if mostly_new:  # Room for them all at once is quicker than growing by steps.
            self._reserve(self.count + len(names) + 1, names.nbytes)
        slots, sharing = np.empty(len(names), np.uint32), not mostly_new and pa.cpu_count() > 1
        for start in range(0, len(names), _CHUNK_ROWS):
            stop, known = start + _CHUNK_ROWS, self.count
            self._add(*padded_text(names[start:stop]), slots[start:stop])
            settled = 16 * (self.count - known) < _CHUNK_ROWS
            if settled and len(names) - stop > 4 * _CHUNK_ROWS and sharing:
                self._add_mostly_known(names[stop:], slots[stop:])
                break
        return slots

    def slot(self, name: bytes, *, add: bool) -> int:
        """The slot of one name. Without `add`, that of an unknown name is 0."""
        (words, offsets), slots = padded_name(name), np.zeros(1, np.uint32)
        if add:
            self._add(words, offsets, slots)
        else:
            self._intern(words, offsets, slots, 0)
        return int(slots[0])

    def names(self) -> pa.Array:
        """The name of every slot, as large binary. Valid until the index next changes."""
        buffers = [None, pa.py_buffer(self._offsets), pa.py_buffer(self._content)]
        return pa.Array.from_buffers(pa.large_binary(), self.count, buffers)

    def truncate(self, count: int) -> None:
        """Forget the newest names."""
        if count < self.count:
            self.count = count
            self._table[self._table >= count] = 0  # Older names never probed past newer ones.

    def _add(self, words: Words, offsets: Offsets, slots: Slots) -> None:
        self._reserve(0, offsets[-1])
        done = 0
        while True:
            room = min(len(self._offsets) - 1, len(self._table) // 2, self._limit + 1)
            done += self._intern(words, offsets[done:], slots[done:], room)
            if done == len(slots):
                return
            self._make_room()

    def _add_mostly_known(self, names: pa.Array, slots: Slots) -> None:
        """Looking up changes nothing, so two threads share it. New names then follow in order."""

        def look_up(start: int) -> None:
            stop = start + _CHUNK_ROWS
            self._intern(*padded_text(names[start:stop]), slots[start:stop], 0)

        with ThreadPoolExecutor(2) as threads:
            list(threads.map(look_up, range(0, len(names), _CHUNK_ROWS)))
        unknown = np.flatnonzero(slots == 0)
        for start in range(0, len(unknown), _CHUNK_ROWS):
            rows = unknown[start : start + _CHUNK_ROWS]
            slots[rows] = self.add(names.take(from_numpy(rows)))

    def _intern(self, words: Words, offsets: Offsets, slots: Slots, room: int) -> int:
        done, self.count = intern.sized(len(slots))(
            words,
            offsets,
            slots,
            self._table,
            self._seed,
            self._words,
            self._offsets,
            self.count,
            room,
        )
        return done

    def _make_room(self) -> None:
        if self.count > self._limit:
            raise InputError(
                f"there are more than {self._limit:,} keys, the limit with these settings. "
                "Check that key names streams, not single results, or split the keys between runs"
            )
        self._reserve(self.count + 1024, 0)

    def _reserve(self, count: int, more_bytes: int) -> None:
        size = self._offsets[self.count] + more_bytes + PADDING
        if size > len(self._content):
            self._content = grown(self._content, size)
            self._words = words_of(self._content)
        if count >= len(self._offsets):
            self._offsets = grown(self._offsets, count + 1)
        if count > len(self._table) // 2:
            sparseness = 4 if count < 1 << 16 else 2  # Fewer probes, while the table is small.
            table = np.zeros(1 << (sparseness * count).bit_length(), np.uint32)
            rehash.sized(self.count)(table, self._seed, self._words, self._offsets, self.count)
            self._table = table


def grown(array: NDArray[T], length: int) -> NDArray[T]:
    """A copy with at least `length` elements. Growing by a quarter keeps spare room small."""
    larger = np.zeros(max(length, len(array) + len(array) // 4), array.dtype)
    larger.view(np.uint8)[: array.nbytes] = array.view(np.uint8)
    return larger
