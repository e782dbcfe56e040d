"""SAS transport files and CDISC Dataset-JSON, in which trials keep their laboratory data."""

import io
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from nextpatient.errors import InputError
from nextpatient.formats.header import check_width, unique
from nextpatient.formats.inputs import Input
from nextpatient.formats.objects import DECODER, chunks_of_objects, json_texts
from nextpatient.formats.table import BATCH_ROWS, Chunk, Table, text_schema
from nextpatient.settings import Settings

_RECORD_BYTES = 80  # A transport file is padded to a whole number of these.
_DATASET_START = b"HEADER RECORD*******MEMB"


def read_transport(source: Input, settings: Settings) -> Table:
    """A SAS transport file. pandas has a reader too, but it turns each zero into 5.4e-79."""
    import pyreadstat

    with source.open() as file:
        data = file.read()
    if len(data) % _RECORD_BYTES:
        raise InputError(f"{source.name} is cut short or damaged: copy it again, in binary mode")
    if data.count(_DATASET_START) > 1:
        raise InputError(f"{source.name} holds several datasets: export each to its own file")
    try:
        columns, _ = pyreadstat.read_xport(
            io.BytesIO(data), encoding=settings.encoding, output_format="dict"
        )
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, ValueError, OverflowError) as why:
        raise InputError(
            f"{source.name} cannot be read as a SAS transport file ({why}): export it again or, "
            "if its text is not UTF-8, name the encoding, as in --encoding cp1252"
        ) from None
    check_width(len(columns), source.name)
    batch = pa.record_batch({name: pa.array(columns[name], from_pandas=True) for name in columns})

    def chunks() -> Iterator[Chunk]:
        for start in range(0, len(batch), BATCH_ROWS):
            end = min(start + BATCH_ROWS, len(batch))
            yield Chunk(batch[start:end], range(start + 1, end + 1), end / len(batch))

    return Table(source.name, batch.schema, chunks, counted_in="row")


def read_dataset(source: Input, settings: Settings) -> Table:
    """Dataset-JSON 1.1, as one object or as a line of metadata and then a line for each row."""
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
    for number, row in enumerate(rows, 1):
        if not isinstance(row, list) or len(row) != len(names):
            raise InputError(
                f"{source.name} row {number} is not an array of {len(names)} values, one for each "
                "column: export it again"
            )
    objects = [dict(zip(names, row, strict=True)) for row in rows]
    chunks = list(chunks_of_objects(objects, range(1, len(rows) + 1), settings))
    return Table(source.name, text_schema(names), chunks.__iter__, counted_in="row")
