"""Takes judged rows through the step, and recomputes a stream whenever its past is revised.

A value is never subtracted, since that loses the digits of all the others. The stream goes back to
a snapshot from before the value, and learns what now stands from there on.
"""

import math
from collections.abc import Iterator
from itertools import pairwise
from typing import Protocol

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from nextpatient.engine.emission import labels_of
from nextpatient.engine.layout import INVALID, USED, WRONG_UNIT, Slots
from nextpatient.engine.rows import Rows, for_the_step
from nextpatient.engine.streams import Streams
from nextpatient.errors import InvalidRowError
from nextpatient.ledger.rules import CORRECTED, RESET, UNKNOWN
from nextpatient.ledger.versions import Entered, Versions
from nextpatient.model.types import Codes, Records
from nextpatient.settings import ALARMS, Settings
from nextpatient.updater.tables import value_column

SNAPSHOT_EVERY = 256
"""The fewest entries of a stream between two of its snapshots."""


class Book(Protocol):
    """Where the past of each stream is kept.

    A snapshot is a stream's exported row once it has learned all places up to a number.
    """

    def entries_after(self, slot: int, number: int) -> Records:
        """A stream's entries after a number, those of the present batch included."""

    def snapshot_before(self, slot: int, place: int) -> tuple[int, pa.RecordBatch | None]:
        """The last snapshot before a place, and its number. With none, the stream starts afresh."""

    def forget_snapshots(self, slot: int, place: int) -> None:
        """Drop the snapshots from a place on."""

    def keep_snapshot(self, slot: int, number: int) -> None:
        """Take a snapshot of the stream as it is."""


class Run:
    """Entries in the order of their places, ready to be learned again."""

    def __init__(self, entries: Records, streams: Streams) -> None:
        order = np.argsort(entries["place"], kind="stable")
        fields = ("value", "kind", "slot", "unit", "patient")
        self.places, self.numbers, until = (entries[n][order] for n in ("place", "number", "until"))
        self._until = np.where(until == 0, np.iinfo(np.int64).max, until)
        self._rows = for_the_step(Rows._make(entries[name][order] for name in fields), streams)
        self._resets = np.flatnonzero(entries["stage"][order] == RESET)
        self._streams = streams

    def after(self, place: int) -> int:
        """The position of the first entry after a place."""
        return int(np.searchsorted(self.places, place, "right"))

    def learn(self, start: int, stop: int, now: int) -> Codes:
        """Learn those of some entries that stood at the number `now`, and return their statuses."""
        streams, statuses = self._streams, list[Codes]()
        resets = self._resets[(self._resets >= start) & (self._resets < stop)].tolist()
        for first, end in pairwise([start, *resets, stop]):
            if statuses:
                streams.start_over(_only(self._rows.slots[first] if streams.settings.key else 0))
            rows = self._rows.take(slice(first, end))
            stood = (self.numbers[first:end] <= now) & (now < self._until[first:end])
            values, kinds = np.where(stood, rows.values, math.nan), rows.kinds * stood
            emitted = streams.advance(rows._replace(values=values, kinds=kinds), ("status",))
            statuses.append(emitted.column(0).indices.to_numpy())
        return np.concatenate(statuses)


def revisions_of(entered: Entered) -> NDArray[np.intp]:
    """The rows that replace or withdraw an earlier one."""
    rows = np.flatnonzero(entered.verdicts >= CORRECTED)
    return rows[entered.entries["replaces"][rows] > 0]


def advance(
    streams: Streams, book: Book, versions: Versions, entered: Entered, columns: tuple[str, ...]
) -> pa.RecordBatch:
    """Take the step for each entry, and emit `status` and these columns for it."""
    columns = tuple(dict.fromkeys((*columns, "status")))
    rows, verdicts = for_the_step(entered.rows, streams), entered.verdicts.copy()
    revisions = revisions_of(entered).tolist()
    if not revisions:
        emitted = streams.advance(rows, columns)
        return _relabelled(emitted, verdicts, {}) if verdicts.any() else emitted

    changes = {row: [*_changed(streams, versions, entered, row)] for row in revisions}
    earliest: dict[int, int] = {}
    for changed in changes.values():
        for slot, place in changed:
            earliest[slot] = min(place, earliest.get(slot, place))
    runs = {
        slot: Run(book.entries_after(slot, book.snapshot_before(slot, place)[0]), streams)
        for slot, place in earliest.items()
    }
    batches, alarms = list[pa.RecordBatch](), {}
    for start, stop in pairwise([0, *revisions, len(verdicts)]):
        if batches:
            entry = entered.entries[start]
            if verdicts[start] == CORRECTED and streams.settings.key and not entry["slot"]:
                verdicts[start] = INVALID
            for slot, place in changes[start]:
                before = _alarms(streams, slot)
                status = _recompute(streams, book, runs[slot], slot, place, int(entry["number"]))
                verdicts[start] = status if status in (INVALID, WRONG_UNIT) else verdicts[start]
                if slot == entry["slot"] and len(after := _alarms(streams, slot)) > len(before):
                    alarms[start] = ALARMS.index(after[-1])
        batches.append(streams.advance(rows.take(slice(start, stop)), columns))
    return _relabelled(pa.concat_batches(batches), verdicts, alarms)


def refuse_invalid(
    emitted: pa.RecordBatch, entered: Entered, table: pa.Table | pa.RecordBatch, settings: Settings
) -> None:
    """What `strict` does with the first of a table's rows whose status is invalid."""
    for row in np.flatnonzero(emitted["status"].indices.to_numpy() == INVALID)[:1].tolist():
        value = table[value_column(settings, table.schema.names)][row].as_py()
        entry = entered.entries[row if entered.given is None else entered.given[row]]
        raise invalid_row(row, value, entry, bool(settings.key))


def invalid_row(row: int | None, value: object, entry: np.void, keyed: bool) -> InvalidRowError:
    """The refusal of an entry, with its own reason if the ledger found the fault."""
    error = InvalidRowError(row, value, keyless=keyed and entry["slot"] == 0)
    if entry["verdict"] == INVALID:
        fault = (
            "has a result_status other than final, preliminary, corrected or withdrawn"
            if entry["stage"] == UNKNOWN
            else "corrects or withdraws a result, but has no id to find it by"
        )
        error.reason = f"the row {fault}. Mend it, or turn strict off to have it marked invalid"
    return error


def _changed(
    streams: Streams, versions: Versions, entered: Entered, row: int
) -> Iterator[tuple[int, int]]:
    """Each stream whose past a row changes, and the place from which it does."""
    new = entered.entries[row]
    old = versions.entries[new["replaces"]]
    for slot in {int(old["slot"]), int((new if new["place"] else old)["slot"])}:
        if slot or not streams.settings.key:
            yield slot, int(old["place"])


def _recompute(streams: Streams, book: Book, run: Run, slot: int, place: int, now: int) -> int:
    """Make a stream what it would be had it always been as it is `now`.

    Returns the status of the entry `now` in its place, if it has one in this stream.
    """
    book.forget_snapshots(slot, place)
    number, snapshot = book.snapshot_before(slot, place)
    if snapshot is None:
        streams.erase(_only(slot))
    else:
        streams.restore(snapshot)
    first, stop = run.after(number), run.after(now)

    # Snapshots thin out with age, so a later revision costs in proportion to how far back it goes.
    start, statuses = first, []
    for back in (SNAPSHOT_EVERY * 8**power for power in reversed(range(8))):
        if stop - back - start >= SNAPSHOT_EVERY:
            number = int(run.places[stop - back])
            statuses.append(run.learn(start, run.after(number), now))
            book.keep_snapshot(slot, number)
            start = run.after(number)
    statuses.append(run.learn(start, stop, now))
    start = run.after(place - 1)
    own = start + np.flatnonzero(run.numbers[start : run.after(place)] == now)
    return int(np.concatenate(statuses)[own[0] - first]) if len(own) else USED


def _alarms(streams: Streams, slot: int) -> list[str]:
    if not streams.monitors:
        return []
    kinds: list[str] = streams.alarms(_only(slot))["kind"].to_pylist()
    return kinds


def _relabelled(emitted: pa.RecordBatch, verdicts: Codes, alarms: dict[int, int]) -> pa.RecordBatch:
    """Give rows their verdicts, and any alarm that a revision has brought to light."""
    codes = np.where(verdicts == USED, emitted["status"].indices.to_numpy(), verdicts)
    columns = {"status": pa.array(codes)}
    if alarms and "alarm" in emitted.schema.names:
        codes = emitted["alarm"].indices.fill_null(-1).to_numpy().copy()
        codes[list(alarms)] = list(alarms.values())
        columns["alarm"] = pa.array(codes, mask=codes < 0)
    for name, indices in columns.items():
        labels = pa.DictionaryArray.from_arrays(indices, labels_of(name), safe=False)
        emitted = emitted.set_column(emitted.schema.get_field_index(name), name, labels)
    return emitted


def _only(slot: int) -> Slots:
    return np.array([slot], np.uint32)
