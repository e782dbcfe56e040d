"""Refuses a body that is small as sent and large once read, before that costs time or memory."""

import gzip
import io
import re
import struct
import zlib
from collections.abc import Iterator
from itertools import accumulate

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nextpatient.errors import InputError
from nextpatient.formats.limits import COLUMNS
from nextpatient.formats.texts import as_text
from nextpatient.service import limits

GZIP = b"\x1f\x8b"
_ARROW_FILE = b"ARROW1"
_UNPACKED = f"{limits.BODY_BYTES:,} bytes once unpacked"
_ESCAPE = re.compile(rb"\\.")
_FIELD_NAME = re.compile(rb'"[^"]*"(?=\s*:)')
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}'))


def unzipped(body: bytes) -> bytes:
    """The body, without its gzip if it has that."""
    if not body.startswith(GZIP):
        return body
    try:
        body = gzip.GzipFile(fileobj=io.BytesIO(body)).read(limits.BODY_BYTES + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"the body is cut short or damaged ({error}): send it again") from None
    if len(body) > limits.BODY_BYTES:
        raise limits.too_large(_UNPACKED)
    if body.startswith(GZIP):
        raise InputError("the body is gzipped twice: once is enough")
    return body


def check_rows(rows: int, columns: int) -> None:
    """Refuse a table that is too large."""
    if rows > limits.ROWS:
        raise limits.too_large(f"{limits.ROWS:,} rows")
    if rows * columns > limits.CELLS:
        raise limits.too_large(f"{limits.CELLS:,} cells")


def check_json(body: bytes) -> None:
    """Refuse JSON that is nested too deeply, or has too many objects or fields."""
    if body.count(b"[") + body.count(b"{") <= limits.NESTING:
        return
    plain = _ESCAPE.sub(b"", body) if b"\\" in body else body
    marks = np.frombuffer(plain.translate(None, _NOT_STRUCTURE), np.uint8)
    quotes = marks == ord('"')
    marks = marks[~(quotes | np.logical_xor.accumulate(quotes))]
    steps = np.where((marks == ord("[")) | (marks == ord("{")), np.int8(1), np.int8(-1))
    if steps.cumsum(dtype=np.int32).max(initial=0) > limits.NESTING:
        raise InputError(f"the body is nested more than {limits.NESTING} deep: send flat objects")
    braces = steps[(marks == ord("{")) | (marks == ord("}"))]
    check_rows(rows := int(np.count_nonzero(braces.cumsum(dtype=np.int32) == 0)), 1)
    if rows * COLUMNS > limits.CELLS:  # Each object gets a cell for the fields of all the others.
        check_rows(rows, len(set(_FIELD_NAME.findall(plain))))


def check_arrow(body: bytes) -> None:
    """Refuse Arrow that is damaged, nested, or too large once decompressed and spelled out."""
    is_file = body.startswith(_ARROW_FILE)
    try:
        messages = _in_footer(body) if is_file else pa.ipc.MessageReader.open_stream(body)
        if any(size > limits.BODY_BYTES for size in accumulate(map(_unpacked_bytes, messages))):
            raise limits.too_large(_UNPACKED)
        table = (pa.ipc.open_file if is_file else pa.ipc.open_stream)(body).read_all()
        check_rows(table.num_rows, table.num_columns)
        if (pieces := sum(column.num_chunks for column in table)) > limits.ARROW_PIECES:
            raise limits.too_large(f"{limits.ARROW_PIECES:,} batches times columns ({pieces:,})")
        table.validate(full=True)
        if sum(_spelled_out(chunk) for each in table for chunk in each.chunks) > limits.BODY_BYTES:
            raise limits.too_large(_UNPACKED)
        for times in (column for column in table if pa.types.is_timestamp(column.type)):
            as_text(times[:1].combine_chunks())  # An unknown zone would fail only in the answer.
    except (pa.ArrowException, OSError, EOFError, IndexError, struct.error, UnicodeError) as error:
        raise InputError(f"the body is not whole Arrow IPC ({error}): send it again") from None


def _in_footer(file: bytes) -> Iterator[pa.Message]:
    """The dictionaries and batches that a file lists, in fields 2 and 3 of File.fbs's Footer."""
    end = len(file) - len(_ARROW_FILE) - 4
    footer = file[end - struct.unpack_from("<I", file, end)[0] : end]
    for field in (2, 3):
        for offset, *_ in _vector(footer, struct.unpack_from("<I", footer)[0], field, "<qqq"):
            yield pa.ipc.read_message(pa.py_buffer(file).slice(offset))


def _unpacked_bytes(message: pa.Message) -> int:
    """PyArrow would allocate whatever a compressed buffer claims, and does not show the claim.

    The numbers of the fields are those of Arrow's Message.fbs.
    """
    metadata = message.metadata.to_pybytes()
    if message.type not in ("record batch", "dictionary") or not message.body:
        return len(metadata)
    batch = _field(metadata, struct.unpack_from("<I", metadata)[0], 2)
    batch = _field(metadata, batch, 1) if message.type == "dictionary" else batch
    compressed = _field(metadata, batch, 3)
    return len(metadata) + sum(
        max(size, struct.unpack_from("<q", message.body, at)[0] if compressed else 0)
        for at, size in _vector(metadata, batch, 2, "<qq")
        if size > 0
    )


def _vector(flatbuffer: bytes, table: int, number: int, layout: str) -> Iterator[tuple[int, ...]]:
    start = _field(flatbuffer, table, number)
    size = start and struct.unpack_from("<I", flatbuffer, start)[0] * struct.calcsize(layout)
    return struct.iter_unpack(layout, flatbuffer[start + 4 : start + 4 + size])


def _field(flatbuffer: bytes, table: int, number: int) -> int:
    """Where the table or vector in a field starts, or 0 if it is absent."""
    layout = table - struct.unpack_from("<i", flatbuffer, table)[0]
    if 4 + 2 * number >= struct.unpack_from("<H", flatbuffer, layout)[0]:
        return 0
    (at,) = struct.unpack_from("<H", flatbuffer, layout + 4 + 2 * number)
    return int(at and table + at + struct.unpack_from("<I", flatbuffer, table + at)[0])


def _spelled_out(column: pa.Array) -> int:
    """The size of a column whose rows may all point at one long text."""
    if pa.types.is_dictionary(column.type):
        if len(column.dictionary) > limits.CELLS:
            raise limits.too_large(f"{limits.CELLS:,} cells")
        return int(pc.sum(_lengths(column.dictionary).take(column.indices)).as_py() or 0)
    return int(pc.sum(_lengths(column)).as_py() or 0)


def _lengths(column: pa.Array) -> pa.Array:
    kind = column.type
    if kind.num_fields or pa.types.is_dictionary(kind) or isinstance(kind, pa.BaseExtensionType):
        raise InputError(f"the body has a column of {kind}: send only numbers, text and times")
    if kind in (pa.string_view(), pa.binary_view()) and len(column):
        return pa.array(np.frombuffer(column.buffers()[1], np.uint32, 4 * len(column))[::4])
    if kind in (pa.string(), pa.large_string(), pa.binary(), pa.large_binary()):
        return pc.binary_length(column)
    width = kind.byte_width if pa.types.is_fixed_size_binary(kind) else 0
    return pa.array(np.full(len(column), width))
