"""Batches put by in a temporary file, so that memory stays flat."""

import tempfile
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator

import numpy as np
import pyarrow as pa

from nextpatient.formats import arrays
from nextpatient.formats.table import Rows, line_numbers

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


class KeptRows:
    """Rows of text that are slow to parse, kept so that they are parsed only once."""

    def __init__(self, parsed: Iterable[Rows]) -> None:
        self._spill = Spill()
        for batch, lines, _, exact in parsed:
            assert exact is not None
            batch = batch.add_column(0, "", arrays.from_numpy(line_numbers(lines)))
            self._spill.append(batch.add_column(1, "", arrays.from_numpy(exact)))

    def under(self, names: list[str]) -> Callable[[], Iterator[Rows]]:
        """A way to read them under all these names, with nulls where a batch lacks one."""

        def rows() -> Iterator[Rows]:
            for index in range(len(self._spill)):
                kept = self._spill[index]
                own = dict(zip(kept.schema.names[2:], kept.columns[2:], strict=True))
                absent = pa.nulls(len(kept), pa.string())
                yield Rows(
                    pa.RecordBatch.from_arrays([own.get(name, absent) for name in names], names),
                    arrays.to_numpy(kept.column(0), np.int64),
                    (index + 1) / len(self._spill),
                    arrays.to_mask(kept.column(1)),
                )

        return rows
