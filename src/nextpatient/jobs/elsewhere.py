"""Notices results that a file holds in some other column than the one that is read."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nextpatient.analysis.statuses import TAKEN
from nextpatient.engine.rows import INVALID, MISSING
from nextpatient.formats import Part, Source
from nextpatient.formats.texts import as_text
from nextpatient.model.types import Codes, Floats
from nextpatient.settings import STATUSES
from nextpatient.updater.roles import matches, role_columns
from nextpatient.updater.values import parse_values

_MOST_LOST, _LOST_IN_A_PART, _MOST_TAKEN = 2000, 250, 500  # The rows that are looked at.
_ONE_NUMBER = r"^\D{0,30}\d[\d.,]{0,30}(?:[eE][+-]?\d+)?\D{0,5}$"  # Other cells are slow to refuse.
_MOST_DISAGREEING = 0.05


class Elsewhere:
    """Finds the columns that hold numbers where the value is missing or invalid.

    It passes over any that disagrees with the value on the other rows, as an age or a code does.
    """

    def __init__(self, source: Source) -> None:
        settings, names = source.settings, source.schema.names
        used = {own for name in role_columns(settings) for own in matches(name, names)}
        self._value = settings.value or "value"
        self._names = [] if settings.result_origin else [n for n in names if n not in used]
        self._lost: list[pa.RecordBatch] = []
        self._places: list[str] = []  # That of each lost row.
        self._taken: list[pa.RecordBatch] = []
        self._results: list[float] = []  # That of each row that was taken.

    def add(self, part: Part, status: Codes) -> None:
        """Keep a sample of some rows, given the status of each."""
        values = part.results[self._value]
        if self._names and (room := _MOST_TAKEN - len(self._results)):
            rows = np.flatnonzero(np.isin(status, [*map(STATUSES.index, TAKEN)]))[:room]
            self._taken += [part.original.take(rows)] if len(rows) else []
            self._results += parse_values(values.take(rows))[0].tolist()
        if self._names and len(self._places) < _MOST_LOST:
            rows = np.flatnonzero((status == MISSING) | (status == INVALID))
            if len(rows := rows[:: len(rows) // _LOST_IN_A_PART + 1]):
                rows = rows[np.isnan(parse_values(values.take(rows))[0])]
                self._lost += [part.original.take(rows)] if len(rows) else []
                self._places += map(part.where, rows.tolist())

    def sentence(self) -> str | None:
        """What to tell the user, if anything."""
        if not (self._places and self._results):
            return None
        lost, taken, found = pa.concat_batches(self._lost), pa.concat_batches(self._taken), []
        for name in self._names:
            if (held := np.isfinite(_numbers(lost[name]))).any():
                others = _numbers(taken[name])
                differing = np.isfinite(others) & ~np.isclose(others, self._results, rtol=0.01)
                if differing.mean() <= _MOST_DISAGREEING:
                    found.append(f"{name!r} (as in {self._places[held.argmax()]})")
        if not found:
            return None
        return (
            f"Where {self._value!r} has no number, there are numbers in {' and '.join(found[:5])}. "
            "If those are results, they are being left out: give that column as --value, or merge "
            "them."
        )


def _numbers(cells: pa.Array) -> Floats:
    if pa.types.is_nested(cells.type) or pa.types.is_temporal(cells.type):
        return np.full(len(cells), np.nan)
    texts = as_text(cells)
    return parse_values(pc.if_else(pc.match_substring_regex(texts, _ONE_NUMBER), texts, None))[0]
