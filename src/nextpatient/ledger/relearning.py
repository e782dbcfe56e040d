"""The one way in which streams learn from a ledger: after a correction, or for a chart."""

from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise

import numpy as np
import pyarrow as pa

from nextpatient.engine.arrays import filled
from nextpatient.engine.records import with_fields_of
from nextpatient.engine.rows import Slots, only
from nextpatient.engine.streams import Streams
from nextpatient.ledger.entries import blank_entries, by_place, rows_in
from nextpatient.ledger.rules import ACCEPT, RESET
from nextpatient.model.types import Codes, Records

SNAPSHOT_EVERY = 256
"""The fewest entries of a stream between two of its snapshots."""

ACTIONS: dict[int, Callable[[Streams, Slots], object]] = {
    RESET: Streams.start_over,
    ACCEPT: Streams.accept,
}
"""What each action does. Its entry is replayed in its place whenever the stream is relearned."""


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


def with_acceptances(slices: Iterable[Records], slot: int, places: list[int]) -> Iterator[Records]:
    """Some slices, with an entry that accepts the stream after each of some places."""
    waiting = blank_entries(len(places))
    waiting["slot"], waiting["stage"], waiting["place"] = slot, ACCEPT, places
    for entries in slices:
        count = np.searchsorted(waiting["place"], entries["place"][-1], "right")
        due, waiting = with_fields_of(entries.dtype, waiting[:count]), waiting[count:]
        yield by_place(np.concatenate([entries, due])) if count else entries
    if len(waiting):
        yield waiting


def with_pauses(count: int, slices: Iterable[Records]) -> Iterator[tuple[Records, int]]:
    """So many entries in parts, each with how many follow if a snapshot is due there, or else 0.

    Snapshots thin out with age, so a later revision costs in proportion to its reach.
    """
    due = [count - SNAPSHOT_EVERY * 8**power for power in reversed(range(8))]
    done = 0
    for entries in slices:
        ends = (at - done for at in due if at >= SNAPSHOT_EVERY)
        for start, stop in pairwise([0, *(at for at in ends if 0 < at <= len(entries)), None]):
            yield entries[start:stop], count - done - stop if stop else 0
        done += len(entries)
