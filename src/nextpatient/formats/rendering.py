"""Batches as lines of CSV, TSV or JSON. Floats have the fewest digits that are exact."""

import json
import math
from collections.abc import Sequence
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from nextpatient.engine.arrays import FEW_ROWS
from nextpatient.formats.texts import as_text, empty_as_null

JSON = msgspec.json.Encoder(decimal_format="number")

_FORMULA = r"^\s*[=+@-]"
_HARMLESS = r"^\s*([+-]?[\d.,]+([eE][+-]?\d+)?|[+-]+)\s*$"  # Numbers, and grades such as ++.
_INFINITIES = {math.inf: "Infinity", -math.inf: "-Infinity"}
_AS_THEY_ARE = (pa.float64(), pa.string(), pa.int64(), pa.dictionary(pa.int8(), pa.string()))


def delimited_header(names: Sequence[str], delimiter: str) -> bytes:
    return delimited_lines(pa.record_batch([[name] for name in names], names), delimiter)


def delimited_lines(batch: pa.RecordBatch, delimiter: str) -> bytes:
    """A line for each row. Arrow quotes either all the text of a batch or none of it."""
    columns = [each if _is_number(each.type) else _inert(as_text(each)) for each in batch.columns]
    # A semicolon or a tab needs quotes too, as some spreadsheets start a new cell there.
    special = f'[{delimiter};\t"\r\n]'
    texts = (each for each in columns if each.type == pa.string())
    quoted = any(pc.match_substring_regex(each.unique(), special).true_count for each in texts)
    if len(columns) == 1 and columns[0].null_count:  # Many programs would skip an empty line.
        columns, quoted = [as_text(columns[0]).fill_null("")], True
    options = pyarrow.csv.WriteOptions(
        include_header=False, delimiter=delimiter, quoting_style="needed" if quoted else "none"
    )
    lines = pa.BufferOutputStream()
    pyarrow.csv.write_csv(pa.record_batch(columns, batch.schema.names), lines, options)
    return bytes(lines.getvalue())


def _inert(texts: pa.Array) -> pa.Array:
    """The cells, with an apostrophe before each that a spreadsheet would run as a formula."""
    distinct = texts.unique()
    suspect = distinct.filter(pc.match_substring_regex(distinct, _FORMULA))
    formulas = suspect.filter(pc.invert(pc.match_substring_regex(suspect, _HARMLESS)))
    if len(formulas):
        texts = pc.if_else(
            pc.is_in(texts, formulas), pc.binary_replace_slice(texts, 0, 0, "'"), texts
        )
    return empty_as_null(texts)


def _is_number(kind: pa.DataType) -> bool:
    return bool(
        pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)
    )


def json_lines(batch: pa.RecordBatch) -> bytes:
    """An object for each row, each on its own line."""
    return JSON.encode_lines(json_objects(batch))


def json_objects(batch: pa.RecordBatch) -> list[dict[str, Any]]:
    """The rows in JSON's types. JSON has no infinity, so that becomes the string "Infinity"."""
    names, columns = batch.schema.names, map(_json_values, batch.columns)
    return [dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]


def _json_values(column: pa.Array) -> list[Any]:
    kind = column.type
    if len(column) <= FEW_ROWS and kind in _AS_THEY_ARE:
        return [_INFINITIES.get(cell, cell) for cell in column.to_pylist()]
    if pa.types.is_floating(kind):  # A float32 goes by its digits, so that 4.1 stays 4.1.
        column = column if kind == pa.float64() else as_text(column).cast(pa.float64())
        if pc.is_inf(column).true_count:
            return [_INFINITIES.get(cell, cell) for cell in column.to_pylist()]
    if pa.types.is_nested(kind):
        texts = as_text(column).to_pylist()
        return [json.loads(text or "null", parse_constant=str) for text in texts]
    cells: list[Any] = (
        column if _is_number(kind) or pa.types.is_boolean(kind) else as_text(column)
    ).to_pylist()
    return cells
