"""JSON Lines, and any other JSON that is a series or an array of objects.

A number keeps its digits as written, so that the code 7.10 or an id of twenty digits is unharmed.
"""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nextpatient.engine.compiler import compiling
from nextpatient.engine.scanning import scan
from nextpatient.errors import InputError
from nextpatient.formats import arrays, limits
from nextpatient.formats.header import check_width, folded, role_columns, value_position
from nextpatient.formats.inputs import Input
from nextpatient.formats.lines import too_long
from nextpatient.formats.spill import KeptRows
from nextpatient.formats.table import Rows, Table, text_schema
from nextpatient.settings import Settings

Objects = list[dict[str, Any]]

_BETWEEN = re.compile(r"[\s,\[\]]*")
_STRING = r'"(?:[^"\\]|\\.)*+"'
_MEMBER = re.compile(rf"({_STRING}\s*:\s*)(?:{_STRING}|[^\s,}}]+)")
_WORTH_COMPILING = 2**19  # Characters.
_BATCH_CELLS = 2**20

DECODER = json.JSONDecoder(parse_float=str.encode, parse_int=str.encode, parse_constant=str.encode)
"""Parses numbers to bytes, which keeps them apart from strings at no cost."""


def read_objects(source: Input, settings: Settings) -> Table:
    names: dict[str, None] = {}  # Every key of any object, in the order in which they appear.

    def counted() -> Iterator[Rows]:
        for rows in _all_rows(source, settings):
            names.update(dict.fromkeys(rows.batch.schema.names))
            check_width(len(names), source.name)
            yield rows

    kept = KeptRows(counted())
    if not names:
        raise InputError(f"{source.name} is empty: it needs a JSON object for each result")
    table = Table(source.name, text_schema(list(names)), kept.under(list(names)))
    for role in {settings.value or "value", *role_columns(settings)} & names.keys():
        for other in (name for name in names if name != role and folded(name) == folded(role)):
            _refuse_respelled(table, role, other)
    return table


def _refuse_respelled(table: Table, name: str, other: str) -> None:
    """An object with "Value" among others with "value" would pass for one that has no result."""
    for batch, lines, *_ in table.rows():
        instead = arrays.to_mask(pc.and_(batch[name].is_null(), batch[other].is_valid()))
        if instead.any():
            raise InputError(
                f"{table.where(lines[np.argmax(instead)])} has {other!r} where other objects have "
                f"{name!r}: spell the name in one way"
            )


def _all_rows(source: Input, settings: Settings) -> Iterator[Rows]:
    line, text, depth = 1, "", 0
    for chunk, _ in chain(
        source.texts(settings.encoding, limits.LINE_BYTES, newline=None), [("", 1.0)]
    ):
        text += chunk
        if text.startswith("\n"):  # The piece before ended with its object.
            line, text = line + 1, text[1:]
        end = text.rfind("\n") + 1
        if rows := uniform_rows(text[:end], line, settings):
            yield rows
            line, text = line + len(rows.lines), text[end:]
        elif objects := _one_a_line(text[:end]):
            yield from rows_of_objects(objects, range(line, line + len(objects)), settings)
            line, text = line + len(objects), text[end:]
        objects, lines, position = [], [], 0
        while gap := _BETWEEN.match(text, position):
            line += gap[0].count("\n")
            depth += gap[0].count("[") - gap[0].count("]")
            position = gap.end()
            if not (found := _next_object(text, position, bool(chunk), source.name, line)):
                break
            objects.append(found[0])
            lines.append(line)
            line, position = line + text.count("\n", position, found[1]), found[1]
        text = text[position:]
        yield from rows_of_objects(objects, lines, settings)
    if depth:
        raise _not_objects(source.name, line, "the array is cut short")


def _next_object(
    text: str, start: int, more: bool, name: str, line: int
) -> tuple[dict[str, Any], int] | None:
    """An object and where it ends, or None if there is none, or it may end in `more` text."""
    if start == len(text):
        return None
    try:
        found, end = DECODER.raw_decode(text, start)
    except json.JSONDecodeError as error:
        if more and len(text) - start <= limits.LINE_BYTES:
            return None
        if more and "\n" not in text[error.pos :]:
            raise too_long(name, line) from None
        line += text.count("\n", start, error.pos)
        raise _not_objects(name, line, error.msg.removesuffix(" at")) from None
    except RecursionError:
        raise _not_objects(name, line, "it is nested too deeply") from None
    if not isinstance(found, dict):
        raise _not_objects(name, line, "this is a bare value")
    return found, end


def _one_a_line(text: str) -> Objects:
    """The objects of whole lines that each hold one, parsed in one call. Otherwise none."""
    count = text.count("\n")
    if text.startswith("{") and text.endswith("}\n") and text.count("}\n{") == count - 1:
        with suppress(ValueError, RecursionError):
            objects: Objects = DECODER.decode("[" + text.replace("}\n{", "}\n,{") + "]")
            if len(objects) == count and set(map(type, objects)) == {dict}:
                return objects
    return []


def uniform_rows(text: str, line: int, settings: Settings) -> Rows | None:
    """The rows of many lines that have the same keys in the same order, as programs write them.

    Arrow's JSON reader would guess types, and lose the digits of a number as it was written.
    """
    top = text[: text.find("\n") + 1]
    first = _one_a_line(top)
    keys = list(first[0]) if first else []
    if not 0 < len(keys) <= limits.COLUMNS or not (compiling() or len(text) >= _WORTH_COMPILING):
        return None
    if any(isinstance(value, dict | list) for value in first[0].values()):
        return None
    pieces = [piece.encode() for piece in _MEMBER.sub("\\1\0", top).split("\0")]
    data = text.encode()
    codes, frame = (np.frombuffer(each, np.uint8) for each in (data, b"".join(pieces)))
    count = int(np.count_nonzero(codes == ord("\n")))
    if len(pieces) != len(keys) + 1 or count * len(keys) > len(data):
        return None
    joints = np.cumsum([0, *map(len, pieces)], dtype=np.int32)
    bounds = np.empty(2 * count * len(keys), np.int32)
    if not scan.sized(len(data))(codes, frame, joints, bounds):
        return None
    columns, bare = [], []
    for index in range(len(keys)):
        starts = bounds[2 * index :: 2 * len(keys)]
        bare.append(codes.take(starts - 1) != ord('"'))
        cells = arrays.spans(data, bounds, index, len(keys))
        if bare[-1].any():
            cells = arrays.only(cells, ~bare[-1] | (codes.take(starts) != ord("n")))
        if (arrays.content(cells) == ord("\\")).any():
            try:
                cells = arrays.rewritten(cells, lambda cell: json.loads(f'"{cell}"'))
            except ValueError:
                return None
        columns.append(cells)
    batch = pa.RecordBatch.from_arrays(columns, keys)
    return Rows(batch, range(line, line + count), None, bare[value_position(keys, settings)])


def _not_objects(name: str, line: int, reason: str) -> InputError:
    return InputError(
        f'{name} line {line} is not a JSON object ({reason}): write each result as {{"value": 4.1}}'
    )


def rows_of_objects(objects: Objects, lines: Sequence[int], settings: Settings) -> Iterator[Rows]:
    """Objects from `DECODER` as text, with a column for each key that any of them has."""
    keys = list(dict.fromkeys(chain.from_iterable(objects))) or [settings.value or "value"]
    size = _BATCH_CELLS // len(keys) + 1
    for start in range(0, len(objects), size):
        some = objects[start : start + size]
        columns = [[each.get(key) for each in some] for key in keys]
        exact = np.array([type(cell) is bytes for cell in columns[value_position(keys, settings)]])
        batch = pa.RecordBatch.from_arrays(list(map(cells_as_text, columns)), keys)
        yield Rows(batch, np.array(lines[start : start + size], np.int64), None, exact)


def cells_as_text(cells: list[Any]) -> pa.Array:
    """Values from `DECODER` as a column. Arrays and objects are written back as JSON."""
    kinds = set(map(type, cells))
    if kinds == {bytes}:
        cells = list(map(bytes.decode, cells))
    elif not kinds <= {str, type(None)}:
        cells = [cell if cell is None or type(cell) is str else _text(cell) for cell in cells]
    return arrays.from_texts(cells)


def _text(cell: object) -> str:
    if isinstance(cell, bytes):
        return cell.decode()
    return json.dumps(cell, default=json.loads, ensure_ascii=False)
