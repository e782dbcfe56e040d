"""A row that is sent again gets its first answer, which its sender may never have had."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from nextpatient.engine.compiler import Kernel
from nextpatient.ledger.identity import find_copy
from nextpatient.ledger.rules import DUPLICATE, FINAL, RELEASE, Entry, Numbers, repeats
from nextpatient.ledger.versions import Versions
from nextpatient.model.marks import routine
from nextpatient.model.types import NO_TIME, Each
from nextpatient.store import cells
from nextpatient.store.database import Columns, Database


class Resends(NamedTuple):
    """The rows of a batch that have come before."""

    stored: Columns
    """The rows of `results` that the batch was compared with."""
    firsts: Numbers
    """Where each row first came, counting those rows and then the batch. A new one has its own."""


def find(versions: Versions, stored: Columns) -> Resends | None:
    """The resends among the entries that have just been judged after some stored ones."""
    entries, start = versions.entries[: versions.count], 1 + len(stored["number"])
    if not (entries["verdict"][start:] == DUPLICATE).any():
        return None
    firsts = np.arange(len(entries))
    find_firsts.sized(len(entries) - start)(entries, start, firsts)
    return Resends(stored, firsts[start:] - 1)


def answered(database: Database, resends: Resends, emitted: pa.RecordBatch) -> pa.RecordBatch:
    """A batch whose resends have, but for their status, what was first emitted for them.

    A column that the first answer lacked is null. A row from a saved state has no first answer.
    """
    stored, firsts = resends
    blank = cells.blank_record(tuple(emitted.schema.names))
    records, own = cells.records_in(database, stored, blank), np.arange(len(emitted))
    unanswered = np.append(records["status"] < 0, np.zeros(len(emitted), np.bool_))
    firsts = np.where(unanswered[firsts], len(records) + own, firsts)
    names = emitted.schema.names
    earlier = pa.record_batch([cells.emitted_of(records, name) for name in names], emitted.schema)
    repeated = pa.concat_batches([earlier, emitted]).take(firsts)
    return repeated.set_column(names.index("status"), "status", emitted["status"])


@Kernel
def find_firsts(entries: Each[Entry], start: int, firsts: Numbers) -> None:
    """Point each duplicate from `start` on to the entry as which it first came, if there is one."""
    for at in range(start, len(entries)):
        entry = entries[at]
        if entry["verdict"] == DUPLICATE:
            first = find_copy(entries, entry)[0] or _find_restamped(entries, entry)
            if first:
                firsts[at] = firsts[first]


@routine
def _find_restamped(entries: Each[Entry], entry: Entry) -> int:
    """The latest version that a row repeats but for its stamps, as a sender may renew them."""
    at = int(entry["earlier"])
    while at:
        old = entries[at]
        released = entry["stage"] == FINAL and old["stage"] == RELEASE
        if (
            repeats(entry, old)
            and (entry["stage"] == old["stage"] or released)
            and (entry["slot"] == old["slot"] and entry["test"] == old["test"])
            and (entry["time"] == old["time"] or entry["time"] == NO_TIME)
        ):
            return at
        at = int(old["earlier"])
    return 0
