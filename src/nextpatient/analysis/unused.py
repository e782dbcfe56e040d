"""The rows that were not learned from, and where the first of them are."""

import re
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from nextpatient.analysis.statuses import REVISED, TAKEN, StatusCounts
from nextpatient.engine.arrays import filled
from nextpatient.engine.rows import CENSORED, IMPLAUSIBLE, Slots
from nextpatient.engine.streams import Streams
from nextpatient.model.plausibility import ENOUGH
from nextpatient.model.types import Codes
from nextpatient.settings import STATUSES

Describe = Callable[[int], str]
"""Gives the place and value of one row of a batch."""

SET_ASIDE = "set aside later"
"""The reason for a row that was `used` when it came, until later results showed it to be wild."""
UNUSED = tuple(status for status in STATUSES if status not in (*TAKEN, *REVISED))
EXAMPLES_EACH = 3

_IS_UNUSED = np.isin(STATUSES, UNUSED)
_ALL = -1  # In place of a slot.
_MOST_EXAMPLES = 10_000
_MOST_WAITING = 3_000


class UnusedRows:
    """Follows the rows that an updater emits, which must have `columns`.

    Attributes
    ----------
    counts : StatusCounts
    """

    columns = ("status", "taken", "set_aside")

    def __init__(self, streams: Streams) -> None:
        self.counts = StatusCounts(streams)
        self._examples: dict[tuple[int, str], list[str]] = {}
        self._waiting: dict[tuple[int, int], str] = {}  # First results that are yet to be screened.

    def add(self, emitted: pa.RecordBatch, slots: Slots, describe: Describe) -> None:
        """Count some rows. The slots are empty if there are no keys."""
        status = filled(emitted["status"], 0)
        self.counts.add(status, slots)
        slots = slots if len(slots) else np.zeros(len(status), np.uint32)
        if len(self._examples) < _MOST_EXAMPLES and status.max(initial=0) > CENSORED:
            rows = unused_among(status)
            groups = slots[rows].astype(np.int64) * len(STATUSES) + status[rows]
            order = np.argsort(groups, kind="stable")
            rank = np.arange(len(order)) - np.searchsorted(groups[order], groups[order])
            for row in np.sort(rows[order[rank < EXAMPLES_EACH]])[:_MOST_EXAMPLES].tolist():
                self._name(int(slots[row]), STATUSES[status[row]], partial(describe, row))
        self._name_set_aside(emitted, slots, describe)

    def of(self, slot: int) -> dict[str, list[str]]:
        """The places and values of a stream's first unused rows, by status or as `SET_ASIDE`."""
        reasons = (reason for reason in (*UNUSED, SET_ASIDE) if (slot, reason) in self._examples)
        return {reason: self._examples[slot, reason] for reason in reasons}

    def of_all(self) -> dict[str, list[str]]:
        """Likewise for all streams together."""
        return self.of(_ALL)

    def _name(self, slot: int, reason: str, place: Callable[[], str]) -> None:
        for owner in (slot, _ALL):
            if len(examples := self._examples.setdefault((owner, reason), [])) < EXAMPLES_EACH:
                examples.append(place())

    def _name_set_aside(self, emitted: pa.RecordBatch, slots: Slots, describe: Describe) -> None:
        """A result goes by its number where its row is not known, or revisions have moved it."""
        numbers = filled(emitted["taken"], ENOUGH)
        young = np.flatnonzero(numbers < ENOUGH)
        young = young[filled(emitted["status"], 0)[young] <= CENSORED]
        for slot, wild in set_aside_in(emitted, slots).items():
            rows = {int(numbers[row]): row for row in young[slots[young] == slot].tolist()}
            moved = self.counts.of(slot).keys() & REVISED
            for number in wild:
                row = (
                    describe(rows[number]) if number in rows else self._waiting.get((slot, number))
                )
                place = row if row and not moved else f"result {number}"
                self._name(slot, SET_ASIDE, partial(str, place))
        if len(young) and (room := _MOST_WAITING - len(self._waiting)):
            for row in young[self.counts.having(TAKEN)[slots[young]] < ENOUGH][:room].tolist():
                self._waiting[int(slots[row]), int(numbers[row])] = describe(row)


def unused_among(status: Codes) -> NDArray[np.intp]:
    """Which of some rows were not learned from."""
    return np.flatnonzero(_IS_UNUSED[status])


def set_aside_in(emitted: pa.RecordBatch, slots: Slots) -> dict[int, list[int]]:
    """By slot, the numbers of the earlier results that some emitted rows have shown to be wild."""
    bits, status = filled(emitted["set_aside"], 0), filled(emitted["status"], 0)
    return {
        int(slots[row]) if len(slots) else 0: [
            number for number in range(1, ENOUGH) if int(bits[row]) >> number - 1 & 1
        ]
        for row in np.flatnonzero(bits > 0).tolist()
        if status[row] <= CENSORED or status[row] == IMPLAUSIBLE
    }


def unnamed(text: str, inputs: Sequence[str]) -> str:
    """Text whose places give each file's number for its name, or nothing if there is one file.

    Examples
    --------
    >>> unnamed("b.csv line 4", ["a.csv", "b.csv"]), unnamed("b.csv line 4", ["b.csv"])
    ('file 2, line 4', 'line 4')
    """
    for number, name in sorted(enumerate(inputs, 1), key=lambda each: -len(each[1])):
        alias = f"file {number}, " if len(inputs) > 1 else ""
        text = re.sub(rf"{re.escape(name)} (?=\w+ \d)", alias, text)
    return text
