"""Whatever holds results (Arrow, pandas, Polars, NumPy, lists) as Arrow columns."""

import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence, Sized
from contextlib import suppress
from datetime import date, datetime
from typing import Any

import numpy as np
import pyarrow as pa

from nextpatient.engine.keys import text_column
from nextpatient.errors import InputError
from nextpatient.settings import COLUMNS, Settings
from nextpatient.updater.labels import label, labels
from nextpatient.updater.notation import LIKE_THOUSANDS
from nextpatient.updater.roles import (
    PassedOver,
    Roles,
    find_roles,
    remembered,
    role_columns,
    unit_column,
)
from nextpatient.updater.values import with_limits

# In a list of mixed types, Arrow would turn these into the type of the others.
_KEPT_APART = (bool, np.bool_, np.float32, np.float16, date)


def as_table(data: Any, settings: Settings) -> pa.Table | pa.RecordBatch:
    """The data in Arrow, with each column that the settings name under exactly that name.

    Columns that have no role may be left out.
    """
    if not isinstance(data, pa.RecordBatch | pa.Table):
        data = _convert(data, settings)
    names, given = data.schema.names, data
    roles, named = _roles_in(settings, names)
    for name, role in named.items():
        own = roles.columns[name] or name
        column = given.column(own)
        if role == "value" and roles.limits:
            clean = with_limits(whole(given, own), whole(given, roles.limits), settings.decimal)
        elif role not in ("value", "time"):
            clean = labels(column if isinstance(column, pa.Array) else whole(given, own))
        else:
            clean = column
        if own != name and own in roles.columns:  # It has two roles, under two spellings.
            data = data.append_column(name, clean)
        elif own != name or clean is not column:
            data = data.set_column(names.index(own), name, clean)

    def cells(name: str) -> list[str | None]:
        texts = labels(text_column(whole(data, name)).view(pa.large_string()))
        return list(texts.to_pylist())

    if fault := PassedOver().fault(roles.unread, settings.key, cells):
        raise InputError(f"row {fault[0] + 1} (index {fault[0]}): {fault[1]}")
    return data


@remembered
def _roles_in(settings: Settings, names: Sequence[str]) -> tuple[Roles, dict[str, str]]:
    roles = find_roles(settings, names)
    unit_column(roles.settings, names)
    return roles, role_columns(roles.settings)


def answer_for(data: Any) -> Callable[[pa.RecordBatch], pa.Table | pa.RecordBatch]:
    """A function that gives emitted rows the form that suits some data.

    pandas lines rows up by their index, so one that is not 0, 1, 2, … goes with them.
    """
    if isinstance(data, pa.RecordBatch):
        return lambda emitted: emitted
    pandas = sys.modules.get("pandas")
    indexed = pandas and isinstance(data, pandas.DataFrame | pandas.Series)
    if not (pandas and indexed) or data.index.equals(pandas.RangeIndex(len(data))):
        return lambda emitted: pa.Table.from_batches([emitted])
    names = [None if name in COLUMNS else name for name in data.index.names]
    try:
        no_columns = pandas.Index([], dtype=str)
        index = pa.Table.from_pandas(
            pandas.DataFrame(None, data.index.set_names(names), no_columns)
        )
    except pa.ArrowException as error:
        raise InputError(f"Arrow cannot hold this index ({error}): call reset_index") from None
    return lambda emitted: pa.table(
        [*emitted.columns, *index.columns],
        [*emitted.schema.names, *index.schema.names],
        metadata=index.schema.metadata,
    )


def whole(table: pa.Table | pa.RecordBatch, name: str) -> pa.Array:
    """A column as one array."""
    column = table.column(name)
    if isinstance(column, pa.Array):
        return column
    if column.num_chunks == 1:
        return column.chunk(0)
    if pa.types.is_string(column.type):  # Joined, they might be more than its offsets can reach.
        column = column.cast(pa.large_string())
    return column.combine_chunks()


def batches_of(data: Any) -> Iterator[Any]:
    """The batches of a reader or an iterable, or else the data as its own one batch."""
    batches: Iterable[Any] = data
    if isinstance(data, pa.Table):
        batches = data.to_batches() or [data]
    elif isinstance(data, list | tuple):
        batches = data if data and _is_batch(data[0]) else [data]
    elif hasattr(data, "__arrow_c_stream__") and not isinstance(data, Sized):
        batches = pa.RecordBatchReader.from_stream(data)
    elif _is_batch(data) or isinstance(data, str | Mapping) or not isinstance(data, Iterable):
        batches = [data]
    return iter(batches)


def _is_batch(data: Any) -> bool:
    protocols = ("__arrow_c_stream__", "__arrow_c_array__", "__array__")
    has_protocol = any(hasattr(data, name) for name in protocols)
    return isinstance(data, list) or (has_protocol and not isinstance(data, np.generic))


def _convert(data: Any, settings: Settings) -> pa.Table:
    if isinstance(data, list | tuple) and data and isinstance(data[0], Mapping):
        if not all(isinstance(row, Mapping) for row in data):
            raise InputError("a list of rows must hold nothing but dicts")
        names = dict.fromkeys(name for row in data for name in row)
        data = {name: [row.get(name) for row in data] for name in names}
    elif isinstance(data, np.ndarray) and data.dtype.names:
        data = {name: data[name] for name in data.dtype.names}

    polars = sys.modules.get("polars")
    if polars and isinstance(data, polars.LazyFrame):
        data = data.collect()
    frames = [module.DataFrame for module in map(sys.modules.get, ("pandas", "polars")) if module]
    if isinstance(data, (Mapping, *frames)):  # Whoever has a frame has imported its library.
        return _from_columns(data, settings)
    column = _column(data, value_text)
    if pa.types.is_struct(column.type):
        return pa.Table.from_struct_array(column)
    return pa.Table.from_arrays([column], [settings.value or "value"])


def _from_columns(columns: Any, settings: Settings) -> pa.Table:
    keys = list(columns if isinstance(columns, Mapping) else columns.columns)
    names = [*map(str, keys)]
    roles, _ = _roles_in(settings, names)
    used, value = (
        {*roles.columns.values(), *roles.unread.values(), roles.limits},
        roles.settings.value or "",
    )
    arrays = {
        name: _column(columns[key], value_text if name == roles.columns[value] else _cell_text)
        for key, name in zip(keys, names, strict=True)
        if name in used
    }
    lengths = {len(array) for array in arrays.values()}
    if len(lengths) > 1:
        raise InputError(f"the columns differ in length: {sorted(lengths)}")
    unused = pa.nulls(max(lengths) if len(arrays) < len(names) else 0)  # Their names still count.
    return pa.Table.from_arrays([arrays.get(name, unused) for name in names], names)


def _column(data: Any, text_of: Callable[[object], str | None]) -> pa.Array | pa.ChunkedArray:
    if isinstance(data, pa.Array | pa.ChunkedArray):
        return data
    pandas = sys.modules.get("pandas")
    if pandas and isinstance(data, pandas.Series):
        if isinstance(data.dtype, np.dtype) and data.dtype.kind in "fiu":
            data = data.to_numpy()
    else:
        if hasattr(data, "__arrow_c_stream__"):
            return pa.chunked_array(data)
        if hasattr(data, "__arrow_c_array__"):
            return pa.array(data)
    if isinstance(data, str | bytes) or not isinstance(data, Collection):
        raise InputError(
            f"a batch cannot be a {type(data).__name__}: give one result to update, "
            "an iterator of batches to replay, and a file to nextpatient.read"
        )
    if getattr(data, "ndim", 1) != 1 or isinstance(data, set | frozenset):
        raise InputError("results must be in one dimension, and in order")
    if type(data) is np.ndarray and data.dtype.kind in "fiu":  # NaN means missing as it is.
        return pa.array(data.astype(data.dtype.newbyteorder("="), copy=False))
    with suppress(pa.ArrowException, OverflowError, TypeError):  # Numbers among text, say.
        column = pa.array(data, from_pandas=True)
        if not _is_coerced(data, column.type):
            return column
    return pa.array([*map(text_of, data)], pa.large_string())


def _is_coerced(data: Any, kind: pa.DataType) -> bool:
    """Whether Arrow has changed the meaning of some Python objects, to give them all one type."""
    typed = str(getattr(data, "dtype", "object")) != "object"
    if typed or not (pa.types.is_floating(kind) or pa.types.is_temporal(kind)):
        return False
    types = {*map(type, data)} - {type(None)}
    if len(types) > 1:
        return any(issubclass(each, _KEPT_APART) for each in types)
    moments = data if pa.types.is_timestamp(kind) else ()
    return len({each.tzinfo is None for each in moments if isinstance(each, datetime)}) > 1


def _cell_text(item: object) -> str | None:
    try:
        return as_text(item)
    except InputError:  # No key, but it may be a result.
        return str(item)


def value_text(value: object) -> str | None:
    """A result as text. A number is written so that it means the same under a decimal comma."""
    text = str(value) if isinstance(value, np.floating) else _cell_text(value)
    return f"{text}0" if not isinstance(value, str) and LIKE_THOUSANDS.match(text or "") else text


def as_text(item: object) -> str | None:
    """One key as the text that it would be in a column, and None if it is missing."""
    if item is None:
        return None
    if isinstance(item, str):
        return label(str.__str__(item))
    if type(item) is int:
        return str(item)
    if type(item) is float and 1e-4 <= abs(item) < 1e9:  # Here Python and Arrow print alike.
        return repr(item).removesuffix(".0")
    try:
        column = pa.array([item], from_pandas=True)
    except (pa.ArrowException, OverflowError, TypeError):
        return str(item)
    text: str | None = text_column(column).cast(pa.large_string())[0].as_py()
    return text
