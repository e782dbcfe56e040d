"""One stream's results as they now stand, each with the forecast from those before it.

The audit trail says what was emitted at the time, which a correction or a change of settings may
since have overtaken. So a history is learned again from a snapshot, as a correction is.
"""

import threading
from collections.abc import Callable, Iterable
from itertools import chain, pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nextpatient.engine.keys import hashes_of
from nextpatient.engine.rows import Integers, Slots
from nextpatient.engine.streams import Streams
from nextpatient.ledger import flow
from nextpatient.ledger.entries import by_place, rows_in, standing_at
from nextpatient.model.types import Records
from nextpatient.store import cells, reading, snapshots
from nextpatient.store.database import Database
from nextpatient.store.ledger import CHAIN, StoredLedger, read_entries
from nextpatient.store.settings import last_edition, of_the_model, read_settings

FORECAST = tuple(
    prefix + name
    for prefix in ("", "calibrated_")
    for name in ("lower", "upper", "p_exceed", "p_below")
)

_OF_RESULT = ("number", "place", "id", "patient", "time", "value", "unit")
_OF_ROW = (*_OF_RESULT, "replaced_by", "result", "alarm", "drift")
_MOST_BYTES, _LEAST_BYTES = 2**28, 2**20  # For all that are kept, and the least that one counts as.
_MOST_CHUNKS = 32

# A correction can move a result out of a stream, or into it.
_REVISED = f"""{reading.REVISED} AND number <= ?1
AND ?2 IN (name, (SELECT name FROM results AS later WHERE later.number = results.until))"""


class History(NamedTuple):
    """What a stream has had since some row of the ledger."""

    start: int
    """The number of that row, which is 0 if this is all that the ledger has of the stream."""
    rows: pa.Table
    """Its rows of the audit trail, with what was emitted at the time."""
    results: pa.Table
    """The results that stand and are ranked. Their `n` counts them as an alarm's `n` does."""

    def place_of(self, n: float) -> int:
        """The place of a result. One before the history has 0, and one after it the last place."""
        at = count_up_to(self.results["n"], n)
        return int(self.results["place"][at - 1].as_py()) if at else 0

    def reaches(self, n: int) -> bool:
        """Whether it goes back to a result."""
        return len(self.results) > 0 and self.results["n"][0].as_py() <= n


class _Learned(NamedTuple):
    """A history and the stream at its end, which later rows can carry on from."""

    history: History
    streams: Streams
    slot: Slots
    earlier: int
    """How many results came before the history. Without the monitor, that is not known."""
    edition: int
    numbers: tuple[int, int]
    """The last row of the ledger when it was first learned, and when it was last added to."""

    def size(self) -> int:
        state = self.streams.size_of(self.slot).sum()
        return int(self.history.rows.nbytes + self.history.results.nbytes + state)


class Histories:
    """Reads histories and keeps the latest, so that the next read learns only what is new."""

    def __init__(self) -> None:
        self._kept: dict[bytes, _Learned] = {}
        self._sizes: dict[bytes, int] = {}
        self._lock = threading.Lock()

    def read(
        self, database: Database, name: bytes, enough: Callable[[History], bool] | None = None
    ) -> History:
        """Within a read: a history that goes back far `enough`, or else the whole of it."""
        starts, back = [0, *snapshots.numbers(database, name)], 1
        with self._lock:
            self._sizes.pop(name, None)
            kept = self._kept.pop(name, None)
            learned = (
                _carried_on(database, name, kept) if kept and _holds(database, name, kept) else None
            )
            while not learned or (
                learned.history.start and not (enough and enough(learned.history))
            ):
                start, back = starts[-min(back, len(starts))] if enough else 0, 2 * back
                if not learned or start < learned.history.start:
                    learned = _carried_on(database, name, _from_snapshot(database, name, start))
            while self._kept and sum(self._sizes.values()) > _MOST_BYTES:
                del self._sizes[oldest := next(iter(self._kept))], self._kept[oldest]
            self._kept[name], self._sizes[name] = learned, max(learned.size(), _LEAST_BYTES)
        # Another reader may have seen a later commit than this one does.
        (start, rows, results), last = learned.history, database.last_number()
        rows = rows.slice(0, count_up_to(rows["number"], last))
        return History(start, rows, results.slice(0, count_up_to(results["place"], last)))


def count_up_to(ascending: pa.ChunkedArray, limit: Any) -> Any:
    """How many of some numbers are at most a limit, or each of several."""
    return np.searchsorted(ascending.to_numpy(), limit, "right")


def _holds(database: Database, name: bytes, kept: _Learned) -> bool:
    """Whether the settings, and the results that a history has, are as they were."""
    first, last = kept.numbers
    revised = database.one(_REVISED, last, name)
    return (
        not revised and first <= database.last_number() and kept.edition == last_edition(database)
    )


def _from_snapshot(database: Database, name: bytes, start: int) -> _Learned:
    """A history with no rows yet, from the snapshot with a number or with 0 from the beginning."""
    streams = Streams(of_the_model(read_settings(database)))
    if (state := snapshots.before(database, name, start + 1)[1]) is not None:
        streams.restore(state)
    slot = flow.only(streams.open_one(name) if name else 0)
    empty = History(start, *_added(database, streams, slot, [], start, 0))
    numbers = database.last_number(), start
    return _Learned(
        empty, streams, slot, int(streams.ranked(slot)[0]), last_edition(database), numbers
    )


def _carried_on(database: Database, name: bytes, learned: _Learned) -> _Learned:
    """A history with the rows that have come since."""
    (start, *tables), streams, slot, earlier, _, (first, last) = learned
    (head,) = database.one("SELECT head FROM streams WHERE name = ?", name) or (0,)
    if head > last:
        chunks = database.chunks(StoredLedger.chunk_rows, CHAIN, head, last, -1)
        added = _added(database, streams, slot, chunks, last, earlier + len(tables[1]))
        tables = [pa.concat_tables(pair) for pair in zip(tables, added, strict=True)]
        tables = [t.combine_chunks() if t[0].num_chunks > _MOST_CHUNKS else t for t in tables]
    numbers = first, max(last, database.last_number())
    return learned._replace(history=History(start, *tables), numbers=numbers)


def _added(
    database: Database,
    streams: Streams,
    slot: Slots,
    chunks: Iterable[list[Any]],
    after: int,
    earlier: int,
) -> tuple[pa.Table, pa.Table]:
    """Learn the rows `after` a number, given newest first, and number on from `earlier`."""
    entries, batches = list[Records](), list[pa.RecordBatch]()
    for chunk in chain(chunks, [[]]):
        found = database.checked("results", chunk[::-1])
        entries.insert(0, read_entries(database, found, streams))
        batches.insert(0, reading.described(database, found).select(_OF_ROW))
    rows = pa.Table.from_batches(batches)
    standing = by_place(standing_at(np.concatenate(entries), database.last_number()))
    standing = standing[standing["place"] > after]

    emitted = _emitted(streams, slot, standing)
    ranked = np.flatnonzero(pc.is_in(emitted["status"][1:], reading.RANKED))
    own = rows.take(count_up_to(rows["number"], standing["number"][ranked]) - 1)
    columns = {"n": earlier + 1 + np.arange(len(ranked))} | {name: own[name] for name in _OF_RESULT}
    columns["patient"] = _patients(database, own, standing["patient"][ranked])
    columns |= {name: emitted[name].take(ranked + 1) for name in ("status", "result", "censoring")}
    for column in FORECAST:
        unset = pa.nulls(len(ranked), pa.float64())
        columns[column] = emitted[column].take(ranked) if column in emitted.column_names else unset
    return rows, pa.table(columns)


def _patients(database: Database, rows: pa.Table, hashes: Integers) -> pa.ChunkedArray:
    """The patients of some rows. A release or a correction may leave that to an earlier version."""
    ids = rows["id"].filter(pc.and_(pc.is_null(rows["patient"]), pa.array(hashes != 0)))
    query = "SELECT patient FROM results WHERE id IS NOT NULL AND version AND id IN"
    named = pa.array([name for (name,) in database.among(query, ids.to_pylist())], pa.string())
    return pc.coalesce(rows["patient"], named.take(pc.index_in(hashes, pa.array(hashes_of(named)))))


def _emitted(streams: Streams, slot: Slots, entries: Records) -> pa.Table:
    """The forecast as it stands, and then what each of some entries emits."""
    # These are the columns that the store logs, so a service has compiled them already.
    columns = tuple(name for name in cells.AUDITED if name in streams.settings.available)
    batches = [streams.forecasts(slot, columns)]
    for first, stop in pairwise([0, *flow.actions_in(entries), len(entries)]):
        if len(batches) > 1:
            flow.ACTIONS[int(entries["stage"][first])](streams, slot)
        batches.append(streams.advance(rows_in(entries[first:stop]), columns))
    return pa.Table.from_batches(batches)
