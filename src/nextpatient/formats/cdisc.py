"""SAS transport files and CDISC Dataset-JSON, in which trials keep their laboratory data."""

import io
import zlib
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from nextpatient.errors import InputError
from nextpatient.formats import limits
from nextpatient.formats.header import check_width, unique
from nextpatient.formats.inputs import Input
from nextpatient.formats.objects import DECODER, chunks_of_objects, json_texts
from nextpatient.formats.table import BATCH_ROWS, Chunk, Table, text_schema
from nextpatient.settings import Settings

_RECORD_BYTES = 80  # A transport file is padded to a whole number of these.
_DATASET_START = b"HEADER RECORD*******MEMB"
_ROWS_START = b"HEADER RECORD*******OBS"
_ROW_COUNT = slice(48, 63)  # Where that record states it, in version 8.


def read_transport(source: Input, settings: Settings) -> Table:
    """A SAS transport file. pandas has a reader too, but it turns each zero into 5.4e-79."""
    import pyreadstat

    with source.open() as file:
        data = file.read()
    cut = InputError(f"{source.name} is cut short or damaged: copy it again, in binary mode")
    if len(data) % _RECORD_BYTES:
        raise cut
    if data.count(_DATASET_START) > 1:
        raise InputError(f"{source.name} holds several datasets: export each to its own file")
    try:
        columns, about = pyreadstat.read_xport(
            io.BytesIO(data), encoding=settings.encoding, output_format="dict"
        )
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, ValueError, OverflowError) as why:
        raise InputError(
            f"{source.name} cannot be read as a SAS transport file ({why}): export it again or, "
            "if its text is not UTF-8, name the encoding, as in --encoding cp1252"
        ) from None
    if not _is_whole(data, sum(about.variable_storage_width.values())):
        raise cut
    check_width(len(columns), source.name)
    batch = pa.record_batch({name: pa.array(columns[name], from_pandas=True) for name in columns})

    def chunks() -> Iterator[Chunk]:
        for start in range(0, len(batch), BATCH_ROWS):
            end = min(start + BATCH_ROWS, len(batch))
            yield Chunk(batch[start:end], range(start + 1, end + 1), end / len(batch))

    return Table(source.name, batch.schema, chunks, counted_in="row")


def _is_whole(data: bytes, row_bytes: int) -> bool:
    """Whether a transport file has any rows that it states, and only padding after the last."""
    if (at := data.find(_ROWS_START)) < 0 or not row_bytes:
        return False
    rows, rest = divmod(len(data) - at - _RECORD_BYTES, row_bytes)
    stated = data[at : at + _RECORD_BYTES][_ROW_COUNT].strip()
    padded = rest < _RECORD_BYTES and not data[len(data) - rest :].strip(b" \0")
    return padded and not (stated.isdigit() and rows < int(stated))


def _decompressed(source: Input) -> Input:
    with source.open() as file:
        stream = zlib.decompressobj()
        try:
            data = stream.decompress(file.read(), limits.DATASET_BYTES + 1)
        except zlib.error:
            data = b""
    if len(data) > limits.DATASET_BYTES:
        raise InputError(
            f"{source.name} holds more than the limit of {limits.DATASET_BYTES >> 20:,} MiB: "
            "export it as Parquet or CSV"
        )
    if not (data and stream.eof) or stream.unused_data:
        raise InputError(f"{source.name} is cut short or damaged: copy it again, in binary mode")
    return Input(data, source.name)


def read_dataset(source: Input, settings: Settings) -> Table:
    """Dataset-JSON 1.1: one object, or lines of metadata and rows that may be compressed."""
    source = _decompressed(source) if source.deflated else source
    text = "".join(json_texts(source, settings)).lstrip()
    try:
        dataset, end = DECODER.raw_decode(text)
        names = unique([column["name"] for column in dataset["columns"]])
        lines = (line for line in text[end:].split("\n") if line.strip())
        rows: list[Any] = [*dataset.get("rows", ()), *map(DECODER.decode, lines)]
        stated = float(dataset["records"])
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        reason = f"it has no {error}" if isinstance(error, KeyError) else error
        raise InputError(
            f"{source.name} is not whole Dataset-JSON ({reason}): export it again as version 1.1"
        ) from None
    check_width(len(names), source.name)
    if len(rows) != stated:
        raise InputError(
            f"{source.name} says that it has {stated:,.0f} records, but has {len(rows):,}: "
            "copy or export it again"
        )
    objects = []
    for number, row in enumerate(rows, 1):
        if isinstance(row, dict) and row.keys() <= {*names}:
            row = [*map(row.get, names)]
        if not isinstance(row, list) or len(row) != len(names):
            raise InputError(
                f"{source.name} row {number} is not an array of {len(names)} values, one for each "
                "column: export it again"
            )
        objects.append(dict(zip(names, row, strict=True)))
    chunks = list(chunks_of_objects(objects, range(1, len(rows) + 1), settings))
    # The standard has a comma only between thousands.
    return Table(source.name, text_schema(names), chunks.__iter__, "row", decimal="point")
