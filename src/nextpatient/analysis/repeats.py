"""Notices results that were exported more than once.

Rounded results often equal the one before by chance, but then they equal the one before that about
as often. Only copies favour the nearest.
"""

import numpy as np

from nextpatient.analysis.unused import EXAMPLES_EACH, Describe
from nextpatient.engine.rows import Rows

_LEAST_SHARE, _FEWEST = 0.2, 8


class Repeats:
    """Counts the results that equal an earlier one of their stream in value, time and patient.

    Examples
    --------
    >>> repeats, values = Repeats(), np.arange(20.0).repeat(2)
    >>> repeats.add(Rows(values, slots=np.zeros(40, np.uint32)), 1, "row {}".format)
    >>> repeats.found()
    (20, 40, ['row 1', 'row 3', 'row 5'])
    """

    def __init__(self) -> None:
        self._counts = np.zeros(
            (3, 0), np.int64
        )  # Results, and those equal to the one 1 or 2 back.
        self._examples: list[str] = []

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
        if not self._examples:
            copies = np.sort(order[equal[0]][_have_copies(counts)[slots[equal[0]]]])
            self._examples = [*map(describe, copies[:EXAMPLES_EACH].tolist())]

    def found(self) -> tuple[int, int, list[str]]:
        """Of the streams that have copies: how many, among how many results, and some places."""
        results, copies, _ = self._counts[:, _have_copies(self._counts)].sum(axis=1).tolist()
        return copies, results, self._examples


def _have_copies(counts: np.typing.NDArray[np.int64]) -> np.typing.NDArray[np.bool_]:
    """Which streams do. Many short ones may show it only together."""
    results, nearest, next_nearest = np.column_stack([counts, counts.sum(axis=1)])
    least = np.maximum(_LEAST_SHARE * results, _FEWEST + 4 * np.sqrt(next_nearest))
    shown = nearest - next_nearest >= least
    return np.asarray(shown[:-1] | (shown[-1] and not shown[:-1].any()))
