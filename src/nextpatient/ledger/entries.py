"""What the ledger receives, and the entry that it keeps of each row."""

import math
import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from nextpatient.engine.compiler import Kernel
from nextpatient.engine.rows import ROW_FIELDS, Rows
from nextpatient.engine.streams import Streams
from nextpatient.ledger.origins import Origin
from nextpatient.ledger.rules import (
    CONTROL,
    CORRECTION,
    FINAL,
    PRELIMINARY,
    UNKNOWN,
    WITHDRAWAL,
    Entry,
    Numbers,
)
from nextpatient.model.types import Codes, Each, Records
from nextpatient.settings import Settings

DESCRIBING: dict[str, Any] = {
    "revised": np.float64(math.nan),  # Its version, if that is a time, in microseconds.
    "edition": np.float64(math.nan),  # Its version, if that is a number.
    "remainder": np.float32(math.nan),  # The last digits of either, which a float cannot hold.
    "sent": np.float64(math.nan),
    "test": np.uint32(0),  # A checksum of the test that was ordered, or of the FHIR resource.
    "scope": np.int8(0),  # What its id names.
}
"""The fields that tell results apart and order their versions, and their values if not known."""

ENTRY = np.dtype(
    [
        ("number", "<i8"),  # Entries are numbered from 1 as they arrive.
        ("previous", "<i8"),  # The number of the entry before it in its stream.
        ("place", "<i8"),  # The number at which its value counts; 0 if it never did.
        ("until", "<i8"),  # The number of the entry that replaced or withdrew it.
        *((name, blank.dtype) for name, blank in ROW_FIELDS.values()),  # As reported.
        *((name, blank.dtype) for name, blank in DESCRIBING.items()),
        ("id", "<u4"),
        ("earlier", "<u4"),  # Where in this array the version before it is.
        ("replaces", "<u4"),  # Where in this array the version that it ended is.
        ("ordinal", "u1"),  # Which of its id's results it is a version of.
        ("stage", "i1"),
        ("verdict", "i1"),  # A status, where USED leaves it to the stages.
        ("version", "?"),  # Whether later rows of its id are compared with it.
        # False if format 1 or 2 stored it. Those misread float32, some times and some names.
        ("faithful", "?"),
    ]
)

PORTABLE = tuple(
    name for name in ENTRY.names or () if name not in ("slot", "unit", "id", "earlier", "replaces")
)
"""The fields of an entry that mean the same in any process."""

_BLANK = np.zeros(1, ENTRY)
_BLANK[[name for name, _ in ROW_FIELDS.values()]] = tuple(v for _, v in ROW_FIELDS.values())
_BLANK[[*DESCRIBING]] = tuple(DESCRIBING.values())

# The letters are those of HL7's table 0085, for OBX-11.
_SPELLINGS = {
    FINAL: "f b v u n final finalised finalized verified validated authorised authorized",
    PRELIMINARY: "p r s i o preliminary prelim partial pending provisional interim registered",
    CORRECTION: "c a corrected correction amended amendment revised",
    WITHDRAWAL: "x d w withdrawn cancelled canceled deleted retracted enteredinerror",
    CONTROL: "notpatient control qc calibrator",
}
_STAGES = {"": FINAL} | {
    word: stage for stage, words in _SPELLINGS.items() for word in words.split()
}


class Received(NamedTuple):
    """Rows as they were reported, each with its stage and its id."""

    rows: Rows
    stages: Codes
    ids: pa.Array
    source: tuple[pa.Table | pa.RecordBatch, Settings] | None = None
    """The table and its column names, from which a store takes the texts for its audit trail."""
    described: Mapping[str, Any] = {}
    """An array for each of the `DESCRIBING` fields that the rows have."""
    origins: Sequence[Origin | None] = ()


@lru_cache(maxsize=256)
def stage_of(status: str | None) -> int:
    """What a `result_status` means. A row that has none is final.

    Examples
    --------
    >>> stage_of("Entered in error") == stage_of("W") == WITHDRAWAL
    True
    """
    return _STAGES.get(re.sub(r"(?<=\w)[\s_-]+(?=\w)", "", (status or "").strip().lower()), UNKNOWN)


def repeated(record: Records, count: int) -> Records:
    """Copies of one record, made as bytes, which NumPy copies many times faster than fields."""
    return record.view(f"V{record.itemsize}").repeat(count).view(record.dtype)


def blank_entries(count: int) -> Records:
    """Entries with no value, stream or id."""
    return repeated(_BLANK, count)


def entries_of(received: Received) -> Records:
    """An entry for each row, which has yet to be numbered and judged."""
    entries = blank_entries(len(received.stages))
    entries["stage"], entries["faithful"] = received.stages, True
    for name, array in received.described.items():
        entries[name] = array
    for field, array in received.rows._asdict().items():
        if len(array):
            entries[ROW_FIELDS[field][0]] = array
    return entries


def entries_in(exported: pa.RecordBatch, streams: Streams, first_number: int) -> Records:
    """The entries of an exported ledger. A field that was not exported is left blank."""
    entries = blank_entries(len(exported))
    for name in set(PORTABLE) & set(exported.schema.names):
        entries[name] = exported[name].to_numpy(zero_copy_only=False)
    entries["number"] = np.arange(first_number, first_number + len(entries))
    entries["slot"] = streams.open_names(exported["name"])
    entries["unit"] = unit_codes(exported["unit"].to_pylist(), streams)
    return entries


def unit_codes(units: Sequence[str | None], streams: Streams) -> list[int]:
    """The code that some streams have for each unit."""
    codes = {unit: streams.units.code(unit) for unit in set(units)}
    return [*map(codes.__getitem__, units)]


def rows_in(entries: Records) -> Rows:
    """A copy of the rows that some entries hold."""
    arrays = {field: entries[name].copy() for field, (name, _) in ROW_FIELDS.items()}
    for field in ("patients", "groups"):
        if not np.count_nonzero(arrays[field]):  # Then nobody need be looked up.
            del arrays[field]
    return Rows(**arrays)


def by_place(entries: Records) -> Records:
    """Some entries in the order of their places."""
    return entries.take(np.argsort(entries["place"], kind="stable"))


def standing_at(entries: Records, number: int) -> Records:
    """Those entries that counted once the ledger had reached a number."""
    not_ended = (entries["until"] == 0) | (entries["until"] > number)
    return entries.compress((entries["place"] > 0) & (entries["number"] <= number) & not_ended)


@Kernel
def link(entries: Each[Entry], heads: Numbers) -> None:
    """Point each entry to the one before it in its stream. `heads` has each stream's last."""
    for at in range(len(entries)):
        entry = entries[at]
        entry["previous"], heads[entry["slot"]] = heads[entry["slot"]], entry["number"]


@Kernel
def walk(entries: Each[Entry], head: int, after: int, numbers: Numbers) -> int:
    """List a stream's entries from `head` back to `after`, while there is room, and count them."""
    count = 0
    while head > after and count < len(numbers):
        numbers[count] = head
        head, count = entries[head]["previous"], count + 1
    return count
