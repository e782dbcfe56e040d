"""The ledger in SQLite, with the streams that its writer has needed so far."""

import functools
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from nextpatient.engine.keys import grown, text_column
from nextpatient.engine.rows import Slots, only
from nextpatient.engine.transaction import Transaction
from nextpatient.ledger import flow, relearning
from nextpatient.ledger.entries import Received, blank_entries, standing_at
from nextpatient.ledger.origins import Names
from nextpatient.ledger.rules import ACCEPT
from nextpatient.ledger.stamps import text_list
from nextpatient.ledger.versions import Judged, Versions
from nextpatient.model.types import UNREADABLE, Records
from nextpatient.settings import Settings
from nextpatient.store import cells, incidents, resends, results, snapshots
from nextpatient.store.blocks import Blocks
from nextpatient.store.database import Columns, Database
from nextpatient.store.indexes import look_up_among
from nextpatient.store.numbering import Moment
from nextpatient.store.schema import NAMES, STREAMS, VERSIONS
from nextpatient.store.settings import of_the_model
from nextpatient.store.tallies import TALLIED, TALLY, count_rows
from nextpatient.store.tracking import Tracker
from nextpatient.updater.roles import value_column
from nextpatient.updater.tables import whole
from nextpatient.updater.updater import ConjugateNormalUpdater

R = TypeVar("R")

STREAMS_AT_ONCE = 2048

PACK_EVERY = 2048
"""A stream's entries are read back and packed once about so many are waiting."""
PACK_FROM_BATCH = 32
"""They are packed sooner if one batch has so many, since those need not be read back."""


class StoredLedger(flow.BaseLedger):
    """Call it within an SQL transaction, and call `flush` before that commits.

    Without `patients`, streams are loaded with none, which is quicker, and must take no new rows.

    Attributes
    ----------
    late_added : int
        How many of the results that it has taken were late.
    """

    chunk_rows = 16_384  # This bounds the memory of a batch, and the gap between snapshots.

    def __init__(self, database: Database, stored: Settings, *, patients: bool = True) -> None:
        self.database, self.updater = database, ConjugateNormalUpdater(of_the_model(stored))
        super().__init__(self.updater.streams, database.last_number())
        self.logged = tuple(name for name in cells.AUDITED if name in stored.available)
        self.late_added = 0
        self._tallies: Records = np.zeros(1, TALLY)
        self._names: list[bytes] = [b""] if stored.key else []  # Of the slots that are loaded.
        self._changed: set[int] = set()
        self._state_layout = functools.cache(functools.partial(cells.state_layout, self.streams))
        self._blocks = Blocks(database, self.streams.units, self._names)
        self._loads_patients = patients and self.streams.has_patients
        self._resends: resends.Resends | None = None  # Those of the batch in hand.
        self.tracker = Tracker(database, self, self._names)

    def atomically(self, work: Callable[[], R]) -> R:
        """Call `work` in a transaction of the streams, which holds one of the file."""
        return self.streams.transaction.run(lambda: self.database.atomically(work))

    def act(self, stage: int, slot: int) -> None:
        super().act(stage, slot)
        with self.tracker.follower(slot) as follower:
            follower.acted(incidents.ACCEPTED if stage == ACCEPT else incidents.RESET)

    def open_one(self, name: bytes) -> int:
        """The slot of a stream, which is loaded."""
        return int(self.open_names([name])[0])

    def open_names(self, names: Sequence[bytes]) -> Slots:
        """The slots of some streams, which are loaded."""
        slots = self.streams.open_names(pa.array(names, pa.large_binary()))
        self.load_opened()
        return slots

    def load_opened(self) -> None:
        """Give each stream that has just been opened what the store knows of it."""
        start, stop = len(self._names), self.streams.count
        if stop == start:
            return

        def undo() -> None:
            del self._names[start:]
            self._changed = {slot for slot in self._changed if slot < start}

        self.streams.transaction.on_rollback(undo)
        if stop > len(self.heads):
            self.heads = grown(self.heads, stop)
        if stop > len(self._tallies):
            self._tallies = grown(self._tallies, stop)
        self.heads[start:stop], self._tallies[start:stop] = 0, tuple(TALLIED.values())
        self._names += self.streams.names()[start:].to_pylist()
        for some in _in_groups(np.arange(start, stop, dtype=np.uint32)):
            if found := look_up_among(self.database, STREAMS, self._names_of(some)):
                self._load(self.database.checked("streams", found))

    def entries_in(self, rows: Columns) -> Records:
        """The entries in some rows of `results`. Their streams are loaded."""
        entries = results.read_entries(self.database, rows, self.streams)
        self.load_opened()
        return entries

    def write(self, entries: Records, records: Records, texts: Columns) -> None:
        """Add some entries to `results`, with their records and the texts that they came with."""
        records["received"] = time.time_ns() // 1000
        columns = {name: entries[name].astype(np.int64).tolist() for name in cells.IN_COLUMNS}
        columns["name"] = self._names_of(entries["slot"])
        if entries["unit"].any():
            columns["unit"] = [*map(self.streams.units.spelling, entries["unit"].tolist())]
        row_cells = cells.record_cells(self.database, records)
        self.database.insert("results", {**columns, **texts, **row_cells})

    def tally(self, slots: Slots, records: Records) -> Slots:
        """Count some rows in their streams, and mark in `records` those that came late.

        Returns the streams that have had another `SNAPSHOT_EVERY` rows.
        """
        slots = slots.copy()
        before = self.late_added, self._tallies.take(slots)

        def undo() -> None:
            self.late_added, self._tallies[slots] = before

        self.streams.transaction.on_rollback(undo)
        self._changed.update(slots.tolist())
        rows = slots, records["status"].copy(), records["time"].copy()
        late, since_snapshot = np.zeros(len(slots), np.bool_), np.empty(len(slots), np.int64)
        count_rows.sized(len(slots))(*rows, self._tallies, late, since_snapshot)
        records["late"] = late
        self.late_added += int(np.count_nonzero(late))
        return slots.compress(since_snapshot % relearning.SNAPSHOT_EVERY == 0)

    def take_due_snapshots(self, slots: Slots) -> None:
        """Take a snapshot of those of some streams that have had enough entries for their size."""
        since = self._tallies["since_snapshot"]
        for some in _in_groups(self._streams_among(slots.tolist())):
            sizes = self.streams.size_of(some)
            due = some[
                since[some] >= relearning.SNAPSHOT_EVERY + sizes // flow.SNAPSHOT_BYTES_A_ROW
            ]
            self._take_snapshots(due, self.count)
            since[due] = 0

    def pack(self, slots: Slots, standing: Records) -> None:
        """Bring the blocks of some streams up to date, given at least the entries they lack."""
        slots, owners = self._streams_among(slots.tolist()), standing["slot"].copy()
        lacking = np.isin(owners, slots) & (standing["place"] > self._tallies["packed"][owners])
        self._blocks.add(standing if lacking.all() else standing.compress(lacking))
        self._tallies["packed"][slots], self._tallies["since_packed"][slots] = self.count, 0

    def adopt(self, slots: Slots) -> None:
        """Store some streams as they are, as the ground for whatever the ledger takes next."""
        self._changed.update(slots.tolist())
        self._take_snapshots(slots, self.count)  # With no entries that is 0, and it stays for good.

    def flush(self) -> None:
        """Write the streams that have changed. Their patients are too many for every commit."""
        for some in _in_groups(self._streams_among(self._changed)):
            tallies = zip(*self._tallies.take(some).tolist(), strict=True)
            columns = {
                "head": self.heads[some].tolist(),
                **dict(zip(TALLIED, tallies, strict=True)),
            }
            self.database.insert("streams", columns | self._states(some, False), replacing="name")
        self._changed = set()

    def _load(self, rows: Columns) -> None:
        slots = np.concatenate([*map(self.streams.restore, cells.states_in(self.database, rows))])
        self.heads[slots] = rows["head"]
        for name in TALLIED:
            self._tallies[name][slots] = rows[name]
        if self._loads_patients:  # They are in the last snapshot and the entries after it.
            for slot in slots.tolist():
                since = self._go_back(slot, self.count + 1, self.count, blank_entries(0), {})
                for part, left in relearning.with_pauses(*since):
                    relearning.learn(self.streams, part)
                    if left:
                        self.streams.mark(self.streams.crowded(only(slot)), int(part["place"][-1]))

    def _look_up(self, names: list[str]) -> Names:
        found = look_up_among(self.database, NAMES, sorted(names))
        return dict(zip(*self.database.checked("names", found).values(), strict=True))

    def _register(self, names: Names) -> None:
        self.database.insert("names", {"name": [*names], "meaning": [*names.values()]})

    def _ids_among(self, names: list[str]) -> set[str]:
        return {name for (name,) in look_up_among(self.database, VERSIONS, sorted(names), "id")}

    def _judge(self, received: Received, shared: bool) -> Judged:
        self.load_opened()
        versions = Versions(bool(self.streams.settings.key))
        rows = results.versions_of(self.database, received)
        if rows["id"]:
            versions.load(pa.array(rows["id"], pa.large_binary()), self.entries_in(rows))
        # Nothing of these versions is kept, so their transaction need not be the store's.
        judged = versions.judge(received, self.count + 1, shared, Transaction())
        self._resends = resends.find(versions, rows)
        if len(ended := judged.replaced[judged.replaced["number"] <= self.count]):
            at = np.searchsorted(rows["number"], ended["number"]).tolist()
            changed = {name: [column[each] for each in at] for name, column in rows.items()}
            changed["until"] = ended["until"].tolist()
            self.database.insert("results", changed, replacing="number")
        return judged

    def _followed(self, batch: Records, rows: slice, emitted: pa.RecordBatch) -> pa.RecordBatch:
        return self.tracker.follow(batch, rows, emitted)

    def _answered(
        self, received: Received, judged: Judged, emitted: pa.RecordBatch
    ) -> pa.RecordBatch:
        found, self._resends = self._resends, None
        return resends.answered(self.database, found, emitted) if found else emitted

    def _before_revision(self, slot: int) -> Any:
        return self.tracker.before_revision(slot)

    def _after_revision(self, slot: int, place: int, batch: Records, now: int, before: Any) -> Any:
        return self.tracker.after_revision(Moment(self, slot, now, batch), place, before)

    def _acceptances(self, slot: int, number: int) -> list[int]:
        if self.streams.model_of(slot).settings.restart_on_alarm:  # It accepts every alarm itself.
            return []
        return incidents.acceptances(self.database, self._names[slot], number)

    def _record(self, received: Received, judged: Judged, emitted: pa.RecordBatch | None) -> None:
        entries, texts = judged.entries, {}
        # A resend is answered from this record, so it has any further columns that were chosen.
        kept = self.logged
        if received.source and emitted is not None and (chosen := received.source[1].columns):
            kept = tuple(name for name in emitted.schema.names if name in (*kept, *chosen))
        records = cells.records_of(entries, kept, emitted)
        if received.source and len(entries):
            data, settings = received.source
            if settings.id:
                texts["id"] = results.texts_of_ids(judged.ids)
            if settings.patient:
                texts["patient"] = _by_entry(whole(data, settings.patient), judged)
            if (unreadable := received.rows.kinds == UNREADABLE).any():
                values = text_column(whole(data, value_column(settings, data.schema.names)))
                chosen = pa.array(np.arange(len(data)), mask=~unreadable)
                texts["unreadable"] = _by_entry(values.take(chosen), judged)
        grown_streams = self.tally(entries["slot"], records)
        self.write(entries, records, texts)
        if len(grown_streams):
            self.take_due_snapshots(grown_streams)
        if len(grown_streams) or len(entries) >= PACK_FROM_BATCH:
            self._pack_if_due(entries)
        # Not sooner, as the batch's revisions have each counted on the snapshot before it.
        for slot in {*judged.replaced["slot"].tolist()}:
            snapshots.thin(self.database, self._names[slot])

    def _pack_if_due(self, batch: Records) -> None:
        slots, counts = np.unique(batch["slot"], return_counts=True)
        waiting = self._tallies["since_packed"][slots]
        due = (counts >= PACK_FROM_BATCH) | (waiting >= PACK_EVERY)
        for slot in slots[due & (waiting > counts)].tolist():
            self.pack(only(slot), standing_at(self._entries_after(slot, 0, batch), self.count))
        if len(in_hand := slots[due & (waiting == counts)]):
            self.pack(in_hand, standing_at(batch, self.count))

    def _entries_after(self, slot: int, number: int, batch: Records) -> Records:
        recent, packed = batch[batch["slot"] == slot], int(self._tallies["packed"][slot])
        head = int(recent["previous"][0] if len(recent) else self.heads[slot])
        chunks = self.database.chunks(self.chunk_rows, results.CHAIN, head, max(number, packed), -1)
        parts = [self.entries_in(self.database.checked("results", rows)) for rows in chunks]
        entries = np.concatenate([*(part[::-1] for part in reversed(parts)), recent])
        return entries.compress(entries["place"] > packed)

    def _packed_after(self, slot: int, place: int) -> tuple[int, Iterable[Records]]:
        return self._blocks.after(slot, place)

    def _repack(self, slot: int, place: int, entries: Records) -> None:
        if place <= self._tallies["packed"][slot]:
            self._blocks.replace(slot, place, entries)

    def snapshot_before(self, slot: int, place: int) -> tuple[int, pa.RecordBatch | None]:
        return snapshots.before(self.database, self._names[slot], place)

    def _drop_snapshots(self, slot: int, place: int) -> None:
        snapshots.drop(self.database, self._names[slot], place)
        self._changed.add(slot)

    def _take_snapshots(self, slots: Slots, number: int) -> None:
        for some in _in_groups(slots):
            columns = {"number": [number] * len(some)} | self._states(some, True)
            self.database.insert("snapshots", columns, replacing="name, number")

    def _states(self, slots: Slots, patients: bool) -> dict[str, Sequence[Any]]:
        """The columns `name`, `state` and `layout` for some streams."""
        names, layout = self._names_of(slots), self._state_layout(patients=patients)
        return {
            "name": names,
            "state": cells.state_cells(names, self.streams, slots, patients=patients),
            "layout": [cells.number_of(self.database, layout)] * len(slots),
        }

    def _names_of(self, slots: Slots) -> list[bytes]:
        return [*map(self._names.__getitem__, slots.tolist())]

    def _streams_among(self, slots: Iterable[int]) -> Slots:
        """The distinct slots, without the one that rows with no key are given."""
        return np.array(sorted({*slots} - {0 if self.streams.settings.key else None}), np.uint32)


def _by_entry(column: pa.Array, judged: Judged) -> list[str | None]:
    """The texts of a batch's rows, with None for each entry that a row only implied."""
    texts = np.full(len(judged.entries), None, object)
    texts[judged.given] = text_list(column)
    return [*texts]


def _in_groups(slots: Slots) -> Iterator[Slots]:
    return (slots[at : at + STREAMS_AT_ONCE] for at in range(0, len(slots), STREAMS_AT_ONCE))
