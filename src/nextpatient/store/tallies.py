"""What a store counts for each stream, beside what the stream itself learns."""

import numpy as np
from numpy.typing import NDArray

from nextpatient.engine.compiler import Kernel
from nextpatient.engine.rows import CENSORED, Slots
from nextpatient.model.types import NO_TIME, Codes, Integers, Records

TALLIED = {
    "latest_time": NO_TIME,  # The latest among its results.
    "late": 0,  # How many results came after one with a later time.
    "since_snapshot": 0,  # How many entries it has had since its last regular snapshot.
    "packed": 0,  # The place up to which its results are in blocks.
    "since_packed": 0,  # How many entries it has had since then.
}
"""The columns of `streams` that hold a tally, and their values for a new stream."""

TALLY = np.dtype([(name, "<i8") for name in TALLIED])


@Kernel
def count_rows(
    slots: Slots,
    statuses: Codes,
    times: Integers,
    tallies: Records,
    late: NDArray[np.bool_],
    since_snapshot: Integers,
) -> None:
    """Add rows to the tallies. Note whether each is late, and its stream's count by then."""
    for i in range(len(slots)):
        tally = tallies[slots[i]]
        tally["since_snapshot"] += 1
        tally["since_packed"] += 1
        since_snapshot[i] = tally["since_snapshot"]
        if 0 <= statuses[i] <= CENSORED and times[i] != NO_TIME:
            late[i] = times[i] < tally["latest_time"]
            tally["late"] += late[i]
            tally["latest_time"] = max(times[i], tally["latest_time"])
