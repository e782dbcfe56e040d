"""Rows as the body of an HTTP answer."""

import io
from collections.abc import Iterator

import pyarrow as pa

from nextpatient.formats import rendering

JSON, LINES, CSV = "application/json", "application/x-ndjson", "text/csv"
ARROW = "application/vnd.apache.arrow.stream"
MEDIA_TYPES = (JSON, LINES, CSV, ARROW)

_PIECE_ROWS = 8192


def accepted(header: str) -> str:
    """The first type in an Accept header that answers come in, or else JSON."""
    named = (each.partition(";")[0].strip().lower() for each in header.split(","))
    return next((each for each in named if each in MEDIA_TYPES), JSON)


def json_array(batch: pa.RecordBatch) -> bytes:
    """An object for each row, all on one line.

    Examples
    --------
    >>> json_array(pa.record_batch({"df": [3.5, float("inf")]}))
    b'[{"df":3.5},{"df":"Infinity"}]'
    """
    return rendering.JSON.encode(rendering.json_objects(batch))


def pieces(batch: pa.RecordBatch, media_type: str) -> Iterator[bytes]:
    """An answer in pieces, each made only when the client has room for it."""
    parts = (batch.slice(start, _PIECE_ROWS) for start in range(0, len(batch), _PIECE_ROWS))
    if media_type == ARROW:
        with pa.ipc.new_stream(file := io.BytesIO(), batch.schema) as writer:
            writer.write(batch)
        yield file.getvalue()
    elif media_type == CSV:
        yield rendering.delimited_header(batch.schema.names, ",")
        yield from (rendering.delimited_lines(part, ",") for part in parts)
    elif media_type == LINES:
        yield from map(rendering.json_lines, parts)
    else:
        for place, part in enumerate(parts):
            yield (b"," if place else b"[") + json_array(part)[1:-1]
        yield b"]" if len(batch) else b"[]"
