"""Input columns as the numbers that the step takes."""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pyarrow as pa

from nextpatient.engine.arrays import entries_of
from nextpatient.engine.keys import texts_of
from nextpatient.engine.layout import Slots
from nextpatient.engine.monitors import patients_of
from nextpatient.errors import InputError
from nextpatient.model.patients import Patients
from nextpatient.model.types import EXACT, UNREADABLE, Codes, Floats
from nextpatient.updater.tables import value_column
from nextpatient.updater.values import NO_KINDS, parse_values

if TYPE_CHECKING:
    from nextpatient.engine.streams import Streams

_ZEROS: Slots = np.zeros(0, np.uint32)
_NO_PATIENTS: Patients = np.zeros(0, np.int64)


class Rows(NamedTuple):
    """Results, ready for the step. Any array but `values` is empty if it would be all zeros."""

    values: Floats
    """In reported units, after any factor. A NaN leaves its stream as it is."""
    kinds: Codes = NO_KINDS
    slots: Slots = _ZEROS
    units: Slots = _ZEROS
    patients: Patients = _NO_PATIENTS

    def take(self, chosen: slice | np.typing.NDArray[np.integer]) -> "Rows":
        """Some of the rows."""
        return Rows._make(array[chosen] if len(array) else array for array in self)


def rows_of(table: pa.Table | pa.RecordBatch, streams: "Streams") -> Rows:
    """Read the columns of a table from `as_table`, and open a stream for each new key."""
    if isinstance(table, pa.RecordBatch):
        return _rows_of_batch(table, streams)
    parts = [_rows_of_batch(batch, streams) for batch in table.to_batches()]
    if len(parts) <= 1:
        return parts[0] if parts else Rows(np.zeros(0))
    joined = []
    for arrays in zip(*parts, strict=True):
        whole = np.zeros(len(table) if any(map(len, arrays)) else 0, arrays[0].dtype)
        start = 0
        for array, part in zip(arrays, parts, strict=True):
            whole[start : start + len(array)] = array
            start += len(part.values)
        joined.append(whole)
    return Rows._make(joined)


def values_of(column: pa.Array, name: str) -> tuple[Floats, Codes]:
    """`parse_values`, with the column's name in any refusal."""
    try:
        return parse_values(column)
    except InputError as error:
        raise InputError(f"column {name!r}: {error}") from None


def codes_of(column: pa.Array, code: Callable[[str | None], int]) -> Slots:
    """The code of each row's text, worked out once for each distinct text."""
    if len(column) == 1 and column.type == pa.string():
        return np.array([code(column[0].as_py())], np.uint32)
    if not pa.types.is_dictionary(column.type):
        column = texts_of(column).dictionary_encode()
    texts = texts_of(column.dictionary).cast(pa.large_string()).to_pylist()
    return np.array([*map(code, [*texts, None])], np.uint32).take(entries_of(column))


def for_the_step(rows: Rows, streams: "Streams") -> Rows:
    """Rows as reported, with each stream's factors applied and those with no key made invalid."""
    values, kinds, slots, units, patients = rows
    if not streams.settings.key:
        slots = slots[:0]
    elif not slots.all():
        kinds = np.where(slots == 0, np.int8(UNREADABLE), kinds if len(kinds) else np.int8(EXACT))
    if streams.units.conversions and len(units):
        values, units = values.copy(), units.copy()
        models = streams.records["model"][slots] if len(slots) else 0
        for (model, unit), (factor, expected) in streams.units.conversions.items():
            converted = (rows.units == unit) & (models == model)
            with np.errstate(over="ignore"):
                values[converted] *= factor
            units[converted] = expected
    return Rows(values, kinds, slots, units, patients)


def _rows_of_batch(batch: pa.RecordBatch, streams: "Streams") -> Rows:
    settings, slots, units, patients = streams.settings, _ZEROS, _ZEROS, _NO_PATIENTS
    name = value_column(settings, batch.schema.names)
    values, kinds = values_of(batch.column(name), name)
    if settings.key and len(batch):
        slots = streams.open([batch.column(name) for name in settings.key])
    if settings.unit and len(batch):
        units = codes_of(batch.column(settings.unit), streams.units.code)
    if settings.patient and streams.monitors:
        patients = patients_of(batch.column(settings.patient))
    return for_the_step(Rows(values, kinds, slots, units, patients), streams)
