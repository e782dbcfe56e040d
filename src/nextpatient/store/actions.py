"""The record of what people did: who, when and why, and where it falls among the results."""

import getpass
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import pyarrow as pa

from nextpatient.errors import InputError
from nextpatient.formats.times import INSTANT
from nextpatient.store.database import Database

MOST_CHARACTERS = 2000
IN_LEDGER = ("accept", "reset")
"""These change a stream, so each also has a row of its own in the ledger."""

SCHEMA = pa.schema(
    [("received", INSTANT)]
    + [(name, pa.string()) for name in ("stage", "by", "note", "alarm_id", "change")]
)
"""An action as the audit trail shows it."""


class Anchor(NamedTuple):
    """An alarm as it was when someone acted on it, in terms that no correction changes."""

    alarm_id: str
    kind: str
    raised: int
    """The place in the ledger of the result that raised it."""
    through: int
    """The last place at which it was known to stand."""


class Action(NamedTuple):
    """A row of the table `actions`. It was made when the ledger had reached `number`."""

    number: int
    name: bytes | None
    received: int
    stage: str
    by: str
    note: str
    change: str | None
    anchor: Anchor | None


def record(
    database: Database,
    stage: str,
    name: bytes | None,
    by: str | None,
    note: str,
    *,
    anchor: Anchor | None = None,
    change: str | None = None,
) -> None:
    """Within a write: add an action on one stream, or with no `name` on the whole store."""
    who, why = (login_name() if by is None else by).strip(), note.strip()
    if not who:
        raise InputError("say who is doing this: give a name as by")
    if max(len(who), len(why)) > MOST_CHARACTERS:
        raise InputError(f"by and note may each have {MOST_CHARACTERS:,} characters: shorten them")
    row: dict[str, Any] = {"serial": last_serial(database) + 1, "number": database.last_number()}
    row |= {"name": name, "received": time.time_ns() // 1000, "stage": stage}
    row |= {"who": who, "note": why, "change": change} | (anchor._asdict() if anchor else {})
    database.insert("actions", {column: [cell] for column, cell in row.items()})


def login_name() -> str:
    """Who is running this process. In a container, the user may have no name."""
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return "unknown user"


def last_serial(database: Database) -> int:
    """How many actions there have been."""
    return int(database.one("SELECT coalesce(max(serial), 0) FROM actions")[0])


def read(database: Database, where: str = "", *parameters: object) -> list[Action]:
    """Some of the actions, in order."""
    found = database.all(f"SELECT * FROM actions {where} ORDER BY serial", *parameters)
    rows = zip(*database.checked("actions", found).values(), strict=True)
    return [Action._make([*row[1:8], Anchor._make(row[8:]) if row[8] else None]) for row in rows]


def as_batch(actions: Sequence[Action]) -> pa.RecordBatch:
    """Some actions with the columns of `SCHEMA`."""
    rows = [
        action._asdict()
        | {"note": action.note or None, "alarm_id": action.anchor and action.anchor.alarm_id}
        for action in actions
    ]
    return pa.RecordBatch.from_pylist(rows, SCHEMA)
