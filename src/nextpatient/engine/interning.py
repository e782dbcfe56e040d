"""A hash table from byte strings to consecutive numbers, which lasts from batch to batch.

Arrow's own tables are rebuilt for every call, and a dict costs a Python object for every row.
Text is read through *words*: a view whose element i is the 8 bytes that start at byte i.
"""

import numpy as np
from numpy.typing import NDArray

from nextpatient.engine.compiler import Kernel
from nextpatient.engine.rows import BLOCK_ROWS, Slots
from nextpatient.model.marks import formula, prefetch

Words = NDArray[np.uint64]
Offsets = NDArray[np.int64]

PADDING = 16  # Bytes that words may read beyond the end of the last name.

_CACHED_CELLS = 1 << 17
_ODD = np.uint64(0x9E3779B97F4A7C15)
_HALF = np.uint64(32)
_MASKS = np.array([(1 << 8 * size) - 1 for size in range(9)], np.uint64)


@formula
def _word(words: Words, at: int, left: int) -> np.uint64:
    """The word at a byte, with only the `left` bytes that remain of its name."""
    word: np.uint64 = words[np.uint64(at)] & _MASKS[np.uint64(min(max(left, 0), 8))]
    return word


@formula
def _stir(digest: np.uint64, word: np.uint64) -> np.uint64:
    stirred = (digest ^ word) * _ODD
    return stirred ^ (stirred >> _HALF)


@formula
def digest_of(words: Words, start: int, size: int, seed: np.uint64) -> np.uint64:
    """A 64-bit hash. Two words are always read, so that most names take no branch on length."""
    digest = _stir(seed + np.uint64(size) * _ODD, _word(words, start, size))
    digest = _stir(digest, _word(words, start + 8, size - 8))
    for done in range(16, size, 8):
        digest = _stir(digest, _word(words, start + done, size - done))
    return _stir(digest, _ODD)


@formula
def _digest_at(words: Words, offsets: Offsets, row: int, seed: np.uint64) -> np.uint64:
    return digest_of(words, offsets[row], offsets[row + 1] - offsets[row], seed)


@formula
def _same(words: Words, start: int, size: int, names: Words, ends: Offsets, name: int) -> bool:
    name_start = ends[name]
    differ = np.uint64(size ^ (ends[name + 1] - name_start))
    differ |= _word(words, start, size) ^ _word(names, name_start, size)
    differ |= _word(words, start + 8, size - 8) ^ _word(names, name_start + 8, size - 8)
    done = 16
    while done < size and differ == 0:
        left = size - done
        differ |= _word(words, start + done, left) ^ _word(names, name_start + done, left)
        done += 8
    return bool(differ == 0)


@Kernel
def intern(
    words: Words,
    offsets: Offsets,
    numbers: Slots,
    table: Slots,
    seed: np.uint64,
    names: Words,
    name_offsets: Offsets,
    count: int,
    room: int,
) -> tuple[int, int]:
    """Find the number of each text, adding new ones while there are fewer than `room` names.

    `table` has a power of two of cells, each 0 or a name's number. Number 0 is the empty name.
    With no `room` at all, an unknown text gets 0 too, and nothing but `numbers` is written.
    Returns how many texts were done, and the new count of names.
    """
    last = np.uint64(len(table) - 1)
    for first in range(0, len(numbers), BLOCK_ROWS):
        starts, stops, found = offsets[first:], offsets[first + 1 :], numbers[first:][:BLOCK_ROWS]
        if len(table) > _CACHED_CELLS:  # Short passes wait for many rows' memory at once.
            for i in range(len(found)):
                found[i] = digest_of(words, starts[i], stops[i] - starts[i], seed) & last
                prefetch(table, found[i])
            for i in range(len(found)):
                prefetch(name_offsets, table[found[i]])
            for i in range(len(found)):
                prefetch(names, name_offsets[table[found[i]]])
        for i in range(len(found)):
            start, size = starts[i], stops[i] - starts[i]
            cell = digest_of(words, start, size, seed) & last
            while table[cell] and not _same(words, start, size, names, name_offsets, table[cell]):
                cell = (cell + np.uint64(1)) & last
            if table[cell] == 0 and room > 0 and size > 0:
                if count == room:
                    return first + i, count
                end = name_offsets[count]
                for done in range(0, size, 8):
                    names[end + done] = _word(words, start + done, size - done)
                name_offsets[count + 1], table[cell] = end + size, count
                count += 1
            found[i] = table[cell]
    return len(numbers), count


@formula
def hash_of(words: Words, start: int, size: int) -> int:
    """A hash of a name that is the same in any process. That of an empty name is 0."""
    return int(np.int64(digest_of(words, start, size, np.uint64(0)) >> np.uint64(1))) if size else 0


@Kernel
def hash_names(words: Words, offsets: Offsets, hashes: Offsets) -> None:
    """`hash_of` for each name."""
    for row in range(len(hashes)):
        hashes[row] = hash_of(words, offsets[row], offsets[row + 1] - offsets[row])


@Kernel
def rehash(table: Slots, seed: np.uint64, names: Words, name_offsets: Offsets, count: int) -> None:
    """Enter every name into an empty table, oldest first."""
    last = np.uint64(len(table) - 1)
    for number in range(1, count):
        prefetch(table, _digest_at(names, name_offsets, min(number + 16, count - 1), seed) & last)
        cell = _digest_at(names, name_offsets, number, seed) & last
        while table[cell] != 0:
            cell = (cell + np.uint64(1)) & last
        table[cell] = number
