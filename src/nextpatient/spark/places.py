"""A row's *place* is its values of `order_by`. No two rows of a key may share one."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nextpatient.engine.arrays import filled
from nextpatient.engine.keys import grown
from nextpatient.engine.rows import Slots
from nextpatient.errors import InputError

Mask = np.typing.NDArray[np.bool_]


def absent(places: pa.RecordBatch) -> Mask:
    """Which rows have no place, because a part of it is null or NaN."""
    parts = [filled(pc.is_null(column, nan_is_null=True), True) for column in places.columns]
    mask: Mask = np.logical_or.reduce(parts)
    return mask


def repeated(places: pa.RecordBatch) -> Mask:
    """Which rows have the place of the row before."""
    mask = np.arange(len(places)) > 0
    for column in places.columns if len(places) > 1 else ():
        mask[1:] &= filled(pc.equal(column[1:], column[:-1]), False)
    return mask


def describe(places: pa.RecordBatch, row: int) -> str:
    """A row's place. Its key is left out, since that may name a patient and Spark logs errors."""
    return " and ".join(f"{name} is {places[name][row]}" for name in places.schema.names)


class OrderCheck:
    """Refuses sorted batches in which Spark was free to choose the order of a key's rows."""

    def __init__(self) -> None:
        self._last: list[pa.RecordBatch] = []
        self._rank = 0  # How many different places there have been.
        self._ranks = np.zeros(1, np.int64)  # By slot: the latest rank that ended a batch.

    def add(self, places: pa.RecordBatch, slots: Slots) -> None:
        """Check the next batch."""
        if not len(places):
            return
        for row in np.flatnonzero(absent(places))[:1]:
            raise InputError(
                f"a row whose {describe(places, row)} has no place in the order: "
                "fill the columns of order_by, or filter such rows out"
            )
        if slots.max() >= len(self._ranks):
            self._ranks = grown(self._ranks, int(slots.max()) + 1)
        again = repeated(pa.concat_batches([*self._last, places]))[len(self._last) :]
        ranks = self._rank + np.cumsum(~again)
        if again.any():
            pairs = (ranks - self._rank) << 32 | slots
            order = np.argsort(pairs, kind="stable")
            tied = self._ranks[slots] == ranks
            tied[order[1:]] |= pairs[order[1:]] == pairs[order[:-1]]
            for row in np.flatnonzero(tied)[:1]:
                raise InputError(
                    f"a stream has two rows whose {describe(places, row)}, so their order is "
                    "unknown: add a column to order_by that tells them apart, or drop duplicates"
                )
        self._last, self._rank = [places[-1:]], int(ranks[-1])
        self._ranks[slots[ranks == self._rank]] = self._rank
