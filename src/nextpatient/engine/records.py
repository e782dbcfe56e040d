"""Records stored by field name, so that a later release can add, drop or reorder fields."""

import functools
import json
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nextpatient.model.types import Records


@functools.cache
def layout_of(dtype: np.dtype[np.void]) -> str:
    """The name, type and shape of each field of a record, as JSON to be stored with its bytes."""
    return json.dumps(dtype.descr, separators=(",", ":"))


def read_records(content: Any, layout: str, blank: Records) -> Records:
    """Records that were stored under a layout, with the type of the one record in `blank`.

    A field that was not stored takes its value from `blank`. The result may be read-only.

    Examples
    --------
    >>> old = np.array([(2.5, 3)], [("mean", "<f8"), ("count", "<i4")])
    >>> blank = np.array([(0, 0.0, -1)], [("count", "<i8"), ("mean", "<f8"), ("lot", "<i8")])
    >>> read_records(old.tobytes(), layout_of(old.dtype), blank).tolist()
    [(3, 2.5, -1)]
    """
    if layout == layout_of(blank.dtype):
        return np.frombuffer(content, blank.dtype)
    stored = np.frombuffer(content, dtype_in(layout))
    records = np.zeros(len(stored), blank.dtype)
    as_bytes(records)[:] = as_bytes(blank)
    copy_fields(stored, records)
    return records


@functools.cache
def dtype_in(layout: str) -> np.dtype[np.void]:
    """The reverse of `layout_of`."""
    return np.lib.format.descr_to_dtype(json.loads(layout))


def with_fields_of(dtype: np.dtype[np.void], stored: Records) -> Records:
    """Records as another type, with zeros in the fields that they lack."""
    if stored.dtype == dtype:
        return np.ascontiguousarray(stored)
    records = np.zeros(len(stored), dtype)
    copy_fields(stored, records)
    return records


def copy_fields(source: Records, target: Records) -> None:
    """Copy each field that both arrays have."""
    for name in set(source.dtype.names or ()) & set(target.dtype.names or ()):
        if target[name].dtype.names:
            copy_fields(source[name], target[name])
        else:
            target[name] = source[name]


def as_bytes(records: Records) -> NDArray[np.uint8]:
    """A view with a row of bytes for each record, which NumPy copies many times faster."""
    return records.view(np.uint8).reshape(-1, records.itemsize)
