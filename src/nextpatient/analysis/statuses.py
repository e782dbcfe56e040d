"""Rows counted by key and status, and when so many are lost that a forecast is in doubt."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from nextpatient.engine.keys import grown
from nextpatient.engine.rows import Slots
from nextpatient.engine.streams import Streams
from nextpatient.model.types import Codes, Integers
from nextpatient.settings import STATUSES
from nextpatient.updater.values import remarks_in

REFUSED = ("invalid", "wrong_unit", "conflict")
REVISED = ("corrected", "withdrawn")
TAKEN = ("used", "censored")


def refusals_in(status: Codes, values: pa.Array) -> Codes:
    """Each row's status if it was refused, and otherwise -1. Whatever counts refusals asks here.

    A remark is `invalid` but not refused: it says that it is no number, and was read rightly.
    """
    was_refused = np.isin(status, [*map(STATUSES.index, REFUSED)])
    if was_refused.any():
        was_refused &= ~remarks_in(values)
    return np.where(was_refused, status, np.int8(-1))


class StatusCounts:
    """How many rows of each stream had each status. Slot 0 has the rows without a key."""

    def __init__(self, streams: Streams) -> None:
        self._streams = streams
        self._records = np.zeros(1, [("rows", np.int64, len(STATUSES))])

    def add(self, status: Codes, slots: Slots) -> None:
        """Count some rows. The slots are empty if there are no keys."""
        places = status + slots.astype(np.intp) * len(STATUSES) if len(slots) else status
        np.add.at(self.by_slot.reshape(-1), places, 1)

    @property
    def by_slot(self) -> Integers:
        """A row for each slot, and a column for each of `STATUSES`."""
        if (count := self._streams.count) > len(self._records):
            self._records = grown(self._records, count)
        return self._records["rows"][:count]

    @property
    def totals(self) -> dict[str, int]:
        """All rows by status."""
        return by_status(self.by_slot.sum(axis=0))

    def of(self, slot: int) -> dict[str, int]:
        """One stream's rows by status."""
        return by_status(self.by_slot[slot])

    def having(self, statuses: Iterable[str]) -> Integers:
        """For each slot, how many rows had one of these statuses."""
        rows: Integers = self.by_slot[:, [*map(STATUSES.index, statuses)]].sum(axis=1)
        return rows

    @property
    def incomplete(self) -> Any:
        """For each slot, whether `too_many` of its rows were refused."""
        return too_many(self.having(REFUSED), self.by_slot.sum(axis=1))


def by_status(counts: Iterable[Any]) -> dict[str, int]:
    """Counts in the order of `STATUSES` under their names, without those of 0."""
    return {name: int(count) for name, count in zip(STATUSES, counts, strict=True) if count}


def refused(statuses: Mapping[str, int]) -> int:
    """How many rows had a value that could not be used."""
    return sum(statuses.get(name, 0) for name in REFUSED)


def too_many(lost: Any, rows: Any) -> Any:
    """Over a tenth, and at least 5, so that one stray row of a short stream is not enough."""
    return (10 * lost > rows) & (lost >= 5)
