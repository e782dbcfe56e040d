"""Batches as lines of CSV, TSV or JSON, a column at a time."""

import json
from collections.abc import Sequence
from itertools import groupby

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from nextpatient.formats import arrays
from nextpatient.formats.arrays import literal
from nextpatient.model.types import EXACT
from nextpatient.updater.values import short_decimals

_MAY_START_FORMULA = np.isin(np.arange(256), list(b"=+-@ \t\r\n"))
_FIRST_WITH_EXPONENT = 1e16
_FORMULA = r"^\s*[=+@-]"
_HARMLESS = r"^\s*([+-]?[\d.,]+([eE][+-]?\d+)?|[+-]+)\s*$"  # Numbers, and grades such as ++.


def delimited_header(names: Sequence[str], delimiter: str) -> bytes:
    fields = _fields(arrays.from_texts(names), delimiter).to_pylist()
    return f"{delimiter.join(fields)}\n".encode()


def delimited_lines(batch: pa.RecordBatch, delimiter: str) -> memoryview:
    """Rows with quotes only where needed, and floats in the fewest digits that are exact."""
    fields = []
    for fractional, run in groupby(batch.columns, _is_fractional):
        if fractional:
            fields.append(_side_by_side(list(run), delimiter))
        else:
            fields += [_fields(column, delimiter) for column in run]
    if batch.num_columns == 1:  # Many programs would skip an empty line.
        fields[0] = arrays.empty_as_null(fields[0]).fill_null(literal('""'))
    # Each line ends in one delimiter too many, which becomes its line feed.
    lines = _joined(*fields, literal(""), between=delimiter)
    text = arrays.content(lines)
    text[arrays.offsets(lines)[1:] - 1] = ord("\n")
    return text.data


def json_lines(batch: pa.RecordBatch) -> memoryview:
    """One object a row. JSON has no infinity, so that is the string "Infinity"."""
    pieces = []
    for index, (name, column) in enumerate(zip(batch.schema.names, batch.columns, strict=True)):
        pieces += [literal(f"{',' if index else '{'}{_json_string(name)}:"), _json_values(column)]
    return arrays.content(_joined(*pieces, literal("}\n"), null="null")).data


def _joined(*pieces: pa.Array | pa.Scalar, between: str = "", null: str = "") -> pa.Array:
    return pc.binary_join_element_wise(
        *pieces, literal(between), null_handling="replace", null_replacement=null
    )


def _is_number(kind: pa.DataType) -> bool:
    return bool(
        pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)
    )


def _is_fractional(column: pa.Array) -> bool:
    """Whether orjson writes each cell just as it is wanted: none is null, infinite or whole."""
    if column.type != pa.float64() or column.null_count or not len(column):
        return False
    values = arrays.to_numpy(column, np.float64)
    return bool((np.floor(values) < values).all())


def _side_by_side(columns: list[pa.Array], delimiter: str) -> pa.Array:
    """Fractional columns as one, which spares cutting out and joining each of their cells."""
    rows = np.stack([arrays.to_numpy(column, np.float64) for column in columns], axis=1)
    listed = orjson.dumps(rows, option=orjson.OPT_SERIALIZE_NUMPY)
    bounds = _bounds(listed, "]", len(rows), margin=2, gap=len("],["))
    return arrays.spans(
        listed.replace(b",", delimiter.encode()) if delimiter != "," else listed, bounds
    )


def _bounds(listed: bytes, mark: str, count: int, margin: int, gap: int) -> NDArray[np.int32]:
    """The start and end of each item of a JSON array. A gap between two starts with `mark`."""
    ends = np.flatnonzero(np.frombuffer(listed, np.uint8) == ord(mark))[: count - 1]
    bounds = np.empty(2 * count, np.int32)
    bounds[0], bounds[1:-1:2], bounds[2::2], bounds[-1] = (
        margin,
        ends,
        ends + gap,
        len(listed) - margin,
    )
    return bounds


def _texts(column: pa.Array) -> pa.Array:
    """`as_text`, but that orjson writes the finite floats, which it does much faster."""
    if column.type != pa.float64() or not len(column):
        return arrays.as_text(column)
    values = arrays.filled(column, np.float64, 0.0)
    listed = orjson.dumps(values, option=orjson.OPT_SERIALIZE_NUMPY)
    bounds = _bounds(listed, ",", len(values), margin=1, gap=1)
    with np.errstate(invalid="ignore"):
        if (whole := values == np.trunc(values)).any():
            bounds[1::2] -= len(".0") * (whole & (np.abs(values) < _FIRST_WITH_EXPONENT))
    texts = arrays.spans(listed, bounds)
    usual = np.isfinite(values)
    if column.null_count:
        present = arrays.to_mask(column.is_valid())
        texts, usual = arrays.only(texts, present), usual | ~present
    if usual.all():
        return texts
    return pc.if_else(arrays.from_numpy(usual), texts, arrays.as_text(column))


def _fields(column: pa.Array, delimiter: str) -> pa.Array:
    if pa.types.is_dictionary(column.type):
        return _fields(column.dictionary, delimiter).take(column.indices)
    texts = _texts(column)
    if _is_number(column.type):
        return texts
    suspect = _MAY_START_FORMULA.take(arrays.first_bytes(texts))
    if suspect.any() and (short := short_decimals(texts)):
        suspect &= short[1] != EXACT
    if suspect.any():
        suspects = arrays.only(texts, suspect)
        formulas = pc.and_not(
            pc.match_substring_regex(suspects, _FORMULA),
            pc.match_substring_regex(suspects, _HARMLESS),
        )
        if (found := arrays.to_mask(formulas)).any():
            texts = pc.if_else(arrays.from_numpy(found), _joined(literal("'"), texts), texts)
    # A semicolon or a tab is quoted too, as some spreadsheets start a new cell there.
    data = arrays.content(texts).tobytes()
    if any(special in data for special in f'{delimiter};\t"\r\n'.encode()):
        quoted = _joined(literal('"'), pc.replace_substring(texts, '"', '""'), literal('"'))
        texts = pc.if_else(pc.match_substring_regex(texts, f'[{delimiter};\t"\r\n]'), quoted, texts)
    return texts


def _json_string(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def _json_values(column: pa.Array) -> pa.Array:
    kind = column.type
    if pa.types.is_dictionary(kind):
        return _json_values(column.dictionary).take(column.indices)
    texts = _texts(column)
    if pa.types.is_floating(kind) and b"n" in arrays.content(texts).tobytes():
        named = {"inf": '"Infinity"', "-inf": '"-Infinity"', "nan": "null", "-nan": "null"}
        for spelled, valid in named.items():
            texts = pc.if_else(pc.equal(texts, literal(spelled)), literal(valid), texts)
    if _is_number(kind) or pa.types.is_boolean(kind):
        return texts
    if pa.types.is_nested(kind):
        return arrays.rewritten(texts, _without_bare_words)
    codes = arrays.content(texts)
    if ((codes < ord(" ")) | (codes == ord('"')) | (codes == ord("\\"))).any():
        return arrays.rewritten(texts, _json_string)
    return pc.binary_join_element_wise(literal('"'), texts, literal('"'), literal(""))


def _without_bare_words(nested: str) -> str:
    return json.dumps(json.loads(nested, parse_constant=str), ensure_ascii=False)
