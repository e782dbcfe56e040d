"""Batches put by in a temporary file, so that memory stays flat."""

import tempfile
import threading
import weakref
from collections.abc import Iterator
from itertools import chain, islice

import numpy as np
import pyarrow as pa

from nextpatient.formats.table import Chunk, line_numbers

_IN_MEMORY = 2**20


class Spill:
    """Holds batches in a file that has no name, and so leaves nothing behind."""

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(_IN_MEMORY)  # noqa: SIM115
        self._lock = threading.Lock()
        self._places: list[tuple[int, int, pa.Schema]] = []
        weakref.finalize(self, self._file.close)

    def __len__(self) -> int:
        return len(self._places)

    def append(self, batch: pa.RecordBatch) -> None:
        message = batch.serialize()
        with self._lock:
            self._places.append((self._file.seek(0, 2), message.size, batch.schema))
            self._file.write(message)

    def __getitem__(self, index: int) -> pa.RecordBatch:
        start, size, schema = self._places[index]
        with self._lock:
            self._file.seek(start)
            return pa.ipc.read_record_batch(pa.py_buffer(self._file.read(size)), schema)


class KeptChunks:
    """Chunks of text that are slow to parse, kept so that they are parsed only once.

    The first stays in memory, which is all that a small input needs.
    """

    def __init__(self, parsed: Iterator[Chunk]) -> None:
        self._first, self._spill = list(islice(parsed, 1)), Spill()
        for batch, lines, _, exact in parsed:
            batch = batch.add_column(0, "", pa.array(line_numbers(lines)))
            exact = np.zeros(len(batch), np.bool_) if exact is None else exact
            self._spill.append(batch.add_column(1, "", pa.array(exact)))

    def under(self, names: list[str]) -> Iterator[Chunk]:
        """The chunks under all these names, with nulls where one lacks a column."""
        spilled = map(_unpacked, map(self._spill.__getitem__, range(len(self._spill))))
        for count, (batch, lines, _, exact) in enumerate(chain(self._first, spilled), 1):
            if (own := batch.schema.names) != names:
                absent = pa.nulls(len(batch), pa.string())
                batch = pa.record_batch([batch[n] if n in own else absent for n in names], names)
            yield Chunk(batch, lines, count / (len(self._spill) + 1), exact)


def _unpacked(kept: pa.RecordBatch) -> Chunk:
    lines, exact = (column.to_numpy(zero_copy_only=False) for column in kept.columns[:2])
    return Chunk(kept.select(range(2, kept.num_columns)), lines, None, exact)
