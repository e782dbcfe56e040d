"""The ledger's flow: judge a batch, learn from it, relearn whatever it revises, and record it.

A value is never subtracted, since that loses the digits of all the others. The stream goes back to
a snapshot from before the value, and learns what now stands from there on.
"""

import bisect
import math
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable
from itertools import chain, islice, pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from nextpatient.engine.arrays import filled
from nextpatient.engine.keys import grown
from nextpatient.engine.rows import IMPLAUSIBLE, INVALID, USED, WRONG_UNIT, Rows, Slots, only
from nextpatient.engine.streams import Streams
from nextpatient.ledger.entries import Received, blank_entries, by_place, link, rows_in, standing_at
from nextpatient.ledger.identity import filed_id, names_of
from nextpatient.ledger.origins import Coding, Names, analyte_of, coding_names
from nextpatient.ledger.relearning import learn, with_acceptances, with_pauses
from nextpatient.ledger.rules import CORRECTED, Numbers
from nextpatient.ledger.versions import Judged
from nextpatient.model.types import EXACT, Codes, Records

SNAPSHOT_BYTES_A_ROW = 32
"""A snapshot is worth its size only if it spares learning an entry for every so many bytes."""
MARK_EVERY = 8192
"""Streams of many patients are marked whenever the ledger has had so many more entries."""

Pasts = dict[int, tuple[int, Records]]
"""For some streams, a number, and the entries after it in the order of their places."""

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
        self._mark_if_due(len(judged.entries))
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
        self._relearn(slot, 1, self.count, blank_entries(0), {})

    def go_back(self, slot: int, place: int) -> Iterable[Records]:
        """Put a stream back to before a place, and give the entries to `replay` from there."""
        return self._go_back(slot, place, self.count, blank_entries(0), {})[1]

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
        """What to emit for some rows of a batch, given what the stages have just emitted."""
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

    def _mark_if_due(self, added: int) -> None:
        if self.count % MARK_EVERY < added:
            self.streams.mark(self.streams.crowded(), self.count)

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
        """Learn from each entry, and stop to relearn at each one that revises the past."""
        streams, entries = self.streams, judged.entries
        rows, verdicts = rows_in(entries), entries["verdict"].copy()
        # Only a row that is simply the next result is learned here. The others emit the forecast.
        others = np.flatnonzero(verdicts != USED)
        rows.values[others], rows.kinds[others] = math.nan, EXACT
        if not len(others):
            return self._followed(entries, slice(None), streams.advance(rows, columns))

        revisions, pasts = self._revisions(judged), Pasts()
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
                    status = self._relearn(slot, place, now, entries, pasts)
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

    def _go_back(
        self, slot: int, place: int, now: int, batch: Records, pasts: Pasts
    ) -> tuple[int, Iterable[Records]]:
        """Put a stream back to before a place. `pasts` spares a batch from reading entries twice.

        Returns how many of the entries since then stand `now`, and those entries in slices.
        """
        if (number := self.streams.rewind(slot, place)) is None:
            number, snapshot = self.snapshot_before(slot, place)
            if snapshot is None:
                self.streams.erase(only(slot))
            else:
                self.streams.restore(snapshot)
        if slot not in pasts or number < pasts[slot][0]:
            pasts[slot] = number, by_place(self._entries_after(slot, number, batch))
        count, slices = self._standing(slot, pasts[slot][1], number, now)
        if accepted := self._acceptances(slot, number):
            return count + len(accepted), with_acceptances(slices, slot, accepted)
        return count, slices

    def _standing(
        self, slot: int, past: Records, number: int, now: int
    ) -> tuple[int, Iterable[Records]]:
        count, packed = self._packed_after(slot, number)
        first, last = (bisect.bisect_right(past["place"], each) for each in (number, now))
        recent = standing_at(past[first:last], now)
        return count + len(recent), filter(len, chain(packed, [recent]))

    def _relearn(self, slot: int, place: int, now: int, batch: Records, pasts: Pasts) -> int:
        """Make a stream what it would be if its results had always been those that stand `now`.

        Returns the status of the entry that has that place in this stream, if there is one.
        """
        self._drop_snapshots(slot, place)
        status, streams, slots = USED, self.streams, only(slot)
        for part, left in with_pauses(*self._go_back(slot, place, now, batch, pasts)):
            statuses, places = learn(streams, part), part["place"]
            if (at := bisect.bisect_left(places, place)) < len(part) and places[at] == place:
                status = int(statuses[at])
            if left and len(streams.crowded(slots)):
                streams.mark(slots, int(places[-1]))
                left = left if left * SNAPSHOT_BYTES_A_ROW >= streams.size_of(slots)[0] else 0
            if left:
                self._take_snapshots(slots, int(places[-1]))
        return status


def relabelled(
    emitted: pa.RecordBatch, name: str, rows: Numbers | list[int] | slice, codes: Codes | list[int]
) -> pa.RecordBatch:
    """A batch in which some rows have other labels in one column."""
    indices = filled(emitted[name], -1).copy()
    indices[rows] = codes
    labels = pa.DictionaryArray.from_arrays(indices, emitted[name].dictionary, mask=indices < 0)
    return emitted.set_column(emitted.schema.get_field_index(name), name, labels)
