"""The writer's view of a store: the streams that it has needed so far, over the ledger on disk."""

import bisect
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from nextpatient.engine.keys import grown
from nextpatient.engine.layout import Slots
from nextpatient.ledger import panels
from nextpatient.ledger.results import Results
from nextpatient.ledger.revising import SNAPSHOT_EVERY
from nextpatient.ledger.rules import ENTRY, WITHDRAWAL, Numbers
from nextpatient.ledger.versions import Versions
from nextpatient.model.types import Records
from nextpatient.settings import Settings
from nextpatient.store.database import Database
from nextpatient.store.records import JUDGED, NO_TIME, packed, records_in, unpacked
from nextpatient.store.settings import of_the_model
from nextpatient.updater.updater import ConjugateNormalUpdater

ENTRY_COLUMNS = "number, previous, until, version, record, name, unit, id"

CHAIN = """
WITH RECURSIVE chain(link) AS (
    SELECT ? UNION ALL SELECT previous FROM results, chain WHERE number = link AND previous > ?
    LIMIT ?
) SELECT {} FROM chain CROSS JOIN results ON number = link
"""
"""A stream's rows, newest first: from one number, back to another, and at most so many."""

_VERSIONS = f"SELECT {ENTRY_COLUMNS} FROM results WHERE id IS NOT NULL AND version AND id"
_STREAMS_AT_ONCE = 2048
_SNAPSHOT_BYTES_A_ROW = 32
_MOST_HELD = 2_000_000


class StoredBook:
    """A `Book` in SQLite. After a rollback it is out of date, and must be made anew.

    Attributes
    ----------
    heads, latest_times, late, since_snapshot
        For each slot: its last entry, the latest time and the count of late ones among its results,
        and how many entries it has had since its last regular snapshot.
    late_added
        How many of the results that this book has taken were late.
    batch
        The entries that are being taken, which are not yet on disk.
    """

    def __init__(self, database: Database, stored: Settings) -> None:
        self.database = database
        self.updater = ConjugateNormalUpdater(of_the_model(stored))
        self.streams = self.updater.streams
        self.next_number: int = database.one("SELECT coalesce(max(number), 0) + 1 FROM results")[0]
        self.late_added = 0
        self.batch: Records = np.zeros(0, ENTRY)
        self.heads: Numbers = np.zeros(1, np.int64)
        self.latest_times: Numbers = np.full(1, NO_TIME)
        self.late: Numbers = np.zeros(1, np.int64)
        self.since_snapshot: Numbers = np.zeros(1, np.int64)
        self._names: list[bytes] = [b""] if stored.key else []  # Of the slots that are loaded.
        self._changed: set[int] = set()
        # The entries that corrections have read, as reading costs far more than learning them.
        self._held: dict[int, Records] = {}
        self._held_count = 0
        self._snapshot_every = SNAPSHOT_EVERY
        if monitors := self.streams.monitors:
            self._snapshot_every += monitors.watches.itemsize // _SNAPSHOT_BYTES_A_ROW

    def names_of(self, slots: Slots) -> list[bytes]:
        """The name of each of some streams that are loaded."""
        return [*map(self._names.__getitem__, slots.tolist())]

    def open_all(self) -> None:
        """Open every stream of the store, as yet with nothing learned."""
        names = [name for (name,) in self.database.all("SELECT name FROM streams")]
        self.streams.open_names(pa.array(names, pa.large_binary()))
        self.load_opened(states=False)

    def load_opened(self, *, states: bool = True) -> None:
        """Give each stream that has just been opened what the store knows of it."""
        start, stop = len(self._names), self.streams.index.count
        if stop == start:
            return
        if stop > len(self.heads):
            for name in ("heads", "latest_times", "late", "since_snapshot"):
                setattr(self, name, grown(getattr(self, name), stop))
        self.latest_times[start:stop] = NO_TIME
        self._names += self.streams.index.names()[start:].to_pylist()
        for first in range(start, stop, _STREAMS_AT_ONCE):
            some = self._names[first : first + _STREAMS_AT_ONCE]
            if rows := self.database.among("SELECT * FROM streams WHERE name IN", some):
                names, heads, times, late, since, cells = zip(*rows, strict=True)
                slots = self.streams.open_names(pa.array(names, pa.large_binary()))
                self.heads[slots], self.latest_times[slots], self.late[slots] = heads, times, late
                if states:
                    self.since_snapshot[slots] = since
                    self.streams.restore(unpacked(cells))

    def versions_for(self, results: Results, ids: list[str | None]) -> Versions:
        """The earlier versions of a batch's results, and of their panels and components."""
        wanted, rows = [name for name in ids if name], []
        for row, name in panels.concerned(results.ids, results.stages):
            wanted += map(bytes.decode, panels.panels_of(name))
            if results.stages[row] == WITHDRAWAL:
                bounds = (name + panels.PART).decode(), f"{name.decode()}{chr(panels.PART[0] + 1)}"
                rows += self.database.all(f"{_VERSIONS} >= ? AND id < ?", *bounds)
        rows += self.database.among(f"{_VERSIONS} IN", sorted(wanted))
        versions = Versions(bool(self.streams.settings.key))
        if rows := sorted({row[0]: row for row in rows}.values()):
            texts = pa.array([row[-1] for row in rows], pa.large_binary())
            versions.load(texts, self.entries_in(rows))
        return versions

    def entries_in(self, rows: Sequence[Any]) -> Records:
        """The entries in rows of `ENTRY_COLUMNS`, with their streams loaded."""
        entries = np.zeros(len(rows), ENTRY)
        if rows:
            *plain, cells, names, units, _ = zip(*rows, strict=True)
            for name, column in zip(("number", "previous", "until", "version"), plain, strict=True):
                entries[name] = column
            records = records_in(cells)
            for name in JUDGED:
                entries[name] = records[name]
            entries["slot"] = self.streams.open_names(pa.array(names, pa.large_binary()))
            codes = {unit: self.streams.units.code(unit) for unit in set(units)}
            entries["unit"] = [*map(codes.__getitem__, units)]
            self.load_opened()
        return entries

    def end(self, entries: Records) -> None:
        """Record which entries have replaced or withdrawn some that are on disk."""
        for number, until, slot in entries[["number", "until", "slot"]].tolist():
            self.database.all("UPDATE results SET until = ? WHERE number = ?", until, number)
            if (held := self._held.get(slot)) is not None:
                at = bisect.bisect_left(held["number"], number)
                if at < len(held) and held["number"][at] == number:
                    held["until"][at] = until

    def changed(self, slots: Slots, number: int) -> None:
        """Note the stream of each entry up to a number, and take the snapshots that are due."""
        distinct, counts = np.unique(slots, return_counts=True)
        if self.streams.settings.key and len(distinct) and distinct[0] == 0:
            distinct, counts = distinct[1:], counts[1:]
        self._changed.update(distinct.tolist())
        self.since_snapshot[distinct] += counts
        due = distinct[self.since_snapshot[distinct] >= self._snapshot_every]
        self.snapshot(due, number)

    def snapshot(self, slots: Slots, number: int) -> None:
        """Take a snapshot of some streams, which have learned all places up to a number."""
        for start in range(0, len(slots), _STREAMS_AT_ONCE):
            some = slots[start : start + _STREAMS_AT_ONCE]
            columns = self.names_of(some), [number] * len(some), self._states(some)
            self._write("INSERT OR REPLACE INTO snapshots VALUES (?, ?, ?)", columns)
            self.since_snapshot[some] = 0

    def flush(self) -> None:
        """Write the streams that have changed."""
        slots = np.array(sorted(self._changed), np.uint32)
        for start in range(0, len(slots), _STREAMS_AT_ONCE):
            some = slots[start : start + _STREAMS_AT_ONCE]
            numbers = (self.heads, self.latest_times, self.late, self.since_snapshot)
            self._write(
                "INSERT INTO streams VALUES (?1, ?2, ?3, ?4, ?5, ?6) ON CONFLICT (name) DO UPDATE "
                "SET head = ?2, latest_time = ?3, late = ?4, since_snapshot = ?5, state = ?6",
                [
                    self.names_of(some),
                    *(each[some].tolist() for each in numbers),
                    self._states(some),
                ],
            )
        self._changed.clear()

    def entries_after(self, slot: int, number: int) -> Records:
        recent = self.batch[self.batch["slot"] == slot]
        head = int(recent["previous"][0] if len(recent) else self.heads[slot])
        held = self._held.pop(slot, recent[:0])
        self._held_count -= len(held)
        if len(held):
            older = self._chain(int(held["previous"][0]), number)
            held = np.concatenate([older, held, self._chain(head, int(held["number"][-1])), recent])
        else:
            held = np.concatenate([self._chain(head, number), recent])
        if self._held_count + len(held) > _MOST_HELD:
            self._held, self._held_count = {}, 0
        wanted = held[np.searchsorted(held["number"], number, "right") :]
        # A long past is let go once corrections are recent again, since each would copy it.
        self._held[slot] = held if len(held) < 64 * len(wanted) else wanted.copy()
        self._held_count += len(self._held[slot])
        return wanted

    def snapshot_before(self, slot: int, place: int) -> tuple[int, pa.RecordBatch | None]:
        found = self.database.one(
            "SELECT number, state FROM snapshots WHERE name = ? AND number < ? "
            "ORDER BY number DESC LIMIT 1",
            self._names[slot],
            place,
        )
        return (found[0], unpacked([found[1]])) if found else (0, None)

    def forget_snapshots(self, slot: int, place: int) -> None:
        query = "DELETE FROM snapshots WHERE name = ? AND number >= ?"
        self.database.all(query, self._names[slot], place)
        self._changed.add(slot)

    def keep_snapshot(self, slot: int, number: int) -> None:
        self.snapshot(np.array([slot], np.uint32), number)

    def _chain(self, head: int, after: int) -> Records:
        rows = (
            self.database.all(CHAIN.format(ENTRY_COLUMNS), head, after, -1) if head > after else []
        )
        return self.entries_in(rows[::-1])

    def _states(self, slots: Slots) -> list[bytes]:
        return packed(self.streams.export(slots))

    def _write(self, statement: str, columns: Sequence[Sequence[Any]]) -> None:
        self.database.connection.executemany(statement, zip(*columns, strict=True))
