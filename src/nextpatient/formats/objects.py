"""JSON Lines, and any other JSON that is a series or an array of objects.

A number keeps its digits as written, so that the code 7.10 or an id of twenty digits is unharmed.
"""

import io
import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nextpatient.errors import InputError
from nextpatient.formats import limits
from nextpatient.formats.header import check_width, value_position
from nextpatient.formats.inputs import Input
from nextpatient.formats.lines import blocks, too_long
from nextpatient.formats.spill import KeptChunks
from nextpatient.formats.table import Chunk, Table, line_numbers, text_schema
from nextpatient.settings import Settings
from nextpatient.updater.roles import folded, role_columns

Objects = Sequence[dict[str, Any]]

_BETWEEN = re.compile(r"[\s,\[\]]*")
_BATCH_CELLS = 2**20

DECODER = json.JSONDecoder(parse_float=str.encode, parse_int=str.encode, parse_constant=str.encode)
"""Parses numbers to bytes, which keeps them apart from strings at no cost."""


def read_objects(source: Input, settings: Settings) -> Table:
    names: dict[str, None] = {}  # Every key of any object, in the order in which they appear.

    def counted() -> Iterator[Chunk]:
        for rows in _all_rows(source, settings):
            names.update(dict.fromkeys(rows.batch.schema.names))
            check_width(len(names), source.name)
            yield rows

    kept = KeptChunks(counted())
    if not names:
        raise InputError(f"{source.name} is empty: it needs a JSON object for each result")
    table = Table(source.name, text_schema(list(names)), partial(kept.under, list(names)))
    for role in {settings.value or "value", *role_columns(settings)} & names.keys():
        for other in (name for name in names if name != role and folded(name) == folded(role)):
            _refuse_respelled(table, role, other)
    return table


def _refuse_respelled(table: Table, name: str, other: str) -> None:
    """An object with "Value" among others with "value" would pass for one that has no result."""
    for batch, lines, *_ in table.rows():
        instead = pc.and_(batch[name].is_null(), batch[other].is_valid())
        if instead.true_count:
            line = lines[instead.index(True).as_py()]
            raise InputError(
                f"{table.where(line)} has {other!r} where other objects have "
                f"{name!r}: spell the name in one way"
            )


def json_texts(source: Input, settings: Settings) -> Iterator[str]:
    """The text in pieces, with a line feed at the end of each line. A line may be of any length."""
    for data, *_ in blocks(source, settings.encoding, breaks=b","):
        yield io.TextIOWrapper(io.BytesIO(data), "utf-8").read()


def _all_rows(source: Input, settings: Settings) -> Iterator[Chunk]:
    line, text, depth = 1, "", 0
    for piece in chain(json_texts(source, settings), [""]):
        text += piece
        if objects := _one_on_each_line(text):
            yield from chunks_of_objects(objects, range(line, line + len(objects)), settings)
            line, text = line + len(objects), ""
            continue
        lines, position = [], 0
        while gap := _BETWEEN.match(text, position):
            line += gap[0].count("\n")
            depth += gap[0].count("[") - gap[0].count("]")
            position = gap.end()
            if not (found := _next_object(text, position, bool(piece), source.name, line)):
                break
            objects.append(found[0])
            lines.append(line)
            line, position = line + text.count("\n", position, found[1]), found[1]
        text = text[position:]
        yield from chunks_of_objects(objects, lines, settings)
    if depth:
        raise _not_objects(source.name, line, "the array is cut short")


def _one_on_each_line(text: str) -> list[dict[str, Any]]:
    """The objects of plain JSON Lines, parsed in one call. Text in any other layout gives none."""
    with suppress(ValueError, RecursionError):
        objects: list[Any] = DECODER.decode("[" + text.replace("\n", "\n,")[:-1] + "]")
        if len(objects) == text.count("\n") and set(map(type, objects)) == {dict}:
            return objects
    return []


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
        line += text.rstrip().count("\n", start, error.pos)
        raise _not_objects(name, line, error.msg.removesuffix(" at")) from None
    except RecursionError:
        raise _not_objects(name, line, "it is nested too deeply") from None
    if not isinstance(found, dict):
        raise _not_objects(name, line, "this is a bare value")
    return found, end


def _not_objects(name: str, line: int, reason: str) -> InputError:
    return InputError(
        f'{name} line {line} is not a JSON object ({reason}): write each result as {{"value": 4.1}}'
    )


def chunks_of_objects(
    objects: Objects, lines: Sequence[int], settings: Settings
) -> Iterator[Chunk]:
    """Objects from `DECODER` as text, with a column for each key that any of them has."""
    keys = list(dict.fromkeys(chain.from_iterable(objects))) or [settings.value or "value"]
    size = _BATCH_CELLS // len(keys) + 1
    for start in range(0, len(objects), size):
        some = objects[start : start + size]
        columns = [[each.get(key) for each in some] for key in keys]
        exact = np.array([type(cell) is bytes for cell in columns[value_position(keys, settings)]])
        batch = pa.RecordBatch.from_arrays(list(map(_column, columns)), keys)
        yield Chunk(batch, line_numbers(lines[start : start + size]), None, exact)


def _column(cells: list[Any]) -> pa.Array:
    try:
        return pa.array(cells, pa.string())
    except (pa.ArrowException, UnicodeError):
        return pa.array(map(as_written, cells), pa.string())


def as_written(cell: object) -> str | None:
    """A value from `DECODER` as text. Arrays and objects are written back as JSON."""
    if cell is None or isinstance(cell, bytes):
        return None if cell is None else cell.decode()
    text = (
        cell if isinstance(cell, str) else json.dumps(cell, default=json.loads, ensure_ascii=False)
    )
    # JSON can escape half of a surrogate pair, which UTF-8 cannot hold.
    return text if text.isascii() else text.encode(errors="replace").decode()
