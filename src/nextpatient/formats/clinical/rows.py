"""The rows that both clinical readers give, and the rules for values that they share."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

import pyarrow as pa

from nextpatient.ledger.origins import ANALYTE, Origin
from nextpatient.updater.values import POWER_OF_TEN

_TEXTS = (
    *("analyte", "analyte_name", "value", "unit", "time", "patient", "result_status", "id"),
    *("version", "instrument", "patient_class", "result_origin"),
)
SCHEMA = pa.schema([*((name, pa.string()) for name in _TEXTS), ("line", pa.int64())])
_ROLES = ("value", "unit", "time", "patient", "result_status", "id", "version", "result_origin")
ROLES: dict[str, Any] = {"key": (ANALYTE,)} | {role: role for role in _ROLES}

NO_STATUS = "not stated"
"""The `result_status` of a result that lacks one, though both standards require it."""
NOT_PATIENT = "not_patient"
"""The `result_status` of a control, a calibrator, or a result in a test message."""
COMPARATORS = ("<", "<=", ">", ">=")

Text = str | None
Row = tuple[Text, Text, Text, Text, Text, Text, Text, Text, Text, Text, Text, Text, int]

_BATCH_ROWS = 8192
_ROW_TYPE = pa.struct(SCHEMA)
_WRITTEN_NUMBER = re.compile(
    rf"([<>]=?|[≤≥])?\s*([-+]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+|{POWER_OF_TEN})?)"
)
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


def off_scale(value: Text, flags: Collection[Text]) -> Text:
    """A number as a limit, if it is flagged as beyond the instrument's scale."""
    if value and ("<" in flags) != (">" in flags) and value[0] in "+-.0123456789":
        return ("<" if "<" in flags else ">") + value
    return value


def add_id_by_value(origin: Origin, number: str, value: Text, unit: Text, status: Text) -> None:
    """Let a correction of the code alone find a result whose only id holds that code."""
    name = f"{number}|={value}|{unit or ''}"
    if value and status in ("corrected", "amended"):
        origin.ids += (name,)
    elif value:
        origin.vaguer_ids += (name,)


def to_batch(rows: Sequence[Row]) -> pa.RecordBatch:
    return pa.RecordBatch.from_struct_array(pa.array(rows, _ROW_TYPE))


def in_batches(groups: Iterable[list[Row]]) -> Iterator[pa.RecordBatch]:
    """Gather groups of rows into batches, of which there is always at least one."""
    rows: list[Row] = []
    for group in groups:
        rows += group
        while len(rows) > _BATCH_ROWS:
            yield to_batch(rows[:_BATCH_ROWS])
            del rows[:_BATCH_ROWS]
    yield to_batch(rows)
