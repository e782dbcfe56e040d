"""The Arrow side of emitted columns: their schema, their buffers, and the batch made of them."""

import functools
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from nextpatient.engine.arrays import from_numpy, from_texts
from nextpatient.engine.layout import BLOCK_COLUMNS, STRIDE
from nextpatient.engine.models import Models
from nextpatient.engine.output import CODE, COUNT, NUMBER, Output
from nextpatient.model.types import Floats, Records
from nextpatient.settings import COLUMNS

_LABEL = pa.dictionary(pa.int8(), pa.string())
_KINDS = {
    "number": (NUMBER, pa.float64()),
    "count": (COUNT, pa.int64()),
    "switch": (CODE, pa.bool_()),
    "label": (CODE, _LABEL),
}


def schema_of(columns: Sequence[str]) -> pa.Schema:
    """The schema of some emitted columns."""
    return pa.schema([(name, _KINDS[COLUMNS[name].kind][1]) for name in columns])


@functools.cache
def labels_of(name: str) -> pa.Array:
    """The dictionary of a label column."""
    return from_texts(COLUMNS[name].labels)


class Emission:
    """One choice of emitted columns."""

    def __init__(self, models: Models, columns: Sequence[str]) -> None:
        self.schema = schema_of(columns)
        self.block = models.block(columns)
        self._cells = _cells_of(self.block)
        self._sizes = [0, 0, 0]
        self._columns = []
        plan = []
        for field in self.schema:
            kind = _KINDS[COLUMNS[field.name].kind][0]
            plan.append((BLOCK_COLUMNS.index(field.name), kind, self._sizes[kind]))
            self._columns.append((field.name, field.type, kind, self._sizes[kind]))
            self._sizes[kind] += 1
        self._plan = np.array(plan, np.int64).reshape(-1, 3)

    def allocate(self, rows: int) -> Output:
        """Empty buffers. Arrow's pool keeps its pages, where NumPy's would fault them in anew."""
        numbers, counts, codes = self._sizes
        width = -(-rows // 8) * 8
        wide = np.frombuffer(pa.allocate_buffer((numbers + counts) * width * 8), np.float64)
        wide = wide.reshape(numbers + counts, width)
        return Output(
            self._cells,
            self._plan,
            wide[:numbers],
            wide[numbers:].view(np.int64),
            np.empty((codes, width), np.int8),
            np.zeros(len(self._plan), np.int64),
            np.full((len(self._plan), width // 8), 0xFF, np.uint8),
        )

    def second(self, output: Output) -> tuple[Records, Output]:
        """A block and an output with which a second thread can fill the same buffers."""
        block = self.block.copy()
        return block, output._replace(cells=_cells_of(block), nulls=np.zeros_like(output.nulls))

    def batch(self, output: Output, rows: int) -> pa.RecordBatch:
        """The filled buffers as a batch, without a copy."""
        contents = (output.numbers, output.counts, output.codes)
        numbers, width = from_numpy(output.numbers.ravel()), output.numbers.shape[1]
        arrays = []
        for index, nulls in enumerate(output.nulls.tolist()):
            name, arrow_type, kind, place = self._columns[index]
            if kind == NUMBER and not nulls:  # A slice is the cheapest array to make.
                arrays.append(numbers.slice(place * width, rows))
                continue
            validity = pa.py_buffer(output.validity[index]) if nulls else None
            buffers = [validity, pa.py_buffer(contents[kind][place])]
            if COLUMNS[name].labels:
                array = pa.DictionaryArray.from_buffers(
                    _LABEL, rows, buffers, labels_of(name), nulls
                )
            elif kind == CODE:
                array = pa.Array.from_buffers(pa.int8(), rows, buffers, nulls).cast(arrow_type)
            else:
                array = pa.Array.from_buffers(arrow_type, rows, buffers, nulls)
            arrays.append(array)
        return pa.RecordBatch.from_arrays(arrays, schema=self.schema)


def _cells_of(block: Records) -> Floats:
    columns = block.view(np.uint8)[: len(BLOCK_COLUMNS) * STRIDE * 8]
    return columns.view(np.float64).reshape(-1, STRIDE)
