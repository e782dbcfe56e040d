"""The ledger of an updater that has no store: held whole, and saved with the state."""

import bisect
from collections.abc import Sequence
from operator import itemgetter
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nextpatient.engine.keys import hashes_of_names
from nextpatient.engine.rows import ROW_FIELDS, Rows, Slots, only
from nextpatient.engine.streams import Streams
from nextpatient.ledger.entries import (
    PORTABLE,
    Received,
    by_place,
    entries_in,
    rows_in,
    standing_at,
    walk,
)
from nextpatient.ledger.flow import MARK_EVERY, BaseLedger
from nextpatient.ledger.identity import NUMBERED_IN_FORMAT_1
from nextpatient.ledger.origins import Names
from nextpatient.ledger.panels import is_fhir
from nextpatient.ledger.rules import FINAL, Numbers
from nextpatient.ledger.stamps import Version
from nextpatient.ledger.versions import Judged, Versions
from nextpatient.model.types import Records

_ROWS_BETWEEN_MARKS = 1 << 16


class Ledger(BaseLedger):
    """A ledger in memory.

    A final result with a new id needs no judging. So one that comes alone is learned at once, and
    waits to be entered with others like it.
    """

    def __init__(self, streams: Streams) -> None:
        super().__init__(streams)
        self._versions = Versions(bool(streams.settings.key))
        self._names: Names = {}
        # Only a revision takes snapshots, so streams that have none pay nothing for them.
        self._snapshots: dict[int, list[tuple[int, pa.RecordBatch]]] = {}
        self._waiting: list[tuple[bytes, Version, tuple[object, ...]]] = []
        self._waiting_ids: set[bytes] = set()
        self._last_taken: tuple[int, Sequence[int], int] = 0, [0], 0
        if streams.has_patients:
            self.chunk_rows = _ROWS_BETWEEN_MARKS

    def expect(self, name: bytes, version: Version, taken: Sequence[int], *row: object) -> bool:
        """Get ready for a final result to be learned with no transaction, if its id is new.

        `row` has the fields of `Rows`, with names for the patient and the group. It counts only if
        the number in `taken` has gone up by the time that the ledger is next used.
        """
        if len(self._waiting) >= MARK_EVERY:
            return False  # The long way enters them all.
        self._drop_untaken()
        if name and (name in self._waiting_ids or is_fhir(name) or self._versions.has_id(name)):
            return False
        self._last_taken = len(self._waiting), taken, taken[0]
        self._waiting_ids.add(name)  # An id that is here in vain only sends a row the long way.
        self._waiting.append((name, version, row))
        return True

    def standing(self) -> Rows:
        """The rows that stand, as they were reported, in the order of their places."""
        return rows_in(by_place(standing_at(self._entries(), self.count)))

    def export(self) -> pa.RecordBatch:
        """Every entry, with the texts of its id, its stream's name and its unit."""
        entries = self._entries()
        names = self.streams.names(entries["slot"].copy())
        units = self.streams.units.spellings(entries["unit"]).cast(pa.large_string())
        texts = {"id": self._versions.ids_of(entries), "name": names, "unit": units}
        numbers = {name: entries[name].copy() for name in PORTABLE if name != "number"}
        return pa.record_batch(texts | numbers)

    def export_names(self) -> pa.RecordBatch:
        """Every name that has been registered, and what it stands for."""
        columns = {"name": [*self._names], "meaning": [*self._names.values()]}
        return pa.record_batch(
            {n: pa.array(texts, pa.large_string()) for n, texts in columns.items()}
        )

    def restore(self, exported: pa.RecordBatch, names: pa.RecordBatch | None) -> None:
        """The reverse of `export` and `export_names`, for a new ledger. Format 1 has no names."""
        if names is None:
            exported = _without_numbered_ids(exported)
        else:
            self._names = dict(zip(*names.to_pydict().values(), strict=True))
        entries = entries_in(exported, self.streams, 1)
        self.link(entries)
        self._versions.load(exported["id"], entries)

    def _drop_untaken(self) -> None:
        count, taken, before = self._last_taken
        if taken[0] == before:
            del self._waiting[count:]

    def _enter_waiting(self) -> None:
        self._drop_untaken()
        if not (waiting := self._waiting):
            return

        ids = self._waiting_ids

        def undo() -> None:
            self._waiting, self._waiting_ids = waiting, ids

        self.streams.transaction.on_rollback(undo)
        self._waiting, self._waiting_ids = [], set()
        names, versions, rows = zip(*waiting, strict=True)
        columns = map(_column_of, zip(*rows, strict=True), ROW_FIELDS.values())
        stages = np.full(len(names), FINAL, np.int8)
        received = Received(Rows._make(columns), stages, pa.array(names, pa.large_binary()))
        described = dict(zip(Version._fields, zip(*versions, strict=True), strict=True))
        super()._enter(received._replace(described=described))
        self._mark_if_due(len(names))

    def _enter(self, received: Received) -> Judged:
        self._enter_waiting()
        return super()._enter(received)

    def _entries(self) -> Records:
        self.streams.transaction.run(self._enter_waiting)
        return self._versions.entries[1 : self._versions.count]

    def _look_up(self, names: list[str]) -> Names:
        return {name: self._names[name] for name in names if name in self._names}

    def _register(self, names: Names) -> None:
        self.streams.transaction.on_rollback(lambda: [self._names.pop(name, "") for name in names])
        self._names |= names

    def _ids_among(self, names: list[str]) -> set[str]:
        return self._versions.ids_among(names)

    def _judge(self, received: Received, shared: bool) -> Judged:
        return self._versions.judge(received, self.count + 1, shared, self.streams.transaction)

    def _record(self, received: Received, judged: Judged, emitted: pa.RecordBatch | None) -> None:
        """The entries are in place already, and nothing else is kept."""

    def _entries_after(self, slot: int, number: int, batch: Records) -> Records:
        entries, head, found = self._versions.entries, int(self.heads[slot]), list[Numbers]()
        while head > number:
            numbers = np.empty(min(head - number, 64 << 2 * len(found)), np.int64)
            count = walk.sized(len(numbers))(entries, head, number, numbers)
            found.append(numbers[:count])
            head = int(entries["previous"][numbers[count - 1]])
        return entries.take(np.concatenate(found)[::-1])

    def _repack(self, slot: int, place: int, entries: Records) -> None:
        """Nothing is packed, as entries in memory are quick to read."""

    def snapshot_before(self, slot: int, place: int) -> tuple[int, pa.RecordBatch | None]:
        earlier = self._snapshots_before(slot, place)
        return earlier[-1] if earlier else (0, None)

    def _drop_snapshots(self, slot: int, place: int) -> None:
        # A stream can always be relearned without its snapshots, so a rollback just drops them.
        self.streams.transaction.on_rollback(lambda: self._snapshots.pop(slot, None))
        self._snapshots[slot] = self._snapshots_before(slot, place)

    def _take_snapshots(self, slots: Slots, number: int) -> None:
        for slot in slots.tolist():
            self._snapshots[slot].append((number, self.streams.export(only(slot))))

    def _snapshots_before(self, slot: int, place: int) -> list[tuple[int, pa.RecordBatch]]:
        snapshots = self._snapshots.get(slot, [])
        return snapshots[: bisect.bisect_left(snapshots, place, key=itemgetter(0))]


def _column_of(cells: Sequence[Any], field: tuple[str, Any]) -> Any:
    if isinstance(cells[0], bytes):
        return hashes_of_names(pa.array(cells, pa.large_binary()))
    return np.array(cells, field[1].dtype)


def _without_numbered_ids(exported: pa.RecordBatch) -> pa.RecordBatch:
    """The HL7 results that format 1 told apart by a number, as results of the one id."""
    ids = exported["id"]
    parts = pc.extract_regex(ids, NUMBERED_IN_FORMAT_1)
    stems, numbers = pc.struct_field(parts, "id"), pc.struct_field(parts, "number")
    numbered = pc.is_in(stems, ids, skip_nulls=True)
    ordinals = pc.if_else(numbered, pc.subtract(numbers.cast(pa.int64()), 1), 0)
    place = exported.schema.get_field_index("id")
    exported = exported.set_column(place, "id", pc.if_else(numbered, stems, ids))
    return exported.append_column("ordinal", ordinals)
