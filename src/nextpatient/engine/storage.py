"""The ways in which a component of the state keeps its records. Each can undo its changes.

A record of zeros has learned nothing. Every store of records can `erase` streams, `export` them as
a count for each stream and the records end to end, and `restore` them from that form.
"""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nextpatient.engine.keys import grown
from nextpatient.engine.records import as_bytes
from nextpatient.engine.rows import BLOCK_ROWS, Integers, Slots
from nextpatient.engine.transaction import Transaction
from nextpatient.model.types import Records

Indices = NDArray[np.integer]

SIZE = np.dtype([("used", "<i8"), ("capacity", "<i8")])
"""How many records a kernel has taken from an array, and how many the array has."""


class PerStream:
    """One record for each stream, at the index of its slot."""

    def __init__(self, dtype: np.dtype[np.void], transaction: Transaction) -> None:
        self.dtype, self.records = dtype, np.zeros(1, dtype)
        self._transaction = transaction
        self._saved_in = np.zeros(1, np.int64)  # The savepoint that last saved each record.

    def open(self, start: int, stop: int) -> None:
        """Make room for the records of new streams."""
        if stop > len(self.records):
            self._saved_in, self.records = grown(self._saved_in, stop), grown(self.records, stop)
        self._transaction.on_rollback(partial(self._put, slice(start, stop), 0))
        self._saved_in[start:stop] = self._transaction.savepoint

    def will_change(self, slots: Slots) -> None:
        """Get ready for the step to take rows of some streams."""
        self._save(slots)

    def erase(self, slots: Slots) -> None:
        """Make some streams as they were before their first result."""
        self._write(slots, 0)

    def export(self, slots: Slots) -> tuple[Integers, Records]:
        """How many records each of some streams has, and those records."""
        return np.ones(len(slots), np.int64), self._take(slots)

    def restore(self, slots: Slots, counts: Integers, records: Records) -> None:
        """The reverse of `export`, for streams that have just been erased."""
        self._write(slots[counts > 0], as_bytes(records))

    def _take(self, indices: Indices) -> Records:
        return as_bytes(self.records).take(indices, axis=0).view(self.records.dtype).ravel()

    def _save(self, indices: Indices) -> None:
        unsaved = indices[self._saved_in.take(indices) != self._transaction.savepoint]
        if len(unsaved) and self._transaction.open:
            self._transaction.on_rollback(
                partial(self._put, unsaved, as_bytes(self._take(unsaved)))
            )
            self._saved_in[unsaved] = self._transaction.savepoint

    def _write(self, indices: Indices, content: Any) -> None:
        self._save(indices)
        self._put(indices, content)

    def _put(self, indices: Indices | slice, content: Any) -> None:
        as_bytes(self.records)[indices] = content


class Appended(PerStream):
    """Records that a kernel takes from the end of the array, which `size` keeps count of."""

    def __init__(self, dtype: np.dtype[np.void], transaction: Transaction, size: Records) -> None:
        super().__init__(dtype, transaction)
        self._size = size

    def open(self, start: int, stop: int) -> None:
        """A new stream has no records yet."""

    def make_room(self, more: int = BLOCK_ROWS) -> None:
        """Have so many records to spare."""
        if (needed := self._used + more) > len(self.records):
            needed = max(needed, 2 * self._used)
            self._saved_in, self.records = (
                grown(self._saved_in, needed),
                grown(self.records, needed),
            )
        self._size["capacity"] = len(self.records)

    @property
    def _used(self) -> int:
        return int(self._size["used"][0])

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
        size: Records,
        headers: PerStream,
        name: str,
    ) -> None:
        super().__init__(dtype, transaction, size)
        self._headers, self._name, size["used"] = headers, name, 1

    def will_change(self, slots: Slots) -> None:
        self._will_append()
        if self._used > 1:
            self._save(self._links[slots])

    def erase(self, slots: Slots) -> None:
        self._write(self._links[slots], 0)

    def export(self, slots: Slots) -> tuple[Integers, Records]:
        owners = np.flatnonzero(self._links[slots])
        records = self._take(self._links[slots[owners]])
        in_use = as_bytes(records).any(axis=1)
        return np.bincount(owners[in_use], minlength=len(slots)), records.compress(in_use)

    def restore(self, slots: Slots, counts: Integers, records: Records) -> None:
        owners = slots[counts > 0]
        if len(new := owners[self._links[owners] == 0]):
            self._links[new] = self._append(np.zeros(len(new), self.dtype))
        self._write(self._links[owners], as_bytes(records))

    @property
    def _links(self) -> Slots:
        return self._headers.records[self._name]


class Log(Appended):
    """Records in the order in which they were added, of which each stream keeps its latest."""

    MOST = 1000

    def __init__(self, dtype: np.dtype[np.void], transaction: Transaction, size: Records) -> None:
        super().__init__(np.dtype([("slot", "<i8"), ("entry", dtype)]), transaction, size)
        self.dtype = dtype

    def will_change(self, slots: Slots) -> None:
        self._will_append()

    def erase(self, slots: Slots) -> None:
        owners, _ = owners_among(self.records["slot"][: self._used], slots)
        if len(owners):
            kept = self._take(np.delete(np.arange(self._used), owners))
            self._save(np.arange(self._used))
            self._transaction.on_rollback(partial(self._size.__setitem__, "used", self._used))
            self._truncate(0)
            self._append(kept)

    def export(self, slots: Slots) -> tuple[Integers, Records]:
        indices, places = owners_among(self.records["slot"][: self._used], slots)
        counts = np.bincount(places, minlength=len(slots))
        latest = np.cumsum(counts)[places] - np.arange(len(places)) <= self.MOST
        return np.minimum(counts, self.MOST), self._take(indices[latest])["entry"].copy()

    def restore(self, slots: Slots, counts: Integers, records: Records) -> None:
        added = np.zeros(len(records), self.records.dtype)
        added["slot"], added["entry"] = slots.repeat(counts), records
        self._append(added)


def owners_among(owners: Indices, slots: Slots) -> tuple[Integers, Integers]:
    """The records whose owner is in `slots`, and its place there, ordered by that place."""
    indices = np.flatnonzero(np.isin(owners, slots))
    by_slot = np.argsort(slots)
    places = by_slot[np.searchsorted(slots, owners[indices], sorter=by_slot)]
    order = np.argsort(places, kind="stable")
    return indices[order], places[order]
