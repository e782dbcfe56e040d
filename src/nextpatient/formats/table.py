"""What every reader gives: a table that can be read through more than once."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from nextpatient.engine.keys import text_column
from nextpatient.errors import InputError
from nextpatient.formats.texts import as_text, empty_as_null
from nextpatient.updater.labels import labels

Mask = NDArray[np.bool_]
Integers = NDArray[np.int64]

BATCH_ROWS = 2**16

_SUMMARY = re.compile(r"(grand |sub ?)?totals?:?|(sum|mean|average|median|count):?", re.IGNORECASE)
_SUMMARY_ROWS = 8  # Mean is often followed by SD, CV, N and the like.


class Chunk(NamedTuple):
    """Consecutive rows of one input."""

    batch: pa.RecordBatch
    lines: Integers | range
    progress: float | None = None
    exact: Mask | None = None  # Where the value was stored as a number, so its point is a point.

    def labels(self, column: str) -> pa.Array:
        """A column as trimmed text, null where blank, and alike wherever it looks alike."""
        cells = self.batch.column(column)
        if pa.types.is_floating(cells.type):  # A long id must be the same as in any other file.
            cells = text_column(cells).view(pa.large_string())
        return empty_as_null(labels(as_text(cells)))


@dataclass(frozen=True)
class Table:
    """One input. `rows` starts again from the top at each call."""

    name: str
    schema: pa.Schema
    rows: Callable[[], Iterator[Chunk]]
    counted_in: str = "line"
    semicolons: bool = False  # The mark of a spreadsheet that may write 1234 as 1.234.
    decimal: str | None = None  # The decimal mark, if the format prescribes one.
    clinical: bool = False
    pages: list[Any] = field(default_factory=list)  # Those of a FHIR search, once they are read.

    def where(self, line: int) -> str:
        return f"{self.name} {self.counted_in} {line}"

    def batches(self) -> Iterator[Chunk]:
        """The rows in chunks that are not empty, or else in one that is."""
        empty = True
        for rows in self.rows():
            if rows.batch.num_rows:
                empty = False
                yield rows
        if empty:
            columns = [pa.nulls(0, kind) for kind in self.schema.types]
            yield Chunk(pa.RecordBatch.from_arrays(columns, schema=self.schema), range(0), 1.0)


def line_numbers(lines: Integers | Sequence[int]) -> Integers:
    if isinstance(lines, range):
        return np.arange(lines.start, lines.stop)
    return np.asarray(lines, np.int64)


def joined(chunks: list[Chunk]) -> Chunk:
    """The chunks of one table as one."""
    if len(chunks) == 1:
        return chunks[0]
    batches, lines, _, exact = zip(*chunks, strict=True)
    numbers = np.concatenate([*map(line_numbers, lines)])
    return Chunk(
        pa.concat_batches(batches),
        numbers,
        1.0,
        None if exact[0] is None else np.concatenate(exact),
    )


def refuse_totals(last: Chunk, place: str) -> None:
    """Refuse a table of text that ends in rows of totals, which would pass for results."""
    for back in range(min(_SUMMARY_ROWS, last.batch.num_rows - 1), 0, -1):
        filled = (each for each in last.batch.columns if (each[-back].as_py() or "").strip())
        if (column := next(filled, None)) is None:
            continue
        label = column[-back].as_py()
        if _SUMMARY.fullmatch(label.strip()) and column.to_pylist().count(label) == 1:
            raise InputError(
                f"{place} {last.lines[-back]} starts with {label!r}, so it looks like a summary "
                f"and not a result: leave it and any below it out with --footer-rows {back}, or "
                "keep them with --footer-rows 0"
            )


def text_batch(columns: list[list[str]], names: list[str]) -> pa.RecordBatch:
    return pa.RecordBatch.from_arrays([pa.array(cells, pa.string()) for cells in columns], names)


def text_schema(names: list[str]) -> pa.Schema:
    return pa.schema([(name, pa.string()) for name in names])
