"""Parquet and Arrow IPC, whose columns keep their types."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import BinaryIO

import pyarrow as pa

from nextpatient.errors import InputError
from nextpatient.formats.header import check_width, unique
from nextpatient.formats.inputs import Input
from nextpatient.formats.table import BATCH_ROWS, Chunk, Table
from nextpatient.updater.roles import matches

Batches = Iterator[tuple[pa.RecordBatch, float]]


def read_columnar(source: Input, kind: str) -> Table:
    with _opened(source, kind) as (stored, _):
        check_width(len(stored), source.name)
        fields = zip(unique(stored.names), map(_plain, stored.types), strict=True)
        own = pa.schema(list(fields))
    partitions = source.partitions if kind == "parquet" else {}
    partitions = {name: text for name, text in partitions.items() if not matches(name, own.names)}
    schema = pa.schema([*own, *((name, pa.string()) for name in partitions)])
    rows = partial(_rows, source, kind, schema, [*partitions.values()])
    return Table(source.name, schema, rows, counted_in="row")


def _plain(kind: pa.DataType) -> pa.DataType:
    """The same values in a layout that can be sorted, spilled and written in any format."""
    if pa.types.is_dictionary(kind):
        return _plain(kind.value_type)
    if kind in (pa.string_view(), pa.large_string()):
        return pa.string()
    return pa.binary() if kind == pa.binary_view() else kind


def _rows(
    source: Input, kind: str, schema: pa.Schema, partitions: list[str | None]
) -> Iterator[Chunk]:
    row = 1
    with _opened(source, kind) as (_, batches):
        for stored, progress in batches:
            # Arrow trusts the offsets in a file, so a damaged one could crash the process.
            for column in stored.columns:
                column.validate(full=not pa.types.is_primitive(column.type))
            for start in range(0, stored.num_rows, BATCH_ROWS):
                piece = stored.slice(start, BATCH_ROWS)
                columns = list(map(_converted, piece.columns, schema.types))
                columns += [pa.repeat(pa.scalar(t, pa.string()), len(piece)) for t in partitions]
                batch = pa.RecordBatch.from_arrays(columns, schema=schema)
                yield Chunk(batch, range(row, row + batch.num_rows), progress)
                row += batch.num_rows


def _converted(column: pa.Array, kind: pa.DataType) -> pa.Array:
    if pa.types.is_dictionary(column.type):
        return column.dictionary.cast(kind).take(column.indices)
    return column if column.type == kind else column.cast(kind)


@contextmanager
def _opened(source: Input, kind: str) -> Iterator[tuple[pa.Schema, Batches]]:
    with source.open_for_arrow() as file:
        try:
            if kind == "parquet":
                from pyarrow.parquet import ParquetFile

                reader = ParquetFile(
                    file, pre_buffer=False, buffer_size=2**20, page_checksum_verification=True
                )
                yield reader.schema_arrow, _parquet_batches(reader)
                return
            whole = file.read(6) == b"ARROW1"
            file.seek(0)
            options = pa.ipc.IpcReadOptions(use_threads=False)
            if whole:
                reader = pa.ipc.open_file(file, options=options)
                count = reader.num_record_batches
                yield reader.schema, ((reader.get_batch(i), (i + 1) / count) for i in range(count))
            else:
                reader = pa.ipc.open_stream(file, options=options)
                yield reader.schema, _stream_batches(reader, source, file)
        except MemoryError:  # Arrow's is an ArrowException too, but the file may be sound.
            raise
        except (pa.ArrowException, OSError) as error:
            raise InputError(
                f"{source.name} is not a whole {kind.title()} file ({str(error).strip()}): "
                "copy or export it again"
            ) from None


def _stream_batches(reader: pa.RecordBatchReader, source: Input, file: BinaryIO) -> Batches:
    for batch in reader:
        yield batch, source.progress(file)
    if file.read(1):  # Arrow stops at the first mark of an end.
        raise InputError(
            f"{source.name} goes on after the end of its Arrow stream, as when several are "
            "joined: give each one by itself"
        )


def _parquet_batches(reader: "pa.parquet.ParquetFile") -> Batches:
    done = 0
    for group in range(reader.num_row_groups):
        for batch in reader.iter_batches(BATCH_ROWS, row_groups=[group], use_threads=False):
            done += batch.num_rows
            yield batch, done / reader.metadata.num_rows
