"""Input columns as the numbers that the stages take."""

import numpy as np
import pyarrow as pa

from nextpatient.engine.arrays import filled
from nextpatient.engine.keys import hashes_of, hashes_of_groups
from nextpatient.engine.rows import INVALID, Rows, Slots
from nextpatient.engine.streams import Streams
from nextpatient.errors import InputError, InvalidRowError
from nextpatient.ledger.stamps import read_each
from nextpatient.ledger.times import read_times
from nextpatient.settings import Settings
from nextpatient.updater.roles import value_column, with_implied_roles
from nextpatient.updater.tables import whole
from nextpatient.updater.values import read_values


def rows_of(
    table: pa.Table | pa.RecordBatch, settings: Settings, streams: Streams, *, timed: bool
) -> Rows:
    """Read the columns that the settings name, and open a stream for each new key.

    Times are read only if `timed`, since not every job has a use for them.
    """
    settings = with_implied_roles(settings, table.schema.names)
    name = value_column(settings, table.schema.names)
    units, comparators = (
        whole(table, column) if column else None for column in (settings.unit, settings.comparator)
    )
    try:
        rows = Rows(*read_values(whole(table, name), units, comparators, settings))
    except InputError as error:
        raise InputError(f"column {name!r}: {error}") from None
    if settings.key and len(table):
        rows = rows._replace(slots=streams.open([whole(table, name) for name in settings.key]))
    if units is not None and len(table):
        rows = rows._replace(units=read_each(units, streams.units.code, np.uint32))
    if timed and settings.time and len(table):
        rows = rows._replace(times=read_times(whole(table, settings.time), settings))
    if settings.patient:
        rows = rows._replace(patients=hashes_of(whole(table, settings.patient)))
    if settings.adjust_for and (settings.id or streams.has_groups):
        columns = [whole(table, name) for name in settings.adjust_for]
        rows = rows._replace(groups=hashes_of_groups(columns))
    return rows


def emit(
    streams: Streams, table: pa.Table | pa.RecordBatch, columns: tuple[str, ...]
) -> tuple[pa.RecordBatch, Slots]:
    """Give a table that has no ids to some streams. Returns these columns, and the rows' slots."""
    settings = streams.settings
    rows = rows_of(
        table, settings, streams, timed=bool(settings.patient) or "alarm" in settings.available
    )
    if not settings.strict:
        return streams.advance(rows, columns), rows.slots
    emitted = streams.advance(rows, tuple(dict.fromkeys((*columns, "status"))))
    for row in np.flatnonzero(filled(emitted["status"], 0) == INVALID)[:1]:
        value = table[value_column(settings, table.schema.names)][row].as_py()
        keyless = len(rows.slots) and rows.slots[row] == 0
        raise InvalidRowError(int(row), value, keyless=bool(keyless))
    return emitted.select(columns), rows.slots
