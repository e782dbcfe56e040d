"""The ways in which a component of the state keeps its records. Each can undo its changes.

A record of zeros has learned nothing. Every store of records can `erase` streams, `export` them as
a count for each stream and the records end to end, and `restore` them from that form.
"""

from functools import partial
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nextpatient.engine.keys import grown
from nextpatient.engine.members import Members
from nextpatient.engine.records import as_bytes
from nextpatient.engine.rows import Slots
from nextpatient.engine.state import SPARE, Size
from nextpatient.engine.transaction import Transaction
from nextpatient.model.types import Integers, Records

Indices = NDArray[np.integer]


class PerStream:
    """One record for each stream, at the index of its slot."""

    def __init__(self, dtype: np.dtype[np.void], transaction: Transaction) -> None:
        self.dtype, self.records = dtype, np.zeros(1, dtype)
        self._whole = np.dtype(f"V{dtype.itemsize}")  # NumPy copies fields many times more slowly.
        self._transaction = transaction
        self._saved_in = np.zeros(1, np.uint32)  # The savepoint at each record's last `_save_once`.

    def open(self, start: int, stop: int) -> None:
        """Make room for the records of new streams."""
        self._grow(stop)
        self._transaction.on_rollback(partial(self._put, slice(start, stop), 0))

    def make_room(self) -> None:
        """Have records for whatever the stages may take without asking."""

    def will_change(self, slots: Indices) -> None:
        """Get ready for some streams to be changed, by the stages or by the methods here."""
        self._save(slots)

    def erase(self, slots: Slots) -> None:
        """Make some streams as they were before their first result."""
        self._put(slots, 0)

    def export(self, slots: Slots) -> tuple[Integers, Records]:
        """How many records each of some streams has, and those records."""
        return np.ones(len(slots), np.int64), self._take(slots)

    def cells(self, slots: Slots) -> list[bytes]:
        """The bytes that `export` gives for each of some streams."""
        return [self.records[slot].tobytes() for slot in slots.tolist()]

    def restore(self, slots: Slots, counts: Integers, records: Records) -> None:
        """The reverse of `export`, for streams that have just been erased."""
        self._put(slots[counts > 0], as_bytes(records))

    def _grow(self, length: int) -> None:
        if length > len(self.records):
            self.records = grown(self.records, length)

    def _take(self, indices: Indices) -> Records:
        return self.records.view(self._whole).take(indices).view(self.records.dtype)

    def _save(self, indices: Indices) -> None:
        content = self.records.view(self._whole).take(indices)
        self._transaction.on_rollback(lambda: self._put(indices, as_bytes(content)))

    def _save_once(self, indices: Indices) -> None:
        if self._transaction.open:
            stamps, savepoint = self._stamps(), self._transaction.savepoint
            self._save(unsaved := indices.compress(stamps.take(indices) != savepoint))
            stamps.put(unsaved, savepoint)

    def _stamps(self) -> NDArray[np.uint32]:
        if len(self.records) > len(self._saved_in):
            self._saved_in = grown(self._saved_in, len(self.records))
        return self._saved_in

    def _put(self, indices: Indices | slice, content: Any) -> None:
        as_bytes(self.records)[indices] = content


class Appended(PerStream):
    """Records that a kernel takes from the end of the array, which `size` keeps count of."""

    def __init__(self, dtype: np.dtype[np.void], transaction: Transaction, size: Size) -> None:
        super().__init__(dtype, transaction)
        self._size = size

    def open(self, start: int, stop: int) -> None:
        """A new stream has no records yet."""

    def make_room(self, more: int = SPARE) -> None:
        """Have so many records to spare."""
        size, used = self._size, self._used
        if used + more > size["capacity"]:
            self._grow(max(used + more, 2 * used))
            size["capacity"] = len(self.records)

    @property
    def _used(self) -> int:
        return int(self._size["used"])

    def _will_append(self) -> None:
        self._transaction.on_rollback(partial(self._truncate, self._used))

    def _append(self, records: Records) -> Integers:
        start = self._used
        self._will_append()
        self.make_room(len(records))
        self._size["used"] = start + len(records)
        self._put(slice(start, self._used), as_bytes(records))
        return np.arange(start, self._used)

    def _truncate(self, used: int) -> None:
        self._put(slice(used, self._used), 0)
        self._size["used"] = used


class OnDemand(Appended):
    """One record for each stream that has needed one, at the index that its header gives.

    Record 0 stays blank, and stands in for the streams that have none.
    """

    def __init__(
        self,
        dtype: np.dtype[np.void],
        transaction: Transaction,
        size: Size,
        headers: PerStream,
        name: str,
    ) -> None:
        super().__init__(dtype, transaction, size)
        self._headers, self._name, size["used"] = headers, name, 1

    def will_change(self, slots: Indices) -> None:
        self._will_append()
        if self._used > 1:
            self._save(self._links[slots])

    def provide(self, slots: Slots) -> None:
        """Give a record to each of some distinct streams that has none."""
        if len(new := slots[self._links[slots] == 0]):
            self._links[new] = self._append(np.zeros(len(new), self.dtype))

    def erase(self, slots: Slots) -> None:
        self._put(self._links[slots], 0)

    def export(self, slots: Slots) -> tuple[Integers, Records]:
        owners = np.flatnonzero(self._links[slots])
        records = self._take(self._links[slots[owners]])
        in_use = as_bytes(records).any(axis=1)
        return np.bincount(owners[in_use], minlength=len(slots)), records.compress(in_use)

    def cells(self, slots: Slots) -> list[bytes]:
        blank = bytes(self.dtype.itemsize)
        return [b"" if cell == blank else cell for cell in super().cells(self._links[slots])]

    def restore(self, slots: Slots, counts: Integers, records: Records) -> None:
        self.provide(owners := slots[counts > 0])
        self._put(self._links[owners], as_bytes(records))

    @property
    def _links(self) -> Slots:
        return self._headers.records[self._name]


class Several(PerStream):
    """Any number of records for each stream."""

    def cells(self, slots: Slots) -> list[bytes]:
        counts, records = self.export(slots)
        content, size = records.tobytes(), records.itemsize
        bounds = pairwise(accumulate(counts.tolist(), initial=0))
        return [content[start * size : stop * size] for start, stop in bounds]


class Log(Appended, Several):
    """The alarms that have ended, in order. Each stream keeps its latest."""

    MOST = 1000

    def __init__(self, dtype: np.dtype[np.void], transaction: Transaction, size: Size) -> None:
        super().__init__(dtype, transaction, size)
        self.dtype = dtype["alarm"]

    def will_change(self, slots: Indices) -> None:
        self._will_append()

    def erase(self, slots: Slots) -> None:
        owners, _ = owners_among(self.records["slot"][: self._used], slots)
        if len(owners):
            kept = self._take(np.delete(np.arange(self._used), owners))
            self._save_once(np.arange(self._used))
            self._transaction.on_rollback(partial(self._size.__setitem__, "used", self._used))
            self._truncate(0)
            self._append(kept)

    def export(self, slots: Slots) -> tuple[Integers, Records]:
        indices, places = owners_among(self.records["slot"][: self._used], slots)
        counts = np.bincount(places, minlength=len(slots))
        latest = np.cumsum(counts)[places] - np.arange(len(places)) <= self.MOST
        alarms = as_bytes(self._take(indices[latest]))[:, 8:].copy().view(self.dtype).ravel()
        return np.minimum(counts, self.MOST), alarms

    def restore(self, slots: Slots, counts: Integers, records: Records) -> None:
        added = np.zeros(len(records), self.records.dtype)
        added["slot"], as_bytes(added)[:, 8:] = slots.repeat(counts), as_bytes(records)
        self._append(added)


class PerMember(Several):
    """A record for each patient or group that a stream has met, at the index of its number.

    The hash of the member's name is exported with its record.
    """

    def __init__(self, dtype: np.dtype[np.void], transaction: Transaction, met: Members) -> None:
        super().__init__(dtype, transaction)
        self.dtype, self._met = np.dtype([("member", "<i8"), ("record", dtype)]), met

    def open(self, start: int, stop: int) -> None:
        """A new stream has no members yet."""

    def make_room(self) -> None:
        self._grow(self._met.room)

    def will_change(self, slots: Indices) -> None:
        """`will_meet` and `write` save the records that will change."""

    def will_meet(self, known: int, numbers: Integers) -> None:
        """Get ready for rows of these members, of whom those from number `known` on are new."""
        self.make_room()
        super().open(known, self._met.count)
        self._stamps()[known : self._met.count] = self._transaction.savepoint
        self._save_once(np.arange(known) if len(numbers) > known else numbers)

    def write(self, numbers: Indices, content: Any) -> None:
        """Give some members these bytes as their records."""
        self._save_once(numbers)
        self._put(numbers, content)

    def erase(self, slots: Slots) -> None:
        self.write(owners_among(self._owners, slots)[0] + 1, 0)

    def export(self, slots: Slots) -> tuple[Integers, Records]:
        indices, places = owners_among(self._owners, slots)
        exported = np.zeros(len(indices), self.dtype)
        exported["member"] = self._met.table.hashes[indices + 1]
        as_bytes(exported)[:, 8:] = as_bytes(self._take(indices + 1))
        order = np.lexsort((exported["member"], places))
        order = order[as_bytes(exported)[order, 8:].any(axis=1)]
        records = as_bytes(exported)[order].view(self.dtype).ravel()
        return np.bincount(places[order], minlength=len(slots)), records

    def restore(self, slots: Slots, counts: Integers, records: Records) -> None:
        """The members must have been met."""
        numbers = self._met.numbers(slots.repeat(counts), records["member"], add=False)
        self.write(numbers, as_bytes(records)[:, 8:])

    @property
    def _owners(self) -> Slots:
        """The stream of each member from number 1 on."""
        return self._met.table.slots[1 : self._met.count]


def owners_among(owners: Indices, slots: Slots) -> tuple[Integers, Integers]:
    """The records whose owner is in `slots`, and its place there, ordered by that place."""
    # A correction asks for one stream among all patients, which `isin` is slow to find.
    indices = np.flatnonzero(owners == slots[0] if len(slots) == 1 else np.isin(owners, slots))
    by_slot = np.argsort(slots)
    places = by_slot[np.searchsorted(slots, owners[indices], sorter=by_slot)]
    order = np.argsort(places, kind="stable")
    return indices[order], places[order]
