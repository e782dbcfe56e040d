"""The patients or groups that streams have met, numbered from 1 in the order of meeting.

A member is known by its stream's slot and the hash of its name. Number 0 stands for none.
"""

import os
from typing import Any, NamedTuple

import numpy as np

from nextpatient.engine.compiler import Kernel, pin
from nextpatient.engine.keys import grown
from nextpatient.engine.rows import Slots, cell
from nextpatient.errors import InputError
from nextpatient.model.marks import formula, prefetch, routine
from nextpatient.model.types import Integers

_ODD = np.uint64(0x9E3779B97F4A7C15)
_COUNT, _ROOM, _SEED = range(3)


class Table(NamedTuple):
    """A hash table with a power of two of `cells`, each 0 or a member's number."""

    cells: Slots
    slots: Slots
    hashes: Integers
    copied: Integers  # Where in the journal each was last copied.
    sizes: Integers


class Members:
    """Whoever adds members within a transaction must `truncate` on rollback."""

    def __init__(self, limit: int, what: str) -> None:
        self._limit, self._what = limit, what
        seed = int.from_bytes(os.urandom(7)) | 1  # No input can aim for collisions.
        sizes, slots = np.array([1, 1, seed]), np.zeros(1, np.uint32)
        hashes = np.zeros(1, np.int64)
        self.table = pin(Table(slots.copy(), slots, hashes, hashes.copy(), sizes))

    @property
    def count(self) -> int:
        """How many numbers are in use, with 0."""
        return int(self.table.sizes[_COUNT])

    @property
    def room(self) -> int:
        """How many numbers can be in use before the table must grow."""
        return int(self.table.sizes[_ROOM])

    def counts(self, slots: Slots) -> Integers:
        """How many members each of some streams has met."""
        owners = self.table.slots[1 : self.count]
        if len(slots) == 1:
            return np.array([np.count_nonzero(owners == slots[0])])
        return np.bincount(owners, minlength=int(slots.max(initial=0)) + 1)[slots]

    def numbers(self, slots: Slots, hashes: Integers, *, add: bool) -> Integers:
        """The number of each row's member. The slots may be empty, and then are all 0."""
        found, done, run = np.empty(len(hashes), np.int64), 0, _find_all.sized(len(hashes))
        slots, hashes = np.ascontiguousarray(slots), np.ascontiguousarray(hashes)
        while (done := run(self.table, slots, hashes, found, done, add)) < len(found):
            self.make_room()
        return found

    def make_room(self) -> None:
        """Have room for at least one more."""
        if self.count < self.room:
            return
        if self.count > self._limit:
            raise InputError(
                f"there are more than {self._limit:,} {self._what}, the limit with these settings. "
                "Check that each column has the right role, or split the keys between runs"
            )
        old, room = self.table, min(self.room + self.room // 2 + 16, self._limit + 1)
        cells = np.zeros(2 << room.bit_length(), np.uint32)
        sizes = np.array([self.count, room, old.sizes[_SEED]])
        known: Any = (grown(each, room) for each in (old.slots, old.hashes, old.copied))
        table = pin(Table._make((cells, *known, sizes)))
        _enter_all.sized(self.count)(table)
        self.table = table

    def truncate(self, count: int) -> None:
        """Forget the newest members."""
        cells, self.table.sizes[_COUNT] = self.table.cells, count
        cells[cells >= count] = 0  # Older members never probed past newer ones.


@formula
def _home(table: Table, slot: int, name: int) -> int:
    mixed = (np.uint64(name) + np.uint64(slot) * _ODD) * np.uint64(table.sizes[_SEED])
    return int((mixed ^ (mixed >> np.uint64(29))) * _ODD >> np.uint64(32)) & (len(table.cells) - 1)


@routine
def find(table: Table, slot: int, name: int, add: bool) -> int:
    """A member's number. An unknown one gets 0 without `add`, and −1 if there is no room for it."""
    if name == 0:
        return 0
    cells, at = table.cells, _home(table, slot, name)
    while cells[at] and not (table.hashes[cells[at]] == name and table.slots[cells[at]] == slot):
        at = (at + 1) & (len(cells) - 1)
    if cells[at] == 0 and add:
        number = table.sizes[_COUNT]
        if number == table.sizes[_ROOM]:
            return -1
        table.slots[number], table.hashes[number] = slot, name
        cells[at], table.sizes[_COUNT] = number, number + 1
    return int(cells[at])


@Kernel
def _find_all(
    table: Table, slots: Slots, hashes: Integers, found: Integers, start: int, add: bool
) -> int:
    for row in range(start, len(hashes)):
        ahead = min(row + 16, len(hashes) - 1)
        prefetch(table.cells, _home(table, cell(slots, ahead, 0), hashes[ahead]))
        found[row] = find(table, cell(slots, row, 0), hashes[row], add)
        if found[row] < 0:
            return row
    return len(hashes)


@Kernel
def _enter_all(table: Table) -> None:
    for number in range(1, table.sizes[_COUNT]):
        at = _home(table, table.slots[number], table.hashes[number])
        while table.cells[at]:
            at = (at + 1) & (len(table.cells) - 1)
        table.cells[at] = number
