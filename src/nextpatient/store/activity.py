"""What each stream's latest rows say of its feed: how many are refused, and how often they come."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from nextpatient.engine.rows import NO_TIME, Integers
from nextpatient.formats.clinical.rows import NOT_NUMERIC
from nextpatient.formats.times import INSTANT
from nextpatient.settings import STATUSES
from nextpatient.store import cells, reading
from nextpatient.store.database import Database

REFUSED = ("invalid", "wrong_unit", "conflict")
LATELY, WINDOW = 20, 200
"""The rows over which refusals are counted, and those over which gaps are measured."""

_RANKED = [*map(STATUSES.index, reading.RANKED.to_pylist())]

# A resend is no version of its result. It is passed over, or a resent file would fill the window.
_LATEST = f"""
WITH RECURSIVE chain(link, age) AS (
    SELECT head, 1 FROM streams WHERE name = ? UNION ALL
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


def _of_some(database: Database, names: Sequence[bytes]) -> pa.Table:
    latest = [database.all(_LATEST, name) for name in names]  # Each has its newest row first.
    found = database.checked("results", [row for rows in latest for row in rows])
    records = cells.records_in(database, found, _READ)
    stream = np.arange(len(names)).repeat([*map(len, latest)] or 0)
    age, status = np.arange(len(stream)) - np.searchsorted(stream, stream), records["status"]

    ranked = np.isin(status, _RANKED)
    # A result that is no number, and does not claim to be one, was read rightly.
    remark = np.array([(text or "").startswith(NOT_NUMERIC) for text in found["unreadable"]], bool)
    lately = (age < LATELY) & ~remark
    counted = {name: lately & (status == STATUSES.index(name)) for name in REFUSED}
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
