"""The rows that both clinical readers give, and the rules for values that they share."""

import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from nextpatient.formats import arrays

_TEXTS = ("analyte", "analyte_name", "value", "unit", "time", "patient", "result_status", "id")
SCHEMA = pa.schema([*((name, pa.string()) for name in _TEXTS), ("line", pa.int64())])
ROLES: dict[str, Any] = {"key": ("analyte",)} | {
    role: role for role in ("value", "unit", "time", "patient", "result_status", "id")
}

NOT_NUMERIC = "not numeric: "
"""Starts the `value` of a result that is of another kind than a number. The kind follows."""
NO_STATUS = "not stated"
"""The `result_status` of a result that lacks one, though both standards require it."""
COMPARATORS = ("<", "<=", ">", ">=")

Text = str | None
Row = tuple[Text, Text, Text, Text, Text, Text, Text, Text, int]

_BATCH_ROWS = 8192
_ROW_TYPE = pa.struct(SCHEMA)
_WRITTEN_NUMBER = re.compile(r"([<>]=?|[≤≥])?\s*([-+]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+))")
_SPELLINGS = {"≤": "<=", "≥": ">=", None: ""}


def number_in(text: str, measured: bool) -> str | None:
    """The number that a free-text value holds, if it holds nothing else.

    Laboratories fall back on text for results such as "<0.5", and leaving those out would bias the
    stream. Bare digits may be a code or a date, so they count only if the result is `measured`:
    if it has a unit or a reference range.
    """
    match = _WRITTEN_NUMBER.fullmatch(text.strip())
    if match and (measured or match[1]):
        return _SPELLINGS.get(match[1], match[1]) + match[2]
    return None


def to_batch(rows: Sequence[Row]) -> pa.RecordBatch:
    # Arrow is the quicker, but it imports pandas, which takes longer than a small file does.
    if len(rows) >= _BATCH_ROWS or "pandas" in sys.modules:
        return pa.RecordBatch.from_struct_array(pa.array(rows, _ROW_TYPE))
    *texts, lines = zip(*rows, strict=True) if rows else [()] * len(SCHEMA)
    columns = [*map(arrays.from_texts, texts), arrays.from_numpy(np.array(lines, np.int64))]
    return pa.RecordBatch.from_arrays(columns, schema=SCHEMA)


def in_batches(groups: Iterable[list[Row]]) -> Iterator[pa.RecordBatch]:
    """Gather groups of rows into batches, of which there is always at least one."""
    rows: list[Row] = []
    for group in groups:
        rows += group
        while len(rows) > _BATCH_ROWS:
            yield to_batch(rows[:_BATCH_ROWS])
            del rows[:_BATCH_ROWS]
    yield to_batch(rows)
