"""A second copy of the results that stand, packed by stream and in the order of their places.

A correction makes its stream learn again from all the later results. Their rows in `results` would
take a hundred times as long to read and check as to learn from. The blocks hold nothing that those
rows do not, so `rebuild` makes them afresh.
"""

import bisect
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from nextpatient.engine.records import layout_of, with_fields_of
from nextpatient.engine.rows import ROW_FIELDS
from nextpatient.engine.units import Units
from nextpatient.ledger.entries import ENTRY, blank_entries, by_place
from nextpatient.model.types import Records
from nextpatient.store import cells
from nextpatient.store.database import Columns, Database
from nextpatient.store.indexes import look_up
from nextpatient.store.schema import BLOCKS

BLOCK_RESULTS = 2048
"""The most results that a block starts with. A correction writes its whole block again."""

_SLICE_RESULTS = 16_384
_FIELDS = ("place", "stage", *(name for name, _ in ROW_FIELDS.values()))
_BLANK = with_fields_of(np.dtype([(name, ENTRY[name]) for name in _FIELDS]), blank_entries(1))
_LAST, _SIZE = 1, 2  # Where those columns are in a row.
_FROM = "name = ? AND last >= ? ORDER BY last"


class Blocks:
    """The blocks of a ledger, given the codes of its units and the name of each of its slots."""

    def __init__(self, database: Database, units: Units, names: Sequence[bytes]) -> None:
        self._database, self._units, self._names = database, units, names

    def add(self, entries: Records) -> None:
        """Pack entries that stand, and whose places come after all that their streams have here."""
        packed = with_fields_of(_BLANK.dtype, entries)
        packed = packed.take(np.lexsort((packed["place"], packed["slot"])))
        slots = packed["slot"].copy()
        rank_in_stream = np.arange(len(slots)) - np.searchsorted(slots, slots)
        starts = np.flatnonzero(rank_in_stream % BLOCK_RESULTS == 0)
        stops = np.append(starts, len(slots))[1:]
        self._write(packed, slots[starts].tolist(), packed["place"][stops - 1].tolist(), stops)

    def replace(self, slot: int, place: int, entries: Records) -> None:
        """Put one entry, or none, in place of whatever a stream has at a place."""
        found = look_up(self._database, BLOCKS, f"{_FROM} LIMIT 1", self._names[slot], place)
        old = self._unpacked(found, slot)
        kept = old.compress(old["place"] != place)
        packed = by_place(np.concatenate([kept, with_fields_of(_BLANK.dtype, entries)]))
        self._write(packed, [slot], [found[0][_LAST] if found else place], [len(packed)])

    def after(self, slot: int, place: int) -> tuple[int, Iterator[Records]]:
        """How many results a stream has after a place, and those results in slices."""
        database, wanted = self._database, (self._names[slot], place + 1)
        found = sorted(look_up(database, BLOCKS, _FROM, *wanted, columns="last, size, rowid"))
        query = "SELECT * FROM blocks WHERE rowid = ?"
        slices = self._slices((database.one(query, rowid) for _, _, rowid in found), slot)
        first = next(slices)
        skipped = bisect.bisect_right(first["place"], place)
        return sum(size for _, size, _ in found) - skipped, chain([first[skipped:]], slices)

    def _slices(self, blocks: Iterable[Any], slot: int) -> Iterator[Records]:
        """Blocks may be small, and each call of the model takes as long as thousands of results."""
        found, size = [], 0
        for row in blocks:
            found.append(row)
            if (size := size + row[_SIZE]) >= _SLICE_RESULTS:
                yield self._unpacked(found, slot)
                found, size = [], 0
        yield self._unpacked(found, slot)

    def _write(
        self, packed: Records, slots: list[int], lasts: Sequence[int], stops: Iterable[int]
    ) -> None:
        """Write a block for each slot, which ends at one of `stops` and covers up to a place."""
        database, spelling = self._database, self._units.spelling
        packed["slot"] = 0  # Slots and the codes of units mean nothing to another process.
        _recode(packed, lambda code: cells.number_of(database, spelling(code).encode()))
        used = [n for n in _FIELDS if n == "place" or (packed[n] != _BLANK[n]).any()]
        packed = with_fields_of(np.dtype([(name, ENTRY[name]) for name in used]), packed)
        blocks = [packed[start:stop] for start, stop in pairwise([0, *stops])]
        layout = cells.number_of(database, layout_of(packed.dtype).encode())
        columns: Columns = {
            "name": [self._names[slot] for slot in slots],
            "last": lasts,
            "size": [*map(len, blocks)],
            "record": [block.tobytes() for block in blocks],
            "layout": [layout] * len(blocks),
        }
        database.insert("blocks", columns, replacing="name, last")

    def _unpacked(self, found: list[Any], slot: int) -> Records:
        database, code = self._database, self._units.code
        packed = cells.records_in(database, database.checked("blocks", found), _BLANK)
        packed["slot"] = slot
        _recode(packed, lambda number: code(cells.layout_numbered(database, number).decode()))
        return packed


def _recode(packed: Records, recoded: Callable[[int], int]) -> None:
    """Give the units other codes. Code 0 is no unit, and stays."""
    if packed["unit"].any():
        coded = pa.array(packed["unit"].copy()).dictionary_encode()
        codes = [code and recoded(code) for code in coded.dictionary.to_pylist()]
        packed["unit"] = np.take(codes, coded.indices.to_numpy())
