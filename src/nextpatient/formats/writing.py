"""The one output path: batches in, a whole file out."""

import os
import sys
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, wait
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import pyarrow as pa

from nextpatient.engine.threads import submit
from nextpatient.errors import InputError, SettingsError
from nextpatient.formats import rendering
from nextpatient.formats.inputs import Readable
from nextpatient.settings import COLUMNS
from nextpatient.updater.atomic import replacing

OUTPUT_FORMATS = ("csv", "tsv", "jsonl", "parquet", "arrow")

_OTHER_SUFFIXES = {"ndjson": "jsonl", "pq": "parquet", "feather": "arrow", "ipc": "arrow"}
_DELIMITERS = {"csv": ",", "tsv": "\t"}
_WAITING = 2
_TEXT_ROWS = 2**14
_GROUP_ROWS, _GROUP_BYTES = 2**17, 2**25


def beside(original: pa.RecordBatch, emitted: pa.RecordBatch) -> pa.RecordBatch:
    """The input's columns and then the emitted ones. An input name that collides gains ``input_``.

    Examples
    --------
    >>> original = pa.record_batch({"status": ["F"]})
    >>> beside(original, pa.record_batch({"status": ["used"]})).to_pylist()
    [{'input_status': 'F', 'status': 'used'}]
    """
    names = input_names(original.schema.names, emitted.schema.names)
    columns = [*original.columns, *emitted.columns]
    return pa.RecordBatch.from_arrays(columns, [*names, *emitted.schema.names])


def input_names(original: Sequence[str], emitted: Sequence[str]) -> list[str]:
    """The names of the input's columns, changed so that none is that of an emitted column."""
    # Case does not tell columns apart in SQL, where the output often goes.
    reserved = {name.lower() for name in emitted}
    taken = reserved | {name.lower() for name in original}
    names = []
    for name in original:
        if name.lower() in reserved:
            while name.lower() in taken:
                name = f"input_{name}"
            taken.add(name.lower())
        names.append(name)
    return names


@contextmanager
def write(
    target: str | os.PathLike[str] | IO[bytes],
    *,
    output_format: str | None = None,
    inputs: Iterable[Readable] = (),
) -> Iterator["Writer"]:
    r"""Write batches to a file that appears whole or not at all, or to a stream.

    Parameters
    ----------
    target : path, "-" or binary file
        "-" is standard output. A path that ends in ``.gz`` is compressed.
    output_format : {"csv", "tsv", "jsonl", "parquet", "arrow"}, optional
        By default that of the path's suffix, and CSV for a stream.
    inputs : iterable of paths or files
        What is being read, none of which may be replaced.

    Examples
    --------
    >>> from io import BytesIO
    >>> with write(file := BytesIO()) as writer:
    ...     writer.write(pa.record_batch({"note": ["=1+1"], "change": [-0.1]}))
    >>> file.getvalue()
    b"note,change\n'=1+1,-0.1\n"
    """
    path = Path(target) if isinstance(target, str | os.PathLike) and target != "-" else None
    kind = _format(path, output_format)
    with ExitStack() as stack:
        file: Any = sys.stdout.buffer if target == "-" else target
        protect(path or file, inputs)
        if path:
            file = stack.enter_context(replacing(path))
            if path.suffix.lower() == ".gz":
                import gzip

                file = stack.enter_context(gzip.GzipFile("", "wb", 1, file, mtime=0))
        writer = Writer(file, kind)
        try:
            yield writer
            writer.finish()
        finally:
            writer.stop()


def _format(path: Path | None, given: str | None) -> str:
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix[1:] if path else ""
    kind = given or _OTHER_SUFFIXES.get(suffix, suffix) or "csv"
    if kind not in OUTPUT_FORMATS:
        raise SettingsError(
            f"cannot write {path or 'the output'} as {kind!r}: choose from "
            f"{', '.join(f'.{name}' for name in OUTPUT_FORMATS)}"
        )
    if path and path.suffix.lower() == ".gz" and kind in ("parquet", "arrow"):
        raise SettingsError(f"cannot write {path}: only text is gzipped, so leave out .gz")
    return kind


def _identity(file: Any) -> tuple[int, int] | None:
    """What all the names of a regular file have in common."""
    with suppress(OSError, ValueError, AttributeError):
        file = sys.stdin if file == "-" else file
        status = os.stat(file if isinstance(file, str | os.PathLike) else file.fileno())  # noqa: PTH116
        if status.st_size and status.st_ino:
            return status.st_dev, status.st_ino
    return None


def protect(target: Any, inputs: Iterable[Readable]) -> None:
    """Refuse to write over a file that is being read, or into a folder that is."""
    inputs = [*inputs]
    for folder in inputs if isinstance(target, Path) else ():
        if (
            isinstance(folder, str | os.PathLike)
            and Path(folder).resolve() in target.resolve().parents
        ):
            raise InputError(f"{target} would become a part of the input {folder}: write elsewhere")
    if (identity := _identity(target)) and any(_identity(each) == identity for each in inputs):
        name = target if isinstance(target, Path) else "the output"
        raise InputError(f"{name} is also an input, which would be lost: write to another file")


class Writer:
    """Takes batches of one schema, and encodes them in other threads while the next are made."""

    def __init__(self, file: IO[bytes], kind: str) -> None:
        self._file, self._kind = file, kind
        self._columnar = kind in ("parquet", "arrow")
        self._jobs: deque[Future[Any]] = deque()
        self._schema: pa.Schema | None = None
        self._encoder: Any = None
        self._group: list[pa.RecordBatch] = []

    def write(self, batch: pa.RecordBatch | pa.Table) -> None:
        """Add rows. They must not be changed afterwards, as they may not be written yet."""
        if self._schema is None:
            self._start(batch.schema)
        elif batch.schema != self._schema:
            raise ValueError("every batch of one output must have the same columns and types")
        for whole in batch.to_batches() if isinstance(batch, pa.Table) else [batch]:
            if self._columnar:
                self._group += [whole] if len(whole) else []
                rows, size = sum(map(len, self._group)), sum(each.nbytes for each in self._group)
                if rows >= _GROUP_ROWS or size >= _GROUP_BYTES:
                    self._submit_group()
            else:
                for start in range(0, whole.num_rows, _TEXT_ROWS):
                    self._submit(self._render, whole.slice(start, _TEXT_ROWS))

    def finish(self) -> None:
        """Write everything that is waiting. `write` calls this when its block ends well."""
        if self._schema is None and self._columnar:
            self._start(pa.schema([]))
        self._submit_group()
        self._wait(0)
        if self._columnar:
            self._encoder.close()
        self._file.flush()

    def stop(self) -> None:
        """Wait for the threads, and let go of the file."""
        wait(self._jobs)
        if self._encoder is not None:
            with suppress(OSError, ValueError):
                self._encoder.close()

    def _start(self, schema: pa.Schema) -> None:
        self._schema = schema
        if self._kind in _DELIMITERS:
            self._file.write(rendering.delimited_header(schema.names, _DELIMITERS[self._kind]))
        elif self._kind == "parquet":
            self._encoder = _parquet_writer(self._file, schema)
        elif self._kind == "arrow":
            # An Arrow file has one dictionary a column, and only emitted labels promise that.
            self._stored = pa.schema(
                field.with_type(field.type.value_type)
                if pa.types.is_dictionary(field.type) and field.name not in COLUMNS
                else field
                for field in schema
            )
            self._encoder = pa.ipc.new_file(self._file, self._stored)

    def _submit(self, job: Any, batch: pa.RecordBatch | pa.Table) -> None:
        # Text is rendered side by side, but an encoder takes one batch after another.
        self._wait(0 if self._columnar else _WAITING)
        self._jobs.append(submit(job, batch))

    def _wait(self, left: int) -> None:
        while len(self._jobs) > left:
            if (text := self._jobs.popleft().result()) is not None:
                self._file.write(text)

    def _render(self, batch: pa.RecordBatch) -> bytes:
        if self._kind == "jsonl":
            return rendering.json_lines(batch)
        return rendering.delimited_lines(batch, _DELIMITERS[self._kind])

    def _submit_group(self) -> None:
        if self._group:
            self._submit(self._encode, pa.Table.from_batches(self._group))
            self._group = []

    def _encode(self, group: pa.Table) -> None:
        self._encoder.write_table(group.cast(self._stored) if self._kind == "arrow" else group)


def _parquet_writer(file: IO[bytes], schema: pa.Schema) -> Any:
    from pyarrow.parquet import ParquetWriter

    # Computed floats neither repeat nor compress, and to try would take most of a run's time.
    floats = [field.name for field in schema if pa.types.is_floating(field.type)]
    integers = [field.name for field in schema if pa.types.is_integer(field.type)]
    others = [name for name in schema.names if name not in floats and name not in integers]
    return ParquetWriter(
        file,
        schema,
        use_dictionary=others,
        dictionary_pagesize_limit=2**17,
        column_encoding=dict.fromkeys(integers, "DELTA_BINARY_PACKED"),
        compression=dict.fromkeys(others, "snappy"),
        write_statistics=[field.name for field in schema if pa.types.is_temporal(field.type)],
        write_batch_size=2**14,
    )
