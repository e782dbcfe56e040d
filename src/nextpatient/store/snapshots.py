"""The earlier states of a stream, to which a correction goes back.

A snapshot's number is the place up to which the stream had learned.
"""

from collections.abc import Iterator

import pyarrow as pa

from nextpatient.store import cells
from nextpatient.store.database import Database
from nextpatient.store.indexes import look_up
from nextpatient.store.schema import PLACES

_DELETE = "DELETE FROM snapshots WHERE rowid IN"


def before(database: Database, name: bytes, place: int) -> tuple[int, pa.RecordBatch | None]:
    """The number and the content of a stream's last snapshot before a place, or 0 and None."""
    clause = "name = ? AND number < ? ORDER BY number DESC LIMIT 1"
    if not (found := look_up(database, PLACES, clause, name, place)):
        return 0, None
    rows = database.checked("snapshots", found)
    return rows["number"][0], next(cells.states_in(database, rows))


def drop(database: Database, name: bytes, place: int) -> None:
    """Drop a stream's snapshots from a place on."""
    found = look_up(database, PLACES, "name = ? AND number >= ?", name, place, columns="rowid")
    database.among(_DELETE, [rowid for (rowid,) in found])


def thin(database: Database, name: bytes) -> None:
    """Drop those that save little. Each correction leaves more, and each has all the patients."""
    rowids = dict(look_up(database, PLACES, "name = ?", name, columns="number, rowid"))
    database.among(_DELETE, [rowids[number] for number in _needless(sorted(rowids))])


def _needless(kept: list[int]) -> Iterator[int]:
    """Those of a stream's snapshots without which going back is at most a quarter further.

    The first two stay, as one may be of a saved state, which no entries lead to.

    Examples
    --------
    >>> list(_needless([100, 200, 210, 220, 900, 910, 920]))
    [210]
    """
    later = len(kept) - 1
    for at in range(later - 1, 1, -1):
        if 4 * (kept[later] - kept[at - 1]) <= kept[-1] - kept[later]:
            yield kept[at]
        else:
            later = at
