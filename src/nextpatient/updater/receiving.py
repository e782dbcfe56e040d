"""A table of results on its way in: to some streams or, if it has ids, to their ledger."""

from typing import Any

import numpy as np
import pyarrow as pa

from nextpatient.engine.arrays import filled
from nextpatient.engine.compiler import job_of
from nextpatient.engine.keys import hashes_of, hashes_of_groups, text_column
from nextpatient.engine.rows import INVALID, Rows, Slots
from nextpatient.engine.streams import Streams
from nextpatient.errors import InputError, InvalidRowError
from nextpatient.ledger.entries import Received, stage_of
from nextpatient.ledger.flow import BaseLedger
from nextpatient.ledger.identity import ANY_ID
from nextpatient.ledger.origins import ANALYTE, ORIGIN, Origin, as_coding, name_in, origin_in
from nextpatient.ledger.rules import CONTROL, UNKNOWN
from nextpatient.ledger.stamps import DESCRIBED, described, read_each, read_versions, text_list
from nextpatient.ledger.times import read_times
from nextpatient.model.types import Record
from nextpatient.settings import Settings
from nextpatient.updater.roles import role_columns, value_column, with_implied_roles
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


def to_streams(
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


def to_ledger(
    ledger: BaseLedger,
    table: pa.Table | pa.RecordBatch,
    settings: Settings,
    columns: tuple[str, ...],
) -> tuple[pa.RecordBatch, Slots]:
    """Give a table to a ledger, within a transaction of its streams.

    Returns these emitted columns, and the slot of each row, which is empty if there are no keys.
    """
    settings, batches, slots = with_implied_roles(settings, table.schema.names), [], []
    for start in range(0, max(len(table), 1), ledger.chunk_rows):
        chunk = table if len(table) <= ledger.chunk_rows else table.slice(start, ledger.chunk_rows)
        with job_of(len(table)):  # Corrections cut a large table into many small calls.
            emitted, entries = ledger.add(_received(chunk, settings, ledger), columns)
        if settings.strict:
            for row in np.flatnonzero(emitted["status"].indices.to_numpy() == INVALID).tolist():
                value = chunk[value_column(settings, chunk.schema.names)][row].as_py()
                raise _refusal(start + row, value, entries[row], settings)
        batches.append(emitted if emitted.num_columns == len(columns) else emitted.select(columns))
        slots.append(entries["slot"][: None if settings.key else 0])
    return batches[0] if len(batches) == 1 else pa.concat_batches(batches), np.concatenate(slots)


def _received(table: pa.Table | pa.RecordBatch, settings: Settings, ledger: BaseLedger) -> Received:
    """Read the columns that `settings` name, and open a stream for each new key."""
    count, origin, version = len(table), settings.result_origin, settings.version
    # The rows of HL7 and FHIR are understood in full by whoever names only their id.
    if not origin and {ORIGIN, "version"} <= {*table.schema.names}:
        origin, version = ORIGIN, version or "version"
    origins = [*map(origin_in, text_list(whole(table, origin)))] if origin else []
    assigned = {name for each in origins if each for name in each.assigned}
    for name in sorted(role_columns(settings).keys() & {ANALYTE, *assigned}) if origins else ():
        names = text_list(whole(table, name))
        if (lasting := _lasting_names(name, names, origins, ledger)) != names:
            column = pa.array(lasting, pa.large_string())
            table = table.set_column(table.schema.get_field_index(name), name, column)

    rows, stages = rows_of(table, settings, ledger.streams, timed=True), np.zeros(count, np.int8)
    ids = (
        text_column(whole(table, settings.id))
        if settings.id
        else pa.nulls(count, pa.large_binary())
    )
    fields: dict[str, Any] = {}
    if origins:
        fields = dict(zip(DESCRIBED, zip(*map(described, origins), strict=True), strict=True))
    if settings.result_status and count:
        stages = read_each(whole(table, settings.result_status), stage_of, np.int8)
    if version and (stamps := whole(table, version)).null_count < count:
        fields["revised"], numbers, remainders = read_versions(stamps, settings.date_order)
        editions = fields.get("edition", np.nan)  # A message has its own, beside a time.
        own = np.isfinite(numbers) | np.isnan(editions)
        fields["edition"] = np.where(np.isfinite(numbers), numbers, editions)
        fields["remainder"] = np.where(own, remainders, fields.get("remainder", np.nan))
        # A message has other stamps to fall back on, and a table has none.
        of_table = np.equal(fields.get("scope", ANY_ID), ANY_ID)
        stages[np.isinf(numbers) & of_table & (stages != CONTROL)] = UNKNOWN
    return Received(rows, stages, ids, (table, settings), fields, origins)


def _lasting_names(
    column: str, names: list[str | None], origins: list[Origin | None], ledger: BaseLedger
) -> list[str | None]:
    """A reader tells authorities apart within its file. The ledger knows the earlier ones."""
    if column == ANALYTE:
        codings = [origin.coding if origin else None for origin in origins]
        lasting = ledger.analytes_of(dict.fromkeys(filter(None, codings)))
    else:
        codings = [origin.assigned.get(column) if origin else None for origin in origins]
        marked = {each: as_coding(column, each) for each in dict.fromkeys(filter(None, codings))}
        found = ledger.analytes_of(marked.values())
        lasting = {each: name_in(found[coding]) for each, coding in marked.items()}
    # A program may have put names of its own in the column, and those stay.
    return [
        lasting[coding] if coding and name in (coding[0], "^".join(coding[:2])) else name
        for name, coding in zip(names, codings, strict=True)
    ]


def _refusal(row: int, value: object, entry: Record, settings: Settings) -> InvalidRowError:
    """What `strict` raises for an entry, with the ledger's own reason if that found the fault."""
    error = InvalidRowError(row, value, keyless=bool(settings.key) and entry["slot"] == 0)
    if entry["verdict"] == INVALID:
        fault = (
            "has a result_status other than final, preliminary, corrected or withdrawn"
            + ", or a version that is neither a number nor a time" * bool(settings.version)
            if entry["stage"] == UNKNOWN
            else "corrects or withdraws a result, but has no id to find it by"
        )
        error.reason = f"the row {fault}. Mend it, or turn strict off to have it marked invalid"
    return error
