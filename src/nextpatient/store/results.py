"""Ways to find rows of the table `results`: by stream, by id, and by what has replaced them."""

from collections.abc import Sequence
from operator import itemgetter
from typing import Any

import pyarrow as pa

from nextpatient.engine.streams import Streams
from nextpatient.ledger import panels
from nextpatient.ledger.entries import Received, blank_entries, unit_codes
from nextpatient.ledger.rules import WITHDRAWAL
from nextpatient.ledger.stamps import text_list
from nextpatient.model.types import Records
from nextpatient.store import cells
from nextpatient.store.database import Columns, Database
from nextpatient.store.indexes import look_up, look_up_among
from nextpatient.store.schema import COLUMNS, REPLACED, STREAMS, VERSIONS

CHAIN = """
WITH RECURSIVE chain(link) AS (
    SELECT ? UNION ALL SELECT previous FROM results, chain WHERE number = link AND previous > ?
    AND previous < number LIMIT ?
) SELECT results.* FROM chain CROSS JOIN results ON number = link
"""
"""A stream's rows, newest first: from one number, back to another, and at most so many."""

_NUMBER, _UNTIL = map(COLUMNS["results"].index, ("number", "until"))


def heads_of(database: Database, names: Sequence[bytes]) -> dict[bytes, int]:
    """The number of the last row of each of some streams that the store has."""
    found = database.checked("streams", look_up_among(database, STREAMS, names))
    return dict(zip(found["name"], found["head"], strict=True))


def numbered(database: Database, numbers: Sequence[int]) -> list[Any]:
    """The rows with some numbers, in that order."""
    found = database.among("SELECT * FROM results WHERE number IN", sorted({*numbers}))
    database.checked("results", found)
    by_number = {row[_NUMBER]: row for row in found}
    return [by_number[number] for number in numbers]


def last_replaced(database: Database, name: bytes, count: int) -> list[Any]:
    """The rows of a stream that were last replaced or withdrawn, in the order of that."""
    found = look_up(database, REPLACED, "name = ? ORDER BY until DESC LIMIT ?", name, count)
    return sorted(found, key=itemgetter(_UNTIL))


def succeeded(database: Database, rows: Sequence[Any], number: int) -> list[Any]:
    """For each of some rows, its last version or its withdrawal among those up to a number."""
    latest = [*rows]
    while ended := [at for at, row in enumerate(latest) if 0 < row[_UNTIL] <= number]:
        later = numbered(database, [latest[at][_UNTIL] for at in ended])
        for at, row in zip(ended, later, strict=True):
            latest[at] = row
    return latest


def versions_of(database: Database, received: Received) -> Columns:
    """The earlier versions of a batch's results, and of their panels and components."""
    wanted, whole_panels, rows = [*filter(None, texts_of_ids(received.ids))], set[bytes](), []
    for row, name in panels.concerned(received.ids, received.stages):
        wanted += map(bytes.decode, panels.panels_of(name))
        whole_panels.update(panels.panels_of(name)[-1:])
        if received.stages[row] == WITHDRAWAL:
            whole_panels.add(name)
    for name in whole_panels:
        bounds = (name + panels.PART).decode(), f"{name.decode()}{chr(panels.PART[0] + 1)}"
        rows += look_up(database, VERSIONS, "id >= ? AND id < ?", *bounds)
    rows += look_up_among(database, VERSIONS, sorted(wanted))
    return database.checked("results", sorted({row[_NUMBER]: row for row in rows}.values()))


def read_entries(database: Database, rows: Columns, streams: Streams) -> Records:
    """The entries in some rows, whose keys are opened in some streams."""
    entries = cells.records_in(database, rows, blank_entries(1))
    if len(entries):
        for name in cells.IN_COLUMNS:
            entries[name] = rows[name]
        entries["unit"] = unit_codes(rows["unit"], streams)
        entries["slot"] = streams.open_names(pa.array(rows["name"], pa.large_binary()))
    return entries


def texts_of_ids(ids: pa.Array) -> list[str | None]:
    """Ids as text, which they were checked to be as they were read."""
    return text_list(ids.view(pa.large_string()))
