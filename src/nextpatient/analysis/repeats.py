"""Notices results that were exported more than once.

Rounded results often equal the one before by chance, but then they equal the one before that about
as often. Only copies favour the nearest.
"""

import numpy as np

from nextpatient.analysis.unused import EXAMPLES_EACH, Describe
from nextpatient.engine.rows import Rows
from nextpatient.model.types import Integers

_LEAST_SHARE, _FEWEST = 0.2, 8


class Repeats:
    """Counts the results that equal an earlier one of their stream in value, time and patient.

    Examples
    --------
    >>> repeats, values = Repeats(), np.arange(20.0).repeat(2)
    >>> repeats.add(Rows(values, slots=np.zeros(40, np.uint32)), 1, "row {}".format)
    >>> repeats.found(), repeats.examples
    ({0: (20, 40)}, ['row 1', 'row 3', 'row 5'])
    """

    def __init__(self) -> None:
        self._counts = np.zeros(
            (3, 0), np.int64
        )  # Results, and those equal to the one 1 or 2 back.
        self.examples: list[str] = []

    def add(self, rows: Rows, streams: int, describe: Describe) -> None:
        """Count a batch of the results of so many streams."""
        order = np.argsort(rows.slots.astype(np.min_scalar_type(streams)), kind="stable")
        slots, columns = rows.slots[order], (rows.values, rows.times, rows.patients)
        others = [column[order] for column in columns if len(column) == len(order)]
        equal = [
            back + np.flatnonzero(np.all([c[back:] == c[:-back] for c in (slots, *others)], axis=0))
            for back in (1, 2)
        ]
        counts = np.array(
            [np.bincount(each, minlength=streams) for each in (slots, *map(slots.take, equal))]
        )
        self._counts = np.pad(self._counts, ((0, 0), (0, streams - self._counts.shape[1]))) + counts
        if not self.examples and (found := _with_copies(counts)):
            chosen = np.isin(slots[equal[0]], [*found]) | (0 in found)
            self.examples = [
                *map(describe, np.sort(order[equal[0]][chosen])[:EXAMPLES_EACH].tolist())
            ]

    def found(self) -> dict[int, tuple[int, int]]:
        """By slot, the repeats and the results of each stream that has copies.

        Many short streams may show them only together, and are then all under slot 0.
        """
        return _with_copies(self._counts)


def _with_copies(counts: Integers) -> dict[int, tuple[int, int]]:
    for results, nearest, next_nearest in (counts, counts.sum(axis=1, keepdims=True)):
        least = np.maximum(_LEAST_SHARE * results, _FEWEST + 4 * np.sqrt(next_nearest))
        if slots := np.flatnonzero(nearest - next_nearest >= least).tolist():
            return {slot: (int(nearest[slot]), int(results[slot])) for slot in slots}
    return {}
