"""The entries that new rows are held against: all of them, or in a store those of a batch's ids."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from nextpatient.engine.keys import KeyIndex, grown
from nextpatient.engine.layout import Slots
from nextpatient.engine.rows import Rows
from nextpatient.ledger.panels import Panels
from nextpatient.ledger.results import Results
from nextpatient.ledger.rules import ENTRY, WITHDRAWAL, Numbers, judge
from nextpatient.model.types import EXACT, Codes, Records

_MOST_IDS = 2**30


class Entered(NamedTuple):
    """A batch that has been judged. It has an entry more for each withdrawal that a row implied."""

    entries: Records
    rows: Rows
    """What the step is to take: NaN for a row that is not simply the next result."""
    verdicts: Codes
    given: NDArray[np.intp] | None
    """Which entries are the batch's own rows, if not all are."""


class Versions:
    """Entries in order, from position 1, and the latest version of each id."""

    def __init__(self, keyed: bool) -> None:
        self.entries: Records = np.zeros(16, ENTRY)
        self.count = 1
        self.ids = KeyIndex(_MOST_IDS)
        self._keyed = keyed
        self._latest: Slots = np.zeros(16, np.uint32)
        self._panels = Panels()

    def load(self, ids: pa.Array, entries: Records) -> None:
        """Start from entries that were judged before, in order."""
        numbers = self.ids.add(ids, mostly_new=True)
        self._make_room(len(entries))
        self.count += len(entries)
        own = self.entries[1 : self.count]
        own[:] = entries
        own["id"] = numbers
        versions = np.flatnonzero(own["version"])
        versions = versions[np.argsort(numbers[versions], kind="stable")]
        follows = numbers[versions[1:]] == numbers[versions[:-1]]
        own["earlier"][versions[1:][follows]] = versions[:-1][follows] + 1
        np.maximum.at(self._latest, numbers[versions], versions.astype(np.uint32) + 1)
        self._panels.implied(ids, own["stage"])

    def ids_of(self, entries: Records) -> pa.Array:
        """The id of each of some entries, which is empty if it has none."""
        return self.ids.names().take(np.ascontiguousarray(entries["id"]))

    @contextmanager
    def entering(self, results: Results, first_number: int, heads: Numbers) -> Iterator[Entered]:
        """Judge a batch, and undo that if the block raises."""
        start, known, changes = self.count, self.ids.count, self._panels.changes
        try:
            (rows, stages, ids), given = self._with_implied(results)
            numbers, verdicts = self.ids.add(ids, mostly_new=True), np.empty(len(ids), np.int8)
            self._make_room(len(ids))
            self.count += len(ids)
            run: Callable[..., None] = judge.sized(len(ids))
            run(
                *(self.entries, start, first_number, self._keyed, self._latest, heads),
                *(numbers, stages, *rows, verdicts),
            )
            yield Entered(self.entries[start : self.count], rows, verdicts, given)
        except BaseException:
            self._retract(start, first_number, heads)
            self.ids.truncate(known)
            if self._panels.changes > changes:
                self._panels, kept = Panels(), self.entries[1:start]
                self._panels.implied(self.ids_of(kept), kept["stage"])
            raise

    def _retract(self, start: int, first_number: int, heads: Numbers) -> None:
        """The first entry of each id and of each stream tells what came before the batch."""
        entries = self.entries[start : self.count]
        entries = entries[entries["number"] > 0]  # An interrupt may have left the rest empty.
        first = entries[entries["earlier"] < start]
        self._latest[first["id"]] = first["earlier"]
        first = entries[entries["previous"] < first_number]
        heads[first["slot"]] = first["previous"]
        self.entries["until"][entries["replaces"]] = 0
        self.entries[start : self.count] = 0
        self.count = start

    def _with_implied(self, results: Results) -> tuple[Results, NDArray[np.intp] | None]:
        if not (implied := self._panels.implied(results.ids, results.stages)):
            return results, None
        before, parts = map(list, zip(*implied, strict=True))
        count = len(results.stages)
        blank = (math.nan, EXACT, 0, 0, 0)
        fields: Iterator[tuple[Any, float]] = zip(results.rows, blank, strict=True)
        rows = Rows._make(np.insert(array, before, filler) for array, filler in fields)
        order = np.insert(np.arange(count), before, count + np.arange(len(parts)))
        ids = pa.concat_arrays([results.ids, pa.array(parts, pa.large_binary())]).take(order)
        stages = np.insert(results.stages, before, WITHDRAWAL)
        return Results(rows, stages, ids), np.flatnonzero(order < count)

    def _make_room(self, more: int) -> None:
        if self.count + more > len(self.entries):
            larger = np.zeros(max(self.count + more, 2 * self.count), ENTRY)
            larger.view(np.uint8)[: self.entries.nbytes] = self.entries.view(np.uint8)
            self.entries = larger
        if self.ids.count > len(self._latest):
            self._latest = grown(self._latest, self.ids.count)
