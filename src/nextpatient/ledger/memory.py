"""The ledger of an updater that has no store: held whole, and saved with the state."""

import bisect
import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from operator import itemgetter
from typing import Any

import numpy as np
import pyarrow as pa

from nextpatient.engine.keys import grown
from nextpatient.engine.layout import INVALID, USED, Slots
from nextpatient.engine.monitors import patient_of
from nextpatient.engine.rows import Rows, codes_of, for_the_step
from nextpatient.engine.streams import Streams
from nextpatient.ledger import revising
from nextpatient.ledger.results import Results, results_of, stage_of
from nextpatient.ledger.rules import ENTRY, RESET, Numbers, walk
from nextpatient.ledger.versions import Entered, Versions
from nextpatient.model.types import EXACT, Records
from nextpatient.updater.forecast import Forecast
from nextpatient.updater.values import parse_value

SAVED = ("previous", "place", "until", "patient", "value", "kind", "stage", "verdict", "version")
"""The fields of an entry that mean the same in any process."""

_ALARM_FIELD = Forecast._fields.index("raw_alarm")


def one_result(
    value: float, kind: int, slot: int, unit: int, patient: int, stage: int, id: str | None
) -> Results:
    """A batch of one row."""
    fields = ((value, "f8"), (kind, "i1"), (slot, "u4"), (unit, "u4"), (patient, "i8"))
    text = (id or "").encode()
    buffers = [None, pa.py_buffer(np.array([0, len(text)], np.int64)), pa.py_buffer(text)]
    return Results(
        Rows._make(np.array([field], dtype) for field, dtype in fields),
        np.array([stage], np.int8),
        pa.Array.from_buffers(pa.large_binary(), 1, buffers),
    )


def reset_of(slot: int) -> Results:
    """The entry that stands for `reset`, so that a stream is recomputed with it in its place."""
    return one_result(math.nan, EXACT, slot, 0, 0, RESET, None)


class Ledger:
    """Every row that some streams have been given. A call that raises changes neither."""

    def __init__(self, streams: Streams) -> None:
        self.versions = Versions(bool(streams.settings.key))
        self._streams = streams
        self._heads: Numbers = np.zeros(1, np.int64)
        # Only a revision takes snapshots, so streams that have none pay nothing for them.
        self._snapshots: defaultdict[int, list[tuple[int, pa.RecordBatch]]] = defaultdict(list)

    def emit(
        self, table: pa.Table | pa.RecordBatch, columns: tuple[str, ...]
    ) -> tuple[pa.RecordBatch, Slots]:
        """Take a batch, and return its emitted columns and the slots of its rows."""
        streams, settings = self._streams, self._streams.settings
        with self._taking(lambda: results_of(table, settings, streams)) as entered:
            emitted = revising.advance(streams, self, self.versions, entered, columns)
            slots = entered.rows.slots
            if entered.given is not None:
                emitted, slots = emitted.take(entered.given), slots[entered.given]
            if settings.strict:
                revising.refuse_invalid(emitted, entered, table, settings)
            return emitted.select(columns), slots if settings.key else slots[:0]

    def step(self, value: object, name: bytes, *texts: str | None) -> tuple[int, tuple[Any, ...]]:
        """Take one row, and return its slot and the fields of its `Forecast`.

        The texts are its unit, patient, id and status.
        """
        streams, (unit, whose, id, stated) = self._streams, texts

        def read() -> Results:
            slot, code = streams.open_one(name) if name else 0, streams.units.code(unit)
            patient = patient_of(whose) if whose else 0
            return one_result(*parse_value(value), slot, code, patient, stage_of(stated), id)

        with self._taking(read) as entered:
            entry, rows = entered.entries[-1], for_the_step(entered.rows, streams)
            slot, status, alarm = int(entry["slot"]), int(entry["verdict"]), None
            if entry["replaces"] or entered.given is not None:
                columns = ("alarm",) if streams.monitors else ()
                emitted = revising.advance(streams, self, self.versions, entered, columns)
                status = emitted["status"].indices[-1].as_py()
                alarm = emitted["alarm"].indices[-1].as_py() if streams.monitors else None
            streams.will_change(entered.rows.slots)
            row = float(rows.values[-1]), int(rows.kinds[-1]), slot, int(rows.units[-1])
            patient = {"patient": int(rows.patients[-1])} if streams.monitors else {}
            state = streams.records, streams.models.records, streams.one
            fields = [*streams.step(*state, *row, **patient)]
            if status != USED:
                fields[0], fields[_ALARM_FIELD] = status, alarm
            if streams.settings.strict and fields[0] == INVALID:
                raise revising.invalid_row(None, value, entry, bool(streams.settings.key))
            return slot, tuple(fields)

    def reset(self, slot: int) -> None:
        """Start a stream over."""
        with self._taking(lambda: reset_of(slot)) as entered:
            self._streams.start_over(entered.rows.slots)

    def export(self) -> pa.RecordBatch:
        """Every entry, with the texts of its id, its stream's name and its unit."""
        entries = self.versions.entries[1 : self.versions.count]
        names = self._streams.index.names().take(np.ascontiguousarray(entries["slot"]))
        units = pa.array(self._streams.units.names, pa.large_string()).take(entries["unit"])
        texts = {"id": self.versions.ids_of(entries), "name": names, "unit": units}
        return pa.record_batch(texts | {name: entries[name].copy() for name in SAVED})

    def restore(self, exported: pa.RecordBatch) -> None:
        """The reverse of `export`, for a new ledger."""
        entries = np.zeros(len(exported), ENTRY)
        for name in SAVED:
            entries[name] = exported[name].to_numpy(zero_copy_only=False)
        entries["number"] = np.arange(1, len(entries) + 1)
        entries["slot"] = self._streams.open_names(exported["name"])
        entries["unit"] = codes_of(exported["unit"], self._streams.units.code)
        self.versions.load(exported["id"], entries)
        self._heads = np.zeros(self._streams.index.count, np.int64)
        np.maximum.at(self._heads, entries["slot"], entries["number"])

    def entries_after(self, slot: int, number: int) -> Records:
        entries, head, found = self.versions.entries, int(self._heads[slot]), list[Numbers]()
        while head > number:
            numbers = np.empty(min(head - number, 64 << 2 * len(found)), np.int64)
            count = walk.sized(len(numbers))(entries, head, number, numbers)
            found.append(numbers[:count])
            head = int(entries["previous"][numbers[count - 1]])
        return entries.take(np.concatenate(found)[::-1])

    def snapshot_before(self, slot: int, place: int) -> tuple[int, pa.RecordBatch | None]:
        count = bisect.bisect_left(self._snapshots[slot], place, key=itemgetter(0))
        return self._snapshots[slot][count - 1] if count else (0, None)

    def forget_snapshots(self, slot: int, place: int) -> None:
        snapshots = self._snapshots[slot]
        del snapshots[bisect.bisect_left(snapshots, place, key=itemgetter(0)) :]

    def keep_snapshot(self, slot: int, number: int) -> None:
        self._snapshots[slot].append((number, self._streams.export(np.array([slot], np.uint32))))

    @contextmanager
    def _taking(self, read: Callable[[], Results]) -> Iterator[Entered]:
        streams, versions, known = self._streams, self.versions, self._streams.index.count
        try:
            results = read()
            if streams.index.count > len(self._heads):
                self._heads = grown(self._heads, streams.index.count)
            entering = versions.entering(results, versions.count, self._heads)
            with entering as entered, self._undoing(entered):
                yield entered
        except BaseException:
            streams.index.truncate(known)
            raise

    @contextmanager
    def _undoing(self, entered: Entered) -> Iterator[None]:
        """As `Streams.transaction`, which would keep a copy for every revision of a batch."""
        replaced = self.versions.entries["slot"][entered.entries["replaces"]]
        slots = np.union1d(entered.rows.slots, replaced)
        slots = slots[slots > 0] if self._streams.settings.key else slots
        before = self._streams.export(slots)
        try:
            yield
        except BaseException:
            self._streams.restore(before)
            self._snapshots.clear()
            raise
