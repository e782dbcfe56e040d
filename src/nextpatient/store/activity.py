"""What each stream's latest rows say of its feed: how many are refused, and how often they come."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nextpatient.formats.clinical.rows import NOT_NUMERIC
from nextpatient.store import reading
from nextpatient.store.database import Database

REFUSED = ("invalid", "wrong_unit", "conflict")
LATELY, WINDOW = 20, 200
"""The rows over which refusals are counted, and those over which gaps are measured."""

# A resend is no version of its result. It is passed over, or a resent file would fill the window.
_LATEST = """
WITH RECURSIVE chain(link, age) AS (
    SELECT number, 1 FROM results WHERE number IN ({heads}) UNION ALL
    SELECT previous, age + (id IS NULL OR version) FROM results, chain
    WHERE number = link AND previous < number AND age < {window}
) SELECT results.* FROM chain CROSS JOIN results ON number = link WHERE id IS NULL OR version
ORDER BY name, number
"""


def activity(database: Database, names: Sequence[bytes]) -> pa.Table:
    """A row for each of some streams.

    Returns
    -------
    pyarrow.Table
        Of its last `LATELY` rows, how many were `taken` and how many had each status of `REFUSED`.
        Of its last `WINDOW` rows: how many were `results`, their `last_time`, and the `longest_gap`
        between them in microseconds; and when the last row was received, as `last_received`.
    """
    heads = ",".join(
        str(int(head))
        for (head,) in database.among("SELECT head FROM streams WHERE name IN", names)
    )
    found = database.checked("results", database.all(_LATEST.format(heads=heads, window=WINDOW)))
    rows, wanted = reading.described(database, found), pa.array(names, pa.large_binary())
    stream = pc.index_in(pa.array(found["name"], pa.large_binary()), wanted).to_numpy()
    ends = np.append(np.flatnonzero(np.diff(stream)), len(stream) - 1)
    age = ends[np.searchsorted(ends, np.arange(len(stream)))] - np.arange(len(stream))

    ranked = pc.is_in(rows["status"], reading.RANKED)
    remark = pc.starts_with(rows["value"], NOT_NUMERIC).fill_null(False)  # It was read rightly.
    status = pc.if_else(pc.and_not(pa.array(age < LATELY), remark), rows["status"], None)
    counted = {name: pc.is_in(status, pa.array([name])) for name in REFUSED}
    counted |= {"taken": pc.is_in(status, reading.RANKED), "results": ranked}
    columns = {
        name: np.bincount(stream[np.flatnonzero(mask)], minlength=len(names))
        for name, mask in counted.items()
    }

    times = {
        "last_time": pc.if_else(ranked, rows["time"], None),
        "last_received": pc.if_else(pc.is_valid(rows["status"]), rows["received"], None),
    }
    latest = pa.table({"stream": stream} | times).group_by("stream")
    latest = latest.aggregate([(name, "max") for name in times])
    latest = latest.take(pc.index_in(pa.array(range(len(names)), pa.int32()), latest["stream"]))
    columns |= {name: latest[f"{name}_max"] for name in times}

    owners = stream[np.flatnonzero(ranked)]
    moments = pc.coalesce(rows["time"], rows["received"]).filter(ranked).view(pa.int64()).to_numpy()
    order = np.lexsort((moments, owners))
    gaps = np.diff(moments[order]) * (np.diff(owners[order]) == 0)
    columns["longest_gap"] = np.zeros(len(names), np.int64)
    np.maximum.at(columns["longest_gap"], owners[order][1:], gaps)
    return pa.table(columns)
