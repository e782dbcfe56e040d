"""Takes a stream of many patients back to a recent point, at a cost that does not grow with them.

A *mark* is a stream's state without its patients. After a mark, each patient's records are copied
into a ring before they first change. To go back, the earliest copies since the mark are put back.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple, TypedDict

import numpy as np
import pyarrow as pa

from nextpatient.engine.compiler import Kernel, pin
from nextpatient.engine.components import Components
from nextpatient.engine.members import Table
from nextpatient.engine.records import as_bytes
from nextpatient.engine.rows import Slots
from nextpatient.engine.state import State
from nextpatient.model.marks import copy, formula
from nextpatient.model.monitor.repeats import Note
from nextpatient.model.patients import Patient
from nextpatient.model.types import Each, Integers, dtype_of

COPIES = 1 << 18
"""The length of the ring. A mark is of no use once so many copies have been made since it."""

_MOST_MARKS = 64
_NEXT, _MARKED = range(2)


class Copy(TypedDict):
    """A patient's number, and their record in each component that is kept for patients."""

    member: int
    patients: Patient
    notes: Note


class Ring(NamedTuple):
    """The copies, the position of the next, and that at the latest mark, or 0 before any."""

    copies: Each[Copy]
    positions: Integers


class Mark(NamedTuple):
    """A stream as it was at some point, which the caller has given a number."""

    number: int
    position: int
    exported: pa.RecordBatch


_COPY = dtype_of(Copy)


class Journal:
    """The marks of some streams. A stream can do without them, so a rollback just drops them."""

    def __init__(self, components: Components) -> None:
        self._components = components
        self._parts, self._met = components.kept_per["patient"], components.members["patient"]
        self._copies: Any = np.zeros(COPIES if self._parts else 1, _COPY)
        self.ring = pin(Ring(self._copies, np.array([1, 0])))
        self._marks: dict[int, list[Mark]] = {}

    def add(self, slots: Slots, number: int, exported: pa.RecordBatch) -> None:
        """Mark some streams, given their rows of an export."""
        position = self.ring.positions[_MARKED] = int(self.ring.positions[_NEXT])
        for row, slot in enumerate(slots.tolist()):
            mark = Mark(number, position, exported[row : row + 1])
            self._set(slot, [*self._before(slot, number)[1 - _MOST_MARKS :], mark])

    def last_before(self, slot: int, number: int) -> Mark | None:
        """A stream's last mark before a number."""
        return next(reversed(self._before(slot, number)), None)

    def will_change(self, members: Integers) -> None:
        """Copy those of some patients who have no copy since the latest mark."""
        if self._marks:
            state = self._components.state(())
            _copy_all.sized(len(members))(self.ring, self._met.table, state, members)

    def put_back(self, slot: int, mark: Mark) -> None:
        """Make a stream's patients what they were at a mark, and drop its later marks."""
        self._set(slot, self._before(slot, mark.number + 1))
        places = np.arange(mark.position, self.ring.positions[_NEXT]) % len(self._copies)
        members, earliest = np.unique(self._copies["member"][places], return_index=True)
        own = members < self._met.count  # A rollback may have forgotten some.
        own[own] = self._met.table.slots[members[own]] == slot
        copies = as_bytes(self._copies)[places[earliest[own]]]  # With their padding.
        for name, part in self._parts.items():
            kind, start = self._copies.dtype.fields[name]
            part.write(members[own], copies[:, start : start + kind.itemsize])

    def drop(self, slots: Iterable[int]) -> None:
        """Forget the marks of streams whose patients are to change other than by new rows."""
        for slot in slots if self._marks else ():
            self._marks.pop(int(slot), None)

    def _before(self, slot: int, number: int) -> list[Mark]:
        oldest = self.ring.positions[_NEXT] - len(self._copies)
        marks = self._marks.get(slot, ())
        return [mark for mark in marks if mark.number < number and mark.position >= oldest]

    def _set(self, slot: int, marks: list[Mark]) -> None:
        self._components.transaction.on_rollback(lambda: self.drop([slot]))
        self._marks[slot] = marks


@formula
def copy_patient(ring: Ring, table: Table, state: State, member: int) -> None:
    """`Journal.will_change` for one patient."""
    if member and table.copied[member] < ring.positions[_MARKED]:
        position = table.copied[member] = ring.positions[_NEXT]
        kept = ring.copies[position % len(ring.copies)]
        kept["member"], ring.positions[_NEXT] = member, position + 1
        copy(state.patients[member], kept["patients"])
        copy(state.notes[min(member, len(state.notes) - 1)], kept["notes"])  # It may be left out.


@Kernel
def _copy_all(ring: Ring, table: Table, state: State, members: Integers) -> None:
    for row in range(len(members)):
        copy_patient(ring, table, state, members[row])
