"""What each stream's latest rows say of its feed: how many are refused, and how often they come."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from nextpatient.analysis.statuses import REFUSED, refusals_in
from nextpatient.engine.arrays import filled
from nextpatient.ledger.times import INSTANT
from nextpatient.model.types import NO_TIME, Codes, Integers
from nextpatient.settings import STATUSES
from nextpatient.store import cells, reading, results
from nextpatient.store.database import Columns, Database
from nextpatient.store.numbering import COUNTED

LATELY, WINDOW = 20, 200
"""The rows over which refusals are counted, and those over which gaps are measured."""

# A resend is no version of its result. It is passed over, or a resent file would fill the window.
_LATEST = f"""
WITH RECURSIVE chain(link, age) AS (
    SELECT ?, 1 UNION ALL
    SELECT previous, age + (id IS NULL OR version) FROM results, chain
    WHERE number = link AND previous < number AND age < {WINDOW}
) SELECT results.* FROM chain CROSS JOIN results ON number = link WHERE id IS NULL OR version
"""
_READ = np.array([(-1, NO_TIME, 0)], [("status", "i1"), ("time", "<i8"), ("received", "<i8")])
_STREAMS_AT_ONCE = 64


def activity(database: Database, names: Sequence[bytes]) -> pa.Table:
    """A row for each of some streams.

    Returns
    -------
    pyarrow.Table
        Of its last `LATELY` rows, how many were `taken` and how many had each status of `REFUSED`.
        Of its last `WINDOW` rows: how many were `results`, their `last_time`, and the `longest_gap`
        between them in microseconds; and when the last row was received, as `last_received`.
    """
    starts = range(0, len(names) or 1, _STREAMS_AT_ONCE)
    return pa.concat_tables(_of_some(database, names[at : at + _STREAMS_AT_ONCE]) for at in starts)


def refused(database: Database, name: bytes) -> pa.RecordBatch:
    """Those of a stream's last `WINDOW` rows that were refused, newest first, as in the audit."""
    found = database.checked("results", _latest(database, [name])[0])
    rows = reading.described(database, found)
    unreadable = pa.array([text is not None for text in found["unreadable"]], pa.bool_())
    rows = rows.append_column("unreadable", unreadable)
    return rows.filter(_refusals(found, filled(rows["status"], -1)) >= 0)


def _latest(database: Database, names: Sequence[bytes]) -> list[list[Any]]:
    """The last rows of each of some streams, newest first."""
    heads = results.heads_of(database, names)
    return [database.all(_LATEST, heads.get(name, 0)) for name in names]


def _refusals(rows: Columns, status: Codes) -> Codes:
    return refusals_in(status, pa.array(rows["unreadable"], pa.string()))


def _of_some(database: Database, names: Sequence[bytes]) -> pa.Table:
    latest = _latest(database, names)
    found = database.checked("results", [row for rows in latest for row in rows])
    records = cells.records_in(database, found, _READ)
    stream = np.arange(len(names)).repeat([*map(len, latest)] or 0)
    age, status = np.arange(len(stream)) - np.searchsorted(stream, stream), records["status"]

    ranked = np.isin(status, COUNTED)
    lately, refusals = age < LATELY, _refusals(found, status)
    counted = {name: lately & (refusals == STATUSES.index(name)) for name in REFUSED}
    counted |= {"taken": lately & ranked, "results": ranked}
    columns = {n: np.bincount(stream[mask], minlength=len(names)) for n, mask in counted.items()}

    def greatest(owners: Integers, numbers: Integers, least: int) -> Integers:
        each = np.full(len(names), least, np.int64)
        np.maximum.at(each, owners, numbers)
        return each

    for name, chosen in (("time", ranked), ("received", status >= 0)):
        last = greatest(stream[chosen], records[name][chosen], NO_TIME)
        columns[f"last_{name}"] = pa.array(last, INSTANT, mask=last == NO_TIME)

    owners, times = stream[ranked], records["time"][ranked]
    moments = np.where(times == NO_TIME, records["received"][ranked], times)
    gaps = np.diff(moments[np.lexsort((moments, owners))]) * (np.diff(owners) == 0)
    return pa.table(columns | {"longest_gap": greatest(owners[1:], gaps, 0)})
