"""The ledger's flow: judge a batch, take the step, relearn whatever it revises, and record it.

A value is never subtracted, since that loses the digits of all the others. The stream goes back to
a snapshot from before the value, and learns what now stands from there on. Whatever else learns
from a ledger, such as a rebuild or a chart, does so through `replay` too.
"""

import bisect
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import chain, islice, pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from nextpatient.engine.arrays import filled
from nextpatient.engine.keys import grown
from nextpatient.engine.records import with_fields_of
from nextpatient.engine.rows import IMPLAUSIBLE, INVALID, USED, WRONG_UNIT, Rows, Slots
from nextpatient.engine.streams import Streams
from nextpatient.ledger.entries import Received, blank_entries, by_place, rows_in, standing_at
from nextpatient.ledger.identity import filed_id, names_of
from nextpatient.ledger.origins import Coding, Names, analyte_of, coding_names
from nextpatient.ledger.rules import ACCEPT, CORRECTED, RESET, Numbers, link
from nextpatient.ledger.versions import Judged
from nextpatient.model.types import EXACT, Codes, Records

SNAPSHOT_EVERY = 256
"""The fewest entries of a stream between two of its snapshots."""

ACTIONS: dict[int, Callable[[Streams, Slots], object]] = {
    RESET: Streams.start_over,
    ACCEPT: Streams.accept,
}
"""What each action does. Its entry is replayed in its place whenever the stream is relearned."""

_SHARED = "\tshared"  # The name that a ledger has once it has met an id that several keys share.


class BaseLedger(ABC):
    """Every row that some streams have been given. A subclass keeps them in memory or in SQLite.

    Call it within `streams.transaction.run`, so that a call that raises changes nothing.

    Attributes
    ----------
    count : int
        How many entries there are.
    heads : array
        The number of the last entry of each slot.
    """

    chunk_rows = 2**62
    """The most rows to give to `add` at once."""
    logged: tuple[str, ...] = ("status",)
    """The emitted columns that are needed whether or not the caller asks for them."""

    def __init__(self, streams: Streams, count: int = 0) -> None:
        self.streams, self.count = streams, count
        self.heads: Numbers = np.zeros(1, np.int64)
        self._shared: bool | None = None  # Whether `_SHARED` is registered, once that is looked up.

    def add(self, received: Received, columns: tuple[str, ...]) -> tuple[pa.RecordBatch, Records]:
        """Take a batch. Returns these and the logged columns, and the entry, for each row."""
        judged = self._enter(received)
        emitted = self._advance(judged, tuple(dict.fromkeys((*columns, *self.logged))))
        emitted = self._answered(received, judged, emitted)
        self._record(received, judged, emitted)
        own = emitted if isinstance(judged.given, slice) else emitted.take(judged.given)
        return own, judged.entries[judged.given]

    def act(self, stage: int, slot: int) -> None:
        """Carry out one of the `ACTIONS` on a stream, and record it."""
        rows = Rows(np.full(1, math.nan), slots=only(slot))
        received = Received(rows, np.array([stage], np.int8), pa.nulls(1, pa.large_binary()))
        judged = self._enter(received)
        learn(self.streams, judged.entries)
        self._record(received, judged, None)

    def relearn(self, slot: int) -> None:
        """Learn a stream again from its first entry, as after a change of its settings."""
        self._relearn(slot, self._past(slot, 1, blank_entries(0)), 1, self.count)

    def go_back(self, slot: int, place: int) -> Iterable[Records]:
        """Put a stream back to before a place, and give the entries to `replay` from there."""
        past = self._past(slot, place, blank_entries(0))
        return self._go_back(slot, past, place, self.count)[1]

    def standing_after(
        self, slot: int, number: int, now: int, batch: Records
    ) -> tuple[int, Iterable[Records]]:
        """How many of a stream's entries after a place stand `now`, and those in slices."""
        return self._standing(slot, by_place(self._entries_after(slot, number, batch)), number, now)

    def link(self, entries: Records) -> None:
        """Make some entries the latest of the ledger and of their streams."""
        if self.streams.count > len(self.heads):
            self.heads = grown(self.heads, self.streams.count)
        slots = entries["slot"].copy()
        count, heads = self.count, self.heads[slots]

        def undo() -> None:
            self.count, self.heads[slots] = count, heads

        self.streams.transaction.on_rollback(undo)
        link.sized(len(entries))(entries, self.heads)
        self.count += len(entries)

    def analytes_of(self, codings: Collection[Coding]) -> dict[Coding, str]:
        """The analyte that each of some codings stands for, in the light of all earlier ones."""
        names = self._look_up([name for coding in codings for name in coding_names(coding)])
        known = len(names)
        analytes = {coding: analyte_of(coding, names) for coding in codings}
        self._register(dict(islice(names.items(), known, None)))
        return analytes

    @abstractmethod
    def snapshot_before(self, slot: int, place: int) -> tuple[int, pa.RecordBatch | None]:
        """The number and the content of a stream's last snapshot before a place, or 0 and None."""

    @abstractmethod
    def _look_up(self, names: list[str]) -> Names:
        """What those of some names stand for that have been registered."""

    @abstractmethod
    def _register(self, names: Names) -> None:
        """Keep some new names."""

    @abstractmethod
    def _ids_among(self, names: list[str]) -> set[str]:
        """Those of some names that earlier rows are filed under."""

    @abstractmethod
    def _judge(self, received: Received, shared: bool) -> Judged:
        """Compare a batch with the earlier versions of its results."""

    @abstractmethod
    def _record(self, received: Received, judged: Judged, emitted: pa.RecordBatch | None) -> None:
        """Keep a batch that has been taken."""

    @abstractmethod
    def _entries_after(self, slot: int, number: int, batch: Records) -> Records:
        """A stream's entries after a number, with those of the batch in hand, less any packed."""

    def _packed_after(self, slot: int, place: int) -> tuple[int, Iterable[Records]]:
        """How many results that stand after a place are packed, and those in slices."""
        return 0, ()

    @abstractmethod
    def _repack(self, slot: int, place: int, entries: Records) -> None:
        """If a place of a stream is among those packed, put one entry there, or none."""

    @abstractmethod
    def _drop_snapshots(self, slot: int, place: int) -> None:
        """Drop a stream's snapshots from a place on."""

    @abstractmethod
    def _take_snapshots(self, slots: Slots, number: int) -> None:
        """Keep a copy of some streams, which have learned all places up to a number."""

    # A store keeps a record of its alarms and answers, and these let it have its say.

    def _followed(self, batch: Records, rows: slice, emitted: pa.RecordBatch) -> pa.RecordBatch:
        """What to emit for some rows of a batch, given what the step has just emitted."""
        return emitted

    def _answered(
        self, received: Received, judged: Judged, emitted: pa.RecordBatch
    ) -> pa.RecordBatch:
        """What to answer for a whole batch, given what has been emitted for it."""
        return emitted

    def _before_revision(self, slot: int) -> Any:
        """What `_after_revision` needs to know of a stream as it is now."""
        return self._alarm_kinds(slot)

    def _after_revision(self, slot: int, place: int, batch: Records, now: int, before: Any) -> Any:
        """The code of the kind of any new alarm that relearning a stream has brought, or None."""
        after = self._alarm_kinds(slot)
        return after[-1] if len(after) > len(before) else None

    def _acceptances(self, slot: int, number: int) -> list[int]:
        """The places, from a number on, after which a stream is accepted even with no entry."""
        return []

    def _alarm_kinds(self, slot: int) -> list[int]:
        return self.streams.alarm_kinds(slot) if "alarm" in self.streams.settings.available else []

    def _enter(self, received: Received) -> Judged:
        if self._shared is None:
            self._shared = bool(self._look_up([_SHARED]))
        judged = self._judge(self._filed(received) if received.origins else received, self._shared)
        if judged.shared and not self._shared:
            self.streams.transaction.on_rollback(lambda: setattr(self, "_shared", None))
            self._register({_SHARED: ""})
            self._shared = True
        self.link(judged.entries)
        return judged

    def _filed(self, received: Received) -> Received:
        """The same rows, each under the id by which its result was first known."""
        ids = received.ids.view(pa.large_string()).to_pylist()
        pairs = enumerate(zip(ids, received.origins, strict=True))
        rows = [(row, own, origin) for row, (own, origin) in pairs if own and origin]
        names = [(name, origin.part) for _, own, origin in rows for name in names_of(own, origin)]
        in_use = self._ids_among([name + part for name, part in names])
        aliases = self._look_up([name for name, _ in names])
        known = len(aliases)
        for row, own, origin in rows:
            ids[row] = filed_id(own, origin, in_use, aliases)
        self._register(dict(islice(aliases.items(), known, None)))
        return received._replace(ids=pa.array(ids, pa.large_binary()))

    def _advance(self, judged: Judged, columns: tuple[str, ...]) -> pa.RecordBatch:
        """Take the step for each entry, and stop to relearn at each one that revises the past."""
        streams, entries = self.streams, judged.entries
        rows, verdicts = rows_in(entries), entries["verdict"].copy()
        # Only a row that is simply the next result is learned here. The others emit the forecast.
        others = np.flatnonzero(verdicts != USED)
        rows.values[others], rows.kinds[others] = math.nan, EXACT
        if not len(others):
            return self._followed(entries, slice(None), streams.advance(rows, columns))

        revisions = self._revisions(judged)
        earliest: dict[int, int] = {}
        for place, slots in revisions.values():
            earliest |= {slot: min(place, earliest.get(slot, place)) for slot in slots}
        pasts = {slot: self._past(slot, place, entries) for slot, place in earliest.items()}

        batches, alarms = list[pa.RecordBatch](), dict[int, int]()
        for start, stop in pairwise([0, *revisions, len(entries)]):
            if batches:
                (place, slots), entry = revisions[start], entries[start]
                if verdicts[start] == CORRECTED and streams.settings.key and not entry["slot"]:
                    verdicts[start] = INVALID
                for slot in slots:
                    before, now = self._before_revision(slot), int(entry["number"])
                    arrives = int(entry["place"] > 0 and entry["slot"] == slot)
                    self._repack(slot, place, entries[start : start + arrives])
                    status = self._relearn(slot, pasts[slot], place, now)
                    if status in (INVALID, WRONG_UNIT, IMPLAUSIBLE):
                        verdicts[start] = status
                    kind = self._after_revision(slot, place, entries, now, before)
                    if kind is not None and slot == entry["slot"] and "alarm" in columns:
                        alarms[start] = kind
            part = slice(start, stop)
            batches.append(self._followed(entries, part, streams.advance(rows.take(part), columns)))
        emitted = relabelled(pa.concat_batches(batches), "status", others, verdicts[others])
        return relabelled(emitted, "alarm", [*alarms], [*alarms.values()]) if alarms else emitted

    def _revisions(self, judged: Judged) -> dict[int, tuple[int, set[int]]]:
        """For each row that revises the past: from which place, and in which streams."""
        revisions, no_stream = {}, {0} if self.streams.settings.key else set()
        for row, old in zip(judged.revisions.tolist(), judged.replaced, strict=True):
            new = judged.entries[row]
            slots = {int(old["slot"]), int((new if new["place"] else old)["slot"])}
            revisions[row] = int(old["place"]), slots - no_stream
        return revisions

    def _past(self, slot: int, place: int, batch: Records) -> Records:
        """The entries that it takes to relearn a stream from a place, in the order of places."""
        return by_place(self._entries_after(slot, self.snapshot_before(slot, place)[0], batch))

    def _go_back(
        self, slot: int, past: Records, place: int, now: int
    ) -> tuple[int, Iterable[Records]]:
        """Put a stream back to before a place.

        Returns how many of the entries since then stand `now`, and those entries in slices.
        """
        number, snapshot = self.snapshot_before(slot, place)
        if snapshot is None:
            self.streams.erase(only(slot))
        else:
            self.streams.restore(snapshot)
        count, slices = self._standing(slot, past, number, now)
        if accepted := self._acceptances(slot, number):
            return count + len(accepted), _with_acceptances(slices, slot, accepted)
        return count, slices

    def _standing(
        self, slot: int, past: Records, number: int, now: int
    ) -> tuple[int, Iterable[Records]]:
        count, packed = self._packed_after(slot, number)
        first, last = (bisect.bisect_right(past["place"], each) for each in (number, now))
        recent = standing_at(past[first:last], now)
        return count + len(recent), filter(len, chain(packed, [recent]))

    def _relearn(self, slot: int, past: Records, place: int, now: int) -> int:
        """Make a stream what it would be if its results had always been those that stand `now`.

        Returns the status of the entry that has that place in this stream, if there is one.
        """
        self._drop_snapshots(slot, place)
        count, slices = self._go_back(slot, past, place, now)

        # Snapshots thin out with age, so a later revision costs in proportion to its reach.
        due = [count - SNAPSHOT_EVERY * 8**power for power in reversed(range(8))]
        done, status = 0, USED
        for entries in slices:
            ends = (at - done for at in due if at >= SNAPSHOT_EVERY)
            for start, stop in pairwise([0, *(at for at in ends if 0 < at <= len(entries)), None]):
                statuses, places = learn(self.streams, part := entries[start:stop]), part["place"]
                if (at := bisect.bisect_left(places, place)) < len(part) and places[at] == place:
                    status = int(statuses[at])
                if stop:
                    self._take_snapshots(only(slot), int(places[-1]))
            done += len(entries)
        return status


def replay(
    streams: Streams, entries: Records, columns: tuple[str, ...]
) -> Iterator[tuple[Records, pa.RecordBatch]]:
    """Learn from entries that stand, in order, and carry out the actions among them.

    Yields the entries in parts, each with what it emits. An action is the first of its part.
    """
    rows, stages = rows_in(entries), entries["stage"].copy()
    actions = sorted(at for stage in ACTIONS for at in np.flatnonzero(stages == stage).tolist())
    for turn, (start, stop) in enumerate(pairwise([0, *actions, len(entries)])):
        if turn:
            ACTIONS[int(stages[start])](streams, only(rows.slots[start]))
        yield entries[start:stop], streams.advance(rows.take(slice(start, stop)), columns)


def learn(streams: Streams, entries: Records) -> Codes:
    """`replay` some entries to their end, and return their statuses."""
    parts = replay(streams, entries, ("status",))
    return np.concatenate([filled(emitted.column(0), 0) for _, emitted in parts])


def _with_acceptances(slices: Iterable[Records], slot: int, places: list[int]) -> Iterator[Records]:
    """Some slices, with an entry that accepts the stream after each of some places."""
    waiting = blank_entries(len(places))
    waiting["slot"], waiting["stage"], waiting["place"] = slot, ACCEPT, places
    for entries in slices:
        count = np.searchsorted(waiting["place"], entries["place"][-1], "right")
        due, waiting = with_fields_of(entries.dtype, waiting[:count]), waiting[count:]
        yield by_place(np.concatenate([entries, due])) if count else entries
    if len(waiting):
        yield waiting


def only(slot: int) -> Slots:
    """One slot as an array."""
    return np.array([slot], np.uint32)


def relabelled(
    emitted: pa.RecordBatch, name: str, rows: Numbers | list[int] | slice, codes: Codes | list[int]
) -> pa.RecordBatch:
    """A batch in which some rows have other labels in one column."""
    indices = filled(emitted[name], -1).copy()
    indices[rows] = codes
    labels = pa.DictionaryArray.from_arrays(indices, emitted[name].dictionary, mask=indices < 0)
    return emitted.set_column(emitted.schema.get_field_index(name), name, labels)
