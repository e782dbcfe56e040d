"""Components as Arrow columns: the form in which files, the store and Spark hold streams.

Each cell has the bytes of one stream's records, and the column's metadata has their layout.
"""

import numpy as np
import pyarrow as pa

from nextpatient.engine.records import dtype_in, layout_of
from nextpatient.model.types import Integers, Records

Exported = tuple[Integers, Records]
"""How many records each stream has in a component, and those records end to end."""
Columns = dict[str, Exported]


def to_batch(names: pa.Array, units: pa.Array, columns: Columns) -> pa.RecordBatch:
    """A row for each of some streams."""
    fields, arrays = [("name", pa.large_binary()), ("unit", pa.string())], [names, units]
    for name, (counts, records) in columns.items():
        offsets = np.concatenate([[0], counts.cumsum()]) * records.itemsize
        buffers = [None, pa.py_buffer(offsets), pa.py_buffer(records.view(np.uint8))]
        arrays.append(pa.Array.from_buffers(pa.large_binary(), len(counts), buffers))
        layout = {"layout": layout_of(records.dtype)}
        fields.append(pa.field(name, pa.large_binary(), metadata=layout))
    return pa.RecordBatch.from_arrays(arrays, schema=pa.schema(fields))


def components_in(batch: pa.RecordBatch) -> dict[str, Exported]:
    """The reverse of `to_batch`. The records have the layouts under which they were written."""
    return {
        field.name: records_in(batch[field.name], dtype_in(field.metadata[b"layout"].decode()))
        for field in batch.schema
        if field.metadata
    }


def records_in(cells: pa.Array, dtype: np.dtype[np.void]) -> Exported:
    """The records in a large binary column."""
    _, offsets, content = cells.buffers()
    bounds = np.frombuffer(offsets or bytes(8), np.int64, len(cells) + 1, 8 * cells.offset)
    records = np.frombuffer(memoryview(content or b"")[bounds[0] : bounds[-1]], dtype)
    return np.diff(bounds) // dtype.itemsize, records
