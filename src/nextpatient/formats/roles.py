"""The columns that have a role, as the updater takes them. Files, bodies and lines share this."""

from collections.abc import Callable, Mapping
from functools import partial

import pyarrow as pa

from nextpatient.errors import InputError
from nextpatient.formats.numbers import NumberReader
from nextpatient.formats.table import Chunk, Table
from nextpatient.formats.texts import as_text
from nextpatient.settings import Settings
from nextpatient.updater.roles import PassedOver, limits_column, plain_columns
from nextpatient.updater.values import with_limits

Readers = dict[str, Callable[[Chunk], pa.Array]]


def role_readers(
    table: Table, columns: Mapping[str, str | None], value: str | None, decimal: str | None
) -> Readers:
    """For each name in the settings, what reads the table's column for it. None reads as nulls."""
    readers: Readers = {}
    for name, column in columns.items():
        if column is None:
            readers[name] = lambda chunk: pa.nulls(len(chunk.batch), pa.string())
        elif name == value:
            decimal = decimal or table.decimal
            readers[name] = NumberReader(table, column, decimal).read
            if limits := limits_column(column, table.schema.names):
                readers[name] = partial(_with_limits, readers[name], limits, decimal)
        else:
            readers[name] = partial(Chunk.labels, column=column)
    return readers


def _with_limits(
    read: Callable[[Chunk], pa.Array], limits: str, decimal: str | None, chunk: Chunk
) -> pa.Array:
    return with_limits(read(chunk), as_text(chunk.batch[limits]), decimal)


def read_roles(chunk: Chunk, readers: Readers) -> pa.RecordBatch:
    return pa.RecordBatch.from_arrays([read(chunk) for read in readers.values()], list(readers))


def refuse_passed_over(
    watch: PassedOver,
    table: Table,
    chunk: Chunk,
    columns: Mapping[str, str | None],
    roles: Settings,
) -> None:
    """Refuse a row that shows that a plainly named column needs its role."""
    key = [columns[name] or "" for name in roles.key]
    plain = plain_columns(roles, table.schema.names)
    if fault := watch.fault(plain, key, lambda name: chunk.labels(name).to_pylist()):
        raise InputError(f"{table.where(chunk.lines[fault[0]])}: {fault[1]}")
